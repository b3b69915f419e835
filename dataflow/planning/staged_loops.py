"""A Loop whose sizes change as it goes: stages that follow each other in a ring.

One stage ends where the loop begins, and another where each iteration ends. The next reads whether
the loop goes on, and its guard chooses between the body and what follows the loop.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dataflow.planning.actions import Action
from dataflow.planning.boundary import Boundary
from dataflow.planning.control_flow import BEFORE_THE_FIRST, NO_LIMIT, TRUE
from dataflow.planning.own_nodes import CountIteration, Transfer
from dataflow.planning.scoped_entries import ScopedEntries
from dataflow.planning.stage_builder import StageBuilder
from nodes.control_flow.loop import Loop
from tensor_map.dtypes import BOOL, INT64
from tensor_map.errors import ExecutionError
from tensor_map.memory.entries import Entry
from tensor_map.sizes.specs import TensorSpec, freeze

_LIMIT, _GOES_ON = ("limit", 0), ("goes on", 0)
#: What a scan output holds before the first iteration. Any later value has an axis.
_NOTHING = Entry(TensorSpec.of(freeze(np.array(False))))


class StagedLoop:
    """`body` has the entries of the loop's body, which carried values keep their slots in."""

    def __init__(self, body: ScopedEntries, builder: StageBuilder, actions: list[Action]) -> None:
        assert isinstance(body.scope.owner, Loop)
        self.node = body.scope.owner
        self.body = body
        self.builder = builder
        self.actions = actions
        self.counter, condition, *self.carried = self.node.split_captures([*body.graph.inputs])[0]
        body.known[condition] = Entry(TensorSpec.of(self.node.leading_inputs()[1]))
        count = len(body.graph.outputs) - 1 - len(self.carried)
        self.collected = [("scanned", number) for number in range(count)]

    def begin(self, inputs: Sequence[Entry | None]) -> None:
        limit, condition, initial, _ = self.node.parts(inputs)
        self.body[_LIMIT] = limit or NO_LIMIT
        self.body.update(zip(self.carried, initial, strict=True))
        self.body.update(dict.fromkeys(self.collected, _NOTHING))
        self._count(condition or TRUE, BEFORE_THE_FIRST)

    def goes_on(self) -> bool:
        self.body[_GOES_ON]  # which makes it an input
        return bool(self.body.inputs.truth_in(self.body.slot_of(_GOES_ON)))

    def end_iteration(self, boundary: Boundary) -> None:
        """Leaves in `body` only what the next iteration starts from."""
        condition, *made = self.body.outputs()
        if not condition.is_tensor or condition.dtype != BOOL or condition.size != 1:
            raise ExecutionError(f"the body's condition is {condition.spec}; expected one bool")
        following, items = made[: len(self.carried)], made[len(self.carried) :]
        for number, item in enumerate(items):
            self._collect(number, item, boundary)
        self._count(condition, self.body[self.counter])
        kept = {name: self.body[name] for name in (_LIMIT, _GOES_ON, self.counter)}
        self.body.clear()
        self.body.update(kept | dict(zip(self.carried, following, strict=True)))

    def outputs(self) -> list[Entry]:
        """Once it no longer `goes_on`."""
        carried = [self.body[name] for name in self.carried]
        collected = [self.body[name] for name in self.collected]
        if collected and not collected[0].rank:
            captures = [self.body[name].spec for name in self.body.scope.captured]
            specs = self.node.empty_scan_specs([one.spec for one in carried], captures)
            collected = list(map(Entry, specs))
        return carried + collected

    def _count(self, condition: Entry, previous: Entry) -> None:
        counter = Entry(TensorSpec(INT64, self.node.leading_inputs()[0].shape))
        goes_on, given = Entry(TensorSpec(BOOL, ())), [self.body[_LIMIT], condition, previous]
        counting = self.builder.operation(CountIteration(self.node), given, [counter, goes_on])
        self.actions.append(counting)
        self.body[self.counter], self.body[_GOES_ON] = counter, goes_on

    def _collect(self, number: int, item: Entry, boundary: Boundary) -> None:
        slot = self.body.slot_of(self.collected[number])
        before = self.body.inputs.spec_in(slot, None)
        assert isinstance(before, TensorSpec)
        if not item.is_tensor:
            raise ExecutionError("a scan output must be a tensor")
        added, *row = item.shape if number in self.node.joined else (1, *item.shape)
        count, *earlier_row = before.concrete_shape or (0, *row)
        if before.rank and (before.dtype != item.dtype or earlier_row != row):
            raise ExecutionError(
                f"a scan output changes from {before.with_shape(earlier_row)} "
                f"to {item.tensor.with_shape(row)} on iteration {count}"
            )
        whole = Entry(item.tensor.with_shape((count + added, *row)))
        boundary.add_growing_result(slot, whole, item.tensor.nbytes)
        end = whole.view(item.tensor, count * math.prod(row))
        self.actions.append(self.builder.operation(Transfer("scanned"), [item], [end]))
