"""One generation's place in a text: the model's state, and the tokens that it has read."""

from __future__ import annotations

from typing import Any

from dataflow.execution.executor import Executor
from dataflow.execution.growing_step import GrowingStep
from dataflow.generation.interface import LOGITS, DecoderInterface
from tensor_map.dtypes import Array

_LEAST_CAPACITY = 2048  # tokens. Only those that are used take memory, and more means a new plan


class Reader:
    """It serves one thread at a time. Between calls, its state is that after `tokens`."""

    def __init__(self, executor: Executor, interface: DecoderInterface) -> None:
        self.tokens: list[int] = []
        self._executor, self._interface = executor, interface
        self._step: GrowingStep | None = None
        #: A count of tokens, and the states of fixed size as they were after that many.
        self._mark: tuple[int, dict[str, Any]] = (0, {})

    def read(self, new: list[int], context_length: int | None) -> Array:
        """The logits of the token that follows `new`."""
        interface, seen = self._interface, len(self.tokens)
        step = self._with_room(seen + len(new), context_length)
        if interface.carry:
            logits: Array = step(interface.feeds(new, seen, step.capacity))[LOGITS]
        else:  # a model without a cache is given the whole text each time
            logits = step(interface.feeds(self.tokens + new, 0, step.capacity))[LOGITS]
        self.tokens += new
        last: Array = logits.reshape(-1, logits.shape[-1])[-1]
        return last

    def forget(self) -> None:
        self.tokens, self._mark = [], (0, {})
        if self._step is not None:
            self._step.reset()

    def mark(self) -> None:
        """Lets `rewind` come back to here, though states of fixed size keep no history."""
        assert self._step is not None
        state = self._step.state
        self._mark = (
            len(self.tokens),
            {name: state[name] for name in self._interface.fixed_states},
        )

    def rewind(self, prompt: list[int]) -> None:
        """Keeps as many tokens as it can that start the prompt, but never the prompt's last."""
        pairs = zip(self.tokens, prompt[:-1], strict=False)
        common = min(len(self.tokens), len(prompt) - 1)
        count = next((place for place, (old, new) in enumerate(pairs) if old != new), common)
        if self._step is None or not self._interface.reads_on:
            return self.forget()
        if count == len(self.tokens):
            return None
        marked, fixed = self._mark
        if self._interface.fixed_states:
            count = marked if marked <= count else 0
        state, cut = self._step.state, {}
        for name, axis in self._interface.token_axes.items():
            if state[name].shape[axis] < len(self.tokens):  # it has dropped its oldest
                return self.forget()
            cut[name] = state[name][(*[slice(None)] * axis, slice(count))]
        if not count:
            return self.forget()
        self._step.reset(fixed | cut)
        del self.tokens[count:]
        return None

    def _with_room(self, length: int, context_length: int | None) -> GrowingStep:
        """The step, moved to a larger one if this many tokens would not fit."""
        if self._step is not None and length <= self._step.capacity:
            return self._step
        capacity = max(_LEAST_CAPACITY, 2 * length)
        capacity = min(capacity, max(context_length or capacity, length))
        interface, inputs = self._interface, self._executor.request.graph.inputs
        step = GrowingStep(self._executor, inputs, interface.empty_state, interface.carry, capacity)
        if self._step is not None:
            step.reset(self._step.state)
        self._step = step
        return step
