"""LabelEncoder, CategoryMapper and OneHotEncoder, on numbers and on text."""

from __future__ import annotations

from typing import Annotated, TypeAlias

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import NUMBERS
from dataflow.native.codegen.loops import each_index
from dataflow.native.codegen.parameters import AnyTensor, In, Int, OutTensor
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import require_dtype
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import kernel, python_kernel
from dataflow.native.kernels.ml.keys import Keys, find_key, hashed_keys
from dataflow.native.kernels.objects import (
    ObjectsIn,
    as_objects,
    moving_text,
    object_at,
    position_in,
)
from dataflow.native.kernels.order_keys import order_key
from dataflow.native.kernels.shapes import grouped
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
from tensor_map.dtypes import FLOAT32, FLOAT64, INT64, STRING
from tensor_map.memory.entries import Entry

_WORK_PER_SEARCH = 60

Positions: TypeAlias = Annotated[OutTensor, INT64]


@kernel
def find_numbers(
    k: Builder, x: AnyTensor, out: Positions, keys: Keys, places: Annotated[In, INT64], *, kind: str
) -> None:
    """out[index] = the position of x[index] among keys of this kind, as `KeyIndex` has it."""
    for index in each_index(k, *x.shape):
        code = order_key(x[index].astype(FLOAT64)) if kind == "floats" else x[index].astype(INT64)
        if kind != "floats" and x.dtype.kind == "f":
            code = (abs(x[index]) < 2.0**63).where(code, missing_key(INT64))
        out[index] = places[find_key(k, code, keys)]


@python_kernel
def find_texts(k: Builder, x: ObjectsIn, out: Positions, table: ObjectsIn, absent: Int) -> None:
    """out[index] = table.get(x[index], absent)."""
    with k.loop(*out.shape) as index:
        out[index] = position_in(k, object_at(table), object_at(x, index), absent)


def finding_call(index: KeyIndex, context: LoweringContext, x: Entry, positions: Entry) -> Call:
    out = grouped(positions)
    if x.dtype == STRING:
        return find_texts(x=x, out=out, table=as_objects(index.by_text), absent=index.absent)
    return find_numbers(
        x=grouped(x),
        out=out,
        keys=context.weights.derived(index, "keys", lambda: hashed_keys(index.codes[:-1])),
        places=index.positions,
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
    return [finding_call(index, context, x, positions), taking]


@lowers(ClassNames, takes_objects=True)
@moving_text
def lower_class_names(node: ClassNames, context: LoweringContext, positions: Entry) -> Lowered:
    return gather_call(context.constant(node.names), 0, positions, context.out)


@kernel
def mark_categories(
    k: Builder, positions: Annotated[In, INT64], out: Annotated[OutTensor, FLOAT32], zeros: Int
) -> None:
    """out[row, positions[row]] = 1, and all else is 0. With `zeros`, a position may be unknown."""
    rows, categories = out.shape
    for chunk in k.chunks(rows * categories, out.lanes):
        chunk.store(out.start, k.constant(0, FLOAT32))
    with k.loop(rows) as row:
        with k.when(positions[row] < categories):
            out[row, positions[row]] = 1
        k.fail_if((positions[row] == categories) & (zeros == 0))


@lowers(OneHotEncoder, takes_objects=True)
def lower_one_hot_encoder(node: OneHotEncoder, context: LoweringContext, x: Entry) -> Lowered:
    require_dtype(x, NUMBERS | {STRING})
    positions = context.scratch(x.shape, INT64)
    marking = mark_categories(positions=positions, out=grouped(context.out, -1), zeros=node.zeros)
    return [finding_call(node.index, context, x, positions), marking]
