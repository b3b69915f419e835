"""Binds operations' NumPy steps to a tensor map."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from dataflow.execution.numpy_state import run_quietly, within_threads
from dataflow.planning.actions import Operation
from dataflow.planning.own_nodes import Barrier, Callback, Refusal, Transfer
from nodes.node import Node, Step
from nodes.support.evaluation import bind_step, blame, evaluate
from nodes.support.subgraphs import Runner, Subgraph, SubgraphNode
from tensor_map.errors import ExecutionError
from tensor_map.memory.entries import Entry, Home
from tensor_map.memory.layout import ArenaPlan
from tensor_map.memory.mapping import Region, TensorMap, read, write
from tensor_map.memory.scratch import Scratch
from tensor_map.memory.working_memory import WorkingMemory
from tensor_map.process.stopping import check_not_stopped
from tensor_map.sizes.recording import Replayed
from tensor_map.sizes.specs import TensorSpec
from tensor_map.values import detach

MakeRunner: TypeAlias = Callable[[Subgraph], Runner]
#: A step, with the node to name if it fails; None where the step does that itself.
_Link: TypeAlias = tuple[Node | None, Step]
_Reusable: TypeAlias = dict[Operation, tuple[list[int], Step]]

_MOST_REUSABLE = 10_000
# BLAS libraries share no product between threads whose operands are all smaller than this.
_SHARED_ELEMENTS = 4096


class Binders:
    """Makes a workspace's binders, which share the steps that no size changes."""

    def __init__(
        self, memory: WorkingMemory, frame: Any, make_runner: MakeRunner, threads: int
    ) -> None:
        self.memory = memory
        self.frame = frame
        self.make_runner = make_runner
        self.threads = threads
        #: By operation, with the offsets that each was bound at.
        self._reusable: _Reusable = {}

    def make(self, plan: ArenaPlan, token: object, values: Sequence[int]) -> Binder:
        """`values` are those of the sizes that have this recording's `token`."""
        sizes = Replayed(token, values)
        arena = Region(self.memory.arena.block, sizes.of_each(plan.layout.offsets))
        objects = Region(self.memory.objects, sizes.of_each(plan.object_starts))
        tensors = TensorMap({}, sizes, arena, objects, self.frame)
        if len(self._reusable) > _MOST_REUSABLE:  # some may be of plans that have been dropped
            self.forget()
        return Binder(tensors, self.memory.scratch, self.make_runner, self.threads, self._reusable)

    def forget(self) -> None:
        """Before the memory changes."""
        self._reusable.clear()


class Binder:
    """No step refers back to it, so dropping a bound stage leaves the collector no cycle."""

    def __init__(
        self,
        tensors: TensorMap,
        scratch: Scratch,
        make_runner: MakeRunner,
        threads: int,
        reusable: _Reusable,
    ) -> None:
        self.tensors = tensors
        self.scratch = scratch
        self.make_runner = make_runner
        self.threads = threads
        self._reusable = reusable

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

    def _runnable(self, node: Node) -> Node:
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
        node, tensors = operation.node, self.tensors
        if isinstance(node, Transfer):
            return node, self._transfer(operation, node.detaches)
        if isinstance(node, Callback):
            return None, functools.partial(node.call, tensors)
        if isinstance(node, Barrier):
            runnable, limit = self._runnable(node.node), self.scratch.limit
            return None, functools.partial(_run_barrier, runnable, operation, tensors, limit)
        entries = operation.entries
        if any(entry.home is Home.EXTERNAL for entry in entries):
            return None, self._bound_on_each_run(operation)
        if not entries or not all(map(_is_same_for_all_sizes, entries)):
            return node, self._bind(operation)
        offsets = [tensors.arena.starts[_index(entry)] for entry in entries if entry.buffer]
        if operation not in self._reusable or self._reusable[operation][0] != offsets:
            self._reusable[operation] = (offsets, self._bind(operation))
        return node, self._reusable[operation][1]

    def _bind(self, operation: Operation) -> Step:
        inputs, outputs = (
            _places(self.tensors, one) for one in (operation.inputs, operation.outputs)
        )
        self.scratch.next_step()
        return bind_step(self._runnable(operation.node), inputs, outputs, self.scratch)

    def _bound_on_each_run(self, operation: Operation) -> Step:
        node = self._runnable(operation.node)
        return functools.partial(_bind_and_run, node, operation, self.tensors, self.scratch)

    def _transfer(self, operation: Operation, detaches: bool) -> Step:
        source, target = operation.entries
        get_source, external = self._getter(source), self.tensors.external
        if target.home is Home.EXTERNAL and not target.is_tensor:
            slot = _index(target)

            def hand_over() -> None:
                external[slot] = detach(read(get_source())) if detaches else read(get_source())

            return hand_over
        get_target = self._getter(target)
        return lambda: write(get_target(), read(get_source()))

    def _getter(self, entry: Entry) -> Callable[[], Any]:
        """For an entry's place. An external one's is another on each run."""
        tensors, buffer = self.tensors, entry.buffer
        if buffer is None or buffer.home is not Home.EXTERNAL:
            place = tensors.place(entry)
            return lambda: place
        shape = tensors.sizes.of_each(entry.shape)
        if entry.is_tensor and tensors.sizes.of(entry.size) == tensors.sizes.of(buffer.count):
            external, slot = tensors.external, buffer.index
            return lambda: external[slot].reshape(shape)
        return functools.partial(tensors.place, entry)

    def _spec_here(self, spec: Any) -> Any:
        if not isinstance(spec, TensorSpec) or spec.value is not None:
            return spec
        if spec.symbols is not None:
            sizes = np.array(self.tensors.sizes.of_each(spec.symbols.ravel()), object)
            return TensorSpec.of_sizes(sizes.reshape(spec.symbols.shape), spec.dtype)
        return spec.with_shape(self.tensors.sizes.of_each(spec.concrete_shape))


def _index(entry: Entry) -> int:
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


def _run_barrier(node: Node, operation: Operation, tensors: TensorMap, limit: int) -> None:
    barrier = operation.node
    assert isinstance(barrier, Barrier)
    inputs = list(map(read, _places(tensors, operation.inputs)))
    arrays = [one for one in inputs if isinstance(one, np.ndarray)]
    outputs = evaluate(node, inputs, limit)
    for slot, is_kept, output in zip(barrier.slots, barrier.kept, outputs, strict=False):
        is_array = isinstance(output, np.ndarray)
        if is_kept or (is_array and any(np.may_share_memory(output, one) for one in arrays)):
            output = detach(output)
        if slot is not None:
            tensors.external[slot] = output


def _walk_quietly(links: Sequence[_Link]) -> None:
    for node, step in links:
        check_not_stopped()
        try:
            step()
        except Exception as error:
            if node is None:
                raise
            raise blame(node, error) from error
