import numpy as np
import pytest

import dataflow
from dataflow.native.kernels.convolution.toom_cook import Transform
from tests.support import assert_same, model, node, normal, operations


def session_of(x, weights, **options):
    nodes = [node("Conv", "x w", "c"), node("Relu", "c")]
    return dataflow.InferenceSession(model(nodes, {"x": x}, "y", {"w": weights}), **options)


def kernels(session, x):
    return {call.kernel.name for one in operations(session, {"x": x}) for call in one.calls}


@pytest.mark.parametrize("places", [4, 6, 8])
def test_the_transforms_give_the_correlation(places, monkeypatch):
    multiply_add = "dataflow.native.kernels.convolution.toom_cook.multiply_add"
    monkeypatch.setattr(multiply_add, lambda a, b, c: a * b + c)
    for taps in range(2, places):
        transform = Transform(places, taps)
        inputs, weights = normal(places, dtype=float), normal(taps, dtype=float)
        products = transform.of_filter() @ weights * transform.of_inputs(inputs)
        assert transform.to_outputs(products) == pytest.approx(np.correlate(inputs, weights))


def convolved(x, weights, bias, dilation, engine):
    axes = x.ndim - 2
    pads = [taps // 2 * dilation for taps in weights.shape[2:]] * 2
    one = node("Conv", "x w b", pads=pads, dilations=[dilation] * axes)
    proto = model(one, {"x": x}, "y", {"w": weights, "b": bias})
    session = dataflow.InferenceSession(proto, engine=engine, threads=1)
    if engine == "native":
        assert "convolve_patches" in kernels(session, x)
    return session.run(None, {"x": x})[0]


def assert_within_own_terms(bound, *operands, dilation=1):
    """Where an output has no terms but zeros, this allows no error at all."""
    wide = [one.astype(float) for one in operands]
    want, terms = (convolved(*given, dilation, engine="numpy") for given in (wide, map(abs, wide)))
    got, is_finite = convolved(*operands, dilation, engine="native"), np.isfinite(want)
    np.testing.assert_array_equal(got[~is_finite], want[~is_finite])
    errors = abs(got[is_finite] - want[is_finite]) / np.maximum(terms[is_finite], 1e-300)
    assert float(errors.max()) <= bound


LAYERS = [((2, 21, 22, 23), (3, 3), 1), ((1, 64, 23, 30), (3, 3), 2), ((1, 64, 301), (5,), 1)]


@pytest.mark.parametrize(("shape", "taps", "dilation"), LAYERS)
@pytest.mark.parametrize(
    ("kind", "bound"),
    [
        ("one scale", 1e-6),
        ("pixels", 5e-5),
        ("elements", 1e-4),
        ("masked", 1e-5),
        ("not finite", 1e-6),
        ("huge", 1e-4),
    ],
)
def test_an_output_is_within_rounding_of_its_own_window(shape, taps, dilation, kind, bound):
    x, pixels = normal(*shape), normal(shape[0], 1, *shape[2:], seed=1)
    if kind in ("pixels", "elements"):
        x *= 100 ** (pixels if kind == "pixels" else normal(*shape, seed=1))
    elif kind == "masked":
        x *= pixels > 1.3
    elif kind != "one scale":
        for channel, number in enumerate([3e37] if kind == "huge" else [np.nan, np.inf, -np.inf]):
            x[:, channel][normal(shape[0], *shape[2:], seed=channel) > 2.6] = number
    weights, bias = normal(43, shape[1], *taps) / 4, np.zeros(43, np.float32)
    assert_within_own_terms(bound, x, weights, bias, dilation=dilation)


def test_large_terms_that_cancel_disturb_no_neighbour():
    """Two frames have one hot pixel, and each filter takes their difference."""
    x, weights = normal(1, 32, 20, 20), normal(32, 32, 3, 3)
    x[:, [0, 16], 9, 9], weights[:, 16] = 1e9, -weights[:, 0]
    assert_within_own_terms(1e-5, x, weights, np.zeros(32, np.float32))


@pytest.mark.parametrize("channels", [64, 512])
def test_long_sums_of_one_sign_disturb_no_quiet_window(channels):
    x = abs(normal(1, channels, 16, 16)) * 30 ** normal(1, 1, 16, 16, seed=1)
    weights = abs(normal(32, channels, 3, 3))
    assert_within_own_terms(5e-5, x, weights, np.zeros(32, np.float32))


def test_filters_of_ones_count_exactly():
    x = np.broadcast_to(np.round(abs(normal(1, 1, 14, 14)) * 9), (1, 64, 14, 14)).copy()
    (got,) = session_of(x, np.ones((32, 64, 3, 3), np.float32)).run(None, {"x": x})
    windows = np.lib.stride_tricks.sliding_window_view(x[0, 0], (3, 3))
    np.testing.assert_array_equal(got[0, 5], 64 * windows.sum(axis=(2, 3)))


def test_a_pruned_filter_leaves_its_layer_fast():
    x, weights = normal(1, 32, 20, 20), normal(32, 32, 3, 3)
    weights[3] = 0
    assert_within_own_terms(1e-6, x, weights, np.zeros(32, np.float32))


def test_a_filter_of_one_channel_sees_that_channels_zeros():
    x = normal(1, 32, 20, 20) * (normal(1, 32, 20, 20, seed=1) > 1)
    weights = normal(32, 32, 3, 3) * np.eye(32, dtype=np.float32)[:, :, None, None]
    assert_within_own_terms(1e-4, x, weights, np.zeros(32, np.float32))


@pytest.mark.parametrize("threads", [1, 2])
def test_mended_outputs_get_their_bias_and_epilogue(threads):
    x, constants = normal(1, 32, 26, 26), {"w": normal(32, 32, 3, 3) / 17, "b": normal(32)}
    x[:, 5, ::7, ::7] = np.nan
    nodes = [node("Conv", "x w b", "c", pads=[1] * 4), node("Add", "c x", "s")]
    proto = model([*nodes, node("Relu", "s", "r"), node("Tanh", "r")], {"x": x}, "y", constants)
    native = dataflow.InferenceSession(proto, engine="native", threads=threads)
    want = dataflow.InferenceSession(proto, engine="numpy").run(None, {"x": x})
    assert threads > 1 or "convolve_patches" in kernels(native, x)
    assert_same(native.run(None, {"x": x}), want, 1e-4)


def test_a_masked_filter_shows_no_trace_of_the_pixels_that_it_ignores():
    x, weights = normal(1, 16, 14, 14), normal(16, 16, 3, 3)
    weights[:, :, 2] = 0
    session, changed = session_of(x, weights), x.copy()
    changed[:, :, 7:] *= 3
    before, after = (session.run(None, {"x": one})[0][:, :, :6] for one in (x, changed))
    assert_same(after, before, 0)


@pytest.mark.parametrize("taps", [1, 3])
@pytest.mark.parametrize("filters", [200, 256])
def test_threads_share_the_filters_of_a_small_image(taps, filters):
    x, weights = normal(1, 64, 12, 14), normal(filters, 64, taps, taps)
    alone, shared = (session_of(x, weights, threads=n).run(None, {"x": x}) for n in (1, 2))
    assert_same(shared, alone, 0)
