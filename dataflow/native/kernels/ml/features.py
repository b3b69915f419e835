"""Scaler, Imputer, Binarizer, Normalizer, and the operators that pick and join features."""

from __future__ import annotations

import math
from typing import Annotated

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import FLOATS, INTEGERS, NUMBERS
from dataflow.native.codegen.expressions import Traced, as_formula
from dataflow.native.codegen.lines import At, each_line
from dataflow.native.codegen.loops import each_index
from dataflow.native.codegen.parameters import AnyTensor, Int, InTensor, OutTensor
from dataflow.native.codegen.values import Value
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import require_dtype
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.elementwise.loops import elementwise_call
from dataflow.native.kernels.objects import moving_text
from dataflow.native.kernels.shapes import grouped, lines_of, shaped
from dataflow.native.kernels.tensor.bits import required_bits, seen_as
from nodes.ml.features import (
    ArrayFeatureExtractor,
    Binarizer,
    FeatureVectorizer,
    Imputer,
    Normalizer,
    Scaler,
    working_type,
)
from tensor_map.dtypes import FLOAT32, FLOAT64, INT64, DType
from tensor_map.memory.entries import Entry


@lowers(Scaler)
def lower_scaler(node: Scaler, context: LoweringContext, x: Entry) -> Lowered:
    require_dtype(x, NUMBERS)
    dtype = working_type(x.dtype)
    formula = as_formula(
        lambda x, offset, scale: ((x.astype(dtype) - offset) * scale).astype(FLOAT32)
    )
    operands = [
        x,
        context.constant(node.offsets.astype(dtype, copy=False)),
        context.constant(node.scales.astype(dtype, copy=False)),
    ]
    return elementwise_call(formula, operands, context.out)


@lowers(Imputer)
def lower_imputer(node: Imputer, context: LoweringContext, x: Entry) -> Lowered:
    require_dtype(x, NUMBERS)
    dtype = x.dtype if x.dtype in FLOATS else INT64

    def filled(x: Traced, imputed: Traced, replaced: Traced) -> Traced:
        wide = x.astype(dtype)
        is_missing = (
            wide.apply("IsNaN") if np.isnan(node.replaced) else wide.apply("Equal", replaced)
        )
        return is_missing.where(imputed, x)

    operands = [
        x,
        context.constant(node.imputed.astype(x.dtype, copy=False)),
        context.constant(node.replaced.astype(dtype, copy=False)),
    ]
    return elementwise_call(as_formula(filled), operands, context.out)


@lowers(Binarizer)
def lower_binarizer(node: Binarizer, context: LoweringContext, x: Entry) -> Lowered:
    require_dtype(x, NUMBERS)
    dtype = x.dtype if x.dtype in FLOATS else FLOAT64
    formula = as_formula(lambda one, threshold: (one.astype(dtype) > threshold).astype(x.dtype))
    return elementwise_call(
        formula, [x, context.constant(np.array(node.threshold, dtype))], context.out
    )


@kernel
def normalize(
    k: Builder, x: InTensor, out: Annotated[OutTensor, FLOAT32], *, dtype: DType, norm: str
) -> None:
    """Divides each row by its norm, unless that is zero."""
    working = working_type(dtype)

    def read(at: At) -> Value:
        return x[at].astype(working)

    for line in each_line(k, x):
        if norm == "MAX":
            total = line.fold(read, Value.at_least, -math.inf, working)
        elif norm == "L1":
            total = line.sum(lambda at: abs(read(at)), working)
        else:
            total = line.sum(lambda at: read(at) ** 2, working).apply("sqrt")
        divisor = (total == 0).where(1, total).astype(working)
        for at in line:
            out[at] = (read(at) / divisor).astype(FLOAT32)


@lowers(Normalizer)
def lower_normalizer(node: Normalizer, context: LoweringContext, x: Entry) -> Lowered:
    require_dtype(x, NUMBERS)
    rows = lines_of(x, x.rank - 1)
    return normalize(
        x=rows, out=rows.of(context.out), dtype=x.dtype, norm=node.norm, work=16 * x.size
    )


@kernel
def extract_features(
    k: Builder, x: InTensor, indices: AnyTensor, out: OutTensor, *, dtype: DType
) -> None:
    """out[row, position] = x[row, indices[position]]."""
    with k.loop(*indices.shape) as position:
        index = indices[position].astype(INT64)
        k.fail_if((index < 0) | (index >= x.shape[1]))
    for row, position in each_index(k, *out.shape):
        out[row, position] = x[row, indices[position].astype(INT64)]


@lowers(ArrayFeatureExtractor, takes_objects=True)
@moving_text
def lower_extractor(
    node: ArrayFeatureExtractor, context: LoweringContext, x: Entry, indices: Entry
) -> Lowered:
    bits = required_bits(x.dtype)
    require_dtype(indices, INTEGERS)
    rows = grouped(x, -1).of(seen_as(x, bits))
    out = rows.resized(1, indices.size).of(seen_as(context.out, bits))
    return extract_features(x=rows, indices=grouped(indices), out=out, dtype=bits)


@kernel
def place_features(
    k: Builder, x: AnyTensor, out: Annotated[OutTensor, FLOAT32], first: Int, size: Int
) -> None:
    """out[row, first : first + size] = x[row, :], cut or padded with zeros."""
    rows, features = x.shape
    with k.loop(rows) as row:
        with k.loop(features.at_most(size)) as column:
            out[row, first + column] = x[row, column].astype(FLOAT32)
        with k.loop(features, size) as column:
            out[row, first + column] = 0


@lowers(FeatureVectorizer)
def lower_vectorizer(node: FeatureVectorizer, context: LoweringContext, *inputs: Entry) -> Lowered:
    for x in inputs:
        require_dtype(x, NUMBERS)
    rows = context.out.shape[0]
    return [
        place_features(x=shaped(x, rows, x.size // rows), out=context.out, first=start, size=size)
        for x, start, size in zip(inputs, node.starts, node.inputdimensions, strict=False)
    ]
