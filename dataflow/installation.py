"""The source that this process runs, which is what kernels and prepared models are valid for."""

from __future__ import annotations

import functools
import os
import sys
import time
from collections.abc import Iterable

from tensor_map.process.interruptions import reraise_interruption
from tensor_map.process.uninterrupted import imported_here

ROOT = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_IMPORTED_AT = time.time_ns()
_PACKAGES = ("dataflow", "nodes", "tensor_map")
_checked: set[str] = set()  # the modules whose files had not changed, after they were imported


def own_path(path: str) -> str | None:
    """A file's path from the folder that holds our packages. None if it is in none of them."""
    parts = os.path.abspath(path).removeprefix(ROOT).split(os.sep)
    return "/".join(parts) if parts[0] in _PACKAGES else None


@functools.cache
def source_digest() -> str | None:
    """None if the source cannot be read, or may not be what was imported."""
    digest = imported_here("hashlib").sha256()
    try:
        for path in _source_files():
            with open(ROOT + path, "rb", buffering=0) as file:
                digest.update(f"\0{path}\0".encode() + file.read())
    except OSError as error:
        reraise_interruption(error)
        return None
    return str(digest.hexdigest()) if stamps() else None


def stamps() -> dict[str, int] | None:
    """When each file last changed, which is quicker to learn than its digest.

    None if one has been edited or upgraded under this process. An installer may back-date a file's
    mtime, but not its ctime. Windows has only the former.
    """
    times = _stamps_of(_source_files())
    return times if times and max(times.values()) < _IMPORTED_AT else None


def has_stamps(earlier: dict[str, int]) -> bool:
    """It lists no folder: nothing imports a new file until an old one changes too."""
    return _stamps_of(earlier) == earlier


def is_as_imported() -> bool:
    """Whether all that has been imported is the digest's source. Only an import can end that."""
    names = [name for name in sys.modules.keys() - _checked if name.startswith(_PACKAGES)]
    files = [getattr(sys.modules.get(name), "__file__", None) for name in names]
    times = _stamps_of(filter(None, (own_path(file) for file in files if file)))
    if times is None or max(times.values(), default=0) >= _IMPORTED_AT:
        return False
    _checked.update(names)
    return True


@functools.cache
def _source_files() -> list[str]:
    paths, folders = [], list(_PACKAGES)
    for folder in folders:
        for entry in os.scandir(ROOT + folder):
            if entry.name.endswith(".py"):
                paths.append(folder + os.sep + entry.name)
            elif entry.name != "__pycache__" and entry.is_dir():
                folders.append(folder + os.sep + entry.name)
    return sorted(paths)


def _stamps_of(paths: Iterable[str]) -> dict[str, int] | None:
    field = "st_mtime_ns" if sys.platform == "win32" else "st_ctime_ns"
    try:
        return {path: getattr(os.stat(ROOT + path), field) for path in paths}
    except OSError as error:
        reraise_interruption(error)
        return None
