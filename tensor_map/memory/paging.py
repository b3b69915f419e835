"""Memory for constants that can be given back to the system without losing them.

Once a weight is packed, its first form is seldom read again: by a pickle, a fetch, a NumPy step, or
a plan that needs another packing. So large constants are copied to a temporary file that has no
name, and mapped from there. `release` takes their pages out of the process. The arrays stay valid,
at the same addresses, and the system brings back whatever is read later.

The model's own file is never mapped, since its owner may overwrite it.

Weights may have been kept off the disk on purpose: decrypted into memory, or stored on an encrypted
volume. So only what was read from a disk is paged, and only to that disk, unless the user names a
folder.
"""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Iterable
from typing import IO, Any, Protocol

import numpy as np

from tensor_map.dtypes import UINT8, Array
from tensor_map.memory.allocation import aligned
from tensor_map.memory.pages import Mapping, give_back
from tensor_map.process.interruptions import reraise_interruption, suppress_own
from tensor_map.process.plain_thread import sheltered
from tensor_map.process.releasing import WeakMembers
from tensor_map.process.uninterrupted import imported, imported_here

#: In bytes. A smaller array is not worth paging, and neither are a model's first few large ones.
LEAST_PAGED = 1 << 14
_F_GET_SEALS = 1034  # Linux's number, which the `fcntl` of conda's Pythons does not name
_UNPAGED_ALLOWANCE = 4 << 20
_LEAST_SEGMENT = 16 << 20
DISK_LEFT_FREE = 1 << 30  # bytes, for whatever else the program writes
_CHUNK = 1 << 20  # what is copied at a time, so that it stays in the processor's cache


class Readable(Protocol):
    def readinto(self, buffer: Any, /) -> int: ...


class _Segment(Mapping):
    """One mapped file, which vanishes with the last array that lies in it."""

    def __init__(self, file: IO[bytes], capacity: int, family: WeakMembers[_Segment]) -> None:
        file.truncate(capacity)  # it takes no room until it is written
        super().__init__(file.fileno(), capacity)
        self.family = family  # the segments of the same `Pager`, this one included
        family.add(self)


