"""DFT and STFT against NumPy's transforms in float64, which onnxruntime's are too coarse for."""

import numpy as np
import pytest

import dataflow
from tests.support import check, check_sizes, model, node, normal, operations


def parts_of(numbers, dtype=np.float32):
    return np.stack([numbers.real, numbers.imag], -1).astype(dtype)


def numbers_of(parts):
    return parts.astype(float).view(float if parts.shape[-1] == 1 else complex)[..., 0]


def check_dft(x, want, length=None, axis=-2, tolerance=1e-5, **attributes):
    constants = {"axis": np.array(axis)} | ({} if length is None else {"length": np.array(length)})
    one = node("DFT", f"x {'-' if length is None else 'length'} axis", **attributes)
    proto = model(one, {"x": x}, "y", constants)
    check(proto, {"x": x}, want=[want], tolerance=tolerance, native=True)


@pytest.mark.parametrize("length", [1, 2, 7, 11, 120, 1009])
def test_lengths_with_small_and_large_factors(length):
    x = normal(9, length, 2, dtype=np.float64)
    check_dft(x, parts_of(np.fft.fft(numbers_of(x)), x.dtype), tolerance=1e-12)


@pytest.mark.parametrize(("given", "length"), [(2, 2), (15, 15), (22, 22), (5, 12), (20, 12)])
def test_one_side_of_a_real_signal_that_is_padded_or_cut(given, length):
    x = normal(3, given, 1)
    check_dft(x, parts_of(np.fft.rfft(numbers_of(x), length)), length, onesided=1)


@pytest.mark.parametrize("parts", [1, 2])
def test_the_inverse(parts):
    x = normal(2, 3, 6, parts)
    check_dft(x, parts_of(np.fft.ifft(numbers_of(x))), axis=2, inverse=1)


@pytest.mark.parametrize("length", [None, 9, 13, 4])
def test_a_real_signal_from_one_side(length):
    x = normal(3, 5, 2)
    want = np.fft.irfft(numbers_of(x), length)[..., None].astype(np.float32)
    x[:, 0, 1] = np.nan  # which a real signal's spectrum cannot have, so nothing reads it
    check_dft(x, want, length, onesided=1, inverse=1)


@pytest.mark.parametrize(("size", "parts"), [(400, 1), (512, 1), (6, 2)])
def test_frames_under_a_window_that_is_fed(size, parts):
    feeds = {"x": normal(3, size + 700, parts), "window": normal(size)}
    one = node("STFT", "x hop window", onesided=int(parts == 1))
    frames = np.lib.stride_tricks.sliding_window_view(numbers_of(feeds["x"]), size, 1)[:, ::160]
    want = (np.fft.rfft if parts == 1 else np.fft.fft)(frames * feeds["window"])
    proto = model(one, feeds, "y", {"hop": np.array(160)})
    check(proto, feeds, want=[parts_of(want)], native=True)


def frames_model(size):
    constants = {"hop": np.array(size), "length": np.array(size)}
    return model(node("STFT", "x hop - length"), {"x": ["batch", "samples"]}, "y", constants)


@pytest.mark.parametrize("size", [12, 22])
def test_frames_do_not_meet_and_real_bins_have_no_phase(size):
    x = normal(1, 6, size)
    x[0, 1, 3], x[0, 2], x[0, 3] = np.nan, 0, x[0, 3] * 1e30
    (spectra,) = dataflow.InferenceSession(frames_model(size)).run(None, {"x": x.reshape(1, -1)})
    np.testing.assert_allclose(spectra[0, ::2], parts_of(np.fft.rfft(x[0, ::2])), atol=1e-5)
    assert np.isnan(spectra[0, 1, :, 0]).all()
    assert spectra[0, 2].tobytes() == bytes(spectra[0, 2].nbytes)
    assert not spectra[0, ::2, [0, -1], 1].view(np.int32).any()


def test_new_sizes_plan_nothing_and_threads_share_the_frames():
    feeds = [{"x": normal(*shape)} for shape in [(2, 60), (3, 9000), (4, 100), (5, 30001)]]
    check_sizes(frames_model(12), feeds[:2], feeds[2:], engines=["native"], threads=3)


def test_a_length_that_varies_is_left_to_numpy_and_plans_nothing():
    proto = model(node("DFT", "x"), {"x": [2, "length", 1]})
    feeds = [{"x": normal(2, length, 1)} for length in (4, 6, 9, 10)]
    session = check_sizes(proto, feeds[:2], feeds[2:])
    assert not operations(session, feeds[0])[0].is_native


@pytest.mark.parametrize("length", [8, 31, 101])
@pytest.mark.parametrize("onesided", [0, 1])
@pytest.mark.parametrize("sample", [np.inf, -np.inf, np.nan])
def test_a_sample_that_is_not_finite_makes_its_own_frame_nan(length, onesided, sample):
    x = normal(3, length, 1)
    want = parts_of((np.fft.rfft if onesided else np.fft.fft)(numbers_of(x)))
    x[1, 3], want[1] = sample, np.nan
    check_dft(x, want, onesided=onesided)
