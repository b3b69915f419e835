"""Nodes that only plans add."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from nodes.node import Node, Step
from nodes.support.subgraphs import Subgraph
from tensor_map.dtypes import Array
from tensor_map.errors import DataflowError
from tensor_map.memory.mapping import TensorMap
from tensor_map.sizes.specs import Spec


class Transfer(Node):
    """Copies between an external buffer and another one.

    With `detaches`, a list or dict is copied too, so that the caller may keep and change it.
    """

    def __init__(self, name: str, detaches: bool = False) -> None:
        super().__init__("Copy", [name], [name])
        self.detaches = detaches


class Refusal(Node):
    """Stands for the arm of an If that cannot run on inputs with these `specs`."""

    def __init__(
        self, owner: Node, arm: Subgraph, specs: Sequence[Spec], error: DataflowError
    ) -> None:
        super().__init__("Refusal", (), ())
        self.originals = owner.originals or (owner,)
        self.arm, self.specs = arm, specs
        self.kind, self.message = type(error), str(error)

    def bind(self) -> Step:
        def step() -> None:
            self.arm.determine_output_shapes(self.specs)  # its message has this run's sizes
            raise self.kind(self.message)

        return step


class Callback(Node):
    """A step that is given the whole tensor map, and finds its arrays there on each run."""

    def __init__(self, call: Callable[[TensorMap], None]) -> None:
        super().__init__("Callback", (), ())
        self.call = call


class Barrier(Node):
    """Runs a node whose output sizes only running it can tell, and puts its outputs in `slots`.

    Those that are `kept` go to the caller, so they share memory with nothing.
    """

    def __init__(self, node: Node, slots: Sequence[int | None], kept: Sequence[bool]) -> None:
        super().__init__(node.op_type, (), ())
        self.originals = node.originals or (node,)
        self.node, self.slots, self.kept = node, slots, kept


class CountIteration(Node):
    """Adds one to a loop's counter, and says whether the body is to run."""

    def __init__(self, owner: Node) -> None:
        super().__init__(owner.op_type, ["limit", "condition", "previous"], ["counter", "goes_on"])
        self.originals = owner.originals or (owner,)

    def bind(
        self, limit: Array, condition: Array, previous: Array, *, outputs: tuple[Array, Array]
    ) -> Step:
        counter, goes_on = outputs

        def step() -> None:
            count = previous.item() + 1
            counter.fill(count)
            goes_on.fill(condition.item() and count < limit.item())

        return step


class CopyItem(Node):
    """Takes an iteration's item from a scan input, or `puts` one into a scan output."""

    def __init__(self, owner: Node, axis: int, backward: bool, puts: bool) -> None:
        super().__init__(owner.op_type, ["source", "counter"], ["target"])
        self.originals = owner.originals or (owner,)
        self.axis, self.backward, self.puts = axis, backward, puts

    def bind(self, source: Array, counter: Array, *, out: Array) -> Step:
        items = np.moveaxis(out if self.puts else source, self.axis, 0)
        items = items[::-1] if self.backward else items

        def step() -> None:
            item = items[counter.item(), ...]
            if self.puts:
                item[...] = source
            else:
                out[...] = item

        return step
