"""The method of a session that makes a bound step."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dataflow.execution.bound_step import BoundStep, bind
from dataflow.execution.variants import ExecutorVariants
from dataflow.feeds import convert_feeds, suggestion
from tensor_map.errors import FeedError


class BindingCalls:
    _executors: ExecutorVariants
    _output_names: list[str]

    def bind(
        self, input_feed: Mapping[str, Any], carry: Mapping[str, str] | None = None
    ) -> BoundStep:
        """A step over arrays shaped like these. `carry` maps outputs to the inputs they become."""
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
        return bind(executor, convert_feeds(inputs, input_feed), carry)
