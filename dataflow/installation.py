"""The source that this process runs, which is what compiled kernels are valid for."""

from __future__ import annotations

import functools
import hashlib
import os
import sys
import time

_IMPORTED_AT = time.time_ns()
_ROOT = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_PACKAGES = ("dataflow", "nodes", "tensor_map")


def own_path(path: str) -> str | None:
    """A file's path from the folder that holds our packages. None if it is in none of them."""
    parts = os.path.abspath(path).removeprefix(_ROOT).split(os.sep)
    return "/".join(parts) if parts[0] in _PACKAGES else None


@functools.cache
def source_digest() -> str | None:
    """None if the source cannot be read, or may not be what was imported."""
    digest = hashlib.sha256()
    try:
        for path in _source_files():
            with open(_ROOT + path, "rb", buffering=0) as file:
                digest.update(f"\0{path}\0".encode() + file.read())
    except OSError:
        return None
    return digest.hexdigest() if is_unchanged() else None


def is_unchanged() -> bool:
    """Whether no file has been edited or upgraded under this process."""
    try:
        statuses = [os.stat(_ROOT + path) for path in _source_files()]
    except OSError:
        return False
    # An installer may back-date a file's mtime, but not its ctime. Windows has only the former.
    times = [one.st_mtime_ns if sys.platform == "win32" else one.st_ctime_ns for one in statuses]
    return bool(times) and max(times) < _IMPORTED_AT


@functools.cache
def _source_files() -> list[str]:
    paths: list[str] = []
    for package in _PACKAGES:
        for folder, folders, names in os.walk(_ROOT + package):
            folders[:] = [name for name in folders if name != "__pycache__"]
            inside = folder.removeprefix(_ROOT)
            paths += [os.path.join(inside, name) for name in names if name.endswith(".py")]
    return sorted(paths)
