"""LabelEncoder and OneHotEncoder on numbers."""

from __future__ import annotations

from typing import Annotated

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import (
    AnyIn,
    AnyOut,
    In,
    Int,
    Out,
    Record,
)
from dataflow.native.codegen.values import Value
from dataflow.native.context import NUMBERS, Lowered, LoweringContext, lowers
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.ml.order_keys import order_key
from dataflow.native.kernels.tensor.bits import seen_as
from nodes.ml.checks import kind_of
from nodes.ml.lookups import KeyIndex, LabelEncoder, OneHotEncoder
from nodes.ml.order_keys import missing_key
from tensor_map.dtypes import FLOAT32, FLOAT64, INT64, DType
from tensor_map.entries import Entry

_WORK_PER_SEARCH = 300


class Keys(Record):
    """A `KeyIndex` of numbers."""

    codes: Annotated[In, INT64]
    positions: Annotated[In, INT64]
    count: Int


def _keys_of(index: KeyIndex) -> Keys:
    return Keys(codes=index.codes, positions=index.positions, count=len(index.codes))


def _find(k: Builder, code: Value, keys: Keys) -> Value:
    """What `KeyIndex` finds, by a binary search without branches."""
    codes, positions, count = keys.codes, keys.positions, keys.count
    low, span = k.variable(0), k.variable(count)
    with k.while_(lambda: span.value > 1):
        half = span.value >> 1
        low.value += -(codes[low.value + half - 1] < code).astype(INT64) & half
        span.value -= half
    return positions[(codes[low.value] == code).where(low.value, count - 1)]


@kernel
def look_up(
    k: Builder, x: In, out: AnyOut, size: Int, keys: Keys, values: AnyIn, *, dtype: DType
) -> None:
    """out[index] = the value of the key x[index]. The last value is for any other key."""
    with k.loop(*k.share(size)) as index:
        code = order_key(x[index].astype(FLOAT64)) if dtype.kind == "f" else x[index].astype(INT64)
        out[index] = values[_find(k, code, keys)]


@lowers(LabelEncoder)
def lower_label_encoder(node: LabelEncoder, context: LoweringContext, x: Entry) -> Lowered:
    if x.dtype not in NUMBERS or context.out.dtype not in NUMBERS:
        return None
    index, values = node.tables[kind_of(x.dtype)]
    bits = np.dtype(f"i{values.itemsize}")
    return look_up(
        x=x,
        out=seen_as(context.out, bits),
        size=x.size,
        keys=_keys_of(index),
        values=seen_as(values, bits),
        dtype=x.dtype,
        work=x.size * _WORK_PER_SEARCH,
    )


@kernel
def mark_categories(
    k: Builder,
    x: In,
    out: Annotated[Out, FLOAT32],
    size: Int,
    keys: Keys,
    categories: Int,
    allows_unknown: Int,
    *,
    dtype: DType,
) -> None:
    """out[index, :] is 1 at the position of the key x[index], and 0 elsewhere."""
    lanes = k.target.lanes(FLOAT32)
    for chunk in k.chunks(size * categories, lanes):
        chunk.store(out, k.constant(0, FLOAT32))
    with k.loop(size) as index:
        code = x[index].astype(INT64)
        if dtype.kind == "f":
            code = (abs(x[index]) < 2.0**63).where(code, missing_key(INT64))
        position = _find(k, code, keys)
        with k.when(position < categories):
            out[index * categories + position] = 1
        k.fail_if((position == categories) & (allows_unknown == 0))


@lowers(OneHotEncoder)
def lower_one_hot_encoder(node: OneHotEncoder, context: LoweringContext, x: Entry) -> Lowered:
    if x.dtype not in NUMBERS:
        return None
    return mark_categories(
        x=x,
        out=context.out,
        size=x.size,
        keys=_keys_of(node.index),
        categories=node.index.absent,
        allows_unknown=node.zeros,
        dtype=x.dtype,
    )
