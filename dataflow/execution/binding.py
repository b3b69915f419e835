"""The method of a session that makes a bound step, or a growing one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, overload

from dataflow.execution.variants import ExecutorVariants
from dataflow.feeds import convert_feeds
from dataflow.misspellings import suggestion
from tensor_map.errors import FeedError
from tensor_map.process.uninterrupted import LazyModule

if TYPE_CHECKING:
    from dataflow.execution import bound_step, growing_step
    from dataflow.execution.bound_step import BoundStep
    from dataflow.execution.growing_step import GrowingStep
else:
    bound_step = LazyModule("dataflow.execution.bound_step")
    growing_step = LazyModule("dataflow.execution.growing_step")


class BindingCalls:
    _executors: ExecutorVariants
    _output_names: list[str]

    @overload
    def bind(
        self, input_feed: Mapping[str, Any], carry: Mapping[str, str] | None = None
    ) -> BoundStep: ...
    @overload
    def bind(
        self, input_feed: Mapping[str, Any], carry: Mapping[str, str], *, capacity: int
    ) -> GrowingStep: ...
    def bind(
        self,
        input_feed: Mapping[str, Any],
        carry: Mapping[str, str] | None = None,
        *,
        capacity: int | None = None,
    ) -> BoundStep | GrowingStep:
        """A step over arrays shaped like these. `carry` maps outputs to the inputs they become.

        With a `capacity`, what is carried may grow to that length, and the step takes its other
        inputs in each call.
        """
        executor, inputs = self._executors.choose(None, input_feed)
        carry = dict(carry or {})
        for output, name in carry.items():
            if output not in self._output_names:
                raise FeedError(
                    f"carry names no output {output!r}{suggestion(output, self._output_names)}"
                )
            if name not in inputs:
                raise FeedError(f"carry names no input {name!r}{suggestion(name, inputs)}")
            if list(carry.values()).count(name) > 1:
                raise FeedError(f"carry sends two outputs to input {name!r}")
        if capacity is not None:
            return growing_step.GrowingStep(executor, inputs, input_feed, carry, capacity)
        return bound_step.bind(executor, convert_feeds(inputs, input_feed), carry)
