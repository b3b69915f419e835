import itertools

import numpy as np
import pytest

import dataflow
from tests.support import check, check_node, model, node, normal


def integers(*values):
    return np.array(values, np.int64)


def indices_below(size, *shape, dtype=np.int64):
    return np.random.default_rng(shape).integers(-size, size, shape).astype(dtype)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad_crops_then_pads_as_numpy_does(mode):
    proto = model(node("Pad", "x pads", mode=mode), {"x": ["n"], "pads": (np.int64, [2])})
    sessions = [dataflow.InferenceSession(proto, engine=one) for one in ("native", "numpy")]
    for size, before, after in itertools.product((3, 4, 5), (-1, 0, 1, 2, 7, 23), (-1, 0, 3, 18)):
        x = normal(size)
        kept = x[max(-before, 0) : size + min(after, 0)]
        want = np.pad(kept, (max(before, 0), max(after, 0)), mode)
        for session in sessions:
            (y,) = session.run(None, {"x": x, "pads": integers(before, after)})
            np.testing.assert_array_equal(y, want, strict=True)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.float64])
def test_pad_fills_the_corners(mode, dtype):
    x = abs(normal(2, 3, 5, 21) * 50).astype(dtype)
    constants = {"pads": integers(1, 0, 2, 19, 0, 2, 3, 1), "value": np.array(7, dtype)}
    check_node("Pad", {"x": x}, constants, mode=mode, native=True)


@pytest.mark.parametrize(
    ("shape", "repeats"), [((3,), (5,)), ((2, 1, 19), (2, 3, 2)), ((2, 3, 2, 2), (2, 2, 2, 2))]
)
def test_tile(shape, repeats):
    check_node("Tile", {"x": normal(*shape)}, {"repeats": integers(*repeats)}, native=True)


ELEMENTS = [((7,), (9,), 0), ((4, 5, 6), (3, 7, 2), 1), ((3, 4, 5, 6), (2, 3, 4, 9), -1)]


@pytest.mark.parametrize(("shape", "picked", "axis"), ELEMENTS)
@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_gather_elements(shape, picked, axis, index_type):
    feeds = {"x": normal(*shape), "at": indices_below(shape[axis], *picked, dtype=index_type)}
    check_node("GatherElements", feeds, axis=axis, native=True)


@pytest.mark.parametrize(("shape", "picked", "axis"), ELEMENTS)
@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_scatter_elements(shape, picked, axis, reduction):
    feeds = {"x": normal(*shape), "at": indices_below(shape[axis], *picked), "new": normal(*picked)}
    check_node("ScatterElements", feeds, axis=axis, reduction=reduction, native=True)


@pytest.mark.parametrize(
    ("shape", "picked", "batch_dims"),
    [((4, 5), (2,), 0), ((4, 5, 20), (3, 2, 2), 0), ((2, 4, 3), (2, 5, 1), 1)],
)
def test_gather_nd(shape, picked, batch_dims):
    feeds = {"x": normal(*shape), "at": indices_below(4, *picked)}
    check_node("GatherND", feeds, batch_dims=batch_dims, native=True)


@pytest.mark.parametrize("inner", [(), (3,), (2, 10)])
@pytest.mark.parametrize("reduction", ["none", "add", "max"])
def test_scatter_nd(inner, reduction):
    feeds = {
        "x": normal(3, 4, *inner),
        "at": indices_below(3, 2, 4, 2),
        "new": normal(2, 4, *inner),
    }
    check_node("ScatterND", feeds, reduction=reduction, native=True)


@pytest.mark.parametrize("index", [3, -4, 2**62, -(2**63)])
@pytest.mark.parametrize(
    ("op_type", "updates"),
    [
        ("GatherElements", None),
        ("GatherND", None),
        ("ScatterElements", (1, 1)),
        ("ScatterND", (1, 2)),
    ],
)
def test_an_index_out_of_range_is_named(engine, op_type, updates, index):
    feeds = {"x": normal(3, 2), "at": integers([index])}
    feeds |= {"new": normal(*updates)} if updates else {}
    session = dataflow.InferenceSession(model(node(op_type, " ".join(feeds)), feeds), engine=engine)
    with pytest.raises(dataflow.ExecutionError, match=f"index {index} is out of range"):
        session.run(None, feeds)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("index_type", [np.int32, np.int64, np.float32])
