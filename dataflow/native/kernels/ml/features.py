"""Scaler, Imputer, Binarizer, Normalizer, and the operators that pick and join features."""

from __future__ import annotations

import math
from typing import Annotated

import numpy as np

from dataflow.native.codegen.builder import Builder, Chunk
from dataflow.native.codegen.dtypes import FLOATS, INTEGERS, NUMBERS
from dataflow.native.codegen.formulas import Term
from dataflow.native.codegen.parameters import (
    AnyIn,
    In,
    Int,
    Out,
)
from dataflow.native.codegen.values import Value
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import require_dtype
from dataflow.native.jit.calls import Inside
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.elementwise.loops import elementwise_call
from dataflow.native.kernels.objects import moving_text
from dataflow.native.kernels.reduction.lines import row_of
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
from tensor_map.entries import Entry


def _cast(source: int, dtype: DType) -> Term:
    return Term("Cast", (source,), (dtype,))


@lowers(Scaler)
def lower_scaler(node: Scaler, context: LoweringContext, x: Entry) -> Lowered:
    require_dtype(x, NUMBERS)
    dtype = working_type(x.dtype)
    formula = (_cast(0, dtype), Term("Sub", (3, 1)), Term("Mul", (4, 2)), _cast(5, FLOAT32))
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
    is_missing = Term("IsNaN", (3,)) if np.isnan(node.replaced) else Term("Equal", (3, 2))
    operands = [
        x,
        context.constant(node.imputed.astype(x.dtype, copy=False)),
        context.constant(node.replaced.astype(dtype, copy=False)),
    ]
    return elementwise_call(
        (_cast(0, dtype), is_missing, Term("Where", (4, 1, 0))), operands, context.out
    )


@lowers(Binarizer)
def lower_binarizer(node: Binarizer, context: LoweringContext, x: Entry) -> Lowered:
    require_dtype(x, NUMBERS)
    dtype = x.dtype if x.dtype in FLOATS else FLOAT64
    formula = (_cast(0, dtype), Term("Greater", (2, 1)), _cast(3, x.dtype))
    return elementwise_call(
        formula, [x, context.constant(np.array(node.threshold, dtype))], context.out
    )


@kernel
def normalize(
    k: Builder,
    x: In,
    out: Annotated[Out, FLOAT32],
    rows: Int,
    length: Int,
    *,
    dtype: DType,
    norm: str,
) -> None:
    """Divides each row by its norm, unless that is zero."""
    working = working_type(dtype)

    def read(chunk: Chunk) -> Value:
        return chunk.load(x).astype(working)

    with k.loop(*k.share(rows)) as row:
        line = row_of(k, x, row, length)
        if norm == "MAX":
            total = line.fold(read, working, -math.inf, Value.at_least)
        elif norm == "L1":
            total = line.sum(working, lambda chunk: abs(read(chunk)))
        else:
            total = line.sum(working, lambda chunk: read(chunk) * read(chunk)).apply("sqrt")
        divisor = (total == 0).where(1, total).astype(working)
        for chunk in line.chunks():
            chunk.store(out, (read(chunk) / divisor).astype(FLOAT32))


@lowers(Normalizer)
def lower_normalizer(node: Normalizer, context: LoweringContext, x: Entry) -> Lowered:
    require_dtype(x, NUMBERS)
    return normalize(
        x=x,
        out=context.out,
        rows=math.prod(x.shape[:-1]),
        length=x.shape[-1],
        dtype=x.dtype,
        norm=node.norm,
        work=16 * x.size,
    )


@kernel
def extract_features(
    k: Builder,
    x: In,
    out: Out,
    indices: AnyIn,
    rows: Int,
    features: Int,
    count: Int,
    *,
    dtype: DType,
) -> None:
    """out[row, position] = x[row, indices[position]]."""
    with k.loop(count) as position:
        index = indices[position].astype(INT64)
        k.fail_if((index < 0) | (index >= features))
    with k.loop(rows) as row, k.loop(count) as position:
        out[row * count + position] = x[row * features + indices[position].astype(INT64)]


@lowers(ArrayFeatureExtractor, takes_objects=True)
@moving_text
def lower_extractor(
    node: ArrayFeatureExtractor, context: LoweringContext, x: Entry, indices: Entry
) -> Lowered:
    bits = required_bits(x.dtype)
    require_dtype(indices, INTEGERS)
    return extract_features(
        x=seen_as(x, bits),
        out=seen_as(context.out, bits),
        indices=indices,
        rows=math.prod(x.shape[:-1]),
        features=x.shape[-1],
        count=indices.size,
        dtype=bits,
    )


@kernel
def place_features(
    k: Builder,
    x: AnyIn,
    out: Annotated[Out, FLOAT32],
    rows: Int,
    features: Int,
    size: Int,
    stride: Int,
) -> None:
    """out[row, :size] = x[row, :], cut or padded with zeros."""
    copied = features.at_most(size)
    with k.loop(rows) as row:
        with k.loop(copied) as column:
            out[row * stride + column] = x[row * features + column].astype(FLOAT32)
        with k.loop(copied, size) as column:
            out[row * stride + column] = 0


@lowers(FeatureVectorizer)
def lower_vectorizer(node: FeatureVectorizer, context: LoweringContext, *inputs: Entry) -> Lowered:
    for x in inputs:
        require_dtype(x, NUMBERS)
    rows, stride = context.out.shape
    return [
        place_features(
            x=x,
            out=Inside(context.out, start),
            rows=rows,
            features=x.size // rows,
            size=size,
            stride=stride,
        )
        for x, start, size in zip(inputs, node.starts, node.inputdimensions, strict=False)
    ]
