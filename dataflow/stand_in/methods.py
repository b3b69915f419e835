"""The methods that a session has only because onnxruntime's has them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dataflow.execution.variants import ExecutorVariants
from dataflow.interface import NodeArg
from dataflow.stand_in.devices import OrtMemoryInfo
from dataflow.stand_in.environment import CPU, check_providers
from dataflow.stand_in.io_binding import IOBinding, run_bound
from dataflow.stand_in.options import GraphOptimizationLevel, SessionOptions, check_run_options
from dataflow.stand_in.reading_options import options_from
from dataflow.stand_in.values import OrtValue, held_by
from tensor_map.dtypes import Array
from tensor_map.process.uninterrupted import imported

if TYPE_CHECKING:
    from dataflow.stand_in.profiling import Recorder


class OnnxruntimeCalls:
    _executors: ExecutorVariants
    _choices: tuple[str | None, int | None, bool, int | None]  # engine, threads, optimize, memory
    _plain_options: Mapping[str, Any]
    _model_path: str | None
    _recorder: Recorder | None
    _added_initializers: dict[str, Array]

    if TYPE_CHECKING:

        def run(
            self,
            output_names: Sequence[str] | None,
            input_feed: Mapping[str, Any],
            run_options: Any = None,
        ) -> list[Any]: ...

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        run_bound(iobinding, lambda names, feeds: self.run(names, feeds, run_options))

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: Any = None,
    ) -> list[OrtValue]:
        feeds = {name: held_by(value) for name, value in input_dict_ort_values.items()}
        return list(map(OrtValue, self.run(output_names, feeds, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Returns at once. Another thread runs, and calls `callback(results, user_data, error)`."""
        if run_options is not None:
            check_run_options(run_options)
        run = functools.partial(self.run, output_names, dict(input_feed), run_options)
        imported("dataflow.stand_in.background").submit(run, callback, user_data)

    def end_profiling(self) -> str:
        """Writes the profile and returns its path, which is empty if there is no profile."""
        path = "" if self._recorder is None else self._recorder.save()
        self._recorder = None
        return path

    def get_profiling_start_time_ns(self) -> int:
        return 0 if self._recorder is None else self._recorder.started_ns

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        check_providers(providers)

    def get_session_options(self) -> SessionOptions:
        """The options that were given, but for those that a keyword overruled."""
        _, threads, optimize, _ = self._choices
        options = options_from(self._plain_options)
        options._initializers = dict(self._added_initializers)
        options.intra_op_num_threads = threads or 0
        if optimize != bool(options.graph_optimization_level):
            levels = GraphOptimizationLevel
            level = levels.ORT_ENABLE_ALL if optimize else levels.ORT_DISABLE_ALL
            options.graph_optimization_level = level
        return options

    def _keep_added_initializers(self, options: SessionOptions) -> None:
        """For `get_session_options`. External ones are left out: their owner may free them now."""
        added = options._initializers.keys() - set(options._required)
        self._added_initializers = {name: options._initializers[name] for name in added}

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self._executors.interface.inputs]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self._executors.interface.outputs]

    create_ortvalue_from_shape_and_type = staticmethod(OrtValue.ortvalue_from_shape_and_type)

    def get_tuning_results(self) -> list[Any]:
        """Only onnxruntime's providers for GPUs have any."""
        return []

    def disable_fallback(self) -> None:
        """There is no other provider to fall back from."""

    enable_fallback = disable_fallback

    # Clients read these private names of onnxruntime's session too.
    _sess_options = property(get_session_options)
    _providers = property(get_providers)
    _provider_options = property(get_provider_options)
    _inputs_meta = property(lambda session: session.get_inputs())
    _outputs_meta = property(lambda session: session.get_outputs())
    _model_meta = property(lambda session: session.get_modelmeta())

    @property
    def _model_bytes(self) -> bytes | None:
        """Made when asked for, so that a session does not hold its weights twice."""
        if self._model_path is not None:
            return None
        model, outline = self._executors.model, imported("dataflow.loading.outline")
        return bytes(outline.filled_in(model.outline, model.graph.constants).SerializeToString())


def copied(declared: NodeArg) -> NodeArg:
    """Clients fill in a shape's open sizes in place."""
    return NodeArg(declared.name, declared.type, list(declared.shape))
