import numpy as np
import pytest

from tests.support import check, check_node, model, node, normal

WINDOWS = [
    ((2, 3, 11), {"kernel_shape": [3], "strides": [2], "pads": [1, 0]}),
    ((2, 3, 11), {"kernel_shape": [10]}),
    ((2, 3, 7, 8), {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1}),
    ((1, 2, 5, 5), {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}),
    ((1, 2, 9, 8), {"kernel_shape": [3, 2], "dilations": [2, 3], "pads": [1, 1, 2, 0]}),
    ((1, 2, 7, 8), {"kernel_shape": [4, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER"}),
    ((1, 2, 4, 5, 6), {"kernel_shape": [2, 3, 2], "pads": [1, 0, 1, 0, 1, 1]}),
]
POOLS = [
    ("MaxPool", {}),
    ("AveragePool", {}),
    ("AveragePool", {"count_include_pad": 1}),
    ("LpPool", {"p": 3}),
]


@pytest.mark.parametrize(("op_type", "extra"), POOLS)
@pytest.mark.parametrize(("shape", "window"), WINDOWS)
def test_pools(op_type, extra, shape, window):
    check_node(op_type, {"x": normal(*shape)}, **window, **extra)


@pytest.mark.parametrize("storage_order", [0, 1])
@pytest.mark.parametrize(("shape", "window"), WINDOWS)
def test_indices_name_the_first_maximum(shape, window, storage_order):
    feeds = {"x": normal(*shape).round().astype(np.int8)}
    pool = node("MaxPool", "x", "y i", storage_order=storage_order, **window)
    check(model(pool, feeds, "y i"), feeds)


@pytest.mark.parametrize(("dilation", "means"), [(1, [1.5, 4.5, 7]), (2, [2, 5, 3.5])])
def test_what_ceil_mode_adds_counts_only_with_dilation(dilation, means):
    feeds = {"x": np.arange(1, 8, dtype=np.float32)[None, None]}
    window = {"kernel_shape": [2], "strides": [3], "dilations": [dilation], "ceil_mode": 1}
    pool = node("AveragePool", "x", count_include_pad=1, **window)
    check(model(pool, feeds), feeds, want=[np.float32([[means]])])


def test_padding_never_wins_and_nan_does():
    feeds = {"x": np.float32([[[-np.inf, -np.inf, np.nan, 1, 2]]])}
    pool = node("MaxPool", "x", "y i", kernel_shape=[2], pads=[1, 0])
    want = [np.float32([[[-np.inf, -np.inf, np.nan, np.nan, 2]]]), np.int64([[[0, 0, 2, 2, 4]]])]
    check(model(pool, feeds, "y i"), feeds, want=want)


@pytest.mark.parametrize("op_type", ["GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool"])
@pytest.mark.parametrize("shape", [(2, 3, 5), (2, 19, 7, 6), (1, 2, 3, 4, 5)])
def test_global_pools(op_type, shape):
    check_node(op_type, {"x": normal(*shape)})


@pytest.mark.parametrize("taps", [[3], [3, 2], [3, 5, 3]])
def test_the_mean_of_an_exact_sum_is_rounded_once(taps):
    """Quantised values have such sums, and a mean that is a tie must stay one."""
    feeds = {"x": (normal(2, 3, *[9] * len(taps)) * 40).round()}
    proto = model(node("AveragePool", "x", kernel_shape=taps, pads=[1] * 2 * len(taps)), feeds)
    check(proto, feeds, tolerance=0, native=True)
