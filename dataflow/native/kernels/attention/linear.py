"""LinearAttention. A state's columns do not meet, so a strip of them takes every token in turn."""

from __future__ import annotations

from dataflow.native.codegen.builder import Builder, Chunk
from dataflow.native.codegen.dtypes import FLOATS
from dataflow.native.codegen.expressions import as_formula
from dataflow.native.codegen.loops import each_index
from dataflow.native.codegen.parameters import Float, Int, MaybeIn, Out, Record
from dataflow.native.codegen.target import Target, host
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import multiply_add
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, require_dtype
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.elementwise.loops import elementwise_call
from nodes.microsoft.linear_attention import LinearAttention, LinearAttentionInputs
from tensor_map.dtypes import DType
from tensor_map.memory.entries import Entry

_VECTORS_IN_A_STRIP = 4  # as many sums hide the latency of a multiply-add
_WORK_PER_ELEMENT = 8


class ByToken(Record):
    """A tensor [token, heads * size], whose heads are shared evenly among those who read it."""

    start: MaybeIn
    heads: Int
    size: Int

    def head(self, token: Value, reader: Value, readers: Value) -> Pointer:
        return self.start + (token * self.heads + reader * self.heads // readers) * self.size

    @staticmethod
    def of(entry: Entry | None, size: int) -> ByToken:
        return ByToken(start=entry, heads=0 if entry is None else entry.shape[2] // size, size=size)


def _strip_width(target: Target, dtype: DType) -> int:
    return _VECTORS_IN_A_STRIP * target.lanes(dtype)


@kernel
def attend_linearly(
    k: Builder,
    query: ByToken,
    key: ByToken,
    value: ByToken,
    factors: ByToken,
    beta: ByToken,
    past: MaybeIn,
    present: Out,
    out: Out,
    spare: Out,
    batch: Int,
    length: Int,
    readers: Int,
    scale: Float,
    *,
    dtype: DType,
    decays: bool,
    corrects: bool,
) -> None:
    """`factors` are the decays as multipliers. Each state has `readers` heads of the output.

    Between the first token and the last, a strip lies in this thread's part of `spare`, where its
    rows are adjacent and so stay in the nearest cache.
    """
    states, depth, width, lanes = value.heads, key.size, value.size, _strip_width(k.target, dtype)
    zeros, between = k.constant(0, dtype, lanes), spare + k.part * depth * lanes
    factor_stride = (factors.size > 1).where(1, 0)

    def take_token(strip: Chunk, state: Value, token: Value, source: _Rows, target: _Rows) -> None:
        keys, decay = key.head(token, state, states), factors.head(token, state, states)

        def decayed(row: Value) -> Value:
            return source.load(row) * decay[row * factor_stride] if decays else source.load(row)

        added = strip.load(value.head(token, state, states))
        if corrects:
            known = k.variable(zeros)
            with k.loop(depth) as row:
                weight = keys[row] * decay[row * factor_stride] if decays else keys[row]
                known.value = multiply_add(source.load(row), weight, known.value)
            added = (added - known.value) * beta.head(token, state, states)[0]
        first, heads = state * readers, states * readers
        queries, read = query.head(token, first, heads), k.variable(zeros)
        with k.loop(depth) as row:
            updated = multiply_add(added, keys[row], decayed(row))
            target.store(row, updated)
            read.value = multiply_add(updated, queries[row], read.value)
        strip.store(out + (token * heads + first) * width, read.value * scale)
        with k.loop(first + 1, first + readers) as head:
            queries, read.value = query.head(token, head, heads), zeros
            with k.loop(depth) as row:
                read.value = multiply_add(target.load(row), queries[row], read.value)
            strip.store(out + (token * heads + head) * width, read.value * scale)

    for item, state in each_index(k, batch, states):
        first_token, offset = item * length, (item * states + state) * depth * width
        for strip in k.chunks(width, lanes):
            kept = _Rows(between, k.constant(lanes), strip)
            before, after = (
                _Rows(one + (offset + strip.start), width, strip) for one in (past, present)
            )
            with k.when(~past.is_given), k.loop(depth) as row:
                kept.store(row, zeros)
            with k.loop(length) as position:
                source = before.if_else((position == 0) & past.is_given, kept)
                target = after.if_else(position == length - 1, kept)
                take_token(strip, state, first_token + position, source, target)


class _Rows:
    """Inside a kernel: the rows of one strip of a state, `stride` elements apart."""

    def __init__(self, start: Pointer, stride: Value, strip: Chunk) -> None:
        self._start, self._stride, self._strip = start, stride, strip

    def if_else(self, condition: Value, other: _Rows) -> _Rows:
        address = condition.where(self._start.address, other._start.address)
        stride = condition.where(self._stride, other._stride)
        return _Rows(Pointer.at(address, self._start.dtype), stride, self._strip)

    def load(self, row: Value) -> Value:
        return (self._start + row * self._stride).load(self._strip.lanes, self._strip.mask)

    def store(self, row: Value, value: Value) -> None:
        (self._start + row * self._stride).store(value, self._strip.mask)


@lowers(LinearAttention)
def lower_linear_attention(
    node: LinearAttention, context: LoweringContext, *entries: Entry | None
) -> Lowered:
    given, (y, present) = LinearAttentionInputs(*entries), context.outputs
    dtype, states = given.query.dtype, node.kv_num_heads
    require_dtype(given.query, FLOATS)
    require_dtype(given.past, [dtype])
    if y is None or not y.size:
        decline("its result is empty, or is not read")
    (batch, length, _), (depth, width) = given.query.shape, node.head_sizes(given)
    calls, factors = [], None
    if node.decays:
        factors = context.scratch(given.decay.shape, dtype)
        exponential = as_formula(lambda decay: decay.apply("Exp"))
        calls.append(elementwise_call(exponential, [given.decay], factors))
    attend = attend_linearly(
        query=ByToken.of(given.query, depth),
        key=ByToken.of(given.key, depth),
        value=ByToken.of(given.value, width),
        factors=ByToken.of(factors, 1 if factors is None else factors.shape[2] // states),
        beta=ByToken.of(given.beta if node.corrects else None, 1),
        past=given.past,
        present=present or context.scratch((batch, states, depth, width), dtype),
        out=y,
        spare=context.scratch((context.threads, depth, _strip_width(host(), dtype)), dtype),
        batch=batch,
        length=length,
        readers=node.out_heads // states,
        scale=node.scale_for(depth),
        dtype=dtype,
        decays=node.decays,
        corrects=node.corrects,
        work=batch * states * length * depth * width * _WORK_PER_ELEMENT,
    )
    return [*calls, attend]
