"""Adds to a prepared model what a session has that it lacks."""

from __future__ import annotations

import dataclasses
import os
import pickle
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from dataflow import installation
from dataflow.execution.executor import Executor
from dataflow.execution.variants import MOST_VARIANTS, ExecutorVariants, Variant
from dataflow.machine.symbols import ObjectCode, object_codes
from dataflow.machine.table import Table
from dataflow.native.codegen.symbols import is_kernel, is_lasting
from dataflow.planning.engine import EntryPoint
from dataflow.planning.stage import Stage
from dataflow.prepared import archive as layout
from dataflow.prepared.archive import Archive, Data, Index, SourceFile
from dataflow.prepared.contents import Contents, StoredPlans
from dataflow.prepared.digests import Digester, digests_of
from dataflow.prepared.identity import LOCK_SUFFIX, MODEL_SUFFIX, stamp_of
from dataflow.prepared.record import Progress, TooSlowError
from dataflow.prepared.segments import Segment
from tensor_map.errors import FeedError
from tensor_map.memory.pages import map_privately
from tensor_map.memory.paging import DISK_LEFT_FREE
from tensor_map.memory.weights import arrays_in
from tensor_map.process.deferred import Deferred

DEFAULT_GIBIBYTES = 8
_MOST_SEGMENTS = 32
_MOST_WITH_PINS = 8  # tables at one place
_BYTES_A_SECOND = 1 << 30  # that writing is hoped to reach
_STALE_LOCK_SECONDS = 600


def cap() -> int:
    """The most bytes that all prepared models may take."""
    text = os.environ.get("DATAFLOW_CACHE_GIB", "").strip()
    if text and not text.replace(".", "", 1).isdecimal():
        raise FeedError(f"DATAFLOW_CACHE_GIB is {text!r}; expected a number, such as 2 or 0.5")
    return int(float(text or DEFAULT_GIBIBYTES) * (1 << 30))


def take_digests(executors: ExecutorVariants, record: Progress) -> None:
    """Of the files that the model was loaded from. Raises OSError if one has changed since."""
    identity = record.identity
    files = {identity.real_path: (identity.real_path, identity.status)}
    files |= executors.model.data_files
    digester = Digester(executors.engine.entry_point("checksum"))
    digests = digests_of(
        [digester.pieces_of_file(real, 0, status.st_size) for real, status in files.values()]
    )
    sources = []
    for (path, (real_path, status)), digest in zip(files.items(), digests, strict=True):
        if stamp_of(os.stat(real_path)) != stamp_of(status):
            raise OSError(f"{path} has changed since it was loaded")
        sources.append(SourceFile(path, real_path, status.st_size, digest))
    record.sources = digester, sources


def store(
    executors: ExecutorVariants, record: Progress, pace: Callable[[], None], deadline: float
) -> None:
    """It does nothing if nothing is new."""
    earlier, folder = record.archive, record.identity.folder
    segment = Segment(earlier, pace)
    draft = _Draft(executors, record, segment)
    if not draft.has_news():
        return
    if not os.access(folder.path, os.W_OK):
        raise PermissionError(f"{folder.path} cannot be written to")
    if earlier is not None and len(earlier.headers) >= _MOST_SEGMENTS:
        raise OSError("the prepared model has been added to too often")
    contents = draft.contents()
    segment.add(contents, is_hot=True)
    new = segment.lay_out()
    nbytes = sum(span.stop - span.start for span in new)
    if time.perf_counter() + nbytes / _BYTES_A_SECOND > deadline:
        raise TooSlowError
    _make_room(record, nbytes)
    with folder.replacing(record.identity.name) if earlier is None else _appending(record) as file:
        stop = segment.write_data(file, new)
        archive = _finish(file, record, segment, stop, _kernels_in(contents))
    record.archive, record.contents = archive, contents
    for table in draft.new_tables:
        record.written.add(table)
    folder.keep_within(cap(), MODEL_SUFFIX)  # the index's size was not known before


