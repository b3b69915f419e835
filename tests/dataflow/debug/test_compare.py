import numpy as np
import onnx
import pytest

import dataflow
from dataflow.debug.compare.differences import Tolerance, difference, signal_to_noise
from dataflow.native import context
from nodes.nn.softmax import Softmax
from tests.support import model, node, normal

X = {"x": normal(3, 8)}
REFERENCES = pytest.mark.parametrize("against", ["numpy", "onnxruntime"])


def session():
    nodes = [
        node("MatMul", "x w", "a"),
        node("Relu", "a", "b"),
        node("Softmax", "b", "c", name="weigh"),
        node("NonZero", "b", "places"),
        node("Exp", "c"),
    ]
    return dataflow.InferenceSession(
        model(nodes, X, "y places", {"w": normal(8, 8)}), engine="native"
    )


@REFERENCES
def test_a_sound_model_agrees_at_every_node(against):
    found = session().compare(X, against)
    assert found.first is None
    assert [check.value for check in found.checks] == ["b", "c", "places", "y"]
    assert str(found).startswith("No difference")


@REFERENCES
def test_a_wrong_kernel_is_named(against, monkeypatch):
    right = context._lowering_of(Softmax)
    monkeypatch.setitem(
        context._lowerings, Softmax, lambda one, *rest: right(one.copy(axis=0), *rest)
    )
    found = session().compare(X, against)
    assert (found.first.position, found.first.name, found.first.value) == (1, "weigh", "c")
    assert "#1, Softmax node 'weigh'" in str(found) and "2 of 4" in str(found)
    assert session().compare(X, against, atol=10).first is None


@REFERENCES
def test_images_are_checked_though_their_channels_are_last(against):
    nodes = [
        node("Conv", "x w", "a"),
        node("MaxPool", "a", "b", kernel_shape=[2, 2]),
        node("Conv", "b w"),
    ]
    feeds = {"x": normal(1, 4, 9, 8)}
    images = dataflow.InferenceSession(model(nodes, feeds, "y", {"w": normal(4, 4, 3, 3)}))
    found = images.compare(feeds, against)
    assert found.first is None
    assert {check.value for check in found.checks} == {"a", "b", "y"}


def f32(*numbers):
    return np.array(numbers, np.float32)


@pytest.mark.parametrize(
    ("got", "wanted", "words"),
    [
        (f32(np.nan, np.inf), f32(np.nan, np.inf), None),
        (f32(1000, 0.001), f32(1000, 0), None),
        (f32(), f32(), None),
        (f32(0, np.nan), f32(0, 1), "most at [1]: nan here, 1.0 in"),
        (f32(1), f32(np.inf), "1 of 1"),
        (f32(-3e38, 1), f32(-3e38, 1.01), "most at [1]"),
        (np.array(2**60), np.array(2**60 + 1), "1 of 1"),
        (np.array(["a"], object), np.array(["b"], object), "a here, b in"),
        (f32(1), f32(1, 1), "it is float32[1]; the reference is float32[2]"),
        ([{1: 0.5}], [{1: 0.6}], "in item 0"),
        ([{1: 0.5}], [{2: 0.5}], "its keys"),
        ([], [f32()], "0 items"),
    ],
)
def test_what_counts_as_a_difference(got, wanted, words):
    _, text = difference(got, wanted, Tolerance(None, None))
    assert text is None if words is None else words in text


@pytest.mark.parametrize(
    ("got", "wanted", "decibels"),
    [
        (f32(1.1, -1.1), f32(1, -1), 20),
        (f32(1.01, -3e38, np.nan, np.inf), f32(1, -np.inf, np.nan, np.inf), 40),
        ([{1: 1.1}], [{1: 1.0}], 20),
        (f32(1), f32(1), np.inf),
        (f32(np.nan), f32(1), -np.inf),
        (f32(1), f32(1, 1), None),
    ],
)
def test_signal_to_noise_leaves_masks_out(got, wanted, decibels):
    assert signal_to_noise(got, wanted) == pytest.approx(decibels, abs=1e-3)


def test_values_that_are_not_checked_are_counted():
    found = session().compare(X)
    assert list(found.skipped.values()) == [["a"]]
    assert "Not checked: 1 value that the passes fuse" in str(found)


@REFERENCES
def test_an_output_of_nothing_but_nan_does_not_pass(against):
    feeds = {"x": f32(-1, -2)}
    found = dataflow.InferenceSession(model(node("Sqrt", "x"), feeds)).compare(feeds, against)
    assert "every element is NaN" in found.first.difference


