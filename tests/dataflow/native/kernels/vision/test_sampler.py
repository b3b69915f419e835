"""The operators that sample images, on few channels and on enough to put them last."""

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


def as_numpy_does(proto, feeds):
    want = dataflow.InferenceSession(proto, engine="numpy", optimize=False).run(None, feeds)
    check(proto, feeds, want=want, tolerance=1e-4, native=True)


def pooled_regions(count):
    some = regions(count)
    return np.column_stack([some["images"], some["rois"]]).astype(np.float32)


@pytest.mark.parametrize("channels", [2, 19])
def test_max_roi_pool_with_bins_that_miss_the_image(channels):
    feeds = {"x": normal(2, channels, 9, 11), "rois": pooled_regions(12)}
    check_node("MaxRoiPool", feeds, pooled_shape=[3, 5], spatial_scale=0.8, native=True)
    feeds["x"][0, 0, 4, 4], feeds["rois"][0, 1:] = np.nan, [-1e30, -1e30, 1e30, 1e30]
    as_numpy_does(model(node("MaxRoiPool", "x rois", pooled_shape=[3, 5]), feeds), feeds)


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [(0, 2, "batch index"), (0, -0.5, "batch index"), (0, np.nan, "batch"), (3, np.inf, "finite")],
)
def test_max_roi_pool_names_a_bad_region(column, value, words):
    feeds = {"x": normal(2, 2, 9, 11), "rois": pooled_regions(3)}
    feeds["rois"][1, column] = value
    proto = model(node("MaxRoiPool", "x rois", pooled_shape=[3, 5]), feeds)
    with pytest.raises(dataflow.DataflowError, match=words):
        dataflow.InferenceSession(proto).run(None, feeds)


@pytest.mark.parametrize(("channels", "groups", "offset_groups"), [(4, 2, 1), (14, 1, 2)])
def test_deform_conv_with_a_mask_a_bias_and_what_follows(channels, groups, offset_groups):
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 2]}
    nodes = [
        node(
            "DeformConv",
            "x w offset b mask",
            "a",
            group=groups,
            offset_group=offset_groups,
            **window,
        ),
        node("Mul", "a factors", "scaled"),
        node("Relu", "scaled"),
    ]
    constants = {
        "w": normal(6, channels // groups, 3, 2),
        "b": normal(6),
        "factors": normal(6, 1, 1),
    }
    feeds = {
        "x": normal(2, channels, 7, 9),
        "offset": normal(2, 12 * offset_groups, 4, 9) * 2,
        "mask": normal(2, 6 * offset_groups, 4, 9),
    }
    proto = model(nodes, feeds, "y", constants)
    check(proto, feeds, tolerance=1e-4, native=True)
    feeds["offset"][0, :4, 0, 0] = np.nan, np.inf, -1e30, 3e9
    as_numpy_does(proto, feeds)


@pytest.mark.parametrize("sizes", [(11,), (3, 4, 5)])
def test_deform_conv_in_other_ranks_with_filters_that_are_fed(sizes):
    rank, outputs = len(sizes), [size - 1 for size in sizes]
    shapes = {"x": (1, 2, *sizes), "w": (3, 2, *[2] * rank), "offset": (1, rank << rank, *outputs)}
    feeds = {name: normal(*shape, dtype=np.float64) for name, shape in shapes.items()}
    as_numpy_does(model(node("DeformConv", "x w offset"), feeds), feeds)


@pytest.mark.parametrize("aligns", [0, 1])
@pytest.mark.parametrize("sizes", [(3, 21), (1, 1), (2, 3, 19)])
def test_affine_grid(sizes, aligns):
    feeds, size = {"theta": normal(2, len(sizes), len(sizes) + 1)}, np.array([2, 1, *sizes])
    one = node("AffineGrid", "theta size", align_corners=aligns)
    as_numpy_does(model(one, feeds, "y", {"size": size}), feeds)


def test_new_sizes_plan_nothing_for_deformed_and_pooled_images():
    nodes = [
        node("Shape", "x", "size"),
        node("AffineGrid", "theta size", "grid"),
        node("Transpose", "grid", "offset", perm=[0, 3, 1, 2]),
        node("DeformConv", "x w offset b", "deformed"),
        node("MaxRoiPool", "deformed rois", pooled_shape=[3, 3]),
    ]
    constants = {"theta": normal(2, 2, 3), "w": normal(8, 8, 1, 1), "b": normal(8)}
    proto = model(nodes, {"x": [2, 8, "h", "w"], "rois": ["n", 5]}, "y", constants)
    sizes = [(12, 11, 30), (11, 12, 29), (10, 9, 21), (9, 11, 17)]
    feeds = [{"x": normal(2, 8, h, w), "rois": pooled_regions(n)} for h, w, n in sizes]
    check_sizes(proto, feeds[:2], feeds[2:], tolerance=1e-4, engines=["native"])
