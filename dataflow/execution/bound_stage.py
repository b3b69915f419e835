"""A stage bound to memory, and the memory that one caller's stages share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numpy import ndarray

from dataflow.execution.binder import Binder
from dataflow.failures import reported_as
from dataflow.planning.planner import PLAN_BUDGET, Planner, Signature
from dataflow.planning.stage import Stage
from dataflow.planning.stage_builder import look_up
from nodes.support.evaluation import evaluate
from nodes.support.subgraphs import Runner, Subgraph
from tensor_map.dtypes import STRING, Array
from tensor_map.errors import ExecutionError
from tensor_map.mapping import TensorMap, read, write
from tensor_map.memory import Arena, check_memory
from tensor_map.scratch import Scratch
from tensor_map.specs import TensorSpec, spec_of


class BoundStage:
    def __init__(self, binder: Binder) -> None:
        stage, place = binder.stage, binder.tensors.place
        self.stage: Stage = stage
        self.tensors = binder.tensors
        self.walk = binder.chain(stage.actions)
        self.inputs: list[Any] = [None if entry is None else place(entry) for entry in stage.inputs]
        self.outputs = [place(entry) for entry in stage.outputs]
        self.following: dict[Signature, BoundStage] = {}
        self.nbytes_so_far = self.cost_so_far = 0  # of this stage and those before it
        self.barrier = stage.barrier and binder.runnable(stage.barrier)
        self.barrier_inputs = [
            place(look_up(stage.graph, stage.entries, name)) if name else None
            for name in (self.barrier.inputs if self.barrier else ())
        ]
        # What `Executor.repeat` needs, laid out for speed.
        self.feeds = [
            (name, array, entry.dtype, entry.shape if isinstance(entry.spec, TensorSpec) else None)
            for (name, entry), array in zip(stage.fed.items(), self.inputs, strict=False)
        ]
        self.texts = [array.reshape(-1) for _, array, _, _ in self.feeds if _is_text(array)]
        self.gives_tensors = self.barrier is None and all(
            isinstance(entry.spec, TensorSpec) for entry in stage.outputs
        )

    def take_arrays(self, values: Sequence[Any]) -> bool:
        """Copy in a graph's inputs, if they are arrays like those that it was planned for."""
        for (_, place, dtype, shape), value in zip(self.feeds, values, strict=False):
            if type(value) is not ndarray or value.dtype is not dtype or value.shape != shape:
                return False
            place[...] = value
        return True

    def feed(self, values: Sequence[Any]) -> None:
        for place, value in zip(self.inputs, values, strict=False):
            if place is not None:
                write(place, value)


def _is_text(place: Any) -> bool:
    return isinstance(place, ndarray) and place.dtype == STRING


class Workspace:
    """One caller's arenas, one for each depth of stage, and the programs bound to them."""

    def __init__(self, planner: Planner, make_runner: Callable[[Subgraph], Runner]) -> None:
        self.planner = planner
        self.make_runner = make_runner
        self.limit = planner.settings.memory_limit
        self.arenas: list[Arena] = []
        self.scratch = Scratch(self.limit, weights=planner.settings.weights)
        self.programs: dict[Signature, BoundStage] = {}
        self.last: BoundStage | None = None
        self.fixed: Sequence[Any] | None = None  # the trailing inputs that `last` holds
        self._bound: list[BoundStage] = []
        self._cost = self._costliest_run = 0

    def enter(self, values: Sequence[Any], previous: BoundStage | None = None) -> BoundStage:
        """The program that takes such values next, with them copied in."""
        signature = tuple(map(spec_of, values))
        known = self.programs if previous is None else previous.following
        program = known.get(signature)
        if program is None:
            program = known[signature] = self._bind(signature, previous)
        program.feed(values)
        return program

    def finish(self, program: BoundStage) -> BoundStage:
        """Walk a program and those that follow it. Returns the last, which holds the outputs."""
        program.walk()
        while program.barrier is not None:
            inputs = [read(place) for place in program.barrier_inputs]
            program = self.enter(evaluate(program.barrier, inputs, self.limit), program)
            program.walk()
        return program

    @reported_as(ExecutionError, "planning for these inputs")
    def _bind(self, signature: Signature, previous: BoundStage | None) -> BoundStage:
        stage = self.planner.stage(None if previous is None else previous.stage, signature)
        nbytes, cost = stage.layout.nbytes, stage.cost
        if previous is not None:
            nbytes, cost = nbytes + previous.nbytes_so_far, cost + previous.cost_so_far
        check_memory(nbytes, self.limit, "the arena for these inputs")
        self._costliest_run = max(self._costliest_run, cost)
        if self._cost > PLAN_BUDGET + self._costliest_run:
            self._forget()
        tensors = TensorMap(
            stage.entries, self.block_for(stage), None if previous is None else previous.tensors
        )
        program = BoundStage(Binder(stage, tensors, self.scratch, self.make_runner))
        program.nbytes_so_far, program.cost_so_far = nbytes, cost
        self._bound += [program, previous] if previous else [program]
        self._cost += stage.cost
        return program

    def block_for(self, stage: Stage) -> Array:
        if stage.depth == len(self.arenas):
            self.arenas.append(Arena(self.limit))
        arena = self.arenas[stage.depth]
        had_memory = len(arena.block) > 0
        if arena.reserve(stage.layout.nbytes) and had_memory:
            self._forget()
        return arena.block

    def _forget(self) -> None:
        """Programs keep the blocks that they were bound to alive."""
        for program in self._bound:
            program.following.clear()
        self._bound.clear()
        self.programs.clear()
        self.last = None
        self._cost = 0
