"""Rotary position embeddings."""

from __future__ import annotations

from typing import Annotated

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import FLOATS
from dataflow.native.codegen.parameters import (
    Float,
    In,
    Int,
    InTensor,
    MaybeIn,
    OutTensor,
    Record,
)
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import require_dtype
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.attention.operands import Heads, OutHeads, Strided
from dataflow.native.kernels.shapes import grouped
from nodes.fused.attention import FusedRotary
from nodes.microsoft.rotary import RotaryEmbedding, SectionedRotaryEmbedding
from tensor_map.dtypes import INT64, DType
from tensor_map.memory.entries import Entry

_WORK_PER_ELEMENT = 6


class Angles(Record):
    """Row i of an item takes row `start[item * item_stride + i * row_stride] + i * step` of the
    tables. Without `start`, it takes row `i * step`."""

    start: Annotated[MaybeIn, INT64]
    item_stride: Int
    row_stride: Int
    step: Int

    @staticmethod
    def each(positions: Entry) -> Angles:
        return Angles(start=positions, item_stride=positions.shape[1], row_stride=1, step=0)

    @staticmethod
    def counting_from(first: Entry | None, item_stride: int = 0) -> Angles:
        return Angles(start=first, item_stride=item_stride, row_stride=0, step=1)


@kernel
def rotate(
    k: Builder,
    x: Heads,
    cos: Heads,
    sin: Heads,
    out: OutHeads,
    angles: Angles,
    batch: Int,
    heads: Int,
    rows: Int,
    features: Int,
    pairs: Int,
    table_rows: Int,
    second_column: Int,
    *,
    dtype: DType,
    interleaved: bool,
) -> None:
    """Turns the first `pairs` pairs of each row's features, and copies the rest.

    A pair is two neighbours if `interleaved`, and otherwise `pairs` apart. Its second element
    reads the tables from `second_column` on. Every operand's features are adjacent.
    """
    lanes = k.target.lanes(dtype)
    with k.loop(*k.share(batch * rows)) as index:
        item, row = index // rows, index % rows
        angle = k.variable(row * angles.step)
        with k.when(angles.start.address != 0):
            angle.value += angles.start[item * angles.item_stride + row * angles.row_stride]
        k.fail_if((angle.value < 0) | (angle.value >= table_rows))
        with k.loop(heads) as head:
            source, target = x.row(item, head, row), out.row(item, head, row)
            cosines, sines = cos.row(item, head, angle.value), sin.row(item, head, angle.value)
            later_cosines, later_sines = cosines + second_column, sines + second_column
            if interleaved:
                with k.loop(pairs) as pair:
                    a, b = source[2 * pair], source[2 * pair + 1]
                    target[2 * pair] = a * cosines[pair] - b * sines[pair]
                    target[2 * pair + 1] = b * later_cosines[pair] + a * later_sines[pair]
            else:
                for chunk in k.chunks(pairs, lanes):
                    a, b = chunk.load(source), chunk.load(source + pairs)
                    chunk.store(target, a * chunk.load(cosines) - b * chunk.load(sines))
                    second = b * chunk.load(later_cosines) + a * chunk.load(later_sines)
                    chunk.store(target + pairs, second)
            for chunk in k.chunks(features, lanes, 2 * pairs):
                chunk.store(target, chunk.load(source))


def rotation_call(
    x: Strided, out: Strided, cos: Entry, sin: Entry, angles: Angles, interleaved: bool
) -> Call:
    """The tables are [position, pair]."""
    table_rows, pairs = cos.shape
    return _call(x, out, cos, sin, angles, pairs, table_rows, 0, interleaved)


@lowers(FusedRotary)
def lower_fused_rotary(
    node: FusedRotary, context: LoweringContext, x: Entry, cos: Entry, sin: Entry
) -> Lowered:
    source = Strided.of(x).transposed(node.perm or range(x.rank))
    rows, features = (1, *source.shape)[-2:]
    half, angles = features // 2, Angles.counting_from(None)
    out, second_column = Strided.of(context.out), cos.shape[-1] - half
    return _call(source, out, cos, sin, angles, half, rows, second_column, interleaved=False)


@lowers(RotaryEmbedding)
def lower_rotary_embedding(
    node: RotaryEmbedding,
    context: LoweringContext,
    x: Entry,
    positions: Entry,
    cos: Entry,
    sin: Entry,
) -> Lowered:
    require_dtype(x, FLOATS)
    heads = node.heads_in(x.shape, cos.shape)
    source, out = (Strided.by_head(one, heads) for one in (x, context.out))
    angles = Angles.each(positions) if positions.rank == 2 else Angles.counting_from(positions)
    return rotation_call(source, out, cos, sin, angles, node.interleaved)


@kernel
def gather_sections(
    k: Builder,
    table: InTensor,
    positions: Annotated[InTensor, INT64],
    sections: Annotated[In, INT64],
    out: OutTensor,
    scale: Float,
    *,
    dtype: DType,
) -> None:
    """A row for each token, where each pair's entry is from the position of its section."""
    (tokens, pairs), table_rows = out.shape, table.shape[0]
    with k.loop(tokens) as token:
        for section in range(3):
            position = positions[section, token]
            k.fail_if((position < 0) | (position >= table_rows))
        with k.loop(pairs) as pair:
            out[token, pair] = table[positions[sections[pair], token], pair] * scale


@lowers(SectionedRotaryEmbedding)
def lower_sectioned_rotary_embedding(
    node: SectionedRotaryEmbedding,
    context: LoweringContext,
    x: Entry,
    positions: Entry,
    cos: Entry,
    sin: Entry,
) -> Lowered:
    require_dtype(x, FLOATS)
    heads, (_, batch, length), pairs = (
        node.heads_in(x.shape, cos.shape),
        positions.shape,
        cos.shape[1],
    )
    sections = context.constant(node.section_of_pairs())
    cosines, sines = (context.scratch((batch, 1, length, pairs), x.dtype) for _ in range(2))
    calls = [
        gather_sections(
            table=table,
            positions=grouped(positions, 1),
            sections=sections,
            out=grouped(gathered, -1),
            scale=node.scale,
            dtype=x.dtype,
        )
        for table, gathered in ((cos, cosines), (sin, sines))
    ]
    source, out = (Strided.by_head(one, heads) for one in (x, context.out))
    angles = Angles.counting_from(None)
    return [*calls, _call(source, out, cosines, sines, angles, pairs, length, 0, node.interleaved)]


def _call(
    x: Strided,
    out: Strided,
    cos: Entry,
    sin: Entry,
    angles: Angles,
    pairs: int,
    table_rows: int,
    second_column: int,
    interleaved: bool,
) -> Call:
    batch, heads, rows, features = (1, 1, 1, *x.shape)[-4:]
    return rotate(
        x=x.as_record(Heads),
        cos=Strided.of(cos).as_record(Heads),
        sin=Strided.of(sin).as_record(Heads),
        out=out.as_record(OutHeads),
        angles=angles,
        batch=batch,
        heads=heads,
        rows=rows,
        features=features,
        pairs=pairs,
        table_rows=table_rows,
        second_column=second_column,
        dtype=cos.dtype,
        interleaved=interleaved,
        work=batch * heads * (rows - 1) * features * _WORK_PER_ELEMENT,  # one row is not shared
    )
