"""Between floats and the integers that stand for them, on a kernel's values."""

from __future__ import annotations

from dataflow.native.codegen.target import Target
from dataflow.native.codegen.values import Value, constant, intrinsic
from dataflow.native.codegen.vector_math import ROUNDER
from nodes.elementwise.conversion import finite_range
from tensor_map.dtypes import FLOAT32, INT16, INT32, UINT8, DType

# By the bytes of a register: the feature that saturating packs need, and their intrinsics' names.
_PACKS = {64: ("avx512bw", "llvm.x86.avx512.{}.512"), 32: ("avx2", "llvm.x86.avx2.{}")}


def encode(steps: Value, zero_point: Value) -> Value:
    """Rounds, shifts and saturates into the zero point's type. NaN gives the least integer."""
    rounded = (_saturated(steps, zero_point) + ROUNDER).view(INT32)
    return rounded.astype(zero_point.dtype) + zero_point


def encode_vectors(target: Target, steps: Value, zero_point: Value) -> Value:
    """`encode`. For two or four registers of floats, x86 saturates as it packs them into bytes."""
    lanes = target.lanes(FLOAT32)
    count, (feature, name) = steps.lanes // lanes, _PACKS.get(target.vector_bytes, ("", ""))
    is_one_byte = zero_point.dtype.itemsize == zero_point.lanes == 1
    if not (feature and target.has(feature) and count in (2, 4) and is_one_byte):
        return encode(steps, zero_point)

    def pack(instruction: str, a: Value, b: Value, dtype: DType) -> Value:
        like = a.view(dtype)
        return like.like(intrinsic(a.emit, name.format(instruction), like.raw.type, a.raw, b.raw))

    steps = steps.at_most(2**15)  # since conversion makes the least integer of NaN and of overflow
    parts = [steps.shuffle(list(range(at, at + lanes))) for at in range(0, steps.lanes, lanes)]
    wholes = [_nearest_integers(part) for part in parts]
    halves = [
        pack("packssdw", wholes[at], wholes[at + 1], INT16).apply(
            "sadd.sat", zero_point.astype(INT16)
        )
        for at in range(0, count, 2)
    ]
    instruction = "packuswb" if zero_point.dtype == UINT8 else "packsswb"
    codes = pack(instruction, halves[0], halves[-1], zero_point.dtype)
    # Each 16 bytes now hold four codes from each register in turn.
    order = [4 * block + register for register in range(count) for block in range(lanes // 4)]
    return codes.view(INT32).shuffle(order).view(zero_point.dtype)


def _nearest_integers(x: Value) -> Value:
    like = x.view(INT32)
    if x.lanes == 8:
        return like.like(intrinsic(x.emit, "llvm.x86.avx.cvt.ps2dq.256", like.raw.type, x.raw))
    every_lane, usual_rounding = constant(x.emit, -1, INT16), constant(x.emit, 4, INT32)
    raws = (x.raw, like.raw, every_lane.raw, usual_rounding.raw)
    return like.like(intrinsic(x.emit, "llvm.x86.avx512.mask.cvtps2dq.512", like.raw.type, *raws))


def round_steps(steps: Value, zero_point: Value) -> Value:
    """`encode`'s code less the zero point, as a float."""
    return _saturated(steps, zero_point).apply("rint")


def quantize(x: Value, scale: Value, zero_point: Value) -> Value:
    return encode(x / scale, zero_point)


def dequantize(x: Value, scale: Value, zero_point: Value) -> Value:
    return (x.astype(FLOAT32) - zero_point.astype(FLOAT32)) * scale


def _saturated(steps: Value, zero_point: Value) -> Value:
    least, most = (bound - zero_point.astype(FLOAT32) for bound in finite_range(zero_point.dtype))
    steps = (steps > least).where(steps, least)
    return (steps < most).where(steps, most)
