"""The commands that prepare a model, and that list and clear the cache."""

from __future__ import annotations

import json
import os
from argparse import Namespace
from datetime import datetime

from dataflow.cache_folder import CacheFolder, Kept, chosen_folder
from dataflow.debug.text import count_of, printable
from dataflow.native.jit.cache import SUFFIX as KERNEL_SUFFIX
from dataflow.prepared.archive import read_index
from dataflow.prepared.identity import LOCK_SUFFIX, MODEL_SUFFIX, SEEN_SUFFIX
from dataflow.prepared.writing import cap
from dataflow.session import InferenceSession
from tensor_map.errors import FeedError
from tensor_map.memory.allocation import format_bytes
from tensor_map.process.interruptions import suppress_own


def compile(options: Namespace) -> None:
    session = InferenceSession(
        options.model,
        engine=options.engine,
        threads=options.threads,
        optimize=not options.no_optimize,
    )
    feed_sets = []
    if options.feeds:
        given = session.read_feeds(*options.feeds, convert=False)
        feed_sets = [session.random_feeds(given=given) | given if options.random else given]
    session.warm_up(*feed_sets, dims=dict(options.dim))
    path = session.prepare()
    print(json.dumps({"path": path}) if options.json else f"prepared as {printable(path)}")


def cache(options: Namespace) -> None:
    folder = chosen_folder()
    if folder is None:
        raise FeedError("there is no cache: DATAFLOW_CACHE is off, or the user has no home")
    if options.action == "clear":
        for file in folder.kept(MODEL_SUFFIX, KERNEL_SUFFIX, SEEN_SUFFIX, LOCK_SUFFIX):
            os.unlink(folder.path_of(file.name))
    models, kernels = folder.kept(MODEL_SUFFIX), folder.kept(KERNEL_SUFFIX)
    rows = [
        {"model": _model_of(folder, file), "bytes": file.nbytes, "last_used": _day_of(file)}
        for file in models
    ]
    model_bytes, kernel_bytes = (sum(file.nbytes for file in one) for one in (models, kernels))
    if options.json:
        totals = {"kernels": len(kernels), "kernel_bytes": kernel_bytes, "cap_bytes": cap()}
        print(json.dumps({"folder": folder.path, "models": rows, **totals}))
        return
    print(printable(folder.path))
    for file, row in zip(models, rows, strict=True):
        print(
            f"{format_bytes(file.nbytes):>10}  {row['last_used']}  {printable(str(row['model']))}"
        )
    print(
        f"{count_of(len(models), 'prepared model')}, weights included: {format_bytes(model_bytes)} "
        f"of {format_bytes(cap())}; "
        f"{count_of(len(kernels), 'kernel')}: {format_bytes(kernel_bytes)}"
    )


def _model_of(folder: CacheFolder, kept: Kept) -> str:
    with suppress_own(OSError), folder.open(kept.name, is_a_use=False) as file:
        if archive := read_index(file, kept.name.split(".")[1]):
            return archive.index.sources[0].path
    return "(damaged, or being written)"


def _day_of(file: Kept) -> str:
    return f"{datetime.fromtimestamp(file.last_used):%Y-%m-%d %H:%M}"
