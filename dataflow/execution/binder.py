"""Binds operations' NumPy steps to a tensor map."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from dataflow.execution.numpy_state import run_quietly, within_threads
from dataflow.planning.actions import Operation
from dataflow.planning.own_nodes import Refusal, Transfer
from nodes.node import Node, Step
from nodes.support.evaluation import bind_step, blame
from nodes.support.subgraphs import Runner, Subgraph, SubgraphNode
from tensor_map.entries import Entry, Home
from tensor_map.errors import ExecutionError
from tensor_map.mapping import TensorMap, detach, read, write
from tensor_map.scratch import Scratch
from tensor_map.specs import TensorSpec

MakeRunner: TypeAlias = Callable[[Subgraph], Runner]
#: A step, with the node to name if it fails; None where the step does that itself.
_Link: TypeAlias = tuple[Node | None, Step]

# BLAS libraries share no product between threads whose operands are all smaller than this.
_SHARED_ELEMENTS = 4096


class Binder:
    """No step refers back to it, so dropping a bound stage leaves the collector no cycle.

    `reusable` are steps that an earlier binder made over the same bytes of the arena.
    """

    def __init__(
        self,
        tensors: TensorMap,
        scratch: Scratch,
        make_runner: MakeRunner,
        threads: int,
        reusable: Mapping[Operation, Step] | None = None,
    ) -> None:
        self.tensors = tensors
        self.scratch = scratch
        self.make_runner = make_runner
        self.threads = threads
        self.reusable = dict(reusable or {})

    def steps(self, operations: Sequence[Operation]) -> Step:
        with np.errstate(all="ignore"):  # binding may compute from weights, which hold anything
            links = [self._link(operation) for operation in operations]
        step = functools.partial(run_quietly, _walk_quietly, links)
        is_large = any(map(self._may_be_shared, operations))
        return within_threads(self.threads, step) if is_large else step

    def explain(self, operation: Operation) -> NoReturn:
        """A kernel only says that it failed. The node's NumPy step says why."""
        run_quietly(_walk_quietly, [(None, self._bound_on_each_run(operation))])
        raise ExecutionError(f"{operation.node}: its kernel refused these values")

    def runnable(self, node: Node) -> Node:
        if isinstance(node, SubgraphNode):
            return node.running_with(self.make_runner, self.scratch.limit)
        if isinstance(node, Refusal):
            return node.copy(specs=[self._spec_here(spec) for spec in node.specs])
        return node

    def _may_be_shared(self, operation: Operation) -> bool:
        if isinstance(operation.node, Transfer):
            return False
        sizes = (entry.size for entry in operation.entries if entry.is_tensor)
        return max(self.tensors.sizes.of_each(sizes), default=0) >= _SHARED_ELEMENTS

    def _link(self, operation: Operation) -> _Link:
        if operation in self.reusable:
            return operation.node, self.reusable[operation]
        if isinstance(operation.node, Transfer):
            return operation.node, self._transfer(operation, operation.node.detaches)
        entries = operation.entries
        if any(entry.home is Home.EXTERNAL for entry in entries):
            return None, self._bound_on_each_run(operation)
        node = self.runnable(operation.node)
        inputs = _places(self.tensors, operation.inputs)
        self.scratch.next_step()
        step = bind_step(node, inputs, _places(self.tensors, operation.outputs), self.scratch)
        if entries and all(map(_is_same_for_all_sizes, entries)):
            self.reusable[operation] = step
        return operation.node, step

    def _bound_on_each_run(self, operation: Operation) -> Step:
        node = self.runnable(operation.node)
        return functools.partial(_bind_and_run, node, operation, self.tensors, self.scratch)

    def _transfer(self, operation: Operation, detaches: bool) -> Step:
        source, target = operation.entries
        tensors, external = self.tensors, self.tensors.external
        if target.home is not Home.EXTERNAL:
            place, slot = tensors.place(target), _slot(source)
            return lambda: write(place, external[slot])
        slot = _slot(target)
        if source.home is Home.EXTERNAL:
            return lambda: np.copyto(external[slot], tensors.place(source))
        place = tensors.place(source)
        if target.is_tensor:
            return lambda: np.copyto(external[slot], place)

        def hand_over() -> None:
            external[slot] = detach(read(place)) if detaches else read(place)

        return hand_over

    def _spec_here(self, spec: Any) -> Any:
        if not isinstance(spec, TensorSpec) or spec.value is not None:
            return spec
        if spec.symbols is not None:
            sizes = np.array(self.tensors.sizes.of_each(spec.symbols.ravel()), object)
            return TensorSpec.of_sizes(sizes.reshape(spec.symbols.shape), spec.dtype)
        return spec.with_shape(self.tensors.sizes.of_each(spec.concrete_shape))


def _slot(entry: Entry) -> int:
    assert entry.buffer is not None
    return entry.buffer.index


def _is_same_for_all_sizes(entry: Entry) -> bool:
    return entry.home in (None, Home.ARENA) and not entry.has_recorded_sizes


def _places(tensors: TensorMap, entries: Sequence[Entry | None]) -> list[Any]:
    return [None if entry is None else tensors.place(entry) for entry in entries]


def _bind_and_run(node: Node, operation: Operation, tensors: TensorMap, scratch: Scratch) -> None:
    inputs = _places(tensors, operation.inputs)
    for position, entry in enumerate(operation.inputs):
        place = inputs[position]
        if entry is not None and entry.home is Home.EXTERNAL and not place.flags.writeable:
            inputs[position] = place.copy()  # or the step would take it for a constant
    scratch.next_step()
    step = bind_step(node, inputs, _places(tensors, operation.outputs), scratch)
    _walk_quietly([(node, step)])


def _walk_quietly(links: Sequence[_Link]) -> None:
    node = None
    try:
        for node, step in links:  # noqa: B007
            step()
    except Exception as error:
        if node is None:
            raise
        raise blame(node, error) from error
