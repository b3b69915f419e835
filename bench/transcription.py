"""Times a token of examples/transcription.py, beside the same loop on onnxruntime.

python -m bench.transcription WHISPER_FOLDER SPEECH.wav [THREADS]
"""

from __future__ import annotations

import json
import os
import statistics
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import dataflow
from examples.transcription import CHUNK, bind_decoder, decode, read_sound, spectrogram

ROUNDS = 7


class FedBack:
    """What a growing step does, with `run` on a session of onnxruntime's."""

    def __init__(self, path: Path, threads: int, empty: Mapping[str, Any]) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        self._session = onnxruntime.InferenceSession(path, options)
        self._empty, self._state = dict(empty), dict(empty)
        self._outputs = ["logits", *(name.replace("past_key_values", "present") for name in empty)]

    def reset(self) -> None:
        self._state = dict(self._empty)

    def __call__(self, feeds: dict[str, Any]) -> dict[str, Any]:
        logits, *presents = self._session.run(self._outputs, feeds | self._state)
        made = zip(self._empty, presents, strict=True)
        self._state |= {name: value for name, value in made if value.size}
        return {"logits": logits}


def main(model: str, sound_file: str, threads: str = "1") -> None:
    folder = Path(model)
    settings, config = (
        json.loads((folder / name).read_bytes())
        for name in ("generation_config.json", "config.json")
    )
    features = spectrogram(read_sound(sound_file)[:CHUNK], config["num_mel_bins"])
    encoder = dataflow.InferenceSession(folder / "encoder_model.onnx", threads=int(threads))
    (heard,) = encoder.run(None, {"input_features": features})
    path = folder / "decoder_model_merged.onnx"
    ours = bind_decoder(
        dataflow.InferenceSession(path, threads=int(threads)), settings["max_length"]
    )
    steps = {"onnxruntime": FedBack(path, int(threads), ours.state), "dataflow": ours}
    seconds: dict[str, list[float]] = {name: [] for name in steps}
    tokens = {}
    for _ in range(1 + ROUNDS):  # the first warms up
        for name, step in steps.items():
            start = time.perf_counter()
            tokens[name] = list(decode(step, heard, settings))
            seconds[name].append((time.perf_counter() - start) / len(tokens[name]))
    np.testing.assert_array_equal(*tokens.values())
    theirs, own = (statistics.median(times[1:]) * 1e3 for times in seconds.values())
    print(f"{len(tokens['dataflow'])} tokens: onnxruntime {theirs:.2f} ms each, ", end="")
    print(f"dataflow {own:.2f} ms, {theirs / own:.2f}x")


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(*sys.argv[1:])
