"""MatMulInteger, alone or with what follows it, and QLinearMatMul."""

from __future__ import annotations

import ctypes
import math

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.byte_products import has_byte_dot, has_byte_pairs
from dataflow.native.codegen.formulas import Formula, Term, work_of
from dataflow.native.codegen.target import host
from dataflow.native.context import INTEGERS, Epilogue, Lowered, LoweringContext, lowers
from dataflow.native.jit.calls import Argument, Call
from dataflow.native.jit.compiler import legacy_kernel
from dataflow.native.kernels.elementwise.loops import Operand, elementwise_call, emit_row
from dataflow.native.kernels.fused.members import formula_after
from dataflow.native.kernels.matmul.products import as_rows
from dataflow.native.kernels.quantized.tiles import (
    HEADER,
    column_words,
    integer_multiply,
    pack_columns,
    pack_rows,
    panel_width,
    row_words,
    tile_rows,
)
from dataflow.native.kernels.strides import Axis, legacy_repeated, merge_axes, strides_of
from nodes.quantized.products import MatMulInteger, QLinearMatMul, ScaledProduct
from tensor_map.dtypes import FLOAT32, INT32, UINT8, Array, DType
from tensor_map.entries import Entry
from tensor_map.memory import address_of, aligned_zeros
from tensor_map.specs import TensorSpec, freeze

#: With one vector multiplier, these gain from paired products even where bytes cannot saturate.
ONE_MULTIPLIER = ("znver1", "znver2")
_LEFT_BLOCK = 192 << 10  # bytes of packed rows that stay in the second-level cache
_PANELS_AT_ONCE = 8  # whose sums are still in the nearest cache for the formula
_NO_ZERO_POINT = Entry(TensorSpec.of(freeze(np.zeros((), UINT8))))

# Of the sums, then the scales of a, b and the output, then the output's zero point.
_REQUANTIZE = (
    Term("Cast", (0,), (FLOAT32,)),
    Term("Mul", (1, 2)),
    Term("Div", (6, 3)),
    Term("Mul", (5, 7)),
    Term("Encode", (8, 4)),
)


@legacy_kernel
def integer_product(
    k: Builder, paired: bool, formula: Formula, operands: tuple[Operand, ...], dtype: DType
) -> None:
    """`out` is a formula of the sums and the operands. It may be where the sums are."""
    (a, b, sums), out = k.pointers(INT32, 3), k.pointer(dtype)
    inputs = [k.pointer(operand.dtype) for operand in operands]
    rows, groups, columns, a_row, block, *strides = k.integers(5 + len(operands))
    width = panel_width(k.target)
    by_rows = (rows > columns) | (columns < k.parts * width)
    shares = k.share(rows, tile_rows(k.target)), k.share(columns, width)
    first_row, last_row = by_rows.where(shares[0][0], 0), by_rows.where(shares[0][1], rows)
    first, stop = by_rows.where(0, shares[1][0]), by_rows.where(columns, shares[1][1])
    group = (rows == 1).where(columns, _PANELS_AT_ONCE * width) if formula else columns
    with k.loop(first_row, last_row, block) as top, k.loop(first, stop, group) as left:
        bottom, right = (top + block).at_most(last_row), (left + group).at_most(stop)
        places = (a + top * a_row, b + left * (HEADER + groups), sums + (top * columns + left))
        k.legacy_call(
            integer_multiply(paired), *places, bottom - top, groups, right - left, a_row, columns
        )
        if formula:
            with k.loop(top, bottom) as row:
                lines = [sums + row * columns]
                lines += [one + row * stride for one, stride in zip(inputs, strides, strict=True)]
                every = (Operand(INT32, True), *operands)
                emit_row(k, formula, every, lines, out + row * columns, left, right)


