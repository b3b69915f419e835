import numpy as np
import pytest

from tests.support import check, model, node

LENGTHS = [*range(1, 20), 31, 32, 33, 100, 257, 1000]


def numbers(dtype, *shape):
    """With ties, and the integers that a sort pads with."""
    x = np.random.default_rng(shape).integers(-9, 9, shape).astype(dtype)
    if x.dtype.kind == "i":
        x.flat[::7], x.flat[3::11] = np.iinfo(dtype).min, np.iinfo(dtype).max
    return x


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
def test_top_k_sorts_rows_of_any_length(dtype, largest):
    nodes = [node("Shape", "x", "k", start=1), node("TopK", "x k", "y at", largest=largest)]
    proto = model(nodes, {"x": (dtype, [2, "n"])}, "y at")
    check(proto, *[{"x": numbers(dtype, 2, length)} for length in LENGTHS], native=True)


@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_unique_numbers(dtype, is_sorted):
    unique = node("Unique", "x", "y first inverse counts", sorted=is_sorted)
    proto = model(unique, {"x": (dtype, ["n"])}, "y first inverse counts")
    check(proto, *[{"x": numbers(dtype, length)} for length in LENGTHS])


@pytest.mark.parametrize("is_sorted", [0, 1])
def test_unique_slices(is_sorted):
    unique = node("Unique", "x", "y first inverse counts", axis=1, sorted=is_sorted)
    proto = model(unique, {"x": (np.int64, [2, "n", 2])}, "y first inverse counts")
    check(proto, *[{"x": numbers(np.int64, 2, length, 2) % 3} for length in LENGTHS])


@pytest.mark.parametrize("is_sorted", [0, 1])
def test_unique_wide_rows_that_differ_late_or_never(is_sorted):
    unique = node("Unique", "x", "y first inverse counts", axis=0, sorted=is_sorted)
    proto = model(unique, {"x": (np.float32, ["n", "width"])}, "y first inverse counts")
    picks = np.random.default_rng(0).integers(0, 40, 300)
    steps = np.eye(40, dtype=np.float32)
    check(proto, *[{"x": x} for x in (steps, steps[picks], -steps[picks, ::-1], steps * 0)])


def test_unique_rows_are_told_apart_after_a_nan():
    """onnxruntime takes rows that start with NaN for equal."""
    x = np.float32([[np.nan, 0, 1], [np.nan, -0.0, 1], [np.nan, 0, -1]])
    proto = model(node("Unique", "x", axis=0), {"x": x})
    check(proto, {"x": x}, want=[x[[2, 0]]])
