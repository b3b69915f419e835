"""The folder that keeps compiled kernels and prepared models. Any fault here costs only time.

Its files are code that we execute, so one that another user could have written is never read.
"""

from __future__ import annotations

import functools
import io
import os
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tensor_map.memory.paging import means_off
from tensor_map.process.interruptions import reraise_interruption, suppress_own
from tensor_map.process.paths import is_folder, make_folders
from tensor_map.process.uninterrupted import imported

BLOCK_BYTES = 4096  # the least that a file takes of a disk
_PREFIX = "dataflow."  # the folder may also hold files of others
_MINUTE = 60  # how closely a file's time follows its last use, in seconds
_BINARY = getattr(os, "O_BINARY", 0)
_READING = os.O_RDONLY | _BINARY | getattr(os, "O_NONBLOCK", 0)  # a pipe must not hang us
_CREATING = os.O_RDWR | _BINARY | os.O_CREAT | os.O_EXCL


class Kept(NamedTuple):
    last_used: float
    nbytes: int
    name: str


class CacheFolder:
    """It `is_chosen` where the user has named it."""

    def __init__(self, path: str, is_chosen: bool = True) -> None:
        self.path = path
        self.is_chosen = is_chosen
        self._has_warned = False

    def path_of(self, name: str) -> str:
        return os.path.join(self.path, name)

    def open(self, name: str, is_a_use: bool = True) -> io.FileIO:
        """To read. Raises OSError unless it is a file that only this user or root can write."""
        self._require_private()
        file = io.FileIO(self.path_of(name), opener=lambda path, _: os.open(path, _READING))
        status = os.fstat(file.fileno())  # of what was opened, which cannot be swapped
        if not stat.S_ISREG(status.st_mode) or not _is_private(status):
            file.close()
            raise PermissionError(f"{name} is not private")
        if is_a_use and status.st_mtime < time.time() - _MINUTE:
            with suppress_own(OSError):
                os.utime(self.path_of(name))
        return file

    def prepare(self) -> None:
        """Raises OSError unless it is there and private."""
        make_folders(self.path, mode=0o700, exist_ok=True)
        self._require_private()

    def create(self, name: str) -> io.BufferedRandom:
        """A new file, which its owner alone can read."""
        self.prepare()
        return open(os.open(self.path_of(name), _CREATING, 0o600), "r+b")

    @contextmanager
    def replacing(self, name: str) -> Iterator[io.BufferedRandom]:
        """Readers see the old file until the new one is whole."""
        partial = f"{_PREFIX}partial.{os.urandom(8).hex()}{os.path.splitext(name)[1]}"
        try:
            with self.create(partial) as file:
                yield file
            os.replace(self.path_of(partial), self.path_of(name))
        except BaseException:
            self.delete(partial)
            raise

    def delete(self, name: str) -> None:
        with suppress_own(OSError):
            os.unlink(self.path_of(name))

    def kept(self, *suffixes: str) -> list[Kept]:
        """Our files with these endings, from the one used last."""
        files = []
        for name in os.listdir(self.path) if is_folder(self.path) else ():
            if name.startswith(_PREFIX) and name.endswith(suffixes):
                with suppress_own(OSError):  # another process has deleted it
                    status = os.stat(self.path_of(name))
                    files.append(Kept(status.st_mtime, status.st_size, name))
        return sorted(files, reverse=True)

    def keep_within(self, nbytes: int, *suffixes: str) -> None:
        """Deletes the files with these endings that were used longest ago."""
        for file in self.kept(*suffixes):
            nbytes -= file.nbytes + BLOCK_BYTES
            if nbytes < 0:
                self.delete(file.name)

    def _require_private(self) -> None:
        if _is_private(os.stat(self.path)):
            return
        if not self._has_warned:
            self._has_warned = True
            imported("logging").getLogger("dataflow").warning(
                "dataflow keeps nothing in %s, because other users can write there", self.path
            )
        raise PermissionError(f"other users can write in {self.path}")


def chosen_folder() -> CacheFolder | None:
    """The one that `DATAFLOW_CACHE` names, or else the user's."""
    return _folder_for(os.environ.get("DATAFLOW_CACHE", ""))


@functools.cache
def _folder_for(choice: str) -> CacheFolder | None:
    if means_off(choice):
        return None
    try:
        path = os.path.expanduser(choice) or _user_folder()
        has_no_home = path.startswith("~")
        return None if has_no_home else CacheFolder(os.path.abspath(path), bool(choice))
    except (ImportError, OSError, RuntimeError) as error:
        reraise_interruption(error)
        return None


def _user_folder() -> str:
    if sys.platform == "linux":  # where importing platformdirs would be much of a short start
        base = os.environ.get("XDG_CACHE_HOME", "").strip() or os.path.expanduser("~/.cache")
        return os.path.join(base, "onnx-dataflow")
    return str(imported("platformdirs").user_cache_dir("onnx-dataflow", appauthor=False))


def _is_private(status: os.stat_result) -> bool:
    """Root is trusted, so that an image can be filled by root and run by another user."""
    if sys.platform == "win32":  # its access lists do not show in a mode
        return True
    others_can_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return status.st_uid in (os.geteuid(), 0) and not others_can_write
