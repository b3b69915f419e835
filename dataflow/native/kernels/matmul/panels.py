"""The layout in which a product reads its right-hand matrix.

The matrix is cut into panels of `panel_width` columns, the last one padded with zeros. A panel's
rows follow each other in memory, so a tile reads it from start to end.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.halves import convert
from dataflow.native.codegen.parameters import In, Int, Out
from dataflow.native.codegen.target import Target, host
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import across
from dataflow.native.jit.kernel import kernel
from dataflow.native.jit.running import run_now
from dataflow.native.kernels.tensor.transposition import transposed
from tensor_map.dtypes import FLOAT16, FLOAT32, INT16, INT32, Array, DType
from tensor_map.memory.slabs import zeros_for_weights
from tensor_map.memory.weights import WeightStore
from tensor_map.narrow_dtypes import BFLOAT16, HALVES
from tensor_map.sizes.dimensions import ceiling_divide, round_up
from tensor_map.values import are_equal

_LARGE = 1 << 16  # elements: fewer stay in cache, and NumPy packs them sooner than LLVM compiles
_SAMPLE = 16
_SQUARE = 8  # the side of what is transposed in registers
_STRIP = 16  # rows of a row-major matrix that are dealt to all panels before the next


def panel_width(dtype: DType, target: Target | None = None) -> int:
    """Two vectors of the type that the product computes in."""
    return 2 * (target or host()).lanes(FLOAT32 if dtype in HALVES else dtype)


def padded(columns: int, dtype: DType) -> int:
    return round_up(columns, panel_width(dtype))


def _zero_panels(store: WeightStore, shape: Sequence[int], dtype: DType) -> Array:
    """Room for matrices of `shape`, as [..., panels, depth, panel_width]."""
    *batch, depth, columns = shape
    width = panel_width(dtype)
    return zeros_for_weights(store, (*batch, ceiling_divide(columns, width), depth, width), dtype)


def pack(store: WeightStore, matrices: Array) -> Array:
    """New panels, in memory that suits the store's other weights."""
    panels = _zero_panels(store, matrices.shape, matrices.dtype)
    if _suits_a_kernel(matrices):
        _pack_by_kernel(panels, matrices)
        return panels
    *batch, depth, columns = matrices.shape
    width = panel_width(matrices.dtype)
    whole, rest = divmod(columns, width)
    by_row = np.moveaxis(panels, -3, -2)
    by_row[..., :whole, :] = matrices[..., : whole * width].reshape(*batch, depth, whole, width)
    if rest:
        by_row[..., whole, :rest] = matrices[..., whole * width :]
    return panels


def pack_narrowest(store: WeightStore, matrices: Array) -> Array:
    """`pack`, in 16 bits if the matrix is large and that changes no bit of any weight."""
    if matrices.dtype == FLOAT32 and _suits_a_kernel(matrices):
        sample = matrices[:: len(matrices) // _SAMPLE + 1, -_SAMPLE:]
        for half in (BFLOAT16, FLOAT16):
            if fits_exactly(sample, half):
                panels = _zero_panels(store, matrices.shape, half)
                if _pack_by_kernel(panels, matrices):
                    return panels
    return pack(store, matrices)


def fits_exactly(values: Array, half: DType) -> bool:
    with np.errstate(all="ignore"):
        return are_equal(values.astype(half).astype(FLOAT32), values)


def _suits_a_kernel(matrix: Array) -> bool:
    is_contiguous = matrix.flags.c_contiguous or matrix.flags.f_contiguous
    return matrix.ndim == 2 and matrix.size >= _LARGE and is_contiguous


def _pack_by_kernel(panels: Array, matrix: Array) -> bool:
    """Says whether the panels hold every element exactly."""
    (depth, columns), stored = matrix.shape, panels.dtype
    by_rows = matrix.flags.c_contiguous
    arguments = {
        "source": matrix if by_rows else matrix.T,
        "panels": panels,
        "depth": depth,
        "columns": columns,
        "row_stride": columns if by_rows else 1,
        "column_stride": 1 if by_rows else depth,
    }
    if stored == matrix.dtype:
        return run_now(pack_panels(**arguments, dtype=stored))
    return run_now(pack_halves(**arguments, dtype=FLOAT32, stored=stored))


def load_row(k: Builder, start: Pointer) -> Value:
    """A panel's row. Floats of 16 bits become float32."""
    row = start.load(panel_width(start.dtype, k.target))
    return convert(row, FLOAT32) if start.dtype in HALVES else row


@kernel
def pack_panels(
    k: Builder,
    source: In,
    panels: Out,
    depth: Int,
    columns: Int,
    row_stride: Int,
    column_stride: Int,
    *,
    dtype: DType,
) -> None:
    """`panels = pack(source)`, for one matrix of `depth` rows with any strides."""
    _emit_packing(k, source, panels, depth, columns, row_stride, column_stride)


@kernel
def pack_halves(
    k: Builder,
    source: In,
    panels: Annotated[Out, "stored"],
    depth: Int,
    columns: Int,
    row_stride: Int,
    column_stride: Int,
    *,
    dtype: DType,
    stored: DType,
) -> None:
    """`pack_panels` from float32 to 16 bits. It fails if that would change any element."""
    _emit_packing(k, source, panels, depth, columns, row_stride, column_stride)


def _emit_packing(
    k: Builder,
    source: Pointer,
    panels: Pointer,
    depth: Value,
    columns: Value,
    row_stride: Value,
    column_stride: Value,
) -> None:
    width = panel_width(source.dtype, k.target)
    side = min(_SQUARE, width // 2)
    first, stop = k.share(columns, width)
    whole = stop - (stop - first) % width  # where the whole panels end

    def store(row: Value, column: Value, elements: Value) -> None:
        if panels.dtype != source.dtype:
            elements = _narrowed(k, elements, panels.dtype)
        inside = column & width - 1
        (panels + ((column - inside) * depth + row * width + inside)).store(elements)

    def read(row: Value, column: Value) -> Pointer:
        return source + (row * row_stride + column * column_stride)

    with k.when(column_stride == 1):
        with (
            k.loop(0, depth, _STRIP) as top,
            k.loop(first, whole, width) as column,
            k.loop(top, (top + _STRIP).at_most(depth)) as row,
        ):
            store(row, column, read(row, column).load(width))
        with k.when(whole < stop), k.loop(depth) as row:
            store(row, whole, read(row, whole).load(width, k.first_lanes(stop - whole, width)))
        k.return_(0)
    with k.when(whole < stop), k.loop(depth) as row:
        (panels + (whole * depth + row * width)).store(k.constant(0, panels.dtype, width))
    has_squares = (row_stride == 1) & (depth >= side)
    squares_end = has_squares.where(stop - (stop - first) % side, first)
    with k.loop(first, squares_end, side) as column, k.loop(0, depth, side) as row:
        top = row.at_most(depth - side)  # the last square overlaps the one before
        lines = [read(top, column + line).load(side) for line in range(side)]
        for line, elements in enumerate(transposed(lines)):
            store(top + line, column, elements)
    with k.loop(squares_end, stop) as column, k.loop(depth) as row:
        store(row, column, read(row, column)[0])


def _narrowed(k: Builder, elements: Value, half: DType) -> Value:
    bits = elements.view(INT32)
    narrow = (bits >> 16).astype(INT16).view(half) if half == BFLOAT16 else convert(elements, half)
    changes = convert(narrow, FLOAT32).view(INT32) ^ bits
    k.fail_if((changes if changes.lanes == 1 else across(changes, Value.__or__)) != 0)
    return narrow