def quantised_layers():
    """Each layer rounds to bytes, and a Softmax ends it."""
    nodes, constants = [], {"scale": np.float32(0.05), "zero": np.int8(0)}
    for n in range(3):
        constants[f"w{n}"] = normal(64, 64, seed=n) / 8
        nodes += [
            node("QuantizeLinear", f"x{n} scale zero", f"q{n}"),
            node("DequantizeLinear", f"q{n} scale zero", f"d{n}"),
            node("MatMul", f"d{n} w{n}", f"x{n + 1}"),
        ]
    nodes = [node("Softmax", "x", "s", name="first"), node("Mul", "s gain", "x0"), *nodes]
    nodes.append(node("LogSoftmax", "x3", name="last"))
    return model(nodes, {"x": [32, 64]}, "y", constants | {"gain": np.float32(64)})


@REFERENCES
def test_steps_that_rounding_flips_are_no_fault_but_a_wrong_node_after_them_is(
    against, monkeypatch
):
    from dataflow.debug.compare import compare

    feeds, real = {"x": normal(32, 64)}, getattr(compare, f"{against}_values")

    def on_other_last_bits(*arguments):
        nudged = {"x": feeds["x"] * np.float32(1.0001)}
        return real(*(nudged if isinstance(x, dict) and "x" in x else x for x in arguments))

    monkeypatch.setattr(compare, f"{against}_values", on_other_last_bits)
    found = dataflow.InferenceSession(quantised_layers(), engine="native").compare(feeds, against)
    assert found.first is None and any(check.rounding for check in found.checks)
    assert "Within 8-bit or 16-bit rounding" in str(found)

    sound = dataflow.InferenceSession(quantised_layers(), engine="native")
    kind = type(list(sound.graph)[-1])
    right = context._lowering_of(kind)

    def wrong(one, *rest):
        return right(one.copy(axis=0) if one.name == "last" else one, *rest)

    monkeypatch.setitem(context._lowerings, kind, wrong)
    assert sound.compare(feeds, against).first.name == "last"


@REFERENCES
def test_a_float16_model_is_checked_inside_though_it_computes_in_float32(against):
    feeds = {"x": normal(4, 64, dtype=np.float16)}
    nodes = [node("MatMul", "x w", "a"), node("Softmax", "a", "b"), node("MatMul", "b w")]
    proto = model(nodes, feeds, "y", {"w": normal(64, 64, dtype=np.float16)})
    found = dataflow.InferenceSession(proto).compare(feeds, against)
    assert found.first is None and {check.value for check in found.checks} == {"a", "b", "y"}


def layers(noise=(0, 0, 0), dtype=np.float32):
    nodes = [node("MatMul", f"x{n} w{n}", f"x{n + 1}", name=f"layer{n}") for n in range(3)]
    weights = {f"w{n}": normal(8, 8, seed=n) + noise[n] * normal(8, 8, seed=9) for n in range(3)}
    return model(
        nodes, {"x0": (dtype, [3, 8])}, "x3", {n: w.astype(dtype) for n, w in weights.items()}
    )


def test_another_model_shows_the_layer_that_lost_the_signal(tmp_path):
    onnx.save(layers(noise=(0.001, 0.5, 0)), tmp_path / "other.onnx")
    ours, feeds = dataflow.InferenceSession(layers(), engine="numpy"), {"x0": normal(3, 8)}
    found = ours.compare(feeds, tmp_path / "other.onnx", min_snr=30)
    assert [check.snr > 30 for check in found.checks] == [True, False, False]
    assert found.first.name == found.steepest[0].name == "layer1"
    assert f"{found.first.snr:.1f} dB" in str(found)


def test_a_model_in_another_type_agrees_within_its_rounding():
    ours, half = (
        dataflow.InferenceSession(layers(dtype=dtype), engine="numpy")
        for dtype in (np.float32, np.float16)
    )
    found = ours.compare({"x0": normal(3, 8)}, half)
    assert found.first is None and all(50 < check.snr < 90 for check in found.checks)


def test_saved_values_are_matched_by_name():
    ours, feeds = dataflow.InferenceSession(layers(), engine="numpy"), {"x0": normal(3, 8)}
    (first,) = ours.run(["x1"], feeds)
    found = ours.compare(feeds, {"x1": first.astype(float), "x2": np.zeros(2), "other": first})
    assert found.first is None and list(found.skipped.values()) == [["x3"], ["other"], ["x2"]]
    assert ours.compare(feeds, {"x1": first * 1.1}).first.value == "x1"
    for saved in ({"other": first}, {"x2": np.zeros(2)}):
        with pytest.raises(dataflow.FeedError, match="no value of the same name"):
            ours.compare(feeds, saved)
