"""DequantizePacked: the block formats of GGUF files, as ggml defines them.

A decoder takes blocks as rows of bytes, and returns each block's float32 elements.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import ml_dtypes
import numpy as np

from nodes.node import Node, Step
from nodes.registry import implements
from tensor_map.dtypes import FLOAT32, INT8, UINT8, Array, dtype_from_code
from tensor_map.errors import ModelError, ShapeError
from tensor_map.process.uninterrupted import imported
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.specs import TensorSpec

_ELEMENTS_AT_ONCE = 1 << 18
_NONLINEAR = np.array(
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], FLOAT32
)
_FLOAT4 = np.arange(16, dtype=UINT8).view(ml_dtypes.float4_e2m1fn).astype(FLOAT32) + 0  # no -0


def _half(blocks: Array, at: int) -> Array:
    return blocks[:, at : at + 2].view("<f2").astype(FLOAT32)


def _fields(data: Array, bits: int, run: int = 1) -> Array:
    """For each run of bytes: the lowest field of every byte, then the next field, and so on."""
    shifts = np.arange(0, 8, bits, dtype=UINT8)[:, None]
    fields: Array = data.reshape(len(data), -1, 1, run) >> shifts & (1 << bits) - 1
    return fields.reshape(len(data), -1).view(INT8)


def _scaled(codes: Array, scales: Array, offsets: Array | None = None) -> Array:
    """Each of a block's scales serves an equal share of its codes."""
    values: Array = codes.reshape(*scales.shape, -1) * scales[..., None]
    if offsets is not None:
        values += offsets[..., None]
    return values


def _five_bits(data: Array) -> Array:
    codes: Array = _fields(data[:, 4:], 4, 16) + 16 * _fields(data[:, :4], 1)
    return codes


def _q2_k(blocks: Array) -> Array:
    scales, minima = np.hsplit(_fields(blocks[:, :16], 4, 16), 2)
    codes = _fields(blocks[:, 16:80], 2, 32)
    return _scaled(codes, _half(blocks, 80) * scales, -_half(blocks, 82) * minima)


def _q3_k(blocks: Array) -> Array:
    codes = _fields(blocks[:, 32:96], 2, 32) + 4 * _fields(blocks[:, :32], 1, 32) - 4
    scales = _fields(blocks[:, 96:104], 4, 8) + 16 * _fields(blocks[:, 104:108], 2, 4) - 32
    return _scaled(codes, _half(blocks, 108) * scales)


def _with_six_bit_scales(blocks: Array, codes: Array) -> Array:
    """Q4_K and Q5_K keep the top bits of their last four scales and minima above the first four."""
    first = blocks[:, 4:12].reshape(-1, 2, 4)
    last = _fields(blocks[:, 12:16], 4, 4).reshape(-1, 2, 4) + 16 * (first >> 6)
    scales, minima = np.concatenate([first & 63, last], -1).swapaxes(0, 1)
    return _scaled(codes, _half(blocks, 0) * scales, -_half(blocks, 2) * minima)


def _q5_k(blocks: Array) -> Array:
    codes = _fields(blocks[:, 48:], 4, 32) + 16 * _fields(blocks[:, 16:48], 1, 32)
    return _with_six_bit_scales(blocks, codes)


def _q6_k(blocks: Array) -> Array:
    codes = _fields(blocks[:, :128], 4, 64) + 16 * _fields(blocks[:, 128:192], 2, 32) - 32
    return _scaled(codes, _half(blocks, 208) * blocks[:, 192:208].view(INT8))


def _iq4_xs(blocks: Array) -> Array:
    scales = _fields(blocks[:, 4:8], 4) + 16 * _fields(blocks[:, 2:4], 2) - 32
    return _scaled(_NONLINEAR[_fields(blocks[:, 8:], 4, 16)], _half(blocks, 0) * scales)


def _tq1_0(blocks: Array) -> Array:
    """A byte is a fraction in base 3, so multiplying by 3 brings its next digit to the top."""
    powers = np.array([1, 3, 9, 27, 81], UINT8)[:, None]
    runs = [blocks[:, None, :32] * powers, blocks[:, None, 32:48] * powers]
    runs.append(blocks[:, None, 48:52] * powers[:4])
    fractions = np.hstack([run.reshape(len(blocks), -1) for run in runs])
    return _scaled((fractions.astype(np.int16) * 3 >> 8) - 1, _half(blocks, 52))


def _mxfp4(blocks: Array) -> Array:
    exponents = blocks[:, :1].astype(np.int32) - 127
    return np.asarray(np.ldexp(_FLOAT4[_fields(blocks[:, 1:], 4, 16)], exponents))


