"""MaxPool's indices, and MaxUnpool and Col2Im, which put windows back in their places."""

import numpy as np
import pytest

import dataflow
from tests.support import check, check_node, check_sizes, model, node, normal


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize(
    ("sizes", "window"),
    [
        ((21,), {"kernel_shape": [3], "dilations": [2], "pads": [2, 1]}),
        ((7, 10), {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1}),
        ((3, 4, 5), {"kernel_shape": [2, 2, 2], "pads": [1, 0, 1, 0, 1, 1]}),
    ],
    ids=str,
)
def test_the_first_of_equal_maxima_is_located(sizes, window, order):
    feeds = {"x": normal(2, 3, *sizes).round()}
    one = node("MaxPool", "x", "y indices", storage_order=order, **window)
    check(model(one, feeds, "y indices"), feeds, native=True)


def test_a_nan_is_located_and_the_padding_never_is():
    feeds = {"x": np.float32([[[-np.inf, 1, np.nan, np.nan, 2]]])}
    one = node("MaxPool", "x", "y indices", kernel_shape=[2], pads=[1, 0])
    want = [np.float32([[[-np.inf, 1, np.nan, np.nan, np.nan]]]), np.array([[[0, 1, 2, 2, 3]]])]
    check(model(one, feeds, "y indices"), feeds, want=want, native=True)


def unpooling(feeds):
    return model(node("MaxUnpool", "x indices", kernel_shape=[1000], strides=[1000]), feeds)


def test_indices_in_any_order_and_the_last_of_equal_ones_wins():
    feeds = {"x": np.float32([[[1, 2, 3, 4, 5]]]), "indices": np.array([[[3, 2048, 1024, 3, 0]]])}
    want = np.zeros((1, 1, 5000), np.float32)
    want[0, 0, [2048, 1024, 3, 0]] = 2, 3, 4, 5
    check(unpooling(feeds), feeds, want=[want], native=True)


@pytest.mark.parametrize("index", [-1, 2000, 2**63 - 1])
def test_an_index_outside_the_output_is_named(index):
    feeds = {"x": normal(1, 1, 2), "indices": np.array([[[1999, index]]])}
    with pytest.raises(dataflow.DataflowError, match=f"index {index} is outside"):
        dataflow.InferenceSession(unpooling(feeds)).run(None, feeds)


def test_new_sizes_plan_nothing():
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    nodes = [node("MaxPool", "x", "a indices", **window), node("MaxUnpool", "a indices", **window)]
    feeds = [{"x": normal(2, 3, *sizes)} for sizes in [(6, 8), (8, 10), (4, 40), (30, 22)]]
    check_sizes(model(nodes, {"x": [2, 3, "h", "w"]}), feeds[:2], feeds[2:])


@pytest.mark.parametrize("width", [2, 37])
def test_col2im_of_rows_that_are_shorter_and_longer_than_a_vector(width):
    constants = {"image": np.array([4, width]), "block": np.array([3, 7])}
    feeds = {"x": normal(2, 42, 4 * width)}
    check_node("Col2Im", feeds, constants, pads=[1, 3, 1, 3], native=True)
