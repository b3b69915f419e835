import numpy as np
import pytest

from tests.support import check, check_node, model, node, normal


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align", [0, 1])
def test_grid_sample(mode, padding, align):
    attributes = {"mode": mode, "padding_mode": padding, "align_corners": align}
    check_node("GridSample", {"x": normal(2, 3, 5, 6), "grid": normal(2, 4, 7, 2)}, **attributes)
    if mode != "cubic":
        volume = {"x": normal(1, 2, 3, 4, 5), "grid": normal(1, 3, 2, 4, 3)}
        check_node("GridSample", volume, **attributes)


def test_grid_sample_reads_zero_far_outside():
    feeds = {
        "x": np.full((1, 1, 2, 2), np.inf, np.float32),
        "grid": np.array([[[[5, 0], [np.inf, 0], [0, -1e30], [np.nan, 0]]]], np.float32),
    }
    proto = model(node("GridSample", "x grid", mode="bilinear"), feeds, opset=16)
    check(proto, feeds, want=[np.zeros((1, 1, 1, 4), np.float32)])


@pytest.mark.parametrize("align", [0, 1])
@pytest.mark.parametrize("size", [[2, 1, 4, 5], [2, 1, 3, 2, 4]])
def test_affine_grid(align, size):
    theta = normal(2, len(size) - 2, len(size) - 1)
    check_node("AffineGrid", {"theta": theta}, {"size": size}, align_corners=align)


@pytest.mark.parametrize(("group", "offset_group"), [(1, 1), (2, 1), (2, 4)])
def test_deformable_convolution(group, offset_group):
    feeds = {
        "x": normal(2, 4, 7, 6),
        "w": normal(6, 4 // group, 3, 2),
        "offset": normal(2, 12 * offset_group, 4, 5) * 2,
        "bias": normal(6),
        "mask": normal(2, 6 * offset_group, 4, 5),
    }
    window = {"strides": [2, 1], "pads": [1, 0, 1, 1], "dilations": [1, 2]}
    check_node("DeformConv", feeds, opset=22, group=group, offset_group=offset_group, **window)


def test_deformable_convolution_without_offsets_is_convolution():
    x, w = normal(1, 2, 4, 5, 3), {"w": normal(3, 2, 2, 2, 2)}
    (want,) = check_node("Conv", {"x": x}, w).run(None, {"x": x})
    constants = w | {"offset": np.zeros((1, 24, 3, 4, 2), np.float32)}
    check(model(node("DeformConv", "x w offset"), {"x": x}, "y", constants), {"x": x}, want=[want])


@pytest.mark.parametrize("shape", [[3, 9], [8, 2]])
def test_centre_crop_pad(shape):
    check_node("CenterCropPad", {"x": normal(6, 2, 5)}, {"shape": shape}, axes=[0, -1])