def _nvfp4(blocks: Array) -> Array:
    """Its scales are float8 without a sign, and ggml reads the two NaN codes as numbers."""
    scales = (blocks[:, :4] & 127).view(ml_dtypes.float8_e4m3fn).astype(FLOAT32)
    scales[blocks[:, :4] == 127] = 0
    scales[blocks[:, :4] == 255] = 480
    return _scaled(_FLOAT4[_fields(blocks[:, 4:], 4, 8)], scales)


class Format(NamedTuple):
    elements: int
    nbytes: int
    decode: Callable[[Array], Array] | None = None  # None: it needs the gguf package's codebooks


FORMATS = {
    "q1_0": Format(128, 18, lambda b: _scaled(2 * _fields(b[:, 2:], 1) - 1, _half(b, 0))),
    "q2_0": Format(64, 18, lambda b: _scaled(_fields(b[:, 2:], 2) - 1, _half(b, 0))),
    "q4_0": Format(32, 18, lambda b: _scaled(_fields(b[:, 2:], 4, 16) - 8, _half(b, 0))),
    "q4_1": Format(32, 20, lambda b: _scaled(_fields(b[:, 4:], 4, 16), _half(b, 0), _half(b, 2))),
    "q5_0": Format(32, 22, lambda b: _scaled(_five_bits(b[:, 2:]) - 16, _half(b, 0))),
    "q5_1": Format(32, 24, lambda b: _scaled(_five_bits(b[:, 4:]), _half(b, 0), _half(b, 2))),
    "q8_0": Format(32, 34, lambda b: _scaled(b[:, 2:].view(INT8), _half(b, 0))),
    "q8_1": Format(32, 36, lambda b: _scaled(b[:, 4:].view(INT8), _half(b, 0))),
    "q2_k": Format(256, 84, _q2_k),
    "q3_k": Format(256, 110, _q3_k),
    "q4_k": Format(256, 144, lambda b: _with_six_bit_scales(b, _fields(b[:, 16:], 4, 32))),
    "q5_k": Format(256, 176, _q5_k),
    "q6_k": Format(256, 210, _q6_k),
    "q8_k": Format(256, 292, lambda b: _scaled(b[:, 4:260].view(INT8), b[:, :4].view("<f4"))),
    "iq1_s": Format(256, 50),
    "iq1_m": Format(256, 56),
    "iq2_xxs": Format(256, 66),
    "iq2_xs": Format(256, 74),
    "iq2_s": Format(256, 82),
    "iq3_xxs": Format(256, 98),
    "iq3_s": Format(256, 110),
    "iq4_nl": Format(32, 18, lambda b: _scaled(_NONLINEAR[_fields(b[:, 2:], 4, 16)], _half(b, 0))),
    "iq4_xs": Format(256, 136, _iq4_xs),
    "tq1_0": Format(256, 54, _tq1_0),
    "tq2_0": Format(256, 66, lambda b: _scaled(_fields(b[:, :64], 2, 32) - 1, _half(b, 64))),
    "mxfp4": Format(32, 17, _mxfp4),
    "nvfp4": Format(64, 36, _nvfp4),
}


def _decoder(name: str) -> Callable[[Array], Any]:
    if (decode := FORMATS[name].decode) is not None:
        return decode
    try:
        gguf = imported("gguf")
    except ImportError:
        raise ModelError(f"format gguf:{name} needs a codebook: pip install gguf") from None
    return functools.partial(gguf.dequantize, qtype=gguf.GGMLQuantizationType[name.upper()])


@implements("DequantizePacked")
class DequantizePacked(Node):
    format: str
    shape: tuple[int, ...]
    output_dtype: Literal[1, 10, 11, 16] = 1

    def prepare(self) -> None:
        family, _, self.kind = self.format.partition(":")
        if family != "gguf" or self.kind not in FORMATS:
            raise ModelError(f"{self.format!r} is not a format that ONNX defines")
        _decoder(self.kind)
        elements = FORMATS[self.kind].elements
        if not self.shape or min(self.shape) < 0 or self.shape[-1] % elements:
            raise ModelError(f"shape {list(self.shape)} does not end in blocks of {elements}")

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        if x.dtype != UINT8 or x.rank != 1:
            raise ShapeError("its input must be a vector of uint8")
        elements, nbytes, _ = FORMATS[self.kind]
        needed = math.prod(self.shape) // elements * nbytes
        same_size(x.shape[0], needed, "the bytes that it has and those that its shape takes")
        return TensorSpec(dtype_from_code(self.output_dtype), self.shape)

    def bind(self, x: Array, *, out: Array) -> Step:
        (elements, nbytes, _), decode = FORMATS[self.kind], _decoder(self.kind)
        blocks, rows = x.reshape(-1, nbytes), out.reshape(-1, elements)
        count = _ELEMENTS_AT_ONCE // elements

        def step() -> None:
            for first in range(0, len(blocks), count):
                some = slice(first, first + count)
                rows[some] = decode(blocks[some]).reshape(-1, elements)

        return step
