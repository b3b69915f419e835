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


def test_without_passes_a_large_pixel_under_a_zero_weight_stays_out():
    x, weights = np.ones((1, 16, 14, 14), np.float32), np.zeros((16, 16, 3, 3), np.float32)
    x[:, :, 0, 0], weights[:, :, 1, 1] = 3e38, 1
    assert "convolve_patches" in kernels(session_of(x, weights), x)
    (y,) = session_of(x, weights, optimize=False).run(None, {"x": x})
    assert (y == 16).all()


@pytest.mark.parametrize("taps", [1, 3])
@pytest.mark.parametrize("filters", [200, 256])
def test_threads_share_the_filters_of_a_small_image(taps, filters):
    x, weights = normal(1, 64, 12, 14), normal(filters, 64, taps, taps)
    alone, shared = (session_of(x, weights, threads=n).run(None, {"x": x}) for n in (1, 2))
    assert_same(shared, alone, 0)
