"""The session: one loaded model, and the calls that run it."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

from dataflow import pickles
from dataflow.debug.methods import DebuggingCalls
from dataflow.engines import make_engine
from dataflow.execution.binding import BindingCalls
from dataflow.execution.variants import ExecutorVariants
from dataflow.feeds import convert_feeds
from dataflow.forking import pack_before_forking
from dataflow.graph.graph import Graph
from dataflow.loading.declarations import NodeArg
from dataflow.loading.files import Source
from dataflow.loading.model import Metadata, Model, load_model
from dataflow.loading.outline import filled_in
from dataflow.scoring.methods import ScoringCalls
from dataflow.settings import choose_memory_limit, choose_settings
from dataflow.stand_in import replacement
from dataflow.stand_in.environment import check_providers
from dataflow.stand_in.methods import OnnxruntimeCalls, completed, copied
from dataflow.stand_in.options import (
    SessionOptions,
    asks_to_shrink,
    check_run_options,
    stopping_for,
)
from dataflow.stand_in.reading_options import (
    check_keywords,
    check_not_cancelled,
    checked_options,
    options_from,
    options_in_model,
    plain_options,
    threads_in,
    with_supplied_data,
)
from nodes.support.input_types import InputTypeError
from tensor_map.errors import ModelError
from tensor_map.sheltering import imported

_REBUILT = (  # when a session is unpickled
    *("_model", "_executors", "_output_names", "_main", "_repeat"),
    *("_recorder", "_added_initializers"),
)


class InferenceSession(BindingCalls, DebuggingCalls, OnnxruntimeCalls, ScoringCalls):
    """Loads a model from a path, bytes or a ModelProto. `run` is safe from many threads.

    `engine` is "native" or "numpy" (by default `DATAFLOW_ENGINE`, or else "native"). `threads`
    caps the threads inside one step. `optimize=False` skips the passes. `memory_limit` is in bytes.
    These keywords go before `sess_options`. A session pickles with its weights.
    """

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        *,
        engine: str | None = None,
        threads: int | None = None,
        optimize: bool | None = None,
        memory_limit: int | None = None,
        **kwargs: Any,
    ) -> None:
        started_ns = time.time_ns()
        check_providers(providers)
        check_keywords(kwargs)
        given = checked_options(sess_options)
        limit = choose_memory_limit(memory_limit)
        model = load_model(with_supplied_data(path_or_bytes, given), limit)
        check_not_cancelled(given)
        carried = options_in_model(model.metadata.custom_metadata_map)
        self._plain_options = plain_options(given) | carried
        options = options_from(self._plain_options)
        threads = threads_in(options) if threads is None else threads
        optimize = bool(options.graph_optimization_level if optimize is None else optimize)
        self._choices = (engine, threads, optimize, memory_limit)
        self._model_path = (
            os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        )
        self._start(model, limit)
        self._keep_added_initializers(given)
        if options.optimized_model_filepath:
            imported("dataflow.stand_in.saving").save_model(model, options)
        if options.enable_profiling:
            profiling = imported("dataflow.stand_in.profiling")
            self._recorder = profiling.Recorder(self, options.profile_file_prefix, started_ns)

    def _start(self, model: Model, memory_limit: int) -> None:
        """Makes all that a pickle leaves out."""
        keeps_memory = SessionOptions(**self._plain_options).enable_cpu_mem_arena
        engine, threads, optimize, _ = self._choices
        settings = choose_settings(engine, threads, optimize, memory_limit, bool(keeps_memory))
        self._model, self._recorder, self._added_initializers = model, None, {}
        try:
            self._executors = ExecutorVariants(self._model, make_engine(settings))
        except InputTypeError as error:
            raise ModelError(str(error)) from None
        self._output_names = list(self._model.graph.outputs)
        self._main = self._executors.main
        self._repeat = self._main.repeat
        pack_before_forking(self)

    @property
    def graph(self) -> Graph:
        """The graph that runs. Its `digraph` is a `networkx.DiGraph` of its nodes."""
        return self._main.planner.graph

    @property
    def raw_graph(self) -> Graph:
        """The graph as the file has it, before the passes."""
        return self._model.graph

    def get_inputs(self) -> list[NodeArg]:
        return list(map(copied, self._model.inputs))

    def get_outputs(self) -> list[NodeArg]:
        return [completed(one, self.graph.specs.get(one.name)) for one in self._model.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(map(copied, self._model.overridable))

    def get_modelmeta(self) -> Metadata:
        return self._model.metadata

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The named values, or all outputs for None or []. Any intermediate value may be named."""
        if run_options is not None:
            return self._run_with_options(output_names, input_feed, run_options)
        if output_names is None:
            results = self._repeat(input_feed)
        else:
            results = self._repeat_named(output_names, input_feed)
        if results is not None:
            return results
        return self._run_anew(output_names, input_feed)

    def _run_with_options(self, output_names: Any, input_feed: Any, run_options: Any) -> list[Any]:
        check_run_options(run_options)
        names = [] if output_names is None else output_names
        try:
            with stopping_for(run_options):
                results = self._repeat_named(names, input_feed)
                return self._run_anew(names, input_feed) if results is None else results
        finally:
            if asks_to_shrink(run_options):
                self._executors.give_memory_back()

    def _run_anew(self, output_names: Any, input_feed: Mapping[str, Any]) -> list[Any]:
        """For a call that repeats none. A run that is being recorded leaves nothing to repeat."""
        if isinstance(output_names, str) and not output_names:
            output_names = None
        executor, inputs = self._executors.choose(output_names, input_feed)
        values, recorder = convert_feeds(inputs, input_feed), self._recorder
        if recorder is not None:
            return recorder.run(executor, values)
        executor.learn_to_convert(input_feed)
        return executor.run(values)

    def _repeat_named(self, output_names: Any, input_feed: Any) -> list[Any] | None:
        if type(output_names) is not list:
            return None
        if output_names == self._output_names or not output_names:
            return self._repeat(input_feed)
        try:
            known = self._executors.variants.get((tuple(output_names), ()))
        except TypeError:  # they are no names
            return None
        return None if known is None else known.repeat(input_feed)

    def __getstate__(self) -> dict[str, Any]:
        """The model and the choices made. Defaults and kernels are left to the next machine."""
        state = {name: value for name, value in vars(self).items() if name not in _REBUILT}
        source = (self._model.outline, self._model.graph.constants)
        return state | {"_format": pickles.FORMAT, "_source": source}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(pickles.session_state(state))
        source = filled_in(*vars(self).pop("_source"))
        limit = choose_memory_limit(self._choices[-1])
        self._start(load_model(source, limit), limit)


def replace_onnxruntime() -> None:
    """From now on, `import onnxruntime` in this process gives this runtime."""
    replacement.install(InferenceSession)
