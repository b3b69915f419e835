import numpy as np
import pytest

import dataflow
from tests.support import check, check_node, model, node, normal

IMAGE = {"x": normal(2, 3, 5, 6)}


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("Scale", {"scale": 1.5}),
        ("Affine", {"alpha": 2.0, "beta": -1.0}),
        ("ScaledTanh", {"alpha": 2.0, "beta": 0.5}),
        ("ParametricSoftplus", {"alpha": 2.0, "beta": 0.5}),
        ("ThresholdedRelu", {"alpha": 0.5}),
        ("ImageScaler", {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
        ("Crop", {"border": [1, 2, 0, 1]}),
        ("Crop", {"border": [1, 2, 0, 0], "scale": [2, 3]}),
    ],
)
def test_operators_on_an_image(op_type, attributes):
    check_node(op_type, IMAGE, opset=7, **attributes)


def test_dynamic_slice():
    bounds = {"starts": np.int64([1, -4]), "ends": np.int64([3, 99]), "axes": np.int64([1, 3])}
    check_node("DynamicSlice", IMAGE | bounds, opset=9)


@pytest.mark.parametrize(
    ("inputs", "attributes", "shape"),
    [
        ("", {"shape": [2, 3]}, (2, 3)),
        ("x", {"extra_shape": [4]}, (2, 4)),
        ("x", {"input_as_shape": 1}, (3, 1)),
    ],
)
def test_constant_fill(inputs, attributes, shape):
    feeds = {"x": np.int64([3, 1])}
    proto = model(node("ConstantFill", inputs, value=2.5, **attributes), feeds, opset=7)
    check(proto, feeds, want=[np.full(shape, 2.5, np.float32)])


@pytest.mark.filterwarnings("error")
def test_a_fill_that_overflows_raises_no_warning():
    feeds = {"x": np.int64([3, 1])}
    proto = model(node("ConstantFill", "x", value=1e30, dtype=10), feeds, opset=7)
    (y,) = dataflow.InferenceSession(proto).run(None, feeds)
    assert y.tolist() == [np.inf, np.inf]


def test_a_crop_larger_than_the_image_is_an_error():
    proto = model(node("Crop", "x", border=[0, 3, 0, 3]), IMAGE, opset=7)
    with pytest.raises(dataflow.ShapeError, match="an image of at least 6 by 0"):
        dataflow.InferenceSession(proto)
