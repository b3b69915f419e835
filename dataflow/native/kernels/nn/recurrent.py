"""RNN, GRU and LSTM: one product for the inputs of all time steps, then a walk through time.

Every gate and state is padded to whole panels, `span` wide, so that no loop has a ragged end.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated

import numpy as np

from dataflow.machine.pool import pool
from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import FLOATS
from dataflow.native.codegen.parameters import (
    In,
    Int,
    InTensor,
    MaybeIn,
    MaybeOutTensor,
    MaybeTensor,
    Out,
    OutTensor,
    Record,
    Strides,
)
from dataflow.native.codegen.target import host
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, decline_empty, require_constant, require_dtype
from dataflow.native.jit.calls import Strided
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.matmul.blocking import Weights, product_call
from dataflow.native.kernels.matmul.multiply import emit_packed_product
from dataflow.native.kernels.matmul.panels import pack, padded, panel_width
from dataflow.native.kernels.matmul.tiling import ProductResult
from dataflow.native.kernels.nn.cells import ADVANCES, FUNCTIONS, CellForm, Lanes, reset_gru
from dataflow.native.kernels.tiling.finish import UNBOUNDED
from dataflow.native.runtime.threads import dispatch
from nodes.nn.recurrent import GRU, LSTM, RNN, Recurrent
from tensor_map.dtypes import INT32, INT64, Array, DType
from tensor_map.memory.entries import Entry
from tensor_map.sizes.dimensions import ceiling_divide, minimum

_GATE_WORK = 20
_WEIGHTS_PER_THREAD = 48_000  # of R; with fewer, meeting on each step costs more than it saves
#: A batch this large repays reading W at every step, and its inputs then never leave the cache.
_LARGE_BATCH = 24


class Sequences(Record):
    """[time, item, feature], whichever order the model has them in."""

    inputs: Annotated[OutTensor, Strides(3, is_adjacent=True)]  # x @ W + bias
    y: Annotated[MaybeOutTensor, Strides(3, is_adjacent=True)]
    lengths: Annotated[MaybeIn, INT32]


class Projection(Record):
    """How the walk makes each step's `inputs` itself. If `x` has no features, they are all made."""

    x: Annotated[InTensor, Strides(3, is_adjacent=True)]
    weights: In
    bias: MaybeIn


class Ends(Record):
    """One state of each item, before the first step and after the last. Either may be omitted."""

    initial: Annotated[MaybeTensor, Strides(2, is_adjacent=True)]
    final: Annotated[MaybeOutTensor, Strides(2, is_adjacent=True)]


class Team(Record):
    """The threads that share each step's product, where the batch is too small to share."""

    pool: Annotated[Out, INT64]
    parts: Int


class GateProduct(Record):
    """sums[row, gate, :] = state[row] @ weights[gate] + bias[gate], for some adjacent gates."""

    state: In
    weights: In
    bias: MaybeIn
    sums: Out
    rows: Int
    width: Int  # of a row of `sums`
    hidden: Int
    span: Int
    piece: Int  # columns, a few times whose weights fit in the second cache
    gates: Int
    time: Int

    def emit(self, k: Builder, first: Value | int, stop: Value) -> None:
        """Some columns of each gate. Odd steps go in reverse, to start on what is in cache."""
        pieces = ceiling_divide(stop - first, self.piece)
        with k.loop(self.gates) as gate, k.loop(pieces) as piece:
            is_forward = self.time % 2 == 0
            start = is_forward.where(piece, pieces - 1 - piece) * self.piece + first
            column = is_forward.where(gate, self.gates - 1 - gate) * self.span + start
            result = ProductResult(
                out=self.sums + column,
                out_stride=self.width,
                start=self.bias.unless_null(column),
                start_stride=0,
                bounds=UNBOUNDED,
                rows=self.rows,
                columns=(stop - start).at_most(self.piece),
            )
            panels = self.weights + column * self.hidden
            emit_packed_product(k, self.state, 2 * self.span, self.hidden, panels, result)


@kernel
def multiply_gates(k: Builder, product: GateProduct, *, dtype: DType) -> None:
    """Each thread takes the same panels on every step, so they stay in its own cache."""
    first, stop = k.share(product.span, panel_width(dtype, k.target))
    with k.when(first < stop):
        product.emit(k, first, stop)


