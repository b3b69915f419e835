"""Times whole programs, each a new process from its first import to its end. It needs Linux.

python -m bench.programs    measures them all, and rewrites their table in docs/performance.md
"""

from __future__ import annotations

import importlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

ROUNDS = 3


def _session(runtime: str, path: str) -> Any:
    return importlib.import_module(runtime).InferenceSession(path)


def one_row(runtime: str, path: str) -> None:
    _session(runtime, path).run(None, {"x": np.ones((1, 48), np.float32)})


def many_rows(runtime: str, path: str) -> None:
    session, rows = _session(runtime, path), np.ones((200_000, 1, 48), np.float32)
    for row in rows:
        session.run(None, {"x": row})


def sentences(runtime: str, path: str) -> None:
    session, random = _session(runtime, path), np.random.default_rng(0)
    for length in random.integers(4, 48, 1000):
        ids = random.integers(1000, 30000, (1, length))
        mask, types = np.ones_like(ids), np.zeros_like(ids)
        session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": types})


def images(runtime: str, path: str) -> None:
    session, image = _session(runtime, path), np.ones((1, 3, 224, 224), np.float32)
    for _ in range(60):
        session.run(None, {"x": image})


def tokens(runtime: str, path: str) -> None:
    prompt, count = list(range(16)), 400
    if runtime == "dataflow":
        from dataflow.generation import Decoder

        assert len(list(Decoder(path).generate(prompt, max_tokens=count, stop=()))) == count
        return
    session, ids = _session(runtime, path), prompt
    shapes = {one.name: one.shape for one in session.get_inputs() if one.name.startswith("past")}
    cache = [np.zeros((1, shape[1], 0, shape[3]), np.float32) for shape in shapes.values()]
    for total in range(len(prompt), len(prompt) + count):
        feeds = {"input_ids": np.array([ids]), "attention_mask": np.ones((1, total), np.int64)}
        logits, *cache = session.run(None, feeds | dict(zip(shapes, cache, strict=True)))
        ids = [logits[0, -1].argmax()]


#: Each program, and the workload whose model it loads.
PROGRAMS: dict[str, tuple[Callable[[str, str], None], str]] = {
    "One row of an MLP": (one_row, "MLP policy"),
    "200,000 rows of it": (many_rows, "MLP policy"),
    "1,000 sentences, MiniLM int8": (sentences, "MiniLM int8, 16 tokens"),
    "60 images, ResNet-50": (images, "ResNet-50"),
    "400 tokens, 4-bit decoder": (tokens, "Decoder, 4 bits, a token"),
}


def _launch(title: str, runtime: str, path: Path, cache: str) -> tuple[float, float]:
    """Seconds, and the peak of resident megabytes."""
    command = [sys.executable, "-m", "bench.programs", title, runtime, str(path)]
    environment = os.environ | {"DATAFLOW_CACHE": cache, "ORT_DISABLE_TELEMETRY": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    start = time.perf_counter()
    printed = subprocess.check_output(command, env=environment)
    return time.perf_counter() - start, float(printed.split()[-1])


def _peak_megabytes() -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def main() -> None:
    from bench.report import replace_block, table_of
    from bench.workloads import WORKLOADS

    titles = ["onnxruntime", "ours, first", "ours, later", "lead, first", "lead, later"]
    lines = [["Program", *titles, "MB, onnxruntime", "MB, ours"]]
    for title, (_, workload) in PROGRAMS.items():
        with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.onnx")
            path.write_bytes(WORKLOADS[workload]().model)
            first, _ = _launch(title, "dataflow", path, cache)
            _launch(title, "dataflow", path, cache)  # which stores the model
            runtimes = ("onnxruntime", "dataflow")
            rounds = [[_launch(title, one, path, cache) for one in runtimes] for _ in range(ROUNDS)]
        theirs, later = (statistics.median(one[side][0] for one in rounds) for side in (0, 1))
        seconds = [f"{one:.2f} s" for one in (theirs, first, later)]
        leads = [f"{theirs / ours:.2f}x" for ours in (first, later)]
        lines.append([title, *seconds, *leads, *(f"{peak:.0f}" for _, peak in rounds[-1])])
    replace_block("programs", table_of(lines))


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        PROGRAMS[sys.argv[1]][0](*sys.argv[2:])
        print(_peak_megabytes())
