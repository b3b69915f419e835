"""Scaler, Imputer, Binarizer, Normalizer, and the operators that pick and join features."""

from __future__ import annotations

import math

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.formulas import Term
from dataflow.native.codegen.values import Value
from dataflow.native.codegen.vector_math import across
from dataflow.native.context import FLOATS, INTEGERS, NUMBERS, Lowered, LoweringContext, lowers
from dataflow.native.jit.calls import Inside
from dataflow.native.jit.compiler import legacy_kernel
from dataflow.native.kernels.elementwise.loops import elementwise_call
from nodes.ml.features import (
    ArrayFeatureExtractor,
    Binarizer,
    FeatureVectorizer,
    Imputer,
    Normalizer,
    Scaler,
    working_type,
)
from tensor_map.dtypes import FLOAT32, FLOAT64, INT64, Array, DType
from tensor_map.entries import Entry
from tensor_map.specs import TensorSpec, freeze


def _constant(values: Array, dtype: DType) -> Entry:
    return Entry(TensorSpec.of(freeze(values.astype(dtype, copy=False))))


def _cast(source: int, dtype: DType) -> Term:
    return Term("Cast", (source,), (dtype,))


@lowers(Scaler)
def lower_scaler(node: Scaler, context: LoweringContext, x: Entry) -> Lowered:
    if x.dtype not in NUMBERS:
        return None
    dtype = working_type(x.dtype)
    formula = (_cast(0, dtype), Term("Sub", (3, 1)), Term("Mul", (4, 2)), _cast(5, FLOAT32))
    operands = [x, _constant(node.offsets, dtype), _constant(node.scales, dtype)]
    return elementwise_call(formula, operands, context.out)


@lowers(Imputer)
def lower_imputer(node: Imputer, context: LoweringContext, x: Entry) -> Lowered:
    if x.dtype not in NUMBERS:
        return None
    dtype = x.dtype if x.dtype in FLOATS else INT64
    is_missing = Term("IsNaN", (3,)) if np.isnan(node.replaced) else Term("Equal", (3, 2))
    operands = [x, _constant(node.imputed, x.dtype), _constant(node.replaced, dtype)]
    return elementwise_call(
        (_cast(0, dtype), is_missing, Term("Where", (4, 1, 0))), operands, context.out
    )


@lowers(Binarizer)
def lower_binarizer(node: Binarizer, context: LoweringContext, x: Entry) -> Lowered:
    if x.dtype not in NUMBERS:
        return None
    dtype = x.dtype if x.dtype in FLOATS else FLOAT64
    formula = (_cast(0, dtype), Term("Greater", (2, 1)), _cast(3, x.dtype))
    return elementwise_call(formula, [x, _constant(np.array(node.threshold), dtype)], context.out)


@legacy_kernel
def normalize(k: Builder, dtype: DType, norm: str) -> None:
    x, out, (rows, length) = k.pointer(dtype), k.pointer(FLOAT32), k.integers(2)
    working = working_type(dtype)
    lanes = k.target.lanes(working)
    identity, combine = (-math.inf, Value.at_least) if norm == "MAX" else (0, Value.__add__)
    with k.loop(*k.share(rows)) as row:
        source, totals = x + row * length, k.variable(k.constant(identity, working, lanes))
        for chunk in k.chunks(length, lanes):
            values = chunk.only(chunk.load(source).astype(working), identity)
            terms = values if norm == "MAX" else abs(values) if norm == "L1" else values * values
            totals.value = combine(totals.value, terms)
        total = across(totals.value, combine)
        divisor = (total == 0).where(1, total.apply("sqrt") if norm == "L2" else total)
        for chunk in k.chunks(length, lanes):
            values = chunk.load(source).astype(working)
            chunk.store(out + row * length, (values / divisor).astype(FLOAT32))


@lowers(Normalizer)
def lower_normalizer(node: Normalizer, context: LoweringContext, x: Entry) -> Lowered:
    if x.dtype not in NUMBERS:
        return None
    sizes = math.prod(x.shape[:-1]), x.shape[-1]
    return normalize(x.dtype, node.norm)(x, context.out, *sizes, work=16 * x.size)


@legacy_kernel
def extract_features(k: Builder, dtype: DType, index_type: DType) -> None:
    (x, out), indices = k.pointers(dtype, 2), k.pointer(index_type)
    rows, features, count = k.integers(3)
    with k.loop(count) as position:
        index = indices[position].astype(INT64)
        k.fail_if((index < 0) | (index >= features))
    with k.loop(rows) as row, k.loop(count) as position:
        out[row * count + position] = x[row * features + indices[position].astype(INT64)]


@lowers(ArrayFeatureExtractor)
def lower_extractor(
    node: ArrayFeatureExtractor, context: LoweringContext, x: Entry, indices: Entry
) -> Lowered:
    if x.dtype not in NUMBERS or indices.dtype not in INTEGERS:
        return None
    choice = extract_features(np.dtype(f"i{x.dtype.itemsize}"), indices.dtype)
    return choice(x, context.out, indices, math.prod(x.shape[:-1]), x.shape[-1], indices.size)


@legacy_kernel
def place_features(k: Builder, dtype: DType) -> None:
    x, out, (rows, features, size, stride) = k.pointer(dtype), k.pointer(FLOAT32), k.integers(4)
    copied = features.at_most(size)
    with k.loop(rows) as row:
        with k.loop(copied) as column:
            out[row * stride + column] = x[row * features + column].astype(FLOAT32)
        with k.loop(copied, size) as column:
            out[row * stride + column] = 0


@lowers(FeatureVectorizer)
def lower_vectorizer(node: FeatureVectorizer, context: LoweringContext, *inputs: Entry) -> Lowered:
    if any(x.dtype not in NUMBERS for x in inputs):
        return None
    rows, stride = context.out.shape
    return [
        place_features(x.dtype)(x, Inside(context.out, start), rows, x.size // rows, size, stride)
        for x, start, size in zip(inputs, node.starts, node.inputdimensions, strict=False)
    ]
