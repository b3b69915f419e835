"""What a model can be timed against."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from dataflow.debug.bench.turns import Call, Feeds
from dataflow.debug.compare.references import import_onnxruntime, open_onnxruntime
from dataflow.debug.compare.rounding import RoundingNodes
from dataflow.debug.compare.two_models import feeds_for, label_of, path_of_rival
from dataflow.feeds import convert_feeds
from dataflow.graph.graph import Graph
from dataflow.loading.model import Model
from dataflow.loading.outline import filled_in
from tensor_map.errors import FeedError


class Contestant(NamedTuple):
    """`prepare` turns feeds into those that `call` takes, before any timing."""

    name: str
    call: Call
    prepare: Callable[[Feeds], Feeds] = dict
    output_names: list[str] | None = None
    graph: Graph | None = None  # the model's own, for a session of ours

    @property
    def rounds(self) -> bool:
        """Whether it is known to round to 8 or 16 bits."""
        return self.graph is not None and bool(RoundingNodes(self.graph))


def choose_rival(
    against: Any, model: Model, threads: int, open_model: Callable[..., Any]
) -> Contestant | None:
    """`open_model` makes a session like ours, but for the options that it is given."""
    if against is None:
        return None
    if not isinstance(against, str | os.PathLike):
        return as_contestant(against)
    if against == "onnxruntime":
        return _onnxruntime(model, threads)
    if against == "numpy":
        whole = filled_in(model.outline, model.graph.constants)
        return as_contestant(open_model(whole, engine="numpy"), "the NumPy engine")
    path = path_of_rival(against, "'onnxruntime', 'numpy' or another model")
    return as_contestant(open_model(path), label_of(path))


def as_contestant(runtime: Any, name: str | None = None) -> Contestant:
    """From a session of any runtime, or a function from feeds to a list of outputs."""
    if not hasattr(runtime, "run"):
        if not callable(runtime):
            raise FeedError(
                "expected 'onnxruntime', 'numpy', a model's path, a session or a function to time; "
                f"got {type(runtime).__name__}"
            )
        return Contestant(name or getattr(runtime, "__name__", "the function"), runtime)
    call = functools.partial(runtime.run, None)
    outputs = [output.name for output in runtime.get_outputs()]
    graph = getattr(runtime, "raw_graph", None)
    if graph is None:
        return Contestant(name or type(runtime).__module__.partition(".")[0], call, dict, outputs)

    def prepare(feeds: Feeds) -> Feeds:
        given = feeds_for(graph, feeds)
        return dict(zip(graph.inputs, convert_feeds(graph.inputs, given), strict=True))

    return Contestant(name or "the other session", call, prepare, outputs, graph)


def _onnxruntime(model: Model, threads: int) -> Contestant:
    """With all of its optimisations, and as many threads as we have."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = open_onnxruntime(model, options)

    def prepare(feeds: Feeds) -> Feeds:
        return {name: value for name, value in feeds.items() if value is not None}

    return as_contestant(session, f"onnxruntime {onnxruntime.__version__}")._replace(
        prepare=prepare
    )
