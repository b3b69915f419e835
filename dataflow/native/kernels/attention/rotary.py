"""Rotary position embeddings."""

from __future__ import annotations

from typing import Annotated, NamedTuple

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import FLOATS
from dataflow.native.codegen.loops import each_index
from dataflow.native.codegen.parameters import (
    Float,
    In,
    Int,
    InTensor,
    MaybeTensor,
    OutTensor,
    Strides,
)
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import require_dtype
from dataflow.native.jit.calls import Call, Strided
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.attention.operands import (
    InRows,
    OutRows,
    as_stored,
    by_head,
)
from dataflow.native.kernels.shapes import grouped
from nodes.fused.attention import FusedRotary
from nodes.microsoft.rotary import RotaryEmbedding, SectionedRotaryEmbedding
from tensor_map.dtypes import INT64, DType
from tensor_map.memory.entries import Entry

_WORK_PER_ELEMENT = 6


class Angles(NamedTuple):
    """The row of the tables for each [item, row]: a position, plus the row if it `counts_up`."""

    positions: Entry | Strided | None = None
    counts_up: bool = False

    @staticmethod
    def counting_from(first: Entry | None) -> Angles:
        return Angles(first and Strided(first, (), ()), counts_up=True)


@kernel
def rotate(
    k: Builder,
    x: InRows,
    cos: InRows,
    sin: InRows,
    out: OutRows,
    positions: Annotated[MaybeTensor, INT64, Strides(2)],
    step: Int,
    pairs: Int,
    table_rows: Int,
    *,
    dtype: DType,
    interleaved: bool,
) -> None:
    """Turns the first `pairs` pairs of each row's features, and copies the rest.

    A pair is two neighbours if `interleaved`, and otherwise `pairs` apart. Its first element reads
    the tables' first `pairs` columns, and its second their last.
    """
    (batch, heads, rows, _), later = x.shape, cos.shape[3] - pairs
    for item, row in each_index(k, batch, rows):
        angle = k.variable(row * step)
        with k.when(positions.is_given):
            angle.value += positions[item, row]
        k.fail_if((angle.value < 0) | (angle.value >= table_rows))
        with k.loop(heads) as head:
            source, target = x.part(item, head, row), out.part(item, head, row)
            cosines, sines = cos.part(item, head, angle.value), sin.part(item, head, angle.value)
            for pair in k.each_of(pairs) if interleaved else x.chunks(stop=pairs):
                first, second = (pair * 2, pair * 2 + 1) if interleaved else (pair, pair + pairs)
                a, b = source[first], source[second]
                target[first] = a * cosines[pair] - b * sines[pair]
                target[second] = b * cosines[pair + later] + a * sines[pair + later]
            for rest in x.chunks(2 * pairs):
                target[rest] = source[rest]


def rotation_call(
    x: Strided, out: Strided, cos: Entry, sin: Entry, angles: Angles, interleaved: bool
) -> Call:
    """The tables are [position, pair]."""
    table_rows, pairs = cos.shape
    return _call(x, out, cos, sin, angles, pairs, table_rows, interleaved)


@lowers(FusedRotary)
def lower_fused_rotary(
    node: FusedRotary, context: LoweringContext, x: Entry, cos: Entry, sin: Entry
) -> Lowered:
    source = as_stored(x).transposed(node.perm or range(x.rank))
    rows, features = (1, *source.shape)[-2:]
    out, angles = as_stored(context.out), Angles.counting_from(None)
    return _call(source, out, cos, sin, angles, features // 2, rows, interleaved=False)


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
    source, out = (by_head(one, heads) for one in (x, context.out))
    angles = Angles(positions) if positions.rank == 2 else Angles.counting_from(positions)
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
    source, out = (by_head(one, heads) for one in (x, context.out))
    angles = Angles.counting_from(None)
    return [*calls, _call(source, out, cosines, sines, angles, pairs, length, node.interleaved)]


def _call(
    x: Strided,
    out: Strided,
    cos: Entry,
    sin: Entry,
    angles: Angles,
    pairs: int,
    table_rows: int,
    interleaved: bool,
) -> Call:
    batch, heads, rows, features = (1, 1, 1, *x.shape)[-4:]
    return rotate(
        x=x,
        cos=cos,
        sin=sin,
        out=out,
        positions=angles.positions,
        step=int(angles.counts_up),
        pairs=pairs,
        table_rows=table_rows,
        dtype=cos.dtype,
        interleaved=interleaved,
        work=batch * heads * (rows - 1) * features * _WORK_PER_ELEMENT,  # one row is not shared
    )
