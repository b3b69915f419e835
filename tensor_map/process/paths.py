"""The functions of `os` that catch OSError, and so would swallow a handler's TimeoutError."""

from __future__ import annotations

import os

from tensor_map.process.plain_thread import sheltered

exists = sheltered(os.path.exists)
is_file = sheltered(os.path.isfile)
is_folder = sheltered(os.path.isdir)
make_folders = sheltered(os.makedirs)


@sheltered
def real_path_of(path: str | os.PathLike[str]) -> str:
    return os.path.realpath(path)
