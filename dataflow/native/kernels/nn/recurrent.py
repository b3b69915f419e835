"""RNN, GRU and LSTM: one product for the inputs of all time steps, then a walk through time.

Every gate and state is padded to whole panels, `span` wide, so that no loop has a ragged end.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dataflow.native.codegen import vector_math
from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.formulas import RULES
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import multiply_add
from dataflow.native.context import FLOATS, Lowered, LoweringContext, lowers
from dataflow.native.jit.calls import Inside
from dataflow.native.jit.compiler import legacy_kernel
from dataflow.native.kernels.matmul.tiles import TILE_ROWS, multiply, pack, padded, panel_width
from nodes.nn.gate_functions import GateFunction
from nodes.nn.recurrent import GRU, LSTM, RNN, Recurrent
from tensor_map.dtypes import INT32, Array, DType
from tensor_map.entries import Entry

_ROW_BLOCK = 16 * TILE_ROWS
_GATE_WORK = 20

_AS_OPERATORS = ("Elu", "HardSigmoid", "LeakyRelu", "Relu", "Sigmoid", "Softsign", "Tanh")
_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "Affine": multiply_add,
    "ScaledTanh": lambda x, alpha, beta: vector_math.tanh(x * beta) * alpha,
    "ThresholdedRelu": lambda x, alpha: (x <= alpha).where(0, x),
    **{name: RULES[name].emit for name in _AS_OPERATORS},
}


class Cell(NamedTuple):
    """What tells one variant of the kernel from another."""

    gates: int
    functions: tuple[GateFunction, ...]
    peepholes: bool
    input_forget: bool
    resets_first: bool  # a GRU that applies its reset gate before R

    def apply(self, which: int, x: Value) -> Value:
        name, parameters, clip = self.functions[which]
        return _FUNCTIONS[name](x if clip is None else x.at_least(-clip).at_most(clip), *parameters)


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


def _advance_rnn(cell: Cell, at: Lanes) -> None:
    at.h.store(cell.apply(0, at.total(0)))


def _reset_gru(cell: Cell, at: Lanes) -> None:
    at.spare.store(cell.apply(0, at.total(1)) * at.load(at.h))


def _advance_gru(cell: Cell, at: Lanes) -> None:
    update = cell.apply(0, at.total(0))
    if cell.resets_first:
        total = at.total(2)
    else:
        total = multiply_add(cell.apply(0, at.total(1)), at.load(at.sums, 2), at.load(at.inputs, 2))
    at.h.store(multiply_add(1 - update, cell.apply(1, total), update * at.load(at.h)))


def _advance_lstm(cell: Cell, at: Lanes) -> None:
    def gate(which: int, c: Value) -> Value:
        total = at.total(which)
        return cell.apply(0, total + c * at.load(at.peepholes, which) if cell.peepholes else total)

    c = at.load(at.spare)
    enter = gate(0, c)
    forget = 1 - enter if cell.input_forget else gate(2, c)
    c = multiply_add(forget, c, enter * cell.apply(1, at.total(3)))
    at.spare.store(c)
    at.h.store(gate(1, c) * cell.apply(2, c))


_ADVANCES = {RNN.gates: _advance_rnn, GRU.gates: _advance_gru, LSTM.gates: _advance_lstm}


def _multiply_packed(
    k: Builder, places: Sequence[Pointer], sizes: Sequence[Value], left_row: Value, out_row: Value
) -> None:
    """`places` are left, packed right, out and bias; `sizes` are rows, depth and columns."""
    dtype = places[0].dtype
    panel = panel_width(dtype, k.target)
    k.legacy_call(multiply(dtype), *places, *sizes, left_row, panel, sizes[1] * panel, out_row, 0)


@legacy_kernel
def project(k: Builder, dtype: DType) -> None:
    (x, weights, out, bias), (rows, depth, columns) = k.pointers(dtype, 4), k.integers(3)
    first, stop = k.share(columns, panel_width(dtype, k.target))
    with k.loop(0, rows, _ROW_BLOCK) as top:
        corner = out + (top * columns + first)
        places = (x + top * depth, weights + first * depth, corner, bias + first)
        sizes = ((rows - top).at_most(_ROW_BLOCK), depth, stop - first)
        _multiply_packed(k, places, sizes, depth, columns)


@legacy_kernel
def recur(k: Builder, dtype: DType, cell: Cell) -> None:
    """One direction. Pointers to what the model omits are null."""
    inputs, weights, bias, peepholes, sums, states, y = k.pointers(dtype, 7)
    initials, finals, lengths = k.pointers(dtype, 2), k.pointers(dtype, 2), k.pointer(INT32)
    steps, batch, hidden, span, backwards = k.integers(5)
    input_step, input_row, y_step, y_row, state_row = k.integers(5)
    lanes, width = k.target.lanes(dtype), span * cell.gates
    first, stop = k.share(batch)
    count = 2 if cell.gates == LSTM.gates else 1

    def state(row: Value, which: int = 0) -> Pointer:
        return states + (row * 2 + which) * span

    def length_of(row: Value) -> Value:
        length = k.variable(steps)
        with k.when(lengths.address != 0):
            length.value = lengths[row].astype(steps.dtype)
        return length.value

    def copy_if(condition: Value, target: Pointer, source: Pointer) -> None:
        """Otherwise zeros."""
        for holds in k.either(condition):
            if holds:
                k.copy(target, source, hidden)
            else:
                with k.loop(hidden) as unit:
                    target[unit] = 0

    def multiply_state(which: int, first_gate: int, gates: int) -> None:
        column = span * first_gate
        out = sums + (first * width + column)
        places = (state(first, which), weights + column * hidden, out, bias + column)
        _multiply_packed(k, places, (stop - first, hidden, span * gates), span * 2, width)

    def each_vector(work: Callable[[Cell, Lanes], None], time: Value) -> None:
        with k.loop(first, stop) as row, k.when(time < length_of(row)):
            line = inputs + (time * input_step + row * input_row)
            lines = (line, sums + row * width, state(row), state(row, 1), peepholes)
            with k.loop(0, span, lanes) as unit:
                work(cell, Lanes._make([*(one + unit for one in lines), span, lanes]))

    with k.loop(first, stop) as row:
        length = length_of(row)
        k.fail_if((length < 0) | (length > steps))
        for which, initial in enumerate(initials[:count]):
            copy_if(initial.address != 0, state(row, which), initial + row * state_row)
            with k.loop(hidden, span) as unit:  # leftover bytes could be slow subnormals
                state(row, which)[unit] = 0
    with k.loop((first < stop).where(steps, 0)) as index:
        time = (backwards != 0).where(steps - 1 - index, index)
        multiply_state(0, 0, cell.gates - cell.resets_first)
        if cell.resets_first:
            each_vector(_reset_gru, time)
            multiply_state(1, 2, 1)
        each_vector(_ADVANCES[cell.gates], time)
        with k.when(y.address != 0), k.loop(first, stop) as row:
            copy_if(time < length_of(row), y + (time * y_step + row * y_row), state(row))
    for which, final in enumerate(finals[:count]):
        with k.when(final.address != 0), k.loop(first, stop) as row:
            copy_if(length_of(row) > 0, final + row * state_row, state(row, which))


def _by_gate(values: Array, hidden: int) -> Array:
    """[gates * hidden, ...] with zeros after each gate, up to a whole panel."""
    gates = values.reshape(len(values) // hidden, hidden, *values.shape[1:])
    padding = [(0, 0)] * gates.ndim
    padding[1] = (0, padded(hidden, values.dtype) - hidden)
    return np.pad(gates, padding).reshape(len(gates) * (hidden + padding[1][1]), *values.shape[1:])


def _prepared(context: LoweringContext, entry: Entry, direction: int, hidden: int) -> Array:
    """One direction's weights as packed panels, or its biases or peepholes as a padded row."""
    value = entry.value
    assert value is not None

    def prepare() -> Array:
        spread = _by_gate(value[direction], hidden)
        return pack(spread.T) if spread.ndim == 2 else spread

    return context.weights.derived(value, ("gates", direction, hidden), prepare)


