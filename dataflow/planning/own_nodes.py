"""Nodes that only plans add."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nodes.node import Node, Step
from nodes.support.subgraphs import Subgraph
from tensor_map.dtypes import Array
from tensor_map.errors import DataflowError
from tensor_map.specs import Spec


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


class CountIteration(Node):
    """Sets a loop's counter to zero, or else adds one, and says whether the body is to run."""

    def __init__(self, owner: Node, is_first: bool) -> None:
        super().__init__(owner.op_type, ["limit", "condition"], ["counter", "goes_on"])
        self.originals = owner.originals or (owner,)
        self.is_first = is_first

    def bind(self, limit: Array, condition: Array, *, outputs: tuple[Array, Array]) -> Step:
        counter, goes_on = outputs

        def step() -> None:
            count = 0 if self.is_first else counter.item() + 1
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
