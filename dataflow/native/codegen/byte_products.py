"""Sums of products of narrow integers. Each 32-bit lane holds two halves or four bytes."""

from __future__ import annotations

from dataflow.native.codegen.target import Target
from dataflow.native.codegen.values import Value, intrinsic
from tensor_map.dtypes import INT8, INT16, INT32, UINT8

# The features that an instruction needs, and its intrinsic, by the bytes of a register.
_HALVES = {
    64: ("avx512bw", "avx512.pmaddw.d.512"),
    32: ("avx2", "avx2.pmadd.wd"),
    16: ("", "sse2.pmadd.wd"),
}
_BYTE_PAIRS = {
    64: ("avx512bw", "avx512.pmaddubs.w.512"),
    32: ("avx2", "avx2.pmadd.ub.sw"),
    16: ("ssse3", "ssse3.pmadd.ub.sw.128"),
}


def has_byte_dot(target: Target) -> bool:
    """Whether one instruction sums four products of bytes without saturating."""
    if target.vector_bytes == 64:
        return target.has("avx512vnni")
    return target.has("avxvnni") or (target.has("avx512vnni") and target.has("avx512vl"))


def has_signed_byte_dot(target: Target) -> bool:
    """The same on AArch64, where both factors are signed."""
    return target.triple.startswith(("aarch64", "arm64")) and target.has("dotprod")


def has_byte_pairs(target: Target) -> bool:
    return _instruction(target, _BYTE_PAIRS) is not None


def split_bytes(words: Value, signed: bool) -> tuple[Value, Value]:
    """The even bytes and the odd ones, each widened to int16."""
    halves = words.view(INT16)
    if signed:
        return halves << 8 >> 8, halves >> 8
    return halves & 255, halves >> 8 & 255


def dot_halves(target: Target, a: Value, b: Value) -> Value:
    """Two products of int16 in each lane."""
    if name := _instruction(target, _HALVES):
        lanes = a.view(INT32)
        return lanes.like(intrinsic(a.emit, name, lanes.raw.type, a.raw, b.raw))
    products, lanes_used = a.astype(INT32) * b.astype(INT32), list(range(a.lanes))
    return products.shuffle(lanes_used[::2]) + products.shuffle(lanes_used[1::2])


def dot_byte_pairs(target: Target, unsigned: Value, signed: Value) -> Value:
    """Two products in each int16, saturating, on a target that `has_byte_pairs`."""
    name, halves = _instruction(target, _BYTE_PAIRS), unsigned.view(INT16)
    assert name is not None
    raws = (unsigned.view(UINT8).raw, signed.view(INT8).raw)
    return halves.like(intrinsic(halves.emit, name, halves.raw.type, *raws))


def add_byte_dot(target: Target, total: Value, unsigned: Value, signed: Value) -> Value:
    """Adds four products in each lane. Without `has_byte_dot`, each two must fit in an int16."""
    if has_byte_dot(target):
        raws = (unsigned.view(UINT8).raw, signed.view(INT8).raw)
        name = f"llvm.x86.avx512.vpdpbusd.{8 * target.vector_bytes}"
        return total.like(intrinsic(total.emit, name, total.raw.type, total.raw, *raws))
    if has_byte_pairs(target):
        sums = dot_byte_pairs(target, unsigned, signed)
        return total + dot_halves(target, sums, sums * 0 + 1)
    for a, b in zip(split_bytes(unsigned, False), split_bytes(signed, True), strict=True):
        total += dot_halves(target, a, b)
    return total


def add_signed_byte_dot(total: Value, a: Value, b: Value) -> Value:
    """Adds four products in each lane, on a target that `has_signed_byte_dot`."""
    name, raws = "llvm.aarch64.neon.sdot.v4i32.v16i8", (a.view(INT8).raw, b.view(INT8).raw)
    return total.like(intrinsic(total.emit, name, total.raw.type, total.raw, *raws))


def _instruction(target: Target, forms: dict[int, tuple[str, str]]) -> str | None:
    feature, name = forms[target.vector_bytes]
    if target.triple.startswith("x86_64") and (not feature or target.has(feature)):
        return f"llvm.x86.{name}"
    return None