@functools.lru_cache(maxsize=64)
def _no_bias(count: int, dtype: DType) -> Array:
    return np.zeros(count, dtype)


@lowers(RNN, GRU, LSTM)
def lower_recurrent(
    node: Recurrent,
    context: LoweringContext,
    x: Entry,
    w: Entry,
    r: Entry,
    b: Entry | None = None,
    lengths: Entry | None = None,
    initial_h: Entry | None = None,
    initial_c: Entry | None = None,
    peepholes: Entry | None = None,
) -> Lowered:
    if (
        x.dtype not in FLOATS
        or not x.size
        or (lengths is not None and lengths.dtype != INT32)
        or any(one is not None and one.value is None for one in (w, r, b, peepholes))
        or any(one.name not in _FUNCTIONS for group in node.functions for one in group)
    ):
        return None
    dtype, (directions, _, hidden), depth = x.dtype, r.shape, x.shape[2]
    steps, batch = x.shape[1::-1] if node.layout else x.shape[:2]
    span = padded(hidden, dtype)
    width, rows = node.gates * span, steps * batch
    inputs = context.scratch((rows, width), dtype)
    scratch = context.scratch((batch, width), dtype), context.scratch((batch, 2, span), dtype)
    if node.layout:
        apart = hidden  # from one direction to the next
        strides = (width, steps * width, *(n * directions * hidden for n in (1, steps, 1)))
    else:
        apart = batch * hidden
        strides = (batch * width, width, directions * apart, hidden, hidden)
    y, final_h, final_c = [*context.outputs, None][:3]
    calls = []
    for index, backwards in enumerate(node.backwards):
        cell = Cell(
            node.gates,
            node.functions[index],
            peepholes is not None,
            isinstance(node, LSTM) and node.input_forget,
            isinstance(node, GRU) and not node.linear_before_reset,
        )
        biases = _no_bias(2 * width, dtype) if b is None else _prepared(context, b, index, hidden)
        places = [
            None if one is None else Inside(one, index * apart)
            for one in (y, initial_h, initial_c, final_h, final_c)
        ]
        arguments = (
            x,
            _prepared(context, w, index, hidden),
            inputs,
            biases[:width],
            rows,
            depth,
            width,
        )
        calls.append(project(dtype)(*arguments, work=rows * depth * width))
        calls.append(
            recur(dtype, cell)(
                *(inputs, _prepared(context, r, index, hidden), biases[width:]),
                None if peepholes is None else _prepared(context, peepholes, index, hidden),
                *(*scratch, *places, lengths),
                *(steps, batch, hidden, span, int(backwards), *strides),
                work=rows * width * (hidden + _GATE_WORK) if batch > 1 else 0,
            )
        )
    return calls
