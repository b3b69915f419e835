import math
from fractions import Fraction

import numpy as np
import pytest

import dataflow
from nodes.registry import make
from tensor_map.dtypes import FLOAT32
from tensor_map.sizes.specs import TensorSpec
from tests.support import check, check_node, model, node, normal

TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
FILTERS = [
    *({"nearest_mode": m} for m in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")),
    {"mode": "linear"},
    {"mode": "cubic"},
    {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
]


def floats(*values):
    return np.array(values, np.float32)


def resize(x, inputs, constants, opset=19, **attributes):
    proto = model(node("Resize", inputs, **attributes), {"x": x}, "y", constants, opset)
    return check(proto, {"x": x})


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("attributes", FILTERS, ids=str)
def test_modes(transform, attributes):
    x, attributes = normal(2, 3, 7, 10), attributes | {"coordinate_transformation_mode": transform}
    # In some modes, a point falls exactly on a pixel, and onnxruntime's float32 just before it.
    if attributes.get("nearest_mode") == "floor" and transform.startswith("half_pixel"):
        x = normal(2, 3, 8, 10)
    for scales in [(2, 2), (1.7, 0.7), (0.45, 3.1)]:
        resize(x, "x - scales", {"scales": floats(1, 1, *scales)}, **attributes)
    for sizes in [(9, 13), (3, 25), (1, 4)]:
        resize(x, "x - - sizes", {"sizes": [2, 3, *sizes]}, **attributes)


ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda point: math.ceil(point - Fraction(1, 2)),
    "round_prefer_ceil": lambda point: math.floor(point + Fraction(1, 2)),
}


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("transform", ["half_pixel", "half_pixel_symmetric", "asymmetric"])
def test_nearest_keeps_exact_ties(transform, rounding):
    shift = Fraction(transform != "asymmetric", 2)
    one = node(
        "Resize", "x - - sizes", coordinate_transformation_mode=transform, nearest_mode=rounding
    )
    for length, size in [(26, 7), (28, 2), (20, 6), (7, 1), (14, 46), (6, 74)]:
        points = [(i + shift) * Fraction(length, size) - shift for i in range(size)]
        want = np.clip([ROUNDINGS[rounding](point) for point in points], 0, length - 1)
        x = np.arange(length, dtype=np.float32)
        check(model(one, {"x": x}, "y", {"sizes": [size]}), {"x": x}, want=[floats(*want)])


@pytest.mark.parametrize("scale", [0.7, 0.1, 1 / 3, 1.7, 2.3, 0.999])
def test_a_scaled_size_is_rounded_to_float32_first(scale):
    resize = make("Resize", ["x", "", "scales"], ["y"])
    scales = TensorSpec.of(floats(scale))
    for length in range(1, 700):
        spec = resize.determine_output_shape(TensorSpec(FLOAT32, (length,)), None, scales)
        assert spec.shape == (int(np.float32(scale) * np.float32(length)),)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("exclude", [0, 1])
@pytest.mark.parametrize("policy", ["stretch", "not_larger", "not_smaller"])
def test_antialias_with_axes_and_aspect_ratio(mode, exclude, policy):
    attributes = {"mode": mode, "exclude_outside": exclude, "keep_aspect_ratio_policy": policy}
    x = normal(1, 2, 20, 30)
    resize(x, "x - - sizes", {"sizes": [6, 8]}, antialias=1, axes=[3, 2], **attributes)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_crop_extrapolates(mode):
    resize(
        normal(1, 2, 6, 7),
        "x roi - sizes",
        {"roi": floats(0, 0, -0.2, 0.3, 1, 1, 0.9, 1.4), "sizes": [1, 2, 5, 8]},
        mode=mode,
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=9.0,
    )


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_opsets(mode):
    x, up = {"x": normal(1, 2, 5, 6)}, floats(1, 1, 2, 2.5)
    check_node("Upsample", x, opset=7, mode=mode, scales=up.tolist())
    check_node("Upsample", x, {"scales": up}, opset=9, mode=mode)
    check_node("Resize", x, {"scales": floats(1, 1, 0.6, 1.5)}, opset=10, mode=mode)
    empty = {"roi": floats(), "scales": floats(), "sizes": [1, 2, 8, 3]}
    check_node("Resize", x, empty, opset=11, mode=mode)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float16])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_element_types(dtype, mode):
    x = (np.arange(24).reshape(1, 2, 3, 4) * 37 % 101).astype(dtype)
    resize(x, "x - scales", {"scales": floats(1, 1, 2, 2)}, mode=mode)


def test_scales_fed_at_run_time():
    x = normal(1, 1, 4, 4)
    proto = model(node("Resize", "x - scales", mode="linear"), {"x": x, "scales": [4]})
    check(proto, *({"x": x, "scales": floats(1, 1, s, s)} for s in (2, 2.1, 0.5)))


def test_symbolic_sizes():
    inputs, constants = {"x": ["n", 3, "h", "w"]}, {"scales": floats(1, 1, 2, 0.7)}
    proto = model(node("Resize", "x - scales"), inputs, "y", constants)
    session = check(proto, {"x": normal(1, 3, 4, 10)}, {"x": normal(2, 3, 5, 7)})
    assert "[n,3,2*h,?]" in str(session.graph.specs["y"])


@pytest.mark.parametrize(
    ("inputs", "constants", "words"),
    [
        ("x", {}, "exactly one"),
        ("x - a b", {"a": floats(1, 1), "b": [2, 2]}, "exactly one"),
        ("x - a", {"a": floats(1, 1, 2)}, "expected 2"),
        ("x - a", {"a": floats(1, np.nan)}, "positive"),
        ("x - - a", {"a": [2, -1]}, "negative"),
    ],
)
def test_refusals(inputs, constants, words):
    proto = model(node("Resize", inputs), {"x": [2, 2]}, "y", constants)
    with pytest.raises(dataflow.DataflowError, match=words):
        dataflow.InferenceSession(proto).run(None, {"x": normal(2, 2)})
