import numpy as np
import pytest

import dataflow
from tests.support import check, check_node, check_sizes, model, node, normal, operations


def integers(*values):
    return np.array(values, np.int64)


def indices_below(size, *shape, dtype=np.int64):
    return np.random.default_rng(shape).integers(-size, size, shape).astype(dtype)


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


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_gather(axis, dtype):
    feeds = {"x": normal(3, 4, 5), "indices": np.array([[0, -1], [2, -3]], dtype)}
    check_node("Gather", feeds, axis=axis, native=True)


@pytest.mark.parametrize("reduction", ["add", "max"])
def test_long_slices_are_reduced_in_vectors(reduction):
    feeds = {"x": normal(4, 37), "rows": np.array([[3], [0], [3]]), "updates": normal(3, 37)}
    check_node("ScatterND", feeds, native=True, reduction=reduction)


def grid(*ranges):
    return np.stack(np.meshgrid(*ranges, indexing="ij"), -1)


SLICES = [
    grid([1, 2], [0, 2, 4]),
    grid([2], [4, 3, 2], [1, 5]),
    grid([0, 2], [1, 3]).transpose(1, 0, 2),
    integers(2),
]
NO_SLICES = [
    grid([0, 1], [0, 1, 3]),
    grid([-1, 0], [1]),
    integers([0, 0], [1, 1]),
    integers([1], [1]),
]


@pytest.mark.parametrize("at", SLICES + NO_SLICES)
@pytest.mark.parametrize("op_type", ["GatherND", "ScatterND"])
def test_constant_tuples_that_pick_a_slice_are_a_copy(op_type, at):
    feeds = {"x": normal(3, 5, 6)}
    if op_type == "ScatterND":
        feeds["new"] = normal(*at.shape[:-1], *feeds["x"].shape[at.shape[-1] :], seed=1)
    proto = model(node(op_type, " ".join(["x", "at", *list(feeds)[1:]])), feeds, "y", {"at": at})
    last = operations(check(proto, feeds, native=True), feeds)[-1].calls[-1].kernel.name
    assert last.endswith("_tuples") == any(at is one for one in NO_SLICES)


@pytest.mark.parametrize("op_type", ["GatherND", "ScatterND"])
def test_a_constant_slice_is_checked_against_each_size(op_type):
    constants = {"at": grid([1, 2, 3]), "new": normal(3)}
    one = node(op_type, "x at" if op_type == "GatherND" else "x at new")
    session = check(model(one, {"x": ("float32", ["n"])}, "y", constants), {"x": normal(5)})
    with pytest.raises(dataflow.DataflowError, match="out of range"):
        session.run(None, {"x": normal(3)})


@pytest.mark.parametrize(
    ("axis", "shape"), [(-2, (2, 3, 2, 5)), (1, (2, 4, 7, 5)), (3, (2, 3, 7, 1))]
)
@pytest.mark.parametrize(
    ("mode", "starts"), [("linear", None), ("linear", (0, 1)), ("circular", (-1, 13))]
)
def test_tensor_scatter(axis, shape, mode, starts):
    cache = np.zeros((2, 5, 7, 5) if axis == 1 else (2, 3, 7, 5), np.float32)
    shape = (*cache.shape[: axis % 4], shape[axis], *cache.shape[axis % 4 + 1 :])
    feeds = {"x": cache, "new": normal(*shape)} | ({"at": integers(*starts)} if starts else {})
    want = cache.copy()
    for sample, start in enumerate(starts or (0, 0)):
        places = (start + np.arange(shape[axis])) % cache.shape[axis]
        np.moveaxis(want, axis, 1)[sample, places] = np.moveaxis(feeds["new"], axis, 1)[sample]
    one = node("TensorScatter", " ".join(feeds), axis=axis, mode=mode)
    check(model(one, feeds, opset=24), feeds, want=[want], native=True)


@pytest.mark.parametrize("time_axis", [0, 1])
@pytest.mark.parametrize("inner", [(), (3, 7)])
def test_reverse_sequence(time_axis, inner):
    def feeds(*lengths):
        shape = (5, len(lengths)) if time_axis == 0 else (len(lengths), 5)
        return {"x": normal(*shape, *inner), "lengths": integers(*lengths)}

    one = node("ReverseSequence", "x lengths", time_axis=time_axis, batch_axis=1 - time_axis)
    check(model(one, feeds(5, 1, 3)), feeds(5, 1, 3), native=True)
    declared = {"x": ("float32", ["a", "b", *inner]), "lengths": ("int64", ["n"])}
    check_sizes(model(one, declared), [feeds(1, 2), feeds(0, 4, 5)], [feeds(2, 2, 3, 5)])
