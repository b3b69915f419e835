"""Compiled kernels on disk, one file each. Whatever goes wrong here costs only a compile.

A file is a checksum of its name and contents, a line of the symbols that the code imports, and an
object file. It is code that we execute, so one that another user could have written is never read.
"""

from __future__ import annotations

import functools
import hashlib
import logging
import os
import stat
import sys
import time
from contextlib import suppress
from typing import NamedTuple

from dataflow import installation

MOST_BYTES = 32 << 20
_SUFFIX = ".kernel"
_CHECKSUM_BYTES = 32
_BLOCK_BYTES = 4096  # the least that a file takes of a disk
_DAY = 24 * 60 * 60  # how closely a file's time follows its last use, in seconds
_BINARY = getattr(os, "O_BINARY", 0)
_READING = os.O_RDONLY | _BINARY | getattr(os, "O_NONBLOCK", 0)  # a pipe must not hang us
_CREATING = os.O_WRONLY | _BINARY | os.O_CREAT | os.O_EXCL


class ObjectCode(NamedTuple):
    imports: list[str]
    object_file: bytes


class KernelCache:
    def __init__(self, folder: str, most_bytes: int = MOST_BYTES) -> None:
        self.folder = folder
        self.most_bytes = most_bytes
        self._room = 0  # bytes that may be written before the folder is measured again
        self._has_warned = False

    def read(self, symbol: str) -> ObjectCode | None:
        path = self._path(symbol)
        try:
            if not self._is_folder_private():
                return None
            with open(path, "rb", opener=lambda path, _: os.open(path, _READING)) as file:
                status = os.fstat(file.fileno())  # of what was opened, which cannot be swapped
                if not stat.S_ISREG(status.st_mode) or not _is_private(status):
                    return None
                checksum, contents = file.read(_CHECKSUM_BYTES), file.read(self.most_bytes)
        except OSError:
            return None
        if checksum != _checksum(symbol, contents):
            return None
        if status.st_mtime < time.time() - _DAY:
            with suppress(OSError):
                os.utime(path)
        imports, _, object_file = contents.partition(b"\n")
        return ObjectCode(imports.decode().split(), object_file)

    def write(self, symbol: str, code: ObjectCode) -> None:
        contents = " ".join(code.imports).encode() + b"\n" + code.object_file
        partial = self._path(f"dataflow.partial.{os.urandom(8).hex()}")
        try:
            os.makedirs(self.folder, mode=0o700, exist_ok=True)
            if not self._is_folder_private() or not installation.is_unchanged():
                return
            self._make_room(_CHECKSUM_BYTES + len(contents) + _BLOCK_BYTES)
            with open(os.open(partial, _CREATING, 0o600), "wb") as file:
                file.write(_checksum(symbol, contents) + contents)
            os.replace(partial, self._path(symbol))
        except OSError:
            with suppress(OSError):
                os.unlink(partial)

    def _path(self, symbol: str) -> str:
        return os.path.join(self.folder, symbol + _SUFFIX)

    def _is_folder_private(self) -> bool:
        if _is_private(os.stat(self.folder)):
            return True
        if not self._has_warned:
            self._has_warned = True
            logging.getLogger("dataflow").warning(
                "dataflow keeps no kernels in %s, because other users can write there", self.folder
            )
        return False

    def _make_room(self, nbytes: int) -> None:
        """Deletes the files used longest ago, until an eighth of the cap is free."""
        if nbytes > self._room:
            self._room = self.most_bytes // 8
            total = self._room
            for _, size, path in sorted(self._files(), reverse=True):
                total += size + _BLOCK_BYTES
                if total > self.most_bytes:
                    with suppress(OSError):
                        os.unlink(path)
        self._room -= nbytes

    def _files(self) -> list[tuple[float, int, str]]:
        """The time, size and path of each of our files. The folder may also hold others."""
        files = []
        for name in os.listdir(self.folder):
            if name.startswith("dataflow.") and name.endswith(_SUFFIX):
                path = os.path.join(self.folder, name)
                with suppress(OSError):  # another process has deleted it
                    status = os.stat(path)
                    files.append((status.st_mtime, status.st_size, path))
        return files


def chosen_cache() -> KernelCache | None:
    """The one that `DATAFLOW_CACHE` names, or else the user's."""
    return _cache_for(os.environ.get("DATAFLOW_CACHE", ""))


@functools.cache
def _cache_for(choice: str) -> KernelCache | None:
    if choice.lower() == "off":
        return None
    try:
        folder = os.path.expanduser(choice) or _user_folder()
        has_no_home = folder.startswith("~")
        return None if has_no_home else KernelCache(os.path.abspath(folder))
    except (ImportError, OSError, RuntimeError):
        return None


def _user_folder() -> str:
    import platformdirs  # here, where it is sheltered and needed

    return platformdirs.user_cache_dir("onnx-dataflow", appauthor=False)


def _is_private(status: os.stat_result) -> bool:
    """Root is trusted, so that an image can be filled by root and run by another user."""
    if sys.platform == "win32":  # its access lists do not show in a mode
        return True
    others_can_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return status.st_uid in (os.geteuid(), 0) and not others_can_write


def _checksum(symbol: str, contents: bytes) -> bytes:
    return hashlib.sha256(symbol.encode() + b"\n" + contents).digest()
