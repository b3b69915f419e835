"""Operators that draw random numbers.

A node with a `seed` has a stream of its own, which starts when the model is loaded and runs on
from call to call. All other nodes share one stream, seeded by the system in each process.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from nodes.elementwise.arithmetic import require_floats
from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.axes import require_one_element, require_rank
from nodes.support.steps import copy, in_float32, in_order
from tensor_map.dtypes import BOOL, FLOAT64, INT32, INT64, Array, DType, dtype_from_code, is_float
from tensor_map.errors import ExecutionError, ShapeError
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.specs import TensorSpec


@functools.cache
def _unseeded() -> np.random.Generator:
    return np.random.default_rng()


def _renew_unseeded() -> None:
    """It stays the same object, which plans hold, and gets a new seed and a new lock."""
    if _unseeded.cache_info().currsize:
        np.random.Generator.__init__(_unseeded(), np.random.PCG64())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_unseeded)


def set_seed(seed: int) -> None:
    """Starts the shared stream again, from this seed."""
    _unseeded().bit_generator.state = np.random.default_rng(seed % 2**64).bit_generator.state


def seeded_stream(seed: float) -> np.random.Generator:
    """A Mersenne Twister with its authors' seeding, which no NumPy release changes."""
    words = int(seed) % 2**32 if seed.is_integer() else np.array([seed]).view(np.uint32).tolist()
    bits = np.random.MT19937()
    bits.state = np.random.RandomState(words).get_state(legacy=False)  # type: ignore[assignment]
    return np.random.Generator(bits)


class Random(Node):
    seed: float | None = None

    deterministic = False

    def prepare(self) -> None:
        self._stream = None if self.seed is None else seeded_stream(self.seed)

    @property
    def stream(self) -> np.random.Generator:
        return self._stream or _unseeded()


class Draws(functools.partial[Array]):
    """A method of a node's stream. Calling it runs no bytecode, so a kernel may. It is pickled by
    its node, so that in another process it draws from the stream that the node has there."""

    source: tuple[Random, str]

    @staticmethod
    def of(node: Random, method: str) -> Draws:
        draws = Draws(getattr(node.stream, method))
        draws.source = node, method
        return draws

    def __reduce__(self) -> tuple[Any, ...]:
        return Draws.of, self.source


class Distribution(Random):
    """The Like forms take their shape, and by default their dtype, from an input."""

    dtype: int | None = None
    shape: tuple[int, ...] | None = None

    def determine_output_shape(self, like: TensorSpec | None = None) -> TensorSpec:
        if like is None:
            if self.shape is None:
                raise ShapeError("it is given no shape")
            like = TensorSpec(dtype_from_code(1), self.shape)
        spec = like.with_dtype(like.dtype if self.dtype is None else dtype_from_code(self.dtype))
        if not is_float(spec.dtype):
            raise ShapeError("its output must be floating point")
        return spec


@implements("RandomNormal", "RandomNormalLike")
class RandomNormal(Distribution):
    mean: float = 0.0
    scale: float = 1.0

    def bind(self, like: Array | None = None, *, out: Array, scratch: Scratch) -> Step:
        draws = scratch(out.shape, FLOAT64)

        def step() -> None:
            self.stream.standard_normal(out=draws)
            out[...] = np.add(np.multiply(draws, self.scale, draws), self.mean, draws)

        return step


@implements("RandomUniform", "RandomUniformLike")
class RandomUniform(Distribution):
    low: float = 0.0
    high: float = 1.0

    def greatest(self, dtype: DType) -> Array:
        """Rounding must not reach the open end."""
        high, low = np.array([self.high, self.low]).astype(dtype)
        return np.array(np.nextafter(high, low) if self.low < self.high else max(high, low), dtype)

    def bind(self, like: Array | None = None, *, out: Array, scratch: Scratch) -> Step:
        draws = scratch(out.shape, FLOAT64)
        greatest = self.greatest(out.dtype)

        def step() -> None:
            self.stream.random(out=draws)
            out[...] = np.add(np.multiply(draws, self.high - self.low, draws), self.low, draws)
            np.minimum(out, greatest, out=out)

        return step


