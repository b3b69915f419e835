"""What MiniLM costs besides its calls: loading, memory and new lengths. It reads Linux's /proc."""

from __future__ import annotations

import importlib
import mmap
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import dataflow
from bench.contestants import open_call
from tests.support import bert_feeds, download


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6


def milliseconds(call: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    call(*arguments)
    return (time.perf_counter() - start) * 1e3


def main() -> None:
    path, feeds = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), bert_feeds(16)
    importlib.import_module("onnxruntime")
    before, start = resident_megabytes(), time.perf_counter()
    session = dataflow.InferenceSession(path, threads=1)
    session.run(None, feeds)
    ours, loaded = (time.perf_counter() - start) * 1e3, resident_megabytes()

    print("first call at a new length, and a repeated one, in ms:")
    for length in (8, 17, 24, 32, 48, 64, 128):
        first, *later = (milliseconds(session.run, None, bert_feeds(length)) for _ in range(6))
        again = statistics.median(later)
        print(f"  {length:3}: {first:5.1f} {again:5.1f}  {first / again:.2f}x")
    for length in range(1, 257):
        session.run(None, bert_feeds(length))
    size, grown = Path(path).stat().st_size / 1e6, resident_megabytes() - loaded
    print(f"resident: {loaded - before:.0f} MB for a file of {size:.0f} MB")
    print(f"every length from 1 to 256 adds {grown:.0f} MB")
    theirs = milliseconds(lambda: open_call("onnxruntime", path, feeds, 1)(feeds))
    print(f"load and first result: {ours:.0f} ms, {ours / theirs:.1f} times onnxruntime's")


if __name__ == "__main__":
    main()
