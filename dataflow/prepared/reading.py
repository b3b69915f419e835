"""Starts a session from its prepared model, once that is known to be whole and up to date."""

from __future__ import annotations

import functools
import os
import time
from typing import TYPE_CHECKING, Any

from dataflow import installation
from dataflow.execution.executor import Executor
from dataflow.execution.plans import Plans
from dataflow.execution.variants import ExecutorVariants, Variant
from dataflow.native.jit import linker
from dataflow.prepared.archive import Archive, Index, read_index
from dataflow.prepared.contents import Contents, StoredPlans, has_room_to_spare
from dataflow.prepared.digests import Digester, digests_of
from dataflow.prepared.identity import ModelIdentity
from dataflow.prepared.keeping import Keeper, wake
from dataflow.prepared.record import Progress
from dataflow.settings import Settings
from tensor_map.errors import ExecutionError
from tensor_map.memory.pages import map_privately
from tensor_map.memory.weights import WeightStore
from tensor_map.process.deferred import Deferred
from tensor_map.process.interruptions import suppress_own
from tensor_map.process.paths import real_path_of
from tensor_map.process.uninterrupted import LazyModule, run_uninterrupted

if TYPE_CHECKING:
    from dataflow import fresh
    from dataflow.execution.simplifier import Simplifier
    from dataflow.planning.planner import Planner
else:
    fresh = LazyModule("dataflow.fresh")


def resume(identity: ModelIdentity, settings: Settings) -> Keeper | None:
    """None if there is no prepared model to use. One that is stale or damaged is deleted."""
    with suppress_own(OSError):
        archive = _open(identity)
        if archive is None:
            identity.folder.delete(identity.name)
            return None
        contents: Contents = archive.load(len(archive.index.parts) - 1)
        if has_room_to_spare(contents.tensor_bytes, settings.memory_limit):
            record = Progress(identity, archive, contents)
            return Keeper(_executors(record, contents, settings), record)
    return None


def _open(identity: ModelIdentity) -> Archive | None:
    with identity.folder.open(identity.name) as file:
        archive = read_index(file, identity.key)
        if archive is None or not _is_of_this_source(archive.index):
            return None
        archive.use(map_privately(file.fileno(), archive.index.data[-1].stop))
    kernels = archive.index.kernels
    if not run_uninterrupted(
        lambda: all(linker.link_from(kernels.get, symbol) for symbol in kernels)
    ):
        raise OSError("its kernels cannot be linked here")
    return archive if _is_unchanged(archive) else None


def _is_of_this_source(index: Index) -> bool:
    return installation.has_stamps(index.source_stamps) or (
        index.source_digest == installation.source_digest()
    )


def _is_unchanged(archive: Archive) -> bool:
    """The model's files, and its own data."""
    index = archive.index
    digester = Digester(index.checksum_symbol, index.checksum_keys)
    with suppress_own(OSError):
        for source in index.sources:
            found = real_path_of(source.path), os.path.getsize(source.path)
            if found != (source.real_path, source.nbytes):
                return False
        groups = [digester.pieces_of_file(one.real_path, 0, one.nbytes) for one in index.sources]
        for data in index.data:
            blocks = archive.mapping[data.start : data.stop]
            groups.append(digester.pieces_of_mapping(blocks, data.hot_bytes))
        return digests_of(groups) == [one.digest for one in index.sources + index.data]
    return False


def _executors(record: Progress, contents: Contents, settings: Settings) -> ExecutorVariants:
    weights = WeightStore(settings.memory_limit)
    weights.nbytes = contents.weight_bytes
    simplifier = Deferred(functools.partial(_simplifier, record, contents, settings, weights))

    def executor_for(variant: Variant) -> Executor | None:
        stored = contents.plans.get(variant)
        if stored is None:
            return None
        inputs = variant.inputs_in(contents.interface)
        planner = Deferred(functools.partial(_planner, simplifier, inputs, variant, stored))
        tables = stored.tables.get(settings.threads)
        executor = Executor(
            Plans(inputs, settings, weights, planner, tables, contents.entry_points)
        )
        for position, converters in enumerate(stored.converters):
            for taken, symbol in converters.items():
                executor.feeds.add_converter(position, taken, symbol)
        return executor

    main = executor_for(next(iter(contents.plans)))
    assert main is not None
    return ExecutorVariants(contents.interface, simplifier, main, executor_for)


def _simplifier(
    record: Progress, contents: Contents, settings: Settings, weights: WeightStore
) -> Simplifier:
    """All that the stored plans spared, for a process that turns out to need more than them."""
    began = time.perf_counter()
    engine = fresh.make_engine(settings, weights)
    if not engine.is_native:
        record.identity.folder.delete(record.identity.name)
        raise ExecutionError("this needs LLVM, which cannot load: make the session again")
    for part in contents.weights:
        for derived in part():
            weights.adopt(*derived)
    made = fresh.Simplifier(contents.model(), engine)
    record.seconds += time.perf_counter() - began
    record.has_planner = True
    wake()
    return made


def _planner(
    simplifier: Deferred[Simplifier], inputs: Any, variant: Variant, stored: StoredPlans
) -> Planner:
    request = simplifier().request(inputs, variant.outputs, stored.graph(), stored.fallback_graph)
    return fresh.Planner(request, stored.numbering())
