"""How far each function of the vector maths is from the true value, in units in the last place."""

import math

import numpy as np
import pytest

from dataflow.native.codegen import elementary, vector_math
from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.loops import each
from dataflow.native.codegen.parameters import InTensor, OutTensor
from dataflow.native.jit.kernel import kernel
from dataflow.native.jit.running import run_now

pytestmark = pytest.mark.unguarded

#: Each function, the true one, its arguments' range, and the most ULPs in float32 and in float64.
FUNCTIONS = {
    "exp": (vector_math.exp, np.exp, (-86, 88), 3, 2),
    "expm1": (elementary.exp_minus_one_anywhere, np.expm1, (-86, 88), 9, 4),
    "log": (vector_math.log, np.log, (0, 1e38), 2, 2),
    "log1p": (vector_math.log_of_one_plus, np.log1p, (-0.999, 1e38), 2, 2),
    "sigmoid": (vector_math.sigmoid, lambda x: 1 / (1 + np.exp(-x)), (-80, 80), 4, 4),
    "tanh": (vector_math.tanh, np.tanh, (-30, 30), 7, 5),
    "erf": (vector_math.erf, np.vectorize(math.erf), (-7, 7), 8, 5),
    "sin": (vector_math.sine, np.sin, (-1e7, 1e7), 3, 2),
    "cos": (lambda x: vector_math.sine(x, "cos"), np.cos, (-1e7, 1e7), 3, 2),
    "tan": (elementary.tan, np.tan, (-1e7, 1e7), 5, 3),
    "atan": (elementary.atan, np.arctan, (-1e38, 1e38), 4, 4),
    "asin": (elementary.asin, np.arcsin, (-1, 1), 5, 5),
    "acos": (elementary.acos, np.arccos, (-1, 1), 5, 5),
    "sinh": (elementary.sinh, np.sinh, (-89, 89), 10, 5),
    "cosh": (elementary.cosh, np.cosh, (-89, 89), 6, 5),
    "asinh": (elementary.asinh, np.arcsinh, (-1e38, 1e38), 4, 4),
    "acosh": (elementary.acosh, np.arccosh, (1, 1e38), 4, 4),
    "atanh": (elementary.atanh, np.arctanh, (-0.9999, 0.9999), 4, 4),
    "power": (lambda x: elementary.power(x, x), lambda x: x**x, (0, 26), 1, 2),
}


@kernel
def apply(k: Builder, x: InTensor, out: OutTensor, *, name, dtype):
    for at in each(k, out):
        out[at] = FUNCTIONS[name][0](x[at])


def most_ulps(name, x):
    got = np.empty_like(x)
    assert run_now(apply(x=x, out=got, name=name, dtype=x.dtype))
    want = FUNCTIONS[name][1](x.astype(np.float64))
    return (np.abs(got - want) / np.spacing(np.abs(want).astype(x.dtype))).max()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_error_is_a_few_ulps(name, dtype):
    _, _, (low, high), *limits = FUNCTIONS[name]
    sizes = np.geomspace(1e-30, 1e38, 5001)
    x = np.concatenate([np.linspace(low, high, 9001), np.linspace(-4, 4, 9001), sizes, -sizes])
    x = x[(x > low) & (x < high)].astype(dtype)
    assert most_ulps(name, x) <= limits[dtype is np.float64]


def test_float64_reaches_its_least_and_greatest_numbers():
    assert most_ulps("exp", np.linspace(-750, 709.78, 9001)) <= 2
    assert most_ulps("log", np.geomspace(5e-324, 1.7e308, 9001)) <= 2
