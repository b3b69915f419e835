"""LabelEncoder, CategoryMapper and OneHotEncoder, on numbers and on text."""

from __future__ import annotations

from typing import Annotated

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import NUMBERS
from dataflow.native.codegen.parameters import In, Int, Out, Record
from dataflow.native.codegen.values import Value
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import require_dtype
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import kernel, python_kernel
from dataflow.native.kernels.objects import (
    ObjectsIn,
    as_objects,
    moving_text,
    object_at,
    position_in,
)
from dataflow.native.kernels.order_keys import order_key
from dataflow.native.kernels.tensor.gather import gather_call
from nodes.ml.checks import kind_of
from nodes.ml.lookups import (
    CategoryMapper,
    ClassEncoder,
    KeyIndex,
    LabelEncoder,
    Lookup,
    OneHotEncoder,
)
from nodes.ml.order_keys import missing_key
from nodes.ml.predictor import ClassNames
from tensor_map.dtypes import FLOAT32, FLOAT64, INT64, STRING, DType
from tensor_map.memory.entries import Entry

_WORK_PER_SEARCH = 300


class Keys(Record):
    """A `KeyIndex` of numbers."""

    codes: Annotated[In, INT64]
    positions: Annotated[In, INT64]
    count: Int


def keys_of(index: KeyIndex) -> Keys:
    return Keys(codes=index.codes, positions=index.positions, count=len(index.codes))


def find_key(k: Builder, code: Value, keys: Keys) -> Value:
    """What `KeyIndex` finds, by a binary search without branches."""
    low, span = k.variable(0), k.variable(keys.count)
    with k.while_(lambda: span.value > 1):
        half = span.value >> 1
        low.value += -(keys.codes[low.value + half - 1] < code).astype(INT64) & half
        span.value -= half
    return keys.positions[(keys.codes[low.value] == code).where(low.value, keys.count - 1)]


@kernel
def find_numbers(
    k: Builder, x: In, out: Annotated[Out, INT64], size: Int, keys: Keys, *, dtype: DType, kind: str
) -> None:
    """out[index] = the position of x[index] among keys of this kind, as `KeyIndex` has it."""
    with k.loop(*k.share(size)) as index:
        code = order_key(x[index].astype(FLOAT64)) if kind == "floats" else x[index].astype(INT64)
        if kind != "floats" and dtype.kind == "f":
            code = (abs(x[index]) < 2.0**63).where(code, missing_key(INT64))
        out[index] = find_key(k, code, keys)


@python_kernel
def find_texts(
    k: Builder, x: ObjectsIn, out: Annotated[Out, INT64], size: Int, table: ObjectsIn, absent: Int
) -> None:
    """out[index] = table.get(x[index], absent)."""
    with k.loop(size) as index:
        out[index] = position_in(k, object_at(table), object_at(x, index), absent)


def _finding(index: KeyIndex, x: Entry, positions: Entry) -> Call:
    if x.dtype == STRING:
        table = as_objects(index.by_text)
        return find_texts(x=x, out=positions, size=x.size, table=table, absent=index.absent)
    return find_numbers(
        x=x,
        out=positions,
        size=x.size,
        keys=keys_of(index),
        dtype=x.dtype,
        kind=index.kind,
        work=x.size * _WORK_PER_SEARCH,
    )


@lowers(CategoryMapper, ClassEncoder, LabelEncoder, takes_objects=True)
@moving_text
def lower_lookup(node: Lookup, context: LoweringContext, x: Entry) -> Lowered:
    require_dtype(x, NUMBERS | {STRING})
    index, values = node.tables[kind_of(x.dtype)]
    positions = context.scratch(x.shape, INT64)
    taking = gather_call(context.constant(values), 0, positions, context.out)
    return [_finding(index, x, positions), taking]


@lowers(ClassNames, takes_objects=True)
@moving_text
def lower_class_names(node: ClassNames, context: LoweringContext, positions: Entry) -> Lowered:
    return gather_call(context.constant(node.names), 0, positions, context.out)


@kernel
def mark_categories(
    k: Builder,
    positions: Annotated[In, INT64],
    out: Annotated[Out, FLOAT32],
    size: Int,
    categories: Int,
    allows_unknown: Int,
) -> None:
    """out[index, :] is 1 at positions[index], and 0 elsewhere. `categories` stands for none."""
    for chunk in k.chunks(size * categories, k.target.lanes(FLOAT32)):
        chunk.store(out, k.constant(0, FLOAT32))
    with k.loop(size) as index:
        position = positions[index]
        with k.when(position < categories):
            out[index * categories + position] = 1
        k.fail_if((position == categories) & (allows_unknown == 0))


@lowers(OneHotEncoder, takes_objects=True)
def lower_one_hot_encoder(node: OneHotEncoder, context: LoweringContext, x: Entry) -> Lowered:
    require_dtype(x, NUMBERS | {STRING})
    positions = context.scratch(x.shape, INT64)
    marking = mark_categories(
        positions=positions,
        out=context.out,
        size=x.size,
        categories=node.index.absent,
        allows_unknown=node.zeros,
    )
    return [_finding(node.index, x, positions), marking]
