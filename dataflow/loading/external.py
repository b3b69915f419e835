"""Tensors that are stored in files beside the model, and nowhere else."""

from __future__ import annotations

import os
from pathlib import Path

from onnx import TensorProto

from tensor_map.errors import ModelError


def read_external_data(proto: TensorProto, folder: Path | None, nbytes: int) -> bytes:
    """`folder` is the model's, with its links resolved."""
    fields = {entry.key: str(entry.value) for entry in proto.external_data}
    location = fields.get("location", "")
    what = f"its external data file {location!r}"
    if folder is None:
        raise ModelError(f"{what} cannot be found from memory: load the model from its path")
    offset, length = _count(fields, "offset"), _count(fields, "length") or nbytes
    if length != nbytes:
        raise ModelError(f"its external data is {length} bytes long, but it takes {nbytes} bytes")
    try:
        path = _confined(location, folder)
        if path is None:
            raise ModelError(f"{what} lies outside the model's folder")
        if not path.is_file():
            raise ModelError(f"{what} is missing from {str(folder)!r}")
        with path.open("rb") as file:
            if file.read(23) == b"version https://git-lfs":
                raise ModelError(f"{what} is a Git LFS pointer: run `git lfs pull`")
            if (size := file.seek(0, os.SEEK_END)) < offset + nbytes:
                raise ModelError(f"{what} is cut off: it has {size} bytes of {offset + nbytes}")
            file.seek(offset)
            return file.read(nbytes)
    except (OSError, ValueError) as error:
        raise ModelError(f"{what} cannot be read: {getattr(error, 'strerror', error)}") from error


def _count(fields: dict[str, str], key: str) -> int:
    text = fields.get(key, "").strip() or "0"
    if not text.isdecimal() or len(text) > 20:
        raise ModelError(f"the {key} of its external data is {text!r}")
    return int(text)


def _confined(location: str, folder: Path) -> Path | None:
    """The real file, unless the name or a link leads out of the folder."""
    path = Path(os.path.normpath(folder / location))
    if not path.is_relative_to(folder):
        return None
    target = Path(os.path.realpath(path))
    return target if target.is_relative_to(folder) or _is_cached_blob(target, folder) else None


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
