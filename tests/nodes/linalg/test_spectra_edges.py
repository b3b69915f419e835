import numpy as np
import pytest

import dataflow
from tests.nodes.cases import case, check_refusal, check_result, floats, ints
from tests.support import model, node, normal

RESULTS = [
    case("DFT", normal(2, 5, 1), ints(8), onesided=1, opset=17),
    case("DFT", normal(2, 5, 3, 2), ints(4), ints(1), inverse=1),
    case("DFT", normal(2, 4, 3, 1)),
    case("STFT", normal(2, 20, 1), ints(3), normal(8)),
    case("STFT", normal(1, 20, 2), ints(4), None, ints(8), onesided=0),
    case("MelWeightMatrix", ints(40), ints(400), ints(16000), floats(20), floats(7600)),
]

REFUSED = [
    case("DFT", normal(1, 4, 2), onesided=1, want="real signal"),
    case("DFT", normal(1, 4, 2), None, ints(-1), want="last axis"),
    case("STFT", normal(1, 4, 1), ints(0), want="frame_step is 0"),
    case("STFT", normal(1, 4, 1), ints(1), normal(5), want="longer than the signal"),
]


@pytest.mark.parametrize(("one", "want"), RESULTS)
def test_results(one, want):
    check_result(one, want)


@pytest.mark.parametrize(("one", "words"), REFUSED)
def test_bad_inputs_are_named(one, words, engine):
    check_refusal(one, words, engine)


def test_the_spectrum_of_a_constant_frame_keeps_its_faint_bins():
    levels, window = normal(200, 1), np.hanning(21)[:20].astype(np.float32)
    feeds = {"x": np.repeat(levels, 20, axis=1)[..., None]}
    proto = model(node("STFT", "x hop window"), feeds, "y", {"hop": ints(5), "window": window})
    (spectra,) = dataflow.InferenceSession(proto).run(None, feeds)
    want = levels * np.fft.rfft(window.astype(float)).real
    np.testing.assert_allclose(spectra[:, 0, :, 0], want, rtol=1e-5)
