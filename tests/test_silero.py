"""Silero VAD, a streaming model whose whole body lies inside an If."""

import importlib.metadata

import numpy as np
import pytest

import dataflow
from tests.support import assert_same, reference_session

FRAMES = 100
WINDOWS = {16000: (512, 64), 8000: (256, 32)}  # new samples in a frame, and those kept before them


@pytest.fixture(scope="module")
def silero():
    try:
        package = importlib.metadata.distribution("silero-vad")  # importing it would need torch
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("silero-vad is not installed")
    return str(package.locate_file("silero_vad/data/silero_vad.onnx"))


def frames_at(rate, batch):
    """Bursts of a voice-like buzz, over noise."""
    hop, context = WINDOWS[rate]
    time = np.arange(FRAMES * hop + context) / rate
    phase = 2 * np.pi * (120 * time + 3 * np.sin(5 * time))
    formants = {
        n: sum(np.exp(-(((120 * n - f) / 150) ** 2)) for f in (700, 1200, 2600))
        for n in range(1, 30)
    }
    buzz = sum(loudness * np.sin(n * phase) for n, loudness in formants.items())
    noise = np.random.default_rng(0).normal(0, 0.005, (batch, len(time)))
    audio = (0.1 * buzz * np.maximum(np.sin(8 * time), 0) + noise).astype(np.float32)
    return [audio[:, start : start + hop + context] for start in range(0, FRAMES * hop, hop)]


def first_feeds(rate, frame):
    state = np.zeros((2, len(frame), 128), np.float32)
    return {"input": frame, "state": state, "sr": np.array(rate)}


@pytest.mark.parametrize(("rate", "batch"), [(16000, 1), (8000, 1), (16000, 3)])
def test_a_bound_step_matches_onnxruntime_frame_after_frame(silero, engine, rate, batch):
    frames, reference = frames_at(rate, batch), reference_session(silero)
    feeds, speech = first_feeds(rate, frames[0]), []
    step = dataflow.InferenceSession(silero, engine=engine).bind(feeds, carry={"stateN": "state"})
    for frame in frames:
        step.inputs["input"][...] = feeds["input"] = frame
        step()
        want = reference.run(None, feeds)
        assert_same(list(step.outputs.values()), want, 1e-4)
        speech.append(want[0])
        feeds["state"] = want[1]
    assert np.ptp(speech) > 0.3


@pytest.mark.parametrize("rate", WINDOWS)
def test_the_bound_step_is_one_native_call(silero, rate):
    feeds = first_feeds(rate, frames_at(rate, 1)[0])
    step = dataflow.InferenceSession(silero, engine="native").bind(feeds, {"stateN": "state"})
    stage = step._stage
    assert stage.stopped_at is None
    assert [action.node for action in stage.actions if not action.is_native] == []