class Pager:
    """Puts constants in pageable memory, or in ordinary memory where there is none to be had.

    It is for one thread and one `with` block: a forked process would share its files.

    `disk` is the device that all the constants came from. With None, nothing is paged.
    """

    def __init__(self, disk: int | None = None) -> None:
        self.disk = disk
        self._folders = [] if disk is None else _folders()
        self._family: WeakMembers[_Segment] = WeakMembers()
        self._open: tuple[IO[bytes], _Segment] | None = None
        self._end = 0  # of what the open segment holds
        self._total = 0

    def __enter__(self) -> Pager:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def note_source(self, disk: int | None) -> None:
        """Before constants are read from another file, or from memory, which is None."""
        if disk is None or (disk != self.disk and not _chosen_folder()):
            self.disk = None
            self._stop()

    def keep(self, array: Array) -> Array:
        """A read-only, pageable copy of a contiguous array, or else the array itself."""
        if array.dtype.hasobject or is_paged(array) or not self._is_worth_paging(array.nbytes):
            return array
        try:
            file, place = self._reserve(array.nbytes)
            _write(file, array.reshape(-1).view(UINT8))
        except OSError as error:
            reraise_interruption(error)
            self._stop()
            return array
        return place.view(array.dtype).reshape(array.shape)

    def read(self, source: Readable, nbytes: int) -> Array:
        """The next bytes of a file. If they are paged, they take none of the process's memory."""
        if not self._is_worth_paging(nbytes):
            return _filled(np.empty(nbytes, UINT8), source)
        try:
            file, place = self._reserve(nbytes)
        except OSError as error:
            reraise_interruption(error)
            self._stop()
            return _filled(np.empty(nbytes, UINT8), source)
        space = np.empty(min(nbytes, _CHUNK), UINT8)
        for start in range(0, nbytes, _CHUNK):
            chunk = _filled(space[: nbytes - start], source)
            try:
                _write(file, chunk)
            except OSError as error:  # the disk is full
                reraise_interruption(error)
                self._stop()
                rest = _filled(np.empty(nbytes - start - len(chunk), UINT8), source)
                return np.concatenate([place[:start], chunk, rest])
        return place

    def _is_worth_paging(self, nbytes: int) -> bool:
        if nbytes < LEAST_PAGED:
            return False
        self._total += nbytes
        return self._total > _UNPAGED_ALLOWANCE and bool(self._folders)

    def _reserve(self, nbytes: int) -> tuple[IO[bytes], Array]:
        """A file, at the position to write to, and the array that will show what is written."""
        start = aligned(self._end)
        if self._open is None or start + nbytes > self._open[1].nbytes:
            self._close()
            self._open, start = self._new_segment(max(nbytes, _LEAST_SEGMENT, self._total // 2)), 0
        file, segment = self._open
        file.seek(start)
        self._end = start + nbytes
        return file, np.asarray(segment)[start : self._end]

    def _new_segment(self, capacity: int) -> tuple[IO[bytes], _Segment]:
        file = _file_on_disk(self._folders, self.disk, capacity)
        try:
            return file, _Segment(file, capacity, self._family)
        except BaseException:
            file.close()
            raise

    def _stop(self) -> None:
        self._folders = []
        self._close()

    def _close(self) -> None:
        if self._open is not None:
            self._open[0].close()
            self._open = None


def disk_of(path: str | os.PathLike[str] | int) -> int | None:
    """The device of a file, by its path or descriptor. None if it is in memory, or may be."""
    if sys.platform != "linux":
        return None
    with suppress_own(OSError, ValueError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):  # opening a pipe would disturb it
            with open(path, "rb", buffering=0, closefd=not isinstance(path, int)) as file:
                return None if _is_in_memory(file) else status.st_dev
    return None


def is_paged(array: Array) -> bool:
    return _segment_of(array) is not None


def release(arrays: Iterable[Array]) -> None:
    """Give back the memory of those that are paged, and of all that was paged with them.

    It is safe at any time, even while another thread reads them: they are never written.
    """
    segments = {segment for segment in map(_segment_of, arrays) if segment is not None}
    for segment in {relative for one in segments for relative in one.family}:
        give_back(segment.address, segment.nbytes)


def _segment_of(array: Array) -> _Segment | None:
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    return base if isinstance(base, _Segment) else None


def means_off(choice: str) -> bool:
    """Of a setting that names a folder, where nobody who types one of these means a path."""
    return choice.strip().lower() in ("off", "0", "false", "no", "none")


def _chosen_folder() -> str | None:
    return os.environ.get("DATAFLOW_WEIGHTS_FOLDER")


def _folders() -> list[str | None]:
    """Where to try, in order. None is the usual temporary folder."""
    chosen = _chosen_folder()
    if chosen and means_off(chosen):
        return []
    return [chosen] if chosen else [None, "/var/tmp"]


def _file_on_disk(folders: Iterable[str | None], source: int | None, nbytes: int) -> IO[bytes]:
    make_file = sheltered(imported("tempfile").TemporaryFile)
    for folder in folders:
        with suppress_own(OSError):
            file: IO[bytes] = make_file(buffering=0, dir=folder)
            disk, space = disk_of(file.fileno()), os.fstatvfs(file.fileno())
            is_allowed = disk is not None and (disk == source or _chosen_folder())
            if is_allowed and space.f_bavail * space.f_frsize >= nbytes + DISK_LEFT_FREE:
                return file
            file.close()
    raise OSError("no temporary folder is on the model's disk and has room")


def _is_in_memory(file: IO[bytes]) -> bool:
    """Files of tmpfs and of `memfd_create`, and no others, can have seals. ramfs has no blocks."""
    if not os.fstatvfs(file.fileno()).f_blocks:
        return True
    try:
        imported_here("fcntl").fcntl(file, _F_GET_SEALS)
    except OSError as error:
        reraise_interruption(error)
        return False
    return True


def _write(file: IO[bytes], data: Array) -> None:
    rest = data.data
    while rest:
        rest = rest[file.write(rest) :]


def _filled(space: Array, source: Readable) -> Array:
    if source.readinto(space.data) != len(space):
        raise EOFError("it ends sooner than it did a moment ago")
    return space
