"""Finds and parses the bytes of a model."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError
from onnx import ModelProto

from dataflow.loading.external import ExternalData
from dataflow.loading.weights import read_apart
from dataflow.sources import Source, SuppliedModel
from tensor_map.dtypes import Array
from tensor_map.errors import ModelError
from tensor_map.memory.allocation import format_bytes
from tensor_map.memory.paging import Pager, disk_of
from tensor_map.process.interruptions import reraise_interruption
from tensor_map.process.paths import is_file, is_folder, real_path_of
from tensor_map.process.plain_thread import sheltered

_LARGEST_FILE = (1 << 31) - 1  # protobuf's own limit
_SMALL_FILE = 1 << 20
_BLANK = rb"(\xef\xbb\xbf)?\s*"
_EXPORT = "not an ONNX model: export it to ONNX"
_IMPOSTORS = (
    (_BLANK + rb"version https://git-lfs", "a Git LFS pointer, not the model: run `git lfs pull`"),
    (_BLANK + rb"<[!?a-zA-Z]", "a web page (HTML), not an ONNX model: download the raw file"),
    (_BLANK + rb'\{\s*"', "JSON, not an ONNX model"),
    (rb"PK\x03\x04", f"a zip archive, such as a PyTorch checkpoint, {_EXPORT}"),
    (rb"\x80[\x02-\x05]", f"a pickle, such as a PyTorch checkpoint, {_EXPORT}"),
    (rb'.{4}\0{4}\{"', f"a safetensors file, {_EXPORT}"),
    (rb"GGUF", f"a GGUF file, {_EXPORT}"),
    (rb"\x89HDF", f"an HDF5 file, such as Keras saves, {_EXPORT}"),
    (rb".{4}TFL3", f"a TensorFlow Lite file, {_EXPORT}"),
    (rb".{4}ORTM", "in onnxruntime's own format: load the .onnx file that it was made from"),
    (rb"\x1f\x8b", "compressed with gzip, not an ONNX model: unpack it"),
    (rb"\0{16}", "filled with zeros, as an incomplete download can be, not an ONNX model"),
)


class Parsed(NamedTuple):
    proto: ModelProto
    #: The bytes that `proto` was parsed from, if it was.
    data: bytes | None = None
    external: ExternalData = ExternalData()  # it finds nothing, and so remembers nothing
    #: By name, the raw data of the initializers that `proto` holds without it.
    weights: Mapping[str, Array] = {}


def disk_of_source(source: Source) -> int | None:
    """The device that the model lies on. None if any of it is given in memory."""
    if isinstance(source, SuppliedModel):
        return None if source.initializers or source.files else disk_of_source(source.model)
    return disk_of(source) if isinstance(source, str | os.PathLike) else None


def read_proto(source: Source, pager: Pager) -> Parsed:
    if isinstance(source, SuppliedModel):
        parsed = read_proto(source.model, pager)
        folder = Path(real_path_of(source.folder)) if source.folder else parsed.external.folder
        external = ExternalData(folder, source.files, parsed.external.real_folder)
        return parsed._replace(external=external)
    if isinstance(source, ModelProto):
        if not source.HasField("graph"):
            raise ModelError("the model has no graph")
        return Parsed(source)
    if isinstance(source, bytes | bytearray | memoryview):
        data = bytes(source)
        return _read(io.BytesIO(data), len(data), "the model", pager)
    if not isinstance(source, str | os.PathLike):
        raise ModelError(f"a model is a path, bytes or a ModelProto, not {type(source).__name__}")
    path = Path(os.fsdecode(source))
    what = repr(str(path))
    if is_folder(path):
        raise ModelError(f"cannot read {what}, which is a directory: {advice_for_folder(path)}")
    try:
        with path.open("rb") as file:
            parsed = _read(file, path.stat().st_size, what, pager)
        target = Path(real_path_of(path))  # of a file that has no name, it is no file
        real_folder = target.parent if is_file(target) else None
        folder = Path(real_path_of(path.parent))
        return parsed._replace(external=ExternalData(folder, {}, real_folder))
    except (OSError, ValueError) as error:
        reraise_interruption(error)
        raise ModelError(f"cannot read {what}: {getattr(error, 'strerror', error)}") from error


@sheltered
def advice_for_folder(folder: Path) -> str:
    """For one who looked for a model in it, and found none."""
    if models := [*sorted(folder.glob("*.onnx")), *sorted(folder.glob("onnx/*.onnx"))]:
        return (
            f"name one of its models, such as {str(min(models, key=lambda one: len(one.name)))!r}"
        )
    if any(folder.glob("*.safetensors")) or any(folder.glob("pytorch_model*.bin")):
        export = f"optimum-cli export onnx --model {str(folder)!r} --task TASK OUTPUT"
        return f"export its PyTorch weights to ONNX first, as by `{export}`"
    return "there is no .onnx file in it, so name the model's file, or export the model to ONNX"


def _read(file: io.BufferedIOBase, size: int, what: str, pager: Pager) -> Parsed:
    if size > _LARGEST_FILE:
        too_large = f"is {format_bytes(size)}, but an ONNX file holds at most 2 GiB"
        raise _refusal(file.read(256), what, too_large)
    if size > _SMALL_FILE:
        if apart := read_apart(file, size, pager):
            data, weights = apart
            return Parsed(_parse(data, what), data, weights=weights)
        file.seek(0)
    data = file.read()
    return Parsed(_parse(data, what), data)


def _parse(data: bytes, what: str) -> ModelProto:
    if not data:
        raise ModelError(f"{what} is empty (0 bytes)")
    try:
        proto = ModelProto.FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        if "depth" in str(error).lower():
            raise _refusal(data, what, "has subgraphs or types that nest too deep") from None
        cause = "cannot be parsed: it is cut off (truncated), corrupt, or not an ONNX model"
        raise _refusal(data, what, cause) from None
    if not proto.HasField("graph"):
        raise _refusal(data, what, "has no graph: it is cut off (truncated), or not an ONNX model")
    return proto


def _refusal(data: bytes, what: str, otherwise: str) -> ModelError:
    for pattern, verdict in _IMPOSTORS:
        if re.match(pattern, data[:256], re.DOTALL):
            return ModelError(f"{what} is {verdict}")
    return ModelError(f"{what} {otherwise}")