@implements("Bernoulli")
class Bernoulli(Random):
    dtype: int | None = None

    def determine_output_shape(self, chances: TensorSpec) -> TensorSpec:
        require_floats(chances)
        dtype = chances.dtype if self.dtype is None else dtype_from_code(self.dtype)
        return chances.with_dtype(dtype)

    @in_float32
    def bind(self, chances: Array, *, out: Array, scratch: Scratch) -> Step:
        draws = scratch(out.shape, FLOAT64)
        return lambda: np.less(self.stream.random(out=draws), chances, out, casting="unsafe")


@implements("Multinomial")
class Multinomial(Random):
    dtype: int = 6
    sample_size: int = 1

    def determine_output_shape(self, logits: TensorSpec) -> TensorSpec:
        require_floats(logits)
        require_rank(logits, "the input", 2)
        dtype: DType = dtype_from_code(self.dtype)
        if dtype not in (INT32, INT64):
            raise ShapeError("its output must be int32 or int64")
        if logits.shape[1] == 0:
            raise ShapeError("there is no class to draw")
        return TensorSpec(dtype, (logits.shape[0], self.sample_size))

    def bind(self, logits: Array, *, out: Array) -> Step:
        rows, classes = np.arange(len(logits))[:, None], logits.shape[1]

        def step() -> None:
            wide = logits.astype(FLOAT64)
            totals = np.exp(wide - wide.max(1, keepdims=True)).cumsum(1)
            if np.isnan(totals[:, -1]).any():
                raise ExecutionError("a row's greatest log-probability is not finite")
            draws = self.stream.random(out.shape) * totals[:, -1:]
            # Complex numbers sort by their real part first, so one search serves every row.
            found = np.searchsorted((rows + 1j * totals).ravel(), rows + 1j * draws, "right")
            out[...] = found - rows * classes

        return step


@implements("Dropout")
class Dropout(Random):
    """Outside training it is a view of its input."""

    ratio: float = 0.5  # an input from opset 12 on
    is_test: bool = False  # before opset 7

    def may_train(self, mode: TensorSpec | None) -> bool:
        if mode is None:
            return self.opset < 7 and not self.is_test
        return mode.value is None or bool(mode.value.any())

    def determine_output_shape(
        self, x: TensorSpec, ratio: TensorSpec | None = None, mode: TensorSpec | None = None
    ) -> tuple[TensorSpec, ...]:
        require_one_element(ratio, "the ratio")
        require_one_element(mode, "training_mode")
        mask = x.with_dtype(BOOL if self.opset >= 10 else x.dtype)
        return (x.without_value(), mask) if any(self.outputs[1:]) else (x.without_value(),)

    def view_starts(
        self, x: TensorSpec, ratio: TensorSpec | None = None, mode: TensorSpec | None = None
    ) -> Sequence[int] | None:
        return None if self.may_train(mode) or any(self.outputs[1:]) else (0,)

    @in_float32
    def bind(
        self,
        x: Array,
        ratio: Array | None = None,
        mode: Array | None = None,
        *,
        outputs: tuple[Array | None, ...],
        scratch: Scratch,
    ) -> Step:
        out = scratch.like(x) if outputs[0] is None else outputs[0]
        draws, kept = scratch(x.shape, FLOAT64), scratch(x.shape, BOOL)

        def step() -> None:
            if not (self.may_train(None) if mode is None else mode.item()):
                out[...], kept[...] = x, True
                return
            share = self.ratio if ratio is None else ratio.item()
            if not 0 <= share < 1:
                raise ExecutionError(f"the ratio is {share}; it must be in [0, 1)")
            np.greater_equal(self.stream.random(out=draws), share, kept)
            np.multiply(np.multiply(x, kept, out), 1 / (1 - share), out)

        return in_order(step, *(copy(kept, mask) for mask in outputs[1:] if mask is not None))
