import numpy as np
import pytest

import dataflow
from tests.support import check, model, node, normal

X = normal(2, 3, 4, 3)


def check_old(one, constants, want):
    check(model(one, {"x": X}, "y", constants, opset=1), {"x": X}, want=[want])


@pytest.mark.parametrize(
    ("op_type", "function"), [("Sub", np.subtract), ("Div", np.divide), ("Less", np.less)]
)
@pytest.mark.parametrize(
    ("axis", "shape", "placed"),
    [(1, (3,), (3, 1, 1)), (0, (2, 3), (2, 3, 1, 1)), (None, (3,), (3,))],
)
def test_broadcasts_from_an_axis(op_type, function, axis, shape, placed):
    b = normal(*shape)
    one = node(op_type, "x b", broadcast=1, axis=axis)
    check_old(one, {"b": b}, function(X, b.reshape(placed)))


def test_axes_that_overhang_are_an_error():
    proto = model(node("Add", "x b", broadcast=1, axis=3), {"x": X, "b": [3, 2]}, opset=6)
    with pytest.raises(dataflow.ShapeError, match="do not fit among A's from axis 3"):
        dataflow.InferenceSession(proto)


def test_prelu_has_a_slope_for_each_channel():
    slope = normal(3)
    check_old(node("PRelu", "x s"), {"s": slope}, np.where(X < 0, X * slope[:, None, None], X))


def test_tile_along_one_axis():
    constants = {"tiles": np.float32(2), "axis": np.float32(2)}
    check_old(node("Tile", "x tiles axis"), constants, np.tile(X, (1, 1, 2, 1)))


def test_upsample_with_two_scales():
    one = node("Upsample", "x", height_scale=2.0, width_scale=3.0)
    check_old(one, {}, X.repeat(2, 2).repeat(3, 3))