@kernel
def recur(
    k: Builder,
    sequences: Sequences,
    projection: Projection,
    ends: list[Ends],
    weights: In,
    bias: MaybeIn,
    peepholes: MaybeIn,
    sums: OutTensor,
    states: OutTensor,
    hidden: Int,
    piece: Int,
    backwards: Int,
    teams: list[Team],
    *,
    dtype: DType,
    cell: CellForm,
) -> None:
    """Walks through time in one direction. Threads share the batch, or a team each step.

    `weights` is R in panels, and `bias` its bias. For each item, `sums` is room for every gate and
    `states` for two states. It fails on a length that is out of range.
    """
    (steps, batch, _), span, x = sequences.inputs.shape, states.shape[2], projection.x
    width = span * cell.gates
    first, stop = k.share(batch)

    def length_of(item: Value) -> Value:
        length = k.variable(steps)
        with k.when(sequences.lengths.is_given):
            length.value = sequences.lengths[item].astype(steps.dtype)
        return length.value

    def copy_if(condition: Value, target: Pointer, source: Pointer) -> None:
        """Otherwise zeros."""
        for holds in k.either(condition):
            if holds:
                k.copy(target, source, hidden)
            else:
                with k.loop(hidden) as unit:
                    target[unit] = 0

    def project(time: Value) -> None:
        result = ProductResult(
            out=sequences.inputs.pointer(time, first),
            out_stride=width,
            start=projection.bias,
            start_stride=0,
            bounds=UNBOUNDED,
            rows=stop - first,
            columns=width,
        )
        rows = x.pointer(time, first)
        emit_packed_product(k, rows, x.strides[1], x.shape[2], projection.weights, result)

    def multiply_state(which: int, first_gate: int, gates: int, time: Value, rows: Value) -> None:
        column = span * first_gate
        product = GateProduct(
            state=states.pointer(first, which),
            weights=weights + column * hidden,
            bias=bias.unless_null(column),
            sums=sums.pointer(first, column),
            rows=rows,
            width=width,
            hidden=hidden,
            span=span,
            piece=piece,
            gates=k.constant(gates),
            time=time,
        )
        if not teams:
            product.emit(k, 0, span)
            return
        k.call(
            dispatch,
            shared=teams[0].pool,
            inner=k.address_of_kernel(multiply_gates.compiled(dtype=dtype)),
            seats=(k.parts == 1).where(teams[0].parts, 1),
            fine_parts=0,
            given=multiply_gates.signature.check({"product": product, "dtype": dtype}).words,
        )

    def each_vector(work: Callable[[CellForm, Lanes], None], time: Value) -> None:
        with k.loop(first, stop) as item, k.when(time < length_of(item)):
            lines = [sequences.inputs.pointer(time, item), sums.pointer(item)]
            lines += (states.pointer(item, 0), states.pointer(item, 1), peepholes)
            # A panel's two vectors at once hide some of the gate functions' latency.
            with k.loop(0, span, 2 * sums.lanes) as unit:
                work(cell, Lanes._make([*(one + unit for one in lines), span, 2 * sums.lanes]))

    with k.loop(first, stop) as item:
        length = length_of(item)
        k.fail_if((length < 0) | (length > steps))
        for which, end in enumerate(ends):
            copy_if(end.initial.is_given, states.pointer(item, which), end.initial.pointer(item))
            with k.loop(hidden, span) as unit:  # leftover bytes could be slow subnormals
                states[item, which, unit] = 0
    with k.loop((first < stop).where(steps, 0)) as index:
        time = (backwards != 0).where(steps - 1 - index, index)
        with k.when(x.shape[2] > 0):
            project(time)
        rows = k.variable(stop - first)  # but for the last items, if those have ended
        with k.while_(lambda: (rows.value > 1) & (length_of(first + rows.value - 1) <= time)):
            rows.value -= 1
        multiply_state(0, 0, cell.gates - cell.resets_first, time, rows.value)
        if cell.resets_first:
            each_vector(reset_gru, time)
            multiply_state(1, 2, 1, time, rows.value)
        each_vector(ADVANCES[cell.gates], time)
        with k.when(sequences.y.is_given), k.loop(first, stop) as item:
            copy_if(time < length_of(item), sequences.y.pointer(time, item), states.pointer(item))
    for which, end in enumerate(ends):
        with k.when(end.final.is_given), k.loop(first, stop) as item:
            copy_if(length_of(item) > 0, end.final.pointer(item), states.pointer(item, which))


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
        return pack(context.weights, spread.T) if spread.ndim == 2 else spread

    return context.weights.derived(value, ("gates", direction, hidden), prepare)


