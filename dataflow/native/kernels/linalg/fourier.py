"""Fast Fourier transforms in place, of as many signals at once as a vector has lanes.

They compute in float64, so that the faint bins of a float32 signal keep their phases. The lanes
never meet, so one signal's NaN or rounding reaches no other.
"""

from __future__ import annotations

import cmath
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import In, Out
from dataflow.native.codegen.values import Operand, Pointer, Value
from dataflow.native.codegen.vector_math import multiply_add
from dataflow.native.jit.kernel import kernel
from tensor_map.dtypes import FLOAT64, INT64, Array

_RADICES = (4, 2, 3, 5, 7)


@dataclass(frozen=True)
class Complex:
    real: Value
    imag: Value

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, factor: Complex | float) -> Complex:
        if not isinstance(factor, Complex):
            return Complex(self.real * factor, self.imag * factor)
        return Complex(
            multiply_add(self.real, factor.real, -(self.imag * factor.imag)),
            multiply_add(self.real, factor.imag, self.imag * factor.real),
        )

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def over_i(self) -> Complex:
        return Complex(self.imag, -self.real)


@dataclass(frozen=True)
class ComplexArray:
    """Each element is a vector of real parts and then one of imaginary parts."""

    start: Pointer
    lanes: int = 1

    def part(self, number: Operand) -> Pointer:
        """Parts `2 * n` and `2 * n + 1` are those of element `n`."""
        return self.start + number * self.lanes

    def __getitem__(self, index: Operand) -> Complex:
        first = self.part(2 * index)
        return Complex(first.load(self.lanes), (first + self.lanes).load(self.lanes))

    def __setitem__(self, index: Operand, number: Complex) -> None:
        first = self.part(2 * index)
        first.store(number.real)
        (first + self.lanes).store(number.imag)


@kernel
def butterflies(
    k: Builder,
    signals: Annotated[Out, FLOAT64],
    roots: Annotated[In, FLOAT64],
    *,
    radices: tuple[int, ...],
    lanes: int,
) -> None:
    """Each pass joins `radix` transforms of `span` elements. The input is `digit_reversed`."""
    x, twiddles = ComplexArray(signals, lanes), ComplexArray(roots)
    length, span = math.prod(radices), 1
    for radix in radices:
        with k.loop(0, length, span * radix) as block, k.loop(span) as position:
            own, turn = ComplexArray(x.part(2 * (block + position)), lanes), length // span // radix
            terms = [own[way * span] for way in range(radix)]
            for way in range(1, radix) if span > 1 else ():
                terms[way] *= twiddles[position * (way * turn)]
            for way, result in enumerate(_small_transform(terms)):
                own[way * span] = result
        span *= radix


def _small_transform(x: Sequence[Complex]) -> list[Complex]:
    """Of 2 or 4 elements, or of an odd count, whose opposite terms share their products."""
    count = len(x)
    if count == 2:
        return [x[0] + x[1], x[0] - x[1]]
    if count == 4:
        (a, b), (c, d) = _small_transform(x[::2]), _small_transform(x[1::2])
        return [a + c, b + d.over_i(), a - c, b - d.over_i()]
    half = range(1, count // 2 + 1)
    sums, differences = {n: x[n] + x[-n] for n in half}, {n: x[n] - x[-n] for n in half}
    results = [sum(sums.values(), x[0])] * count
    for frequency in half:
        turns = {n: cmath.exp(2j * math.pi * frequency * n / count) for n in half}
        even = sum((sums[n] * turns[n].real for n in half), x[0])
        odd = functools.reduce(Complex.__add__, (differences[n] * turns[n].imag for n in half))
        results[frequency], results[-frequency] = even + odd.over_i(), even - odd.over_i()
    return results


def radices_of(length: int) -> tuple[int, ...] | None:
    """None if it has a prime factor for which there is no pass."""
    radices = []
    for radix in _RADICES:
        while length % radix == 0:
            radices.append(radix)
            length //= radix
    return tuple(radices) if length == 1 else None


def digit_reversed(radices: Sequence[int]) -> Array:
    """Where `butterflies` wants each sample: at its index with the digits reversed."""
    return np.arange(math.prod(radices), dtype=INT64).reshape(radices[::-1]).T.ravel()


def roots_of_unity(count: int) -> Array:
    """Clockwise from 1."""
    return np.exp(-2j * np.pi * np.arange(count) / count)


def chirp_steps(length: int, padded: int) -> tuple[Array, Array]:
    """Bluestein's transform of any length, as a convolution of `padded >= 2 * length - 1`.

    Each of three steps is `target[n] = source[picks[n]] * factors[n]`, and `butterflies` runs
    between them. A pick of -1 stands for zero.
    """
    numbers, radices = np.arange(padded), radices_of(padded)
    assert radices is not None
    chirp = roots_of_unity(2 * length)[numbers**2 % (2 * length)]
    distances = np.minimum(numbers, padded - numbers)
    response = np.fft.fft(chirp[distances].conj() * (distances < length)) / padded
    order = np.argsort(digit_reversed(radices))
    backwards = -numbers % padded  # a second forward transform is the inverse, but for this
    picks = [np.where(order < length, order, -1), order, backwards]
    return np.array(picks, INT64), np.array([chirp[order], response[order], chirp])