def test_one_hot_wraps_negative_indices_and_skips_those_out_of_range(axis, index_type):
    indices = np.array([[0, 3, -1], [-4, 4, -5]], index_type)
    rows = np.vstack([np.eye(4), np.zeros(4)])[[[0, 3, 3], [0, 4, 4]]]
    want = np.moveaxis(np.where(rows, 5, -2), -1, axis).astype(np.int16)
    constants = {"depth": np.float32(4), "values": np.array([-2, 5], np.int16)}
    proto = model(node("OneHot", "at depth values", axis=axis), {"at": indices}, "y", constants, 9)
    check(proto, {"at": indices}, want=[want], native=True)


@pytest.mark.parametrize("upper", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.bool_])
def test_trilu(upper, dtype):
    x = (normal(2, 5, 37) * 9).astype(dtype)
    proto = model(node("Trilu", "x k", upper=upper), {"x": x, "k": np.int64(0)})
    check(proto, *({"x": x, "k": np.array(k)} for k in (-9, -2, 0, 20, 99)), native=True)
    check_node("Trilu", {"x": x}, upper=upper, native=True)


@pytest.mark.parametrize(
    ("axis", "exclusive", "reverse"), [(0, 0, 0), (1, 1, 1), (-1, 1, 0), (2, 0, 1)]
)
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_cumulative_sum(axis, exclusive, reverse, dtype):
    feeds, constants = {"x": (normal(3, 4, 19) * 3).astype(dtype)}, {"axis": np.array(axis)}
    check_node("CumSum", feeds, constants, exclusive=exclusive, reverse=reverse, native=True)


@pytest.mark.parametrize(
    ("shape", "axis", "k"), [((1,), 0, 1), ((3, 600), -1, 7), ((2, 9, 3), 1, 9), ((300, 2), 0, 40)]
)
@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_top_k_breaks_ties_by_position(shape, axis, k, largest, dtype):
    feeds = {"x": (normal(*shape) * 3).round().astype(dtype)}
    one = node("TopK", "x k", "y at", axis=axis, largest=largest)
    check(model(one, feeds, "y at", {"k": integers(k)}), feeds, native=True)


@pytest.mark.parametrize(("largest", "want"), [(1, [1, 3, 2, 0]), (0, [4, 0, 2, 1])])
def test_top_k_counts_nan_as_the_largest(largest, want):
    feeds = {"x": np.array([1, np.nan, np.inf, np.nan, -np.inf], np.float32)}
    one = node("TopK", "x k", "- at", largest=largest)
    check(model(one, feeds, "at", {"k": integers(4)}), feeds, want=[integers(*want)], native=True)


@pytest.mark.parametrize(
    ("equation", "left", "right"),
    [
        ("ij,jk", (5, 7), (7, 3)),
        ("bqhd,bkhd->bhqk", (2, 9, 3, 16), (2, 33, 3, 16)),
        ("...ij,kj->k...i", (2, 3, 4), (5, 4)),
        ("abc,cb->a", (3, 4, 5), (5, 4)),
        ("j,ijk->ki", (4,), (3, 4, 5)),
    ],
)
def test_einsum_as_a_product(equation, left, right):
    a, b = normal(*left), normal(*right)
    check_node("Einsum", {"a": a, "b": b}, equation=equation, native=True)
    check_node("Einsum", {"a": a}, {"b": b}, equation=equation, native=True)


@pytest.mark.parametrize(
    ("shape", "turned"), [((5,), 0), ((5,), 1), ((2, 3, 5), 0), ((2, 5, 3), 1)]
)
def test_gemm_takes_any_rank_from_opset_29(shape, turned):
    a, constants = normal(*shape), {"b": normal(5, 4), "c": normal(4)}
    want = (a.mT if turned and a.ndim > 1 else a) @ constants["b"] + constants["c"]
    proto = model(node("Gemm", "a b c", transA=turned), {"a": a}, "y", constants, 29)
    check(proto, {"a": a}, want=[want], native=True)
