"""The methods of a session that do ahead what a call, or a later process, would wait for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dataflow.execution.variants import ExecutorVariants
from dataflow.prepared.contents import has_room_to_spare
from dataflow.prepared.identity import ModelIdentity
from dataflow.prepared.keeping import Keeper
from dataflow.prepared.record import Progress
from tensor_map.errors import DataflowError, ExecutionError
from tensor_map.process.interruptions import reraise_interruption, suppress_own
from tensor_map.process.uninterrupted import imported


class PreparingCalls:
    _executors: ExecutorVariants
    _identity: ModelIdentity | None
    _keeper: Keeper | None

    def warm_up(
        self, *feed_sets: Mapping[str, Any], dims: Mapping[str, int | range] | None = None
    ) -> None:
        """Plans and compiles for these feeds, so that no later call like them stalls.

        `dims` gives open axes by name, each a size or a range of them. Every plan that those sizes
        need is made too, on random feeds for the inputs whose sizes follow them.
        """
        imported("dataflow.debug.warming").warm_up(self, feed_sets, dims)

    def prepare(self) -> str:
        """Stores the plans made so far, with the model's weights, for later processes.

        It does so wherever the model's file lies, and returns the path that it wrote to.
        """
        executors, identity = self._executors, self._identity
        if identity is None or executors.settings.engine != "native":
            raise ExecutionError(
                "to be prepared, a model must be loaded from its path for the native engine, with "
                "no custom operator or added initializer, and DATAFLOW_CACHE must not be off"
            )
        if not has_room_to_spare(executors.model.stored_bytes, executors.settings.memory_limit):
            raise ExecutionError(
                "to be prepared, a model may take half of the memory limit at most"
            )
        try:
            identity.folder.prepare()
            (self._keeper or self._keep(Progress(identity))).write()
        except DataflowError:
            raise
        except Exception as error:
            reraise_interruption(error)
            raise ExecutionError(f"the model cannot be prepared: {error}") from error
        if self._keeper is None or self._keeper.record.archive is None:
            raise ExecutionError("nothing has been planned that can be stored: warm the session up")
        return identity.folder.path_of(identity.name)

    def _keep_if_seen_before(self, seconds: float) -> None:
        """For a model that has just been loaded, which took so many seconds."""
        executors, identity = self._executors, self._identity
        if identity is None or executors.settings.engine != "native":
            return
        model, limit = executors.model, executors.settings.memory_limit
        paths = [file.real_path for file in model.data_files.values()]
        may_store = has_room_to_spare(model.stored_bytes, limit) and identity.is_safe_to_store(
            paths
        )
        if may_store and identity.was_seen_before():
            with suppress_own(OSError, ExecutionError):
                self._keep(Progress(identity)).record.seconds = seconds

    def _keep(self, record: Progress) -> Keeper:
        keeper = Keeper(self._executors, record)
        keeper.take_digests()
        keeper.watch(self)
        self._keeper = keeper
        return keeper
