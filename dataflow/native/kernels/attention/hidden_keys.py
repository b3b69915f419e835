"""Emits the tests by which attention may skip the last keys, where a mask hides them.

Skipping must change no result. A mask does not hide NaN, an infinity or a score as large as itself,
and a weight of zero does not hide them in a value. So only moderate operands may be skipped.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from dataflow.native.codegen.builder import Builder, Chunk
from dataflow.native.codegen.formulas import Formula, emit_formula
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import across, multiply_add
from dataflow.native.kernels.attention.softmax import load_masks
from dataflow.native.kernels.matmul.panels import panel_width
from tensor_map.dtypes import INT32, DType
from tensor_map.sizes.dimensions import round_up

_RULED_OUT = -1e30  # beside any key above this, one at or below it has a weight of zero
_MOST_SQUARES = 1e18  # of queries, and of keys: it bounds a score, which `_RULED_OUT` then absorbs


def can_rule_out(formula: Formula, masks: int) -> bool:
    """Whether the formula only scales or caps a score, and then adds to it or replaces it.

    What it makes of a score of zero then tells which keys it rules out.
    """
    has_masked = False
    for op_type, sources, _ in formula:
        if op_type in ("Add", "Where"):
            has_masked = True
        elif (
            has_masked
            or op_type not in ("Mul", "Div", "Tanh")
            or (op_type == "Div" and sources[1] not in range(1, masks + 1))
        ):
            return False
    return has_masked


def end_of_visible(
    k: Builder, formula: Formula, masks: Sequence[tuple[Pointer, bool]], keys: Value, dtype: DType
) -> Value:
    """Where the last panels start whose keys are all ruled out; `keys` if that is all of them."""
    lanes = panel_width(dtype, k.target)
    start, end = k.variable(round_up(keys, lanes)), k.variable(0)
    with k.while_(lambda: (end.value == 0) & (start.value > 0)):
        start.value -= lanes
        chunk = Chunk(start.value, lanes, k.first_lanes((keys - start.value).at_most(lanes), lanes))
        score = emit_formula(formula, [k.constant(0, dtype, lanes), *load_masks(chunk, masks)])
        is_visible = ~(chunk.only(score, -math.inf) <= _RULED_OUT)
        has_any = across(is_visible.astype(INT32), Value.__or__) != 0
        end.value = has_any.where(start.value + lanes, 0)
    return (end.value == 0).where(keys, end.value.at_most(keys))


def are_moderate(k: Builder, elements: Pointer, count: Value) -> Value:
    """Whether the sum of their squares is far below what a mask adds. NaN is not moderate."""
    lanes = panel_width(elements.dtype, k.target)
    squares = k.variable(k.constant(0, elements.dtype, lanes))
    for chunk in k.chunks(count, lanes):
        some = chunk.load(elements)
        squares.value = multiply_add(some, some, squares.value)
    return across(squares.value) < _MOST_SQUARES
