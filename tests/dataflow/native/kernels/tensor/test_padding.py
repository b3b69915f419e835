import itertools

import numpy as np
import pytest

import dataflow
from tests.support import check_node, model, node, normal


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad_crops_then_pads_as_numpy_does(mode):
    if mode == "reflect":
        pytest.importorskip("numpy", "2.0")  # earlier ones lose the period in wide padding
    proto = model(node("Pad", "x pads", mode=mode), {"x": ["n"], "pads": (np.int64, [2])})
    sessions = [dataflow.InferenceSession(proto, engine=one) for one in ("native", "numpy")]
    for size, before, after in itertools.product((3, 4, 5), (-1, 0, 1, 2, 7, 23), (-1, 0, 3, 18)):
        x = normal(size)
        kept = x[max(-before, 0) : size + min(after, 0)]
        want = np.pad(kept, (max(before, 0), max(after, 0)), mode)
        for session in sessions:
            (y,) = session.run(None, {"x": x, "pads": np.array([before, after])})
            np.testing.assert_array_equal(y, want, strict=True)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.float64])
def test_pad_fills_the_corners(mode, dtype):
    x = abs(normal(2, 3, 5, 21) * 50).astype(dtype)
    constants = {"pads": np.array([1, 0, 2, 19, 0, 2, 3, 1]), "value": np.array(7, dtype)}
    check_node("Pad", {"x": x}, constants, mode=mode, native=True)
