"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np

from nodes.elementwise.arithmetic import require_floats
from nodes.nn.gate_functions import GateFunction, gate_functions
from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.axes import require_integers, require_rank
from nodes.support.partial_specs import require_shape
from nodes.support.steps import call, copy, in_float32, in_order
from tensor_map.dtypes import BOOL, Array
from tensor_map.errors import ExecutionError, ModelError
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.specs import TensorSpec

#: Moves the states on by one time step, given that step's inputs times W, which it may write over.
Advance: TypeAlias = Callable[[Array], None]


class Direction(NamedTuple):
    """What one direction's cell works with."""

    recurrence: Array  # R transposed: [hidden, gates * hidden]
    bias: Array  # R's
    peepholes: Array | None
    functions: Sequence[GateFunction]
    states: Array  # [h] or [h, c], each [batch, hidden]
    sums: Array  # [batch, gates * hidden]

    def recur(self, h: Array, columns: slice = slice(None)) -> Array:
        """Some columns of `h @ R + bias`."""
        sums = np.matmul(h, self.recurrence[:, columns], self.sums[:, columns])
        return np.add(sums, self.bias[columns], sums)


class Recurrent(Node):
    activation_alpha: tuple[float, ...] = ()
    activation_beta: tuple[float, ...] = ()
    activations: tuple[str, ...] = ()
    clip: float | None = None
    direction: Literal["forward", "reverse", "bidirectional"] = "forward"
    hidden_size: int | None = None
    layout: Literal[0, 1] = 0
    output_sequence: bool = False  # before opset 7, where it only says whether Y is optional

    gates: ClassVar[int]
    states: ClassVar[int] = 1
    usual_activations: ClassVar[tuple[str, ...]]

    def prepare(self) -> None:
        each = len(self.usual_activations)
        self.backwards = {"forward": (False,), "reverse": (True,)}.get(
            self.direction, (False, True)
        )
        names = self.activations or self.usual_activations * len(self.backwards)
        if len(names) not in (each * len(self.backwards), 2 * each):  # RNN's default has two
            raise ModelError(f"it has {len(names)} activations; expected {each} for each direction")
        if self.clip is not None and not self.clip > 0:
            raise ModelError(f"clip is {self.clip}; expected a positive number")
        functions = gate_functions(names, self.activation_alpha, self.activation_beta, self.clip)
        self.functions = [tuple(functions[:each]), tuple(functions[each:])]

    def determine_output_shape(
        self,
        x: TensorSpec,
        w: TensorSpec,
        r: TensorSpec,
        b: TensorSpec | None = None,
        lengths: TensorSpec | None = None,
        initial_h: TensorSpec | None = None,
    ) -> tuple[TensorSpec, ...]:
        require_floats(x)
        require_rank(x, "X", 3)
        require_rank(r, "R", 3)
        steps, batch = x.shape[1::-1] if self.layout else x.shape[:2]
        directions = len(self.backwards)
        hidden = r.shape[2] if self.hidden_size is None else self.hidden_size
        state = (batch, directions, hidden) if self.layout else (directions, batch, hidden)
        require_shape(w, "W", (directions, self.gates * hidden, x.shape[2]))
        require_shape(r, "R", (directions, self.gates * hidden, hidden))
        require_shape(b, "B", (directions, 2 * self.gates * hidden))
        require_shape(lengths, "sequence_lens", (batch,))
        require_shape(initial_h, "initial_h", state)
        if lengths is not None:
            require_integers(lengths, "sequence_lens")
        y = (batch, steps, directions, hidden) if self.layout else (steps, *state)
        return (x.with_shape(y), *[x.with_shape(state)] * self.states)

    def cell(self, direction: Direction) -> Advance:
        raise NotImplementedError

    @in_float32
    def bind(
        self,
        x: Array,
        w: Array,
        r: Array,
        b: Array | None = None,
        lengths: Array | None = None,
        initial_h: Array | None = None,
        initial_c: Array | None = None,
        peepholes: Array | None = None,
        *,
        outputs: tuple[Any, ...],
        scratch: Scratch,
    ) -> Step:
        initial, (y, *finals) = [initial_h, initial_c], outputs
        steps, batch = x.shape[1::-1] if self.layout else x.shape[:2]
        width, hidden = r.shape[1:]
        projected = scratch((*x.shape[:2], width), x.dtype)
        rows = [one.reshape(steps * batch, one.shape[2]) for one in (x, projected)]
        states, kept = scratch((2, self.states, batch, hidden), x.dtype)
        sums, ended = scratch((batch, width), x.dtype), scratch((batch, 1), BOOL)
        b = np.zeros((len(w), 2 * width), x.dtype) if b is None else b
        if self.layout:
            projected = projected.swapaxes(0, 1)
            y = None if y is None else np.moveaxis(y, 0, 2)
            initial, finals = (
                [None if one is None else one.swapaxes(0, 1) for one in group]
                for group in (initial, finals)
            )

        def walk(index: int, advance: Advance) -> None:
            for time in range(steps)[:: -1 if self.backwards[index] else 1]:
                if lengths is not None:
                    np.copyto(kept, states)
                advance(projected[time])
                if y is not None:
                    y[time, index] = states[0]
                if lengths is not None:
                    np.copyto(states, kept, where=np.less_equal(lengths[:, None], time, ended))
                    if y is not None:
                        np.copyto(y[time, index], 0, where=ended)
            if lengths is not None:  # as in onnxruntime, an empty sequence ends with zeros
                np.copyto(states, 0, where=np.equal(lengths[:, None], 0, ended))

        parts = [] if lengths is None else [call(_check_lengths, lengths, steps)]
        for index in range(len(w)):
            own = None if peepholes is None else peepholes[index].reshape(3, hidden)
            bias, functions = b[index, width:], self.functions[index]
            advance = self.cell(Direction(r[index].T, bias, own, functions, states, sums))
            parts.append(call(np.matmul, rows[0], w[index].T, rows[1]))
            parts.append(call(np.add, rows[1], b[index, :width], rows[1]))
            for first, state in zip(initial, states, strict=False):
                parts.append(copy(0 if first is None else first[index], state))
            parts.append(call(walk, index, advance))
            pairs = zip(states, finals, strict=True)
            parts += [copy(state, final[index]) for state, final in pairs if final is not None]
        return in_order(*parts)


