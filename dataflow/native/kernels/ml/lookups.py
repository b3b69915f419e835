"""LabelEncoder and OneHotEncoder on numbers."""

from __future__ import annotations

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.context import NUMBERS, Lowered, LoweringContext, lowers
from dataflow.native.jit.compiler import legacy_kernel
from dataflow.native.kernels.ml.order_keys import order_key
from nodes.ml.checks import kind_of
from nodes.ml.lookups import LabelEncoder, OneHotEncoder
from nodes.ml.order_keys import missing_key
from tensor_map.dtypes import FLOAT32, FLOAT64, INT64, DType
from tensor_map.entries import Entry

_WORK_PER_SEARCH = 300


def _find(k: Builder, code: Value, codes: Pointer, positions: Pointer, count: Value) -> Value:
    """What `KeyIndex` finds, by a binary search without branches."""
    low, span = k.variable(0), k.variable(count)
    with k.while_(lambda: span.value > 1):
        half = span.value >> 1
        low.value += -(codes[low.value + half - 1] < code).astype(INT64) & half
        span.value -= half
    return positions[(codes[low.value] == code).where(low.value, count - 1)]


@legacy_kernel
def look_up(k: Builder, dtype: DType, value_type: DType) -> None:
    x, (out, values) = k.pointer(dtype), k.pointers(value_type, 2)
    (codes, positions), (size, count) = k.pointers(INT64, 2), k.integers(2)
    with k.loop(*k.share(size)) as index:
        code = order_key(x[index].astype(FLOAT64)) if dtype.kind == "f" else x[index].astype(INT64)
        out[index] = values[_find(k, code, codes, positions, count)]


@lowers(LabelEncoder)
def lower_label_encoder(node: LabelEncoder, context: LoweringContext, x: Entry) -> Lowered:
    if x.dtype not in NUMBERS or context.out.dtype not in NUMBERS:
        return None
    index, values = node.tables[kind_of(x.dtype)]
    choice = look_up(x.dtype, np.dtype(f"i{values.itemsize}"))
    tables = (values, index.codes, index.positions)
    return choice(x, context.out, *tables, x.size, len(index.codes), work=x.size * _WORK_PER_SEARCH)


@legacy_kernel
def mark_categories(k: Builder, dtype: DType) -> None:
    x, out, (codes, positions) = k.pointer(dtype), k.pointer(FLOAT32), k.pointers(INT64, 2)
    size, count, categories, allows_unknown = k.integers(4)
    lanes = k.target.lanes(FLOAT32)
    for chunk in k.chunks(size * categories, lanes):
        chunk.store(out, k.constant(0, FLOAT32))
    with k.loop(size) as index:
        code = x[index].astype(INT64)
        if dtype.kind == "f":
            code = (abs(x[index]) < 2.0**63).where(code, missing_key(INT64))
        position = _find(k, code, codes, positions, count)
        with k.when(position < categories):
            out[index * categories + position] = 1
        k.fail_if((position == categories) & (allows_unknown == 0))


@lowers(OneHotEncoder)
def lower_one_hot_encoder(node: OneHotEncoder, context: LoweringContext, x: Entry) -> Lowered:
    if x.dtype not in NUMBERS:
        return None
    index = node.index
    sizes = (x.size, len(index.codes), index.absent, int(node.zeros))
    return mark_categories(x.dtype)(x, context.out, index.codes, index.positions, *sizes)
