"""Transcribes speech with Whisper, whose decoder runs as a growing step.

optimum-cli export onnx --model openai/whisper-tiny whisper-tiny
python examples/transcription.py whisper-tiny speech.wav

It needs the `text` extra, and a WAV file of 16-bit samples. It takes the likeliest token each
time, and cuts the sound every 30 seconds, even inside a word.
"""

import json
import sys
import wave
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import dataflow

RATE, WINDOW, HOP = 16_000, 400, 160  # samples in a second, in a frame, and between frames
CHUNK = 30 * RATE


def read_sound(path: str) -> np.ndarray:
    """One channel at Whisper's rate."""
    with wave.open(path) as file:
        if file.getsampwidth() != 2:
            sys.exit(f"{path} has samples of {8 * file.getsampwidth()} bits; expected 16")
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16)
        sound, rate = samples.reshape(-1, file.getnchannels()).mean(1) / 2**15, file.getframerate()
    if rate == RATE or not sound.size:
        return sound
    return np.fft.irfft(np.fft.rfft(sound), len(sound) * RATE // rate) * RATE / rate


def mel_filters(count: int) -> np.ndarray:
    """Triangles of equal area, spaced evenly up to 1 kHz (15 mels) and by equal ratios above."""
    mels = np.linspace(0, 15 + 27 * np.log(RATE / 2000) / np.log(6.4), count + 2)
    corners = np.where(mels < 15, mels * 1000 / 15, 1000 * 6.4 ** ((mels - 15) / 27))
    hertz = np.fft.rfftfreq(WINDOW, 1 / RATE)
    triangles = [np.interp(hertz, corners[band : band + 3], [0, 1, 0]) for band in range(count)]
    return np.array(triangles) * 2 / (corners[2:] - corners[:-2])[:, None]


def spectrogram(sound: np.ndarray, bands: int) -> np.ndarray:
    """What the encoder takes for up to 30 seconds: [1, band, frame]."""
    padded = np.pad(np.pad(sound, (0, CHUNK - len(sound))), WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[:CHUNK:HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    level = np.log10(np.maximum(mel_filters(bands) @ power.T, 1e-10))
    return ((np.maximum(level, level.max() - 8) + 4) / 4).astype(np.float32)[None]


def bind_decoder(decoder: dataflow.InferenceSession, capacity: int):
    """A step that carries every cache, those of cross-attention too."""
    pasts = [one for one in decoder.get_inputs() if one.name.startswith("past_key_values")]
    empty = {one.name: np.zeros((1, one.shape[1], 0, one.shape[3]), np.float32) for one in pasts}
    carry = {name.replace("past_key_values", "present"): name for name in empty}
    return decoder.bind(empty, carry, capacity=capacity)


def decode(step, heard: np.ndarray, settings: dict) -> Iterator[int]:
    """The tokens for one output of the encoder."""

    def logits_after(ids: list[int], has_cache: bool = True) -> np.ndarray:
        feeds = {"input_ids": np.array([ids]), "use_cache_branch": np.array([has_cache])}
        return step(feeds | {"encoder_hidden_states": heard})["logits"][0, -1]

    step.reset()
    logits = logits_after([settings["decoder_start_token_id"]], has_cache=False)
    prompt = [settings["no_timestamps_token_id"]]
    if languages := list(settings.get("lang_to_id", {}).values()):
        prompt[:0] = [languages[logits[languages].argmax()], settings["task_to_id"]["transcribe"]]
    for token in prompt:
        logits = logits_after([token])
    logits[settings["begin_suppress_tokens"]] = -np.inf
    suppressed = np.array(settings["suppress_tokens"], np.int64)
    for _ in range(settings["max_length"] - 1 - len(prompt)):
        logits[suppressed] = -np.inf
        token = int(logits.argmax())
        if token == settings["eos_token_id"]:
            return
        yield token
        logits = logits_after([token])


def main(model: str, sound_file: str) -> None:
    folder = Path(model)
    settings = json.loads((folder / "generation_config.json").read_bytes())
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from 1.0
    encoder = dataflow.InferenceSession(folder / "encoder_model.onnx")
    decoder = dataflow.InferenceSession(folder / "decoder_model_merged.onnx")
    step, sound = bind_decoder(decoder, settings["max_length"]), read_sound(sound_file)
    bands = json.loads((folder / "config.json").read_bytes())["num_mel_bins"]
    for start in range(0, len(sound), CHUNK):
        features = spectrogram(sound[start : start + CHUNK], bands)
        (heard,) = encoder.run(None, {"input_features": features})
        print(tokenizer.decode(list(decode(step, heard, settings))).strip())


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
