"""Gather."""

from __future__ import annotations

import math

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.jit.compiler import legacy_kernel
from nodes.tensor.gather import Gather
from tensor_map.dtypes import INT32, INT64, UINT8, DType
from tensor_map.entries import Entry


@legacy_kernel
def gather(k: Builder, index_type: DType) -> None:
    data, out = k.pointers(UINT8, 2)
    indices = k.pointer(index_type)
    outer, size, count, nbytes = k.integers(4)
    with k.loop(outer) as block, k.loop(count) as position:
        given = indices[position].astype(INT64)
        index = (given < 0).where(given + size, given)
        k.fail_if((index < 0) | (index >= size))
        source = data + (block * size + index) * nbytes
        target = out + (block * count + position) * nbytes
        for dtype in (np.dtype("i4"), np.dtype("i8")):
            with k.when(nbytes == dtype.itemsize):
                target.view(dtype)[0] = source.view(dtype)[0]
        with k.when((nbytes != 4) & (nbytes != 8)):
            k.copy(target, source, nbytes)


@lowers(Gather)
def lower_gather(node: Gather, context: LoweringContext, data: Entry, indices: Entry) -> Lowered:
    if indices.dtype not in (INT32, INT64):
        return None
    axis = node.axis % data.rank
    outer, inner = math.prod(data.shape[:axis]), math.prod(data.shape[axis + 1 :])
    sizes = (outer, data.shape[axis], indices.size, inner * data.dtype.itemsize)
    return gather(indices.dtype)(data, context.out, indices, *sizes)
