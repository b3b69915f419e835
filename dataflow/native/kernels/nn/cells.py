"""What one time step of RNN, GRU or LSTM does to a vector of hidden units."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from dataflow.native.codegen import vector_math
from dataflow.native.codegen.formulas import RULES
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import multiply_add
from nodes.nn.gate_functions import GateFunction
from nodes.nn.recurrent import GRU, LSTM, RNN

_AS_OPERATORS = ("Elu", "HardSigmoid", "LeakyRelu", "Relu", "Sigmoid", "Softsign", "Tanh")
FUNCTIONS: dict[str, Callable[..., Value]] = {
    "Affine": multiply_add,
    "ScaledTanh": lambda x, alpha, beta: vector_math.tanh(x * beta) * alpha,
    "ThresholdedRelu": lambda x, alpha: (x <= alpha).where(0, x),
    **{name: RULES[name].emit for name in _AS_OPERATORS},
}


class CellForm(NamedTuple):
    """What tells one variant of the kernel from another."""

    gates: int
    functions: tuple[GateFunction, ...]
    peepholes: bool
    input_forget: bool
    resets_first: bool  # a GRU that applies its reset gate before R

    def apply(self, which: int, x: Value) -> Value:
        name, parameters, clip = self.functions[which]
        return FUNCTIONS[name](x if clip is None else x.at_least(-clip).at_most(clip), *parameters)


class Lanes(NamedTuple):
    """One vector of hidden units, for one item of the batch."""

    inputs: Pointer  # x @ W + bias
    sums: Pointer  # h @ R + bias
    h: Pointer
    spare: Pointer  # an LSTM's c, or a GRU's reset h
    peepholes: Pointer
    span: Value
    lanes: int

    def load(self, pointer: Pointer, gate: int = 0) -> Value:
        return (pointer + self.span * gate).load(self.lanes)

    def total(self, gate: int) -> Value:
        return self.load(self.inputs, gate) + self.load(self.sums, gate)


def _advance_rnn(cell: CellForm, at: Lanes) -> None:
    at.h.store(cell.apply(0, at.total(0)))


def reset_gru(cell: CellForm, at: Lanes) -> None:
    at.spare.store(cell.apply(0, at.total(1)) * at.load(at.h))


def _advance_gru(cell: CellForm, at: Lanes) -> None:
    update = cell.apply(0, at.total(0))
    if cell.resets_first:
        total = at.total(2)
    else:
        total = multiply_add(cell.apply(0, at.total(1)), at.load(at.sums, 2), at.load(at.inputs, 2))
    at.h.store(multiply_add(1 - update, cell.apply(1, total), update * at.load(at.h)))


def _advance_lstm(cell: CellForm, at: Lanes) -> None:
    def gate(which: int, c: Value) -> Value:
        total = at.total(which)
        return cell.apply(0, total + c * at.load(at.peepholes, which) if cell.peepholes else total)

    c = at.load(at.spare)
    enter = gate(0, c)
    forget = 1 - enter if cell.input_forget else gate(2, c)
    c = multiply_add(forget, c, enter * cell.apply(1, at.total(3)))
    at.spare.store(c)
    at.h.store(gate(1, c) * cell.apply(2, c))


ADVANCES = {RNN.gates: _advance_rnn, GRU.gates: _advance_gru, LSTM.gates: _advance_lstm}