class _Draft:
    """The contents that the file is to have. Threads may go on planning while it looks."""

    def __init__(self, executors: ExecutorVariants, record: Progress, segment: Segment) -> None:
        self.executors = executors
        self.record = record
        self.segment = segment
        self.earlier = {} if record.contents is None else record.contents.plans
        self.current = {executors.main_variant: executors.main} | dict(executors.variants.items())
        self.stages = {variant: self._new_stages(variant) for variant in self.current}
        self.new_tables = [stage.encoding for one in self.stages.values() for _, stage in one]

    def has_news(self) -> bool:
        if self.record.contents is None:
            return bool(self.new_tables or self.executors.engine.weights.nbytes)
        converters_differ = any(
            self.current[variant].feeds.converters != self.earlier[variant].converters
            for variant in self.current.keys() & self.earlier.keys()
        )
        return bool(self.new_tables or converters_differ or self._new_weights())

    def contents(self) -> Contents:
        executors, earlier = self.executors, self.record.contents
        model = self.segment.add(executors.model) if earlier is None else earlier.model
        plans = dict(self.earlier)
        for variant, executor in self.current.items():
            has_room = variant in plans or len(plans) <= MOST_VARIANTS
            if executor.plans.planner.if_made is not None and has_room:
                plans[variant] = self._plans(variant, executor)
        weights = [] if earlier is None else list(earlier.weights)
        if derived := self._new_weights():
            weights.append(self.segment.add(derived))
        names: list[EntryPoint] = ["repeat", "run"]
        entry_points: dict[str, str] = {one: executors.engine.entry_point(one) for one in names}
        sizes = executors.model.stored_bytes, executors.engine.weights.nbytes
        return Contents(
            executors.interface, model, sizes[0], weights, sizes[1], entry_points, plans
        )

    def _new_stages(self, variant: Variant) -> list[tuple[int, Stage]]:
        """A pinned plan is for one size of many, so it is stored only where there are few."""
        plans, earlier = self.current[variant].plans, self.earlier.get(variant)
        stored = {} if earlier is None else earlier.tables.get(plans.settings.threads, {})
        planner, found = plans.planner.if_made, []
        for place, stages in ({} if planner is None else planner.stages()).items():
            new = [stage for stage in stages if stage.encoding not in self.record.written]
            if len(stored.get(place, ())) + len(new) > _MOST_WITH_PINS:
                new = [stage for stage in new if not stage.pinned_by]
            found += [(place, stage) for stage in new if _can_be_stored(stage)]
        return found

    def _plans(self, variant: Variant, executor: Executor) -> StoredPlans:
        """The numbering is taken after the stages were, so it knows all their places and slots."""
        earlier, request, add = self.earlier.get(variant), executor.request, self.segment.add
        graph = add(request.graph) if earlier is None else earlier.graph
        fallback = None if earlier is None else earlier.fallback_graph
        if fallback is None and isinstance(request.fallback_graph, Deferred):
            made = request.fallback_graph.if_made
            fallback = None if made is None else add(made)
        tables = {} if earlier is None else dict(earlier.tables)
        threads = executor.plans.settings.threads
        own = tables[threads] = dict(tables.get(threads, {}))
        for place, stage in self.stages[variant]:
            own[place] = [*own.get(place, ()), self._table(stage.encoding)]
        converters = [one.copy() for one in executor.feeds.converters]
        return StoredPlans(graph, fallback, add(executor.planner.numbering), tables, converters)

    def _table(self, table: Table) -> Table:
        python_steps = self.segment.add(table.python_steps(), is_hot=True)
        kernel_steps = self.segment.add(table.kernel_steps())
        return dataclasses.replace(table, python_steps=python_steps, kernel_steps=kernel_steps)

    def _new_weights(self) -> list[Any]:
        """What was derived from the constants of a stored graph, and so can be found again."""
        found = []
        for source, form, result in self.executors.engine.weights.of_arrays():
            made = [
                array for array in arrays_in(result) if array.size and not array.dtype.hasobject
            ]
            is_stored = all(map(self.segment.is_written, made))
            if not is_stored and self.segment.holds(source) and _pickles(form):
                found.append((source, form, result))
                for array in made:
                    self.segment.will_hold(array)
        return found


