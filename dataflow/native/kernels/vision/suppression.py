"""NonMaxSuppression: candidates leave a heap best first, and meet a vector of survivors at once."""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np

from dataflow.native.codegen.builder import Builder, Chunk
from dataflow.native.codegen.parameters import InTensor, MaybeIn, Out, OutTensor, Record
from dataflow.native.codegen.tensors import Tensor
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import any_lane, maximum, minimum
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, require_dtype
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.sorting import Heap
from dataflow.native.kernels.vision.sampler import MOST_LANES
from nodes.fused.suppression import SurvivingBoxes
from tensor_map.dtypes import BOOL, FLOAT32, INT32, INT64, DType
from tensor_map.memory.entries import Entry
from tensor_map.sizes.dimensions import round_up

_INDEX_BITS = 32
_INDEX_MASK = (1 << _INDEX_BITS) - 1
_LOWEST_RANK = int(np.iinfo(np.int32).min)


class Limits(Record):
    """The node's optional inputs."""

    most: Annotated[MaybeIn, INT64]
    overlap: MaybeIn
    score: MaybeIn


class Box(NamedTuple):
    top: Value
    left: Value
    bottom: Value
    right: Value
    area: Value


@kernel
def suppress_boxes(
    k: Builder,
    boxes: InTensor,
    scores: InTensor,
    limits: Limits,
    keys: Annotated[Out, INT64],  # one for each box, and a spare one
    survivors: OutTensor,  # a row of whole vectors for each field of `Box`
    table: Annotated[OutTensor, INT64],
    total: Annotated[Out, INT64],
    *,
    dtype: DType,
    is_centred: bool,
) -> None:
    """Writes a row of (image, class, box) to `table` for each survivor, and their `total`."""
    most, overlap = _or_zero(k, limits.most), _or_zero(k, limits.overlap)
    k.fail_if(~((overlap >= 0) & (overlap <= 1)))
    rows = k.variable(0)
    with k.loop(scores.shape[0]) as image, k.loop(scores.shape[1]) as label:
        waiting = k.variable(_collect(k, scores.part(image, label), limits.score, keys))
        kept = k.variable(0)
        heap = Heap(k, [keys])
        heap.arrange(waiting.value)
        with k.while_(lambda: (waiting.value > 0) & (kept.value < most)):
            index = keys[0] & _INDEX_MASK
            waiting.value -= 1
            heap.sink(heap[waiting.value], 0, waiting.value)
            box = _read_box(boxes.part(image, index), is_centred)
            with k.when(~_is_covered(k, box, survivors, kept.value, overlap)):
                for field, value in enumerate(box):
                    survivors[field, kept.value] = value
                for column, number in enumerate((image, label, index)):
                    table[rows.value, column] = number
                kept.value += 1
                rows.value += 1
    total[0] = rows.value


def _or_zero(k: Builder, optional: Pointer) -> Value:
    value = k.variable(k.constant(0, optional.dtype))
    with k.when(optional.is_given):
        value.value = optional[0]
    return value.value


def _collect(k: Builder, scores: Tensor, least: Pointer, keys: Pointer) -> Value:
    """Write a key for each score above `least`, if that is given. Returns how many there are."""
    found, threshold, takes_all = k.variable(0), _or_zero(k, least), ~least.is_given
    for chunk in scores.chunks():
        has_candidates = takes_all | any_lane(scores[chunk] > threshold)
        stop = (chunk.start + chunk.lanes).at_most(*scores.shape)
        with k.when(has_candidates), k.loop(chunk.start, stop) as index:
            keys[found.value] = _key(scores[index], index)
            found.value += (takes_all | (scores[index] > threshold)).astype(INT64)
    return found.value


def _key(score: Value, index: Value) -> Value:
    """An integer that is less for a higher score, then for an earlier box. NaN scores lowest."""
    bits = (score + 0).view(INT32)  # adding zero makes -0 equal to 0
    rank = (score == score).where((bits < 0).where(bits ^ ~_LOWEST_RANK, bits), _LOWEST_RANK)
    return (~rank.astype(INT64) << _INDEX_BITS) | index


def _read_box(numbers: Tensor, is_centred: bool) -> Box:
    pairs = [(numbers[axis], numbers[axis + 2]) for axis in range(2)]
    if is_centred:
        spans = [(centre - size / 2, centre + size / 2) for centre, size in pairs]
    else:
        spans = [(minimum(*pair), maximum(*pair)) for pair in pairs]
    (top, bottom), (left, right) = spans
    return Box(top, left, bottom, right, (bottom - top) * (right - left))


def _is_covered(k: Builder, box: Box, survivors: Tensor, kept: Value, threshold: Value) -> Value:
    """Whether its intersection over union with any of the `kept` survivors is above `threshold`."""
    lanes = survivors.lanes
    first, is_covered = k.variable(0), k.variable(k.constant(False, BOOL))
    with k.while_(lambda: (first.value < kept) & ~is_covered.value):
        some = Chunk(first.value, lanes, None)
        others = Box(*(survivors[field, some] for field in range(len(box))))
        height = others.bottom.at_most(box.bottom) - others.top.at_least(box.top)
        width = others.right.at_most(box.right) - others.left.at_least(box.left)
        shared = height.at_least(0) * width.at_least(0)
        overlaps = shared / (others.area + box.area - shared) > threshold
        is_covered.value = any_lane(overlaps & k.first_lanes(kept - first.value, lanes))
        first.value += lanes
    return is_covered.value


@lowers(SurvivingBoxes)
def lower_surviving_boxes(
    node: SurvivingBoxes,
    context: LoweringContext,
    boxes: Entry,
    scores: Entry,
    most: Entry | None = None,
    overlap: Entry | None = None,
    score: Entry | None = None,
) -> Lowered:
    count = scores.shape[2]
    require_dtype(scores, [FLOAT32])
    if count >= 1 << (_INDEX_BITS - 1):
        decline("it has more boxes than its kernel can number")
    return suppress_boxes(
        boxes=boxes,
        scores=scores,
        limits=Limits(most=most, overlap=overlap, score=score),
        keys=context.scratch((count + 1,), INT64),
        survivors=context.scratch((len(Box._fields), round_up(count, MOST_LANES)), FLOAT32),
        table=context.out,
        total=context.outputs[1],
        dtype=FLOAT32,
        is_centred=bool(node.suppression.center_point_box),
    )
