"""Random operators. They draw from their node's stream, so both engines give the same numbers."""

from __future__ import annotations

import math
from typing import Annotated

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import FLOATS, NUMBERS
from dataflow.native.codegen.expressions import as_formula
from dataflow.native.codegen.lines import each_line
from dataflow.native.codegen.parameters import AnyTensor, Int, InTensor, Out, OutTensor
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import exp
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import require_dtype
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import kernel, python_kernel
from dataflow.native.kernels.elementwise.loops import elementwise_call
from dataflow.native.kernels.objects import (
    ObjectsIn,
    as_objects,
    fail_if_raised,
    object_at,
    release_objects,
)
from dataflow.native.kernels.shapes import around
from nodes.tensor.randomness import (
    Bernoulli,
    Draws,
    Multinomial,
    Random,
    RandomNormal,
    RandomUniform,
)
from tensor_map.dtypes import FLOAT64, INT32, INT64, DType
from tensor_map.memory.entries import Entry

_BLOCK = 4096  # numbers that are drawn at once, which stay in cache
_BUFFER_WORDS = 16  # more than a Py_buffer has; its first is the address


@python_kernel
def draw(k: Builder, source: ObjectsIn, out: Annotated[Out, FLOAT64], count: Int) -> None:
    """out[:] = source(count), which gives an array."""
    buffer = k.local(INT64, _BUFFER_WORDS)
    with k.loop(0, count, _BLOCK) as first:
        size = (count - first).at_most(_BLOCK)
        boxed = k.call_python("PyLong_FromLongLong", size)
        fail_if_raised(k, boxed == 0)
        array = k.call_python("PyObject_CallOneArg", object_at(source), boxed)
        fail_if_raised(k, array == 0, boxed)
        status = k.call_python("PyObject_GetBuffer", array, buffer, 0).astype(INT32)
        fail_if_raised(k, status != 0, boxed, array)
        k.copy(out + first, Pointer.at(buffer[0], FLOAT64), size)
        k.call_python("PyBuffer_Release", buffer)
        release_objects(k, boxed, array)


def _drawing(node: Random, context: LoweringContext, method: str) -> tuple[Call, Entry]:
    """A float64 for each element of the output."""
    out = context.out
    draws = context.scratch(out.shape, FLOAT64)
    draws.symbolic_spec = out.symbolic_spec
    return draw(source=as_objects(Draws.of(node, method)), out=draws, count=out.size), draws


@lowers(RandomNormal, takes_empty=True)
def lower_normal(node: RandomNormal, context: LoweringContext, *_: Entry) -> Lowered:
    require_dtype(context.out, FLOATS)
    drawing, draws = _drawing(node, context, "standard_normal")
    scale, mean = (context.constant(np.array(one, FLOAT64)) for one in (node.scale, node.mean))
    formula = as_formula(lambda draw, scale, mean: (draw * scale + mean).astype(context.out.dtype))
    return [drawing, elementwise_call(formula, [draws, scale, mean], context.out)]


@lowers(RandomUniform, takes_empty=True)
def lower_uniform(node: RandomUniform, context: LoweringContext, *_: Entry) -> Lowered:
    out = context.out
    require_dtype(out, FLOATS)
    drawing, draws = _drawing(node, context, "random")
    span, low = (
        context.constant(np.array(one, FLOAT64)) for one in (node.high - node.low, node.low)
    )
    greatest = context.constant(node.greatest(out.dtype))
    formula = as_formula(
        lambda draw, span, low, most: (draw * span + low).astype(out.dtype).apply("Min", most)
    )
    return [drawing, elementwise_call(formula, [draws, span, low, greatest], out)]


@lowers(Bernoulli)
def lower_bernoulli(node: Bernoulli, context: LoweringContext, chances: Entry) -> Lowered:
    require_dtype(chances, FLOATS)
    require_dtype(context.out, NUMBERS)
    drawing, draws = _drawing(node, context, "random")
    formula = as_formula(
        lambda draw, chance: (draw < chance.astype(FLOAT64)).astype(context.out.dtype)
    )
    return [drawing, elementwise_call(formula, [draws, chances], context.out)]


@kernel
def pick_classes(
    k: Builder,
    logits: AnyTensor,
    draws: Annotated[InTensor, FLOAT64],
    totals: Annotated[Out, FLOAT64],
    out: OutTensor,
    *,
    dtype: DType,
) -> None:
    """The first class whose running total of chances passes each draw. `totals` holds a row."""
    classes = logits.shape[1]
    for line in each_line(k, logits):
        peak = line.fold(lambda at: logits[at], Value.at_least, -math.inf).astype(FLOAT64)
        for at in line:
            at.position.store(totals, exp(logits[at].astype(FLOAT64) - peak))
        whole = k.variable(k.constant(0, FLOAT64))
        with k.loop(classes) as index:
            totals[index] = whole.value = whole.value + totals[index]
        k.fail_if(whole.value != whole.value)
        with k.loop(out.shape[1]) as sample:
            wanted = draws[line.outer, sample] * whole.value
            low, span = k.variable(0), k.variable(classes)
            with k.while_(lambda: span.value > 1):
                half = span.value >> 1
                low.value += (totals[low.value + half - 1] <= wanted).where(half, 0)
                span.value -= half
            out[line.outer, sample] = low.value.astype(dtype)


@lowers(Multinomial)
def lower_multinomial(node: Multinomial, context: LoweringContext, logits: Entry) -> Lowered:
    require_dtype(logits, FLOATS)
    drawing, draws = _drawing(node, context, "random")
    totals, out = context.scratch(logits.shape[1:], FLOAT64), context.out
    return [
        drawing,
        pick_classes(
            logits=around(logits, 1), draws=draws, totals=totals, out=out, dtype=out.dtype
        ),
    ]