def _can_be_stored(stage: Stage) -> bool:
    symbols = [one for one in stage.encoding.referents if isinstance(one, str)]
    return all(map(is_lasting, symbols))


def _pickles(form: object) -> bool:
    try:
        return bool(pickle.loads(pickle.dumps(form)) == form)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False


def _kernels_in(contents: Contents) -> dict[str, ObjectCode]:
    """With all that they call."""
    waiting = list(contents.entry_points.values())
    for plans in contents.plans.values():
        waiting += [symbol for one in plans.converters for symbol in one.values() if symbol]
        for by_place in plans.tables.values():
            tables = [table for one in by_place.values() for table in one]
            waiting += [one for table in tables for one in table.referents if isinstance(one, str)]
    kernels: dict[str, ObjectCode] = {}
    while waiting:
        if (symbol := waiting.pop()) not in kernels:
            if not is_lasting(symbol):
                raise OSError("this package's source has changed under the process")
            kernels[symbol] = object_codes[symbol]
            waiting += filter(is_kernel, kernels[symbol].imports)
    return kernels


def _make_room(record: Progress, nbytes: int) -> None:
    folder, most = record.identity.folder, cap()
    if nbytes + (0 if record.archive is None else record.archive.end) > most:
        raise OSError("it is larger than DATAFLOW_CACHE_GIB allows")
    folder.keep_within(most - nbytes, MODEL_SUFFIX)
    if shutil.disk_usage(folder.path).free < nbytes + DISK_LEFT_FREE:
        raise OSError("it would leave the disk less than 1 GiB")


@contextmanager
def _appending(record: Progress) -> Iterator[IO[bytes]]:
    """One process at a time, and only to the very file that it knows. Nothing mapped is changed."""
    folder, archive = record.identity.folder, record.archive
    assert archive is not None
    lock = f"dataflow.{record.identity.key}{LOCK_SUFFIX}"
    for stale in folder.kept(LOCK_SUFFIX):
        if stale.last_used < time.time() - _STALE_LOCK_SECONDS:
            folder.delete(stale.name)
    folder.create(lock).close()
    try:
        with open(folder.path_of(record.identity.name), "r+b") as file:
            found = layout.read_index(file, record.identity.key)
            if found is None or found.headers != archive.headers:
                raise OSError("another process has written the prepared model meanwhile")
            yield file
    finally:
        folder.delete(lock)


def _finish(
    file: IO[bytes], record: Progress, segment: Segment, stop: int, kernels: dict[str, ObjectCode]
) -> Archive:
    """Writes the index, and then the header that makes the segment count."""
    earlier, start = record.archive, segment.start + layout.PAGE
    if earlier is None:
        assert record.sources is not None
        (digester, sources), data, headers = record.sources, [], []
    else:
        digester = Digester(earlier.index.checksum_symbol, earlier.index.checksum_keys)
        sources, data, headers = earlier.index.sources, earlier.index.data, earlier.headers
    blocks = map_privately(file.fileno(), stop)[start:]
    (digest,) = digests_of([digester.pieces_of_mapping(blocks, 0)])
    del blocks  # Windows renames no file that is mapped
    source_digest, stamps = installation.source_digest(), installation.stamps()
    if source_digest is None or stamps is None:
        raise OSError("this package's source has changed under the process")
    kernels = kernels | {digester.symbol: object_codes[digester.symbol]}
    data = [*data, Data(start, stop, segment.hot_bytes, digest)]
    checking = (source_digest, stamps, digester.keys, digester.symbol, sources)
    index = Index(*checking, kernels, data, segment.parts, segment.stream_count)
    pickled = pickle.dumps(index)
    file.seek(stop)  # Windows moves the position of a file that it maps
    file.write(pickled)
    file.flush()
    index_digest = layout.digest_of_index(record.identity.key, pickled)
    header = layout.HEADER.pack(layout.MARK, stop - start, len(pickled), index_digest)
    file.seek(segment.start)
    file.write(header)
    archive = Archive(
        index, [*headers, (segment.start, header)], layout.in_pages(stop + len(pickled))
    )
    archive.spans, archive.streams = segment.spans, segment.streams
    return archive
