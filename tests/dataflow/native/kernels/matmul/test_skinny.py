import numpy as np
import pytest

import dataflow
from tests.support import assert_same, check, check_node, check_sizes, model, node, normal

SHAPES = [
    ((37, 131), (131,)),
    ((131,), (131, 77)),
    ((3, 300), (300, 150)),
    ((4, 700), (700, 3)),
    ((41, 259), (259, 3)),
    ((5, 1, 70), (5, 70, 1)),
    ((6, 3, 3), (6, 3, 3)),
    ((150,), (2, 21, 150, 2)),
    ((1, 1, 150), (41, 150, 1)),
    ((2, 150), (21, 150, 3)),
    ((30, 150), (4, 150, 2)),
    ((2, 1, 33, 130), (3, 130, 2)),
    ((7, 3, 1, 20), (3, 20, 19)),
    ((7, 3, 2, 20), (3, 20, 19)),
    ((3, 7, 5, 20), (3, 1, 20, 19)),
    ((7, 5, 20), (1, 20, 19)),
]


@pytest.mark.parametrize("constant", ["", "a", "b"])
@pytest.mark.parametrize(("a", "b"), SHAPES)
def test_few_rows_few_columns_and_shared_matrices(a, b, constant):
    feeds = {"a": normal(*a) / 16, "b": normal(*b)}
    constants = {constant: feeds.pop(constant)} if constant else {}
    check(model(node("MatMul", "a b"), feeds, "y", constants), feeds, native=True)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize(("a", "b"), [((5, 40), (40, 37)), ((2, 1, 3, 9), (4, 9, 2)), ((9,), (9,))])
def test_integers_wrap_as_numpy_has_them(a, b, dtype):
    draw, most = np.random.default_rng(0).integers, np.iinfo(dtype).max
    feeds = {"a": draw(-most, most, a, dtype), "b": draw(-most, most, b, dtype)}
    want = [np.asarray(feeds["a"] @ feeds["b"])]
    check(model(node("MatMul", "a b"), feeds), feeds, want=want, native=True)


@pytest.mark.parametrize("rows", [1, 5])
def test_few_queries_against_fed_rows(rows):
    feeds = {"a": normal(rows, 67) / 8, "b": normal(35, 67)}
    check_node("Gemm", feeds, {"c": normal(35)}, native=True, transB=1)


def test_the_bias_comes_before_the_epilogue():
    nodes = [node("Gemm", "x w b", "p"), node("Relu", "p")]
    feeds, constants = {"x": normal(50, 128)}, {"w": normal(128, 2) / 8, "b": normal(2)}
    check(model(nodes, feeds, "y", constants), feeds, native=True)


@pytest.mark.parametrize(("a", "b"), [((9, 300_000), (300_000, 1)), ((1, 300_000), (300_000, 9))])
def test_long_sums_do_not_drift_on_two_threads(a, b):
    feeds = {"a": np.full(a, 0.1, np.float32), "b": np.ones(b, np.float32)}
    session = dataflow.InferenceSession(model(node("MatMul", "a b"), feeds), threads=2)
    assert_same(session.run(None, feeds), [np.full((a[0], b[1]), 30_000, np.float32)], 2e-5)


@pytest.mark.parametrize(("a", "b"), [(["n", "d"], ["d", 1]), ([2, "d"], ["d", "n"])])
def test_new_sizes_need_no_new_plan(a, b):
    def feeds(**sizes):
        return {
            name: normal(*[sizes.get(one, one) for one in shape])
            for name, shape in (("a", a), ("b", b))
        }

    sets = [feeds(n=n, d=d) for n, d in ((5, 9), (7, 3), (100, 2), (2, 40))]
    check_sizes(model(node("MatMul", "a b"), {"a": a, "b": b}), sets[:2], sets[2:])
