"""Plans a call of the attention kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dataflow.native.codegen.expressions import Traced, as_formula
from dataflow.native.context import Epilogue, LoweringContext
from dataflow.native.jit.calls import Call, Strided
from dataflow.native.kernels.attention.heads import (
    BLOCK_ROWS,
    HeadScratch,
    SoftmaxSettings,
    VisibleKeys,
    attend,
)
from dataflow.native.kernels.matmul.panels import padded, panel_width
from tensor_map.dtypes import BOOL, DType
from tensor_map.memory.entries import Entry
from tensor_map.sizes.dimensions import minimum
from tensor_map.sizes.recording import allows_shortcut

_SOFTMAX_WORK = 24
_NO_LIMIT = 1 << 48  # more than any length, and far from overflowing


class Weighting(NamedTuple):
    """How scores become weights: times `scale`, then `masking`, the limits and softmax."""

    scale: float
    masking: Epilogue = Epilogue()  # its inputs broadcast to [item, head, query, key]
    reach: tuple[int | None, int | None] = (None, None)  # the keys seen before and after a query
    offset: int = 0  # the first query's position among the keys
    spans: Entry | None = None  # for each item, its own offset and its count of keys
    sinks: Entry | None = None
    zeroes_nan: bool = False
    zeroes_empty_rows: bool = False  # those whose scores are all minus infinity


def attention_call(
    context: LoweringContext,
    query: Strided,
    key: Strided,
    value: Strided,
    out: Strided,
    weighting: Weighting,
    group: int = 1,
) -> Call:
    """Operands are [item, head, position, feature], or broadcast to that."""
    dtype = out.elements.dtype
    batch, heads, queries, width = (1, 1, *out.shape)[-4:]
    keys, depth = key.shape[-2:]
    formula, masks = weighting.masking
    before, after = (_NO_LIMIT if one is None else min(one, _NO_LIMIT) for one in weighting.reach)
    lowest = float(np.finfo(dtype).min) if weighting.zeroes_empty_rows else -math.inf
    rows = minimum(queries * group, BLOCK_ROWS)
    return attend(
        query=query,
        key=key,
        value=value,
        out=out,
        masks=masks,
        group=group,
        limits=VisibleKeys(
            offset=weighting.offset, before=before, after=after, spans=weighting.spans
        ),
        softmax=SoftmaxSettings(
            lowest=lowest, zeroes_nan=int(weighting.zeroes_nan), sinks=weighting.sinks
        ),
        scratch=_scratch(context, dtype, rows, keys, depth, width),
        scale=float(weighting.scale),
        dtype=dtype,
        formula=formula,
        masks_run=tuple(_runs_along(mask, keys) for mask in masks),
        work=batch * heads * queries * keys * (depth + width + _SOFTMAX_WORK),
    )


def capping_and_masking(
    context: LoweringContext, dtype: DType, cap: float, masks: Sequence[Entry]
) -> Epilogue:
    """The soft cap, if not zero, then each mask: a bool rules keys out, and a float is added."""
    if not cap and not masks:
        return Epilogue()
    numbers = [context.constant(np.array(one, dtype)) for one in (cap, -np.inf)]
    inputs = [*masks, *numbers]

    def masked(score: Traced, *others: Traced) -> Traced:
        *given, bound, lowest = others
        if cap:
            score = (score / bound).apply("Tanh") * bound
        for mask, entry in zip(given, masks, strict=True):
            score = mask.where(score, lowest) if entry.dtype == BOOL else score + mask
        return score

    return Epilogue(as_formula(masked, 1 + len(inputs)), inputs)


def _runs_along(mask: Entry, keys: int) -> bool:
    """With one key either answer is right, so it gives the one that more keys will."""
    if not mask.rank:
        return False
    length = mask.shape[-1]
    return length == keys and (mask.varies[-1] or not allows_shortcut(length, 1))


def _scratch(
    context: LoweringContext, dtype: DType, rows: int, keys: int, depth: int, width: int
) -> HeadScratch:
    score_stride = padded(keys, dtype) + panel_width(dtype)
    mixed = rows * score_stride
    packed_keys = mixed + rows * padded(width, dtype)
    packed_values = packed_keys + padded(keys, dtype) * depth
    queries = packed_values + keys * padded(width, dtype)
    share = queries + rows * padded(depth, dtype)
    return HeadScratch(
        start=context.scratch((context.threads, share), dtype),
        share=share,
        mixed=mixed,
        keys=packed_keys,
        values=packed_values,
        queries=queries,
        score_stride=score_stride,
    )