@implements("RNN")
class RNN(Recurrent):
    gates = 1
    usual_activations = ("Tanh",)

    def cell(self, direction: Direction) -> Advance:
        (h,), (activate,) = direction.states, direction.functions
        return lambda projected: activate(np.add(direction.recur(h), projected, h))


@implements("GRU")
class GRU(Recurrent):
    linear_before_reset: bool = False

    gates = 3
    usual_activations = ("Sigmoid", "Tanh")

    def cell(self, direction: Direction) -> Advance:
        (h,), (gate, activate) = direction.states, direction.functions
        both, last = slice(2 * h.shape[1]), slice(2 * h.shape[1], None)
        update, reset, candidate = np.split(direction.sums, 3, 1)

        def advance(projected: Array) -> None:
            gates = direction.recur(h, both)
            gate(np.add(gates, projected[:, both], gates))
            if self.linear_before_reset:
                np.multiply(direction.recur(h, last), reset, candidate)
            else:
                direction.recur(np.multiply(reset, h, reset), last)
            activate(np.add(candidate, projected[:, last], candidate))
            np.multiply(np.subtract(1, update, reset), candidate, candidate)
            np.add(np.multiply(h, update, h), candidate, h)

        return advance


@implements("LSTM")
class LSTM(Recurrent):
    """As in onnxruntime, `clip` bounds the gates' inputs, and not the cell's state."""

    input_forget: bool = False

    gates = 4
    states = 2
    usual_activations = ("Sigmoid", "Tanh", "Tanh")

    def prepare(self) -> None:
        super().prepare()
        self.functions = [
            (*three[:2], three[2]._replace(clip=None)) for three in self.functions if three
        ]

    def determine_output_shape(
        self,
        x: TensorSpec,
        w: TensorSpec,
        r: TensorSpec,
        b: TensorSpec | None = None,
        lengths: TensorSpec | None = None,
        initial_h: TensorSpec | None = None,
        initial_c: TensorSpec | None = None,
        peepholes: TensorSpec | None = None,
    ) -> tuple[TensorSpec, ...]:
        specs = super().determine_output_shape(x, w, r, b, lengths, initial_h)
        require_shape(initial_c, "initial_c", specs[1].shape)
        require_shape(peepholes, "P", (len(self.backwards), 3 * specs[1].shape[2]))
        return specs

    def cell(self, direction: Direction) -> Advance:
        (h, c), (gate, activate, squash) = direction.states, direction.functions
        sums, peepholes = direction.sums, direction.peepholes
        enter, leave, forget, candidate = np.split(sums, 4, 1)
        gates = sums[:, : 3 * h.shape[1]]

        def peep(into: Array, weights: Array) -> None:
            gate(np.add(into, np.multiply(c, weights, h), into))  # h is spent by now

        def advance(projected: Array) -> None:
            np.add(direction.recur(h), projected, sums)
            if peepholes is None:
                gate(gates)
            else:
                peep(enter, peepholes[0])
                peep(forget, peepholes[2])
            if self.input_forget:
                np.subtract(1, enter, forget)
            activate(candidate)
            np.add(np.multiply(c, forget, c), np.multiply(enter, candidate, candidate), c)
            if peepholes is not None:
                peep(leave, peepholes[1])
            np.copyto(h, c)
            squash(h)
            np.multiply(h, leave, h)

        return advance


def _check_lengths(lengths: Array, steps: int) -> None:
    if lengths.min() < 0 or lengths.max() > steps:
        wrong = lengths[(lengths < 0) | (lengths > steps)][0]
        raise ExecutionError(f"sequence_lens holds {wrong}; expected 0 to {steps}")
