import gc
import sys

import numpy as np
import pytest
from onnx import helper

import dataflow
from tests.support import ENGINES, check, check_sizes, model, node

PLAIN = ["0", "-0", "7", "-129", "300.9", "-.5", "5.", " 12 ", "1_000", "+3", "1e3", "\u0661\u0662"]
WHOLE = ["9007199254740993", "-9223372036854775808", "18446744073709551615", "1e18", "0" * 5000]
FRACTIONS = ["0.1", "123456.78901234", "0.3000000000000000444", "1e400", "-INF", "nan", "1e-320"]


def cast(source, target):
    code = helper.np_dtype_to_tensor_dtype(np.dtype(target))
    return model(node("Cast", "x", to=code), {"x": (source, ["n"])})


def check_bits(x, target):
    proto, feeds = cast(x.dtype, target), {"x": x}
    want = dataflow.InferenceSession(proto, engine="numpy").run(None, feeds)
    (got,) = check(proto, feeds, want=want, tolerance=0, native=True).run(None, feeds)
    assert list(map(repr, got)) == list(map(repr, want[0]))


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.int8, np.float32, np.float64, bool])
def test_from_text(dtype):
    rounded = [f"{number:.{n % 13}f}" for n, number in enumerate(np.linspace(-999, 1e3, 500))]
    others = [] if np.dtype(dtype).kind in "iu" else FRACTIONS
    check_bits(np.array([*PLAIN, *WHOLE, *others, *rounded], object), dtype)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.int8, np.uint16])
def test_integers_to_text(dtype):
    check_bits(np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 9, 10, 100], dtype), object)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, bool])
def test_others_to_text(dtype):
    numbers = [0, -0.0, 0.1, 1e8, 123456789, -1e-5, 1e-44, np.nan, -np.nan, np.inf, -np.inf]
    check_bits(np.array(numbers).astype(dtype), object)


@pytest.mark.parametrize("engine", ENGINES)
def test_what_is_no_integer_is_named_and_leaks_nothing(engine):
    session = dataflow.InferenceSession(cast(object, np.int64), engine=engine)
    malformed = ["", "-", ".", "1.2.3", "--1", "1-", "1\0", "\ud800", "nan", "inf", "1e30"]

    def census():
        for text in [*malformed, str(2**64), str(-(2**63) - 1)] * 20:
            with pytest.raises(dataflow.ExecutionError, match="is not a 64-bit integer"):
                session.run(None, {"x": np.array([*WHOLE[:4], text], object)})
        gc.collect()
        return sys.getallocatedblocks()

    assert -census() + census() < 100


def test_new_sizes_plan_nothing():
    numbers = [{"x": np.arange(n)} for n in (2, 3, 9, 50)]
    check_sizes(cast(np.int64, object), numbers[:2], numbers[2:])
    texts = [{"x": feeds["x"].astype(str).astype(object)} for feeds in numbers]
    check_sizes(cast(object, np.int64), texts[:2], texts[2:])
