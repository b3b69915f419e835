"""Tensors that are stored in files beside the model, or in files that a caller supplies."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from dataflow.sources import Bytes
from tensor_map.dtypes import UINT8, Array
from tensor_map.errors import ModelError
from tensor_map.memory.paging import Pager, disk_of
from tensor_map.process.interruptions import reraise_interruption
from tensor_map.process.paths import is_file, real_path_of


class DataFile(NamedTuple):
    real_path: str
    status: os.stat_result  # from before it was first read


class ExternalData:
    """Where a model's external data is to be found, while it is loaded.

    `folder` is the model's own, or the one given for it, with its links resolved. `files` holds
    the contents of files, by the location that the model gives. They go before the folder.
    Where the model is a link, `real_folder` is that of its target, to which data may link too.
    """

    def __init__(
        self,
        folder: Path | None = None,
        files: Mapping[str, Bytes] | None = None,
        real_folder: Path | None = None,
    ) -> None:
        self.folder = folder
        self.real_folder = real_folder
        self._files = {os.path.normpath(name): data for name, data in (files or {}).items()}
        self._paths: dict[str, Path] = {}  # by location; most tensors share one
        self.data_files: dict[str, DataFile] = {}

    def read(self, proto: TensorProto, nbytes: int, pager: Pager) -> Array:
        """A copy of the tensor's bytes."""
        fields = {entry.key: str(entry.value) for entry in proto.external_data}
        location = fields.get("location", "")
        offset, length = _count(fields, "offset"), _count(fields, "length") or nbytes
        if length != nbytes:
            raise ModelError(
                f"its external data is {length} bytes long, but it takes {nbytes} bytes"
            )
        what = f"its external data file {location!r}"
        try:
            if (content := self._files.get(os.path.normpath(location))) is not None:
                given = np.frombuffer(content, UINT8)
                _check_size(what, len(given), offset + nbytes)
                return given[offset : offset + nbytes].copy()
            if location not in self._paths:
                self._paths[location] = self._path(location, what)
                pager.note_source(disk_of(self._paths[location]))
            with self._paths[location].open("rb") as file:
                if file.read(23) == b"version https://git-lfs":
                    raise ModelError(f"{what} is a Git LFS pointer: run `git lfs pull`")
                _check_size(what, file.seek(0, os.SEEK_END), offset + nbytes)
                file.seek(offset)
                return pager.read(file, nbytes)
        except (OSError, ValueError, TypeError, EOFError) as error:
            reraise_interruption(error)
            cause = getattr(error, "strerror", error)
            raise ModelError(f"{what} cannot be read: {cause}") from error

    def _path(self, location: str, what: str) -> Path:
        if self.folder is None:
            raise ModelError(
                f"{what} cannot be found from memory: load the model from its path, "
                "or give the file's contents or folder in the session's options"
            )
        path = _confined(location, self.folder, self.real_folder or self.folder)
        if path is None:
            raise ModelError(f"{what} lies outside the model's folder")
        if not is_file(path):
            raise ModelError(f"{what} is missing from {str(self.folder)!r}")
        found = DataFile(str(path), path.stat())
        self.data_files.setdefault(os.path.normpath(self.folder / location), found)
        return path


def _check_size(what: str, size: int, needed: int) -> None:
    if size < needed:
        raise ModelError(f"{what} is cut off: it has {size} bytes of {needed}")


def _count(fields: dict[str, str], key: str) -> int:
    text = fields.get(key, "").strip() or "0"
    if not text.isdecimal() or len(text) > 20:
        raise ModelError(f"the {key} of its external data is {text!r}")
    return int(text)


def _confined(location: str, folder: Path, real_folder: Path) -> Path | None:
    """The real file, unless the name leads out of the folder, or a link out of both."""
    path = Path(os.path.normpath(folder / location))
    if not path.is_relative_to(folder):
        return None
    target = Path(real_path_of(path))
    is_inside = target.is_relative_to(folder) or target.is_relative_to(real_folder)
    return target if is_inside or _is_cached_blob(target, folder) else None


def _is_cached_blob(target: Path, folder: Path) -> bool:
    """A Hugging Face snapshot links to its repository's blobs, or to those the cache shares."""
    for snapshots in folder.parents:
        if snapshots.name == "snapshots":
            repository = snapshots.parent
            if target.parent == repository / "blobs":
                return True
            if "--" in repository.name and target.parent.parent == repository.parent / "blobs":
                return True
    return False
