"""Finds and parses the bytes of a model."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TypeAlias

from google.protobuf.message import DecodeError
from onnx import ModelProto

from tensor_map.errors import ModelError

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto

_IMPOSTORS = (
    (b"version https://git-lfs", "a Git LFS pointer, not the model: run `git lfs pull`"),
    (b"<!doctype", "a web page, not an ONNX model: download the raw file"),
    (b"<html", "a web page, not an ONNX model: download the raw file"),
    (b"pk\x03\x04", "a zip archive, such as a PyTorch checkpoint, not an ONNX model: export it"),
    (b"\x80\x02", "a pickle, such as a PyTorch checkpoint, not an ONNX model: export it"),
)


def read_proto(source: Source) -> tuple[ModelProto, Path | None]:
    """The model, and the folder that holds its external data if it came from a file."""
    if isinstance(source, ModelProto):
        return _checked(source, "the model"), None
    if isinstance(source, bytes | bytearray | memoryview):
        return _parse(bytes(source), "the model"), None
    if not isinstance(source, str | os.PathLike):
        raise ModelError(f"a model is a path, bytes or a ModelProto, not {type(source).__name__}")
    path = Path(source)
    try:
        data = path.read_bytes()
    except (OSError, ValueError) as error:
        raise ModelError(
            f"cannot read {str(path)!r}: {getattr(error, 'strerror', error)}"
        ) from error
    return _parse(data, repr(str(path))), path.absolute().parent


def _parse(data: bytes, what: str) -> ModelProto:
    if not data:
        raise ModelError(f"{what} is empty (0 bytes)")
    for start, verdict in _IMPOSTORS:
        if data[:200].lstrip().lower().startswith(start):
            raise ModelError(f"{what} is {verdict}")
    try:
        return _checked(ModelProto.FromString(data), what)
    except DecodeError:
        raise ModelError(f"{what} cannot be parsed: it is cut off, or not an ONNX model") from None


def _checked(proto: ModelProto, what: str) -> ModelProto:
    if not proto.HasField("graph"):
        raise ModelError(f"{what} has no graph: it is cut off, or not an ONNX model")
    return proto