def integer_product_calls(
    context: LoweringContext,
    a: Entry,
    b: Entry,
    a_zero: Entry | None,
    b_zero: Entry | None,
    epilogue: Epilogue,
) -> Lowered:
    out, target, depth = context.out, host(), a.shape[-1]
    if not a.size or not b.size:
        return None
    a_zero, b_zero = a_zero or _NO_ZERO_POINT, b_zero or _NO_ZERO_POINT
    rows, columns = a.size // depth, b.shape[-1] if b.rank > 1 else 1
    if a_zero.size not in (1, rows) or b_zero.size != math.prod(b_zero.shape[-1:]):
        return None
    paired = _is_paired(context, b)
    a_row = row_words(depth, paired, target)
    left = context.scratch((rows, a_row), INT32)
    sizes = (rows, depth, int(a_zero.size > 1), a_row)
    calls = [pack_rows(a.dtype, paired)(a, a_zero, left, *sizes, work=a.size)]
    each = -(-columns // panel_width(target)) * panel_width(target) * column_words(depth)
    right = _panels(context, b, b_zero, paired, (depth, columns, each), calls)
    batch = []
    if b.rank > 2:
        rows, shape = a.shape[-2] if a.rank > 1 else 1, out.shape[: max(a.rank, b.rank) - 2]
        matrices = ((a.shape[:-2], rows * a_row), (b.shape[:-2], each), (shape, rows * columns))
        strides = [[n * size for n in strides_of(one, len(shape))] for one, size in matrices]
        batch = merge_axes(shape, *strides)
    inside = as_rows(epilogue.inputs, out) if b.rank == 2 else None
    formula, inputs = epilogue if inside is not None else Epilogue()
    operands, row_strides = inside or ((), [])
    is_roomy = not epilogue.formula or (formula and out.dtype.itemsize == INT32.itemsize)
    sums = out if is_roomy else context.scratch(out.shape, INT32)
    blocks = max(round(rows * a_row * INT32.itemsize / _LEFT_BLOCK), 1)
    block = math.ceil(rows / blocks / tile_rows(target)) * tile_rows(target)
    work = rows * columns * (depth * (3 if rows == 1 else 1) + work_of(formula))
    call = integer_product(paired, formula, operands, out.dtype if formula else INT32)(
        *(left, right, sums, out, *inputs),
        *(rows, -(-depth // 4), columns, a_row, block, *row_strides),
        work=work,
    )
    calls.append(legacy_repeated(call, batch, [INT32.itemsize] * 3))
    if epilogue.formula and not formula:
        calls.append(elementwise_call(epilogue.formula, [sums, *epilogue.inputs], out))
    return calls


def _is_paired(context: LoweringContext, b: Entry) -> bool:
    target, value = host(), b.value
    if has_byte_dot(target):
        return False
    if value is None or not has_byte_pairs(target) or target.cpu in ONE_MULTIPLIER:
        return True
    middle = 128 * (b.dtype == UINT8)  # within 64 of it, two products fit in an int16
    least, most = context.weights.derived(
        value, "range", lambda: (int(value.min()), int(value.max()))
    )
    return least < middle - 64 or most > middle + 64


def _panels(
    context: LoweringContext,
    b: Entry,
    zero: Entry,
    paired: bool,
    sizes: tuple[int, int, int],
    calls: list[Call],
) -> Argument:
    depth, columns, each = sizes
    count, pack = b.size // (depth * columns), pack_columns(b.dtype, paired)

    def packing(source: Argument, packed: Argument, zero_points: Argument) -> Call:
        call = pack(source, packed, zero_points, depth, columns, int(zero.size > 1), work=16 * each)
        return legacy_repeated(call, [Axis(count, (depth * columns, each))], [1, INT32.itemsize])

    if b.value is None or zero.value is None:
        panels = context.scratch((count, each), INT32)
        calls.append(packing(b, panels, zero))
        return panels

    def packed_now() -> Array:
        packed = aligned_zeros((count, each), INT32)
        _run(packing(b.value, packed, zero.value))
        return packed

    return context.weights.derived(
        b.value, ("integer panels", paired, zero.value.tobytes()), packed_now
    )


def _run(call: Call) -> None:
    """At once. Its arguments are integers and arrays."""
    given = [getattr(x, "address", x) for x in call.arguments]
    words = np.array([address_of(x) if isinstance(x, np.ndarray) else x for x in given])
    function = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(call.kernel.address)
    function(address_of(words), 0, 1)


@lowers(MatMulInteger)
def lower_integer_product(
    node: MatMulInteger,
    context: LoweringContext,
    a: Entry,
    b: Entry,
    a_zero: Entry | None = None,
    b_zero: Entry | None = None,
) -> Lowered:
    return integer_product_calls(context, a, b, a_zero, b_zero, context.take_epilogue())


@lowers(ScaledProduct)
def lower_scaled_product(node: ScaledProduct, context: LoweringContext, *inputs: Entry) -> Lowered:
    specs, product = node.member_specs([entry.spec for entry in inputs]), node.members[0]
    entries = dict(zip(node.names, inputs, strict=True))
    formula, others = formula_after(node, 0, len(node.members), specs)
    if formula is None or specs[product.outputs[0]].shape != context.out.shape:
        return None
    context.epilogue = Epilogue(formula, [entries[name] for name in others])
    return context.lower(product, [entries.get(name) for name in product.inputs], context.outputs)


@lowers(QLinearMatMul)
def lower_linear_product(node: QLinearMatMul, context: LoweringContext, *inputs: Entry) -> Lowered:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    if min(a.rank, b.rank) < 2 or not {a.dtype, b.dtype, zero.dtype} <= INTEGERS:
        return None
    if {a_scale.dtype, b_scale.dtype, scale.dtype} != {FLOAT32}:
        return None
    if a_scale.rank == 1:
        a_scale = a_scale.view(a_scale.tensor.with_shape((a_scale.size, 1)))
    scale, zero = (one.view(one.tensor.with_shape(())) for one in (scale, zero))
    epilogue = Epilogue(_REQUANTIZE, [a_scale, b_scale, scale, zero])
    return integer_product_calls(context, a, b, a_zero, b_zero, epilogue)