def _one_direction(node: Recurrent, entry: Entry | None, direction: int) -> Strided | None:
    """Of a state, as [item, feature], or of `y`, as [time, item, feature]."""
    if entry is None:
        return None
    orders = [(0, 1, 2), (1, 0, 2)] if entry.rank == 3 else [(1, 0, 2, 3), (2, 1, 0, 3)]
    return Strided.of(entry).transposed(orders[node.layout]).part(direction)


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
    require_dtype(x, FLOATS)
    require_dtype(lengths, [INT32])
    require_constant("each weight and bias", w, r, b, peepholes)
    if not x.size:
        decline_empty()
    if others := {one.name for group in node.functions for one in group} - FUNCTIONS.keys():
        decline(f"its kernel does not take the activation {min(others)}")
    dtype, hidden, depth = x.dtype, r.shape[2], x.shape[2]
    steps, batch = x.shape[1::-1] if node.layout else x.shape[:2]
    span = padded(hidden, dtype)
    width, rows = node.gates * span, steps * batch
    stepwise = minimum(batch // _LARGE_BATCH, 1)  # one or zero: arithmetic needs no guard
    at_once = 1 - stepwise
    inputs = context.scratch((at_once * rows + stepwise * batch, width), dtype)
    sums, states = context.scratch((batch, width), dtype), context.scratch((batch, 2, span), dtype)
    parts = min(context.threads, int(width * hidden) // _WEIGHTS_PER_THREAD)
    by_time = Strided.of(x).transposed((1, 0, 2) if node.layout else (0, 1, 2))
    time_rows, item_rows = (1, at_once * steps + stepwise) if node.layout else (batch, 1)
    projected = Strided(
        inputs, (steps, batch, width), (at_once * time_rows * width, item_rows * width, 1)
    )
    y, *finals = [*context.outputs, None, None][:3]
    calls = []
    for index, backwards in enumerate(node.backwards):
        biases = None if b is None else _prepared(context, b, index, hidden)
        input_bias, state_bias = (None, None) if biases is None else np.split(biases, 2)
        panels = _prepared(context, w, index, hidden)
        weights = Weights(panels, depth, width)
        calls.append(product_call(context, x, at_once * rows, weights, input_bias, inputs))
        features = by_time._replace(shape=(steps, batch, stepwise * depth))
        ends = [
            Ends(initial=_one_direction(node, start, index), final=_one_direction(node, end, index))
            for start, end in zip((initial_h, initial_c), finals, strict=True)
        ]
        cell = CellForm(
            node.gates,
            node.functions[index],
            peepholes is not None,
            isinstance(node, LSTM) and node.input_forget,
            isinstance(node, GRU) and not node.linear_before_reset,
        )
        call = recur(
            sequences=Sequences(
                inputs=projected, y=_one_direction(node, y, index), lengths=lengths
            ),
            projection=Projection(x=features, weights=panels, bias=input_bias),
            ends=ends[: node.states],
            weights=_prepared(context, r, index, hidden),
            bias=state_bias,
            peepholes=None if peepholes is None else _prepared(context, peepholes, index, hidden),
            sums=sums,
            states=states,
            hidden=hidden,
            piece=padded(host().second_cache // 4 // (hidden * dtype.itemsize) + 1, dtype),
            backwards=int(backwards),
            teams=[Team(pool=pool, parts=parts)] if parts > 1 else [],
            dtype=dtype,
            cell=cell,
            work=minimum(batch - 1, 1)
            * rows
            * width
            * (hidden + stepwise * depth + _GATE_WORK),  # one item has one thread
        )
        calls.append(call)
    context.padded_columns = hidden, span
    return calls
