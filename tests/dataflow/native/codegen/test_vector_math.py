"""Each function's error, in units in the last place (ULPs) of the true value."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

import dataflow
from dataflow.native.codegen import elementary, vector_math
from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import In, Int, Out
from dataflow.native.context import lowers
from dataflow.native.jit.kernel import kernel
from nodes import registry
from nodes.node import Node
from tensor_map.dtypes import FLOAT32, FLOAT64, DType
from tests.support import assert_one_native_call, model, node

pytestmark = [pytest.mark.unguarded, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


class Function(NamedTuple):
    generate: Callable
    truth: Callable  # on long doubles
    most_ulps: dict  # by dtype
    least: float = -math.inf
    most: float = math.inf
    #: By dtype, a size below which a result may become zero.
    flushes_below: dict = {}  # noqa: RUF012


def each(function):
    return lambda x: np.array([function(one) for one in x.tolist()], x.dtype)


def both(narrow, wide):
    return {FLOAT32: narrow, FLOAT64: wide}


FUNCTIONS = {
    "exp": Function(vector_math.exp, np.exp, both(2, 2), flushes_below={FLOAT32: 2e-38}),
    "exp_minus_one": Function(vector_math.exp_minus_one, np.expm1, both(2, 4), most=0),
    "log": Function(vector_math.log, np.log, both(2, 2)),
    "log_of_one_plus": Function(vector_math.log_of_one_plus, np.log1p, both(2, 2)),
    "log_of_one_plus_fraction": Function(
        vector_math.log_of_one_plus_fraction, np.log1p, both(4, 4), least=0, most=1
    ),
    "sine": Function(vector_math.sine, np.sin, both(3, 2)),
    "cosine": Function(lambda x: vector_math.sine(x, "cos"), np.cos, both(3, 2)),
    "sigmoid": Function(
        vector_math.sigmoid,
        lambda x: 1 / (1 + np.exp(-x)),
        both(4, 4),
        flushes_below=both(2e-38, 3e-308),
    ),
    "tanh": Function(vector_math.tanh, np.tanh, both(6, 4)),
    "erf": Function(vector_math.erf, each(math.erf), both(7, 5)),
    "exp_minus_one_anywhere": Function(elementary.exp_minus_one_anywhere, np.expm1, both(5, 5)),
    "tan": Function(elementary.tan, np.tan, both(5, 3)),
    "atan": Function(elementary.atan, np.arctan, both(4, 4)),
    "asin": Function(elementary.asin, np.arcsin, both(5, 5)),
    "acos": Function(elementary.acos, np.arccos, both(5, 5)),
    "sinh": Function(elementary.sinh, np.sinh, both(7, 5)),
    "cosh": Function(elementary.cosh, np.cosh, both(6, 5)),
    "asinh": Function(elementary.asinh, np.arcsinh, both(4, 4)),
    "acosh": Function(elementary.acosh, np.arccosh, both(4, 4)),
    "atanh": Function(elementary.atanh, np.arctanh, both(4, 4)),
    "power": Function(lambda x: elementary.power(x, x), lambda x: x**x, both(1, 2)),
}


class Apply(Node):
    function: str

    def determine_output_shape(self, x):
        return x

    def compute(self, x):
        raise AssertionError("the kernel is what is tested")


@kernel
def apply(k: Builder, x: In, out: Out, count: Int, *, dtype: DType, function: str) -> None:
    for chunk in k.chunks(count, k.target.lanes(dtype)):
        chunk.store(out, FUNCTIONS[function].generate(chunk.load(x)))


@lowers(Apply)
def lower_apply(node, context, x):
    return apply(x=x, out=context.out, count=x.size, dtype=x.dtype, function=node.function)


def computed(name, x):
    applying = node("Apply", "x", domain="test.vector_math", function=name)
    proto = model(applying, {"x": x}, domains={"test.vector_math": 1})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "_classes", registry.registered())
        registry.implements("Apply", domain="test.vector_math")(Apply)
        session = dataflow.InferenceSession(proto, threads=1)
        assert_one_native_call(session, {"x": x})
        return session.run(None, {"x": x})[0]


def arguments(function, dtype):
    """Floats of every size, more of those of a usual size, and the special ones."""
    random, count = np.random.default_rng(0), 100_000
    any_bits = np.frombuffer(random.bytes(count * dtype.itemsize), dtype)
    usual = [random.uniform(-limit, limit, count) for limit in (1, 10, 100, 750)]
    special = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, *(np.arange(1, 2000) * (np.pi / 2))]
    x = np.concatenate([any_bits, *usual, special], dtype=dtype)
    return x[~((x < function.least) | (x > function.most))]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, dtype) for name, function in FUNCTIONS.items() for dtype in function.most_ulps],
    ids=str,
)
def test_the_error_is_within_its_bound(name, dtype):
    """Where a long double is no wider than float64, the true value is itself rounded."""
    function = FUNCTIONS[name]
    x = arguments(function, dtype)
    got, true = computed(name, x), function.truth(x.astype(np.longdouble))
    nearest = true.astype(dtype)
    is_finite = np.isfinite(nearest)
    np.testing.assert_array_equal(got[~is_finite], nearest[~is_finite])
    is_flushed = (got == 0) & (abs(true) < function.flushes_below.get(dtype, 0))
    ulps = np.where(is_finite & ~is_flushed, abs(got - true) / np.spacing(abs(nearest)), 0)
    worst = np.argmax(ulps)  # or the first NaN
    assert ulps[worst] <= function.most_ulps[dtype], f"{float(ulps[worst]):.2f} ULPs at {x[worst]}"
