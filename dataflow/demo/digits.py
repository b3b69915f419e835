"""`dataflow demo`."""

from __future__ import annotations

import timeit
from collections.abc import Callable
from importlib.resources import files

import numpy as np

from dataflow.session import InferenceSession

_SHADES = " .:*#"
_SHOWN = 5
_CALLS = 2000


def run_demo() -> None:
    folder = files("dataflow.demo")
    session = InferenceSession((folder / "digits.onnx").read_bytes())
    with (folder / "digits.npz").open("rb") as file, np.load(file) as held_out:
        pixels, labels = held_out["pixels"].astype(np.float32), held_out["labels"]
    print(f"A network that reads 8x8 handwritten digits. Its chain:\n\n{session}\n")

    (probabilities,) = session.run(None, {"pixels": pixels})
    answers = probabilities.argmax(axis=1)
    for rows in pixels[:_SHOWN].reshape(-1, 8, 8).swapaxes(0, 1):
        print("  ".join("".join(_SHADES[int(ink) // 4] * 2 for ink in row) for row in rows))
    for answer, row in zip(answers[:_SHOWN], probabilities, strict=False):
        print(f"{answer} ({row[answer]:.1%})".center(18), end="")
    print(f"\n\nRight on {(answers == labels).sum()} of {len(labels)} images unseen in training.")

    feeds = {"pixels": pixels[:1]}
    plain, bound = (
        _microseconds(lambda: session.run(None, feeds)),
        _microseconds(session.bind(feeds)),
    )
    print(f"Time per call, one image: {plain:.1f} us with run, {bound:.1f} us as a bound step.")


def _microseconds(call: Callable[[], object]) -> float:
    return float(np.median(timeit.repeat(call, number=_CALLS, repeat=5))) / _CALLS * 1e6
