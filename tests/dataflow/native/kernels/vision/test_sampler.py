"""GridSample and RoiAlign, on few channels and on enough to put them last."""

import numpy as np
import pytest

import dataflow
from tests.support import check, check_node, check_sizes, model, node, normal


def regions(count, dtype=np.float32):
    corners = np.sort(normal(count, 2, 2) * 6 + 5, 1).reshape(count, 4)
    return {"rois": corners.astype(dtype), "images": np.arange(count) % 2}


@pytest.mark.parametrize(
    ("mode", "padding", "dtype"),
    [
        ("linear", "zeros", np.float32),
        ("nearest", "reflection", np.float32),
        ("cubic", "border", np.float64),
    ],
)
def test_grid_sample_with_channels_last(mode, padding, dtype):
    feeds = {"x": normal(2, 19, 5, 6, dtype=dtype), "grid": normal(2, 5, 7, 2, dtype=dtype)}
    check_node("GridSample", feeds, mode=mode, padding_mode=padding, native=True)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_wild_coordinates_stay_inside_the_image(padding):
    wild = np.float32([np.nan, np.inf, -np.inf, 3e9, -1e30, 1, -1, 0])
    grid = np.stack(np.meshgrid(wild, wild), -1)[None]
    feeds = {"x": normal(1, 2, 1, 3), "grid": grid}
    proto = model(node("GridSample", "x grid", padding_mode=padding), feeds)
    check(proto, feeds, want=dataflow.InferenceSession(proto, engine="numpy").run(None, feeds))


@pytest.mark.parametrize(("mode", "dtype"), [("avg", np.float32), ("max", np.float64)])
def test_roi_align_with_channels_last(mode, dtype):
    feeds = {"x": normal(2, 19, 9, 11, dtype=dtype), **regions(6, dtype)}
    check_node("RoiAlign", feeds, mode=mode, output_height=5, output_width=7, native=True)


def test_threads_have_tiles_of_their_own():
    feeds = {"x": normal(2, 40, 9, 11), **regions(300)}
    proto = model(node("RoiAlign", "x rois images", output_height=7, output_width=7), feeds)
    one, two = (dataflow.InferenceSession(proto, threads=n).run(None, feeds)[0] for n in (1, 2))
    np.testing.assert_array_equal(one, two)


def test_new_sizes_plan_nothing():
    nodes = [node("GridSample", "x grid", "warped"), node("RoiAlign", "warped rois images")]
    inputs = {"x": [2, 8, "h", "w"], "grid": [2, "h", "w", 2], "rois": ["n", 4]}
    proto = model(nodes, inputs | {"images": (np.int64, ["n"])})
    sizes = [(12, 11, 30), (11, 12, 29), (10, 9, 21), (9, 11, 17)]
    feeds = [
        {"x": normal(2, 8, h, w), "grid": normal(2, h, w, 2), **regions(n)} for h, w, n in sizes
    ]
    check_sizes(proto, feeds[:2], feeds[2:])
