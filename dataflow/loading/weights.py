"""Reads a large file's weights straight into their own memory.

Through protobuf each would be copied three times, and the process would hold all three at once.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto

_PATH_TO_WEIGHTS = (
    ModelProto.GRAPH_FIELD_NUMBER,
    GraphProto.INITIALIZER_FIELD_NUMBER,
    TensorProto.RAW_DATA_FIELD_NUMBER,
)
_LARGE = 1 << 16  # bytes
_VARINT, _SIZED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}  # protobuf's wire types


def read_apart(file: BinaryIO, size: int) -> tuple[bytes, dict[str, bytes]] | None:
    """The model without its large initializers' raw data, and that data by name.

    None for a file that is in any way unusual, which is for protobuf to judge.
    """
    weights: dict[str, bytes] = {}
    try:
        return _message(file, size, 0, weights), weights
    except (ValueError, LookupError, DecodeError):
        return None


def _message(file: BinaryIO, end: int, level: int, weights: dict[str, bytes]) -> bytes:
    kept: list[bytes] = []
    raw_data = None
    for tag, length in _fields(file, end):
        is_on_path = tag == _PATH_TO_WEIGHTS[level] << 3 | _SIZED
        if is_on_path and level == len(_PATH_TO_WEIGHTS) - 1:
            raw_data = file.read(length)
            continue
        if is_on_path and length >= _LARGE:
            content = _message(file, file.tell() + length, level + 1, weights)
        else:
            content = _encoded(_varint(file)) if tag & 7 == _VARINT else file.read(length)
        kept += (_encoded(tag), _encoded(len(content)) if tag & 7 == _SIZED else b"", content)
    data = b"".join(kept)
    if raw_data is not None:
        name = str(TensorProto.FromString(data).name)
        if weights.setdefault(name, raw_data) is not raw_data:
            raise ValueError("two initializers have one name")
    return data


def _fields(file: BinaryIO, end: int) -> Iterator[tuple[int, int]]:
    """Each field's tag and length, with the file at its content."""
    while file.tell() < end:
        tag = _varint(file)
        kind = tag & 7
        length = _varint(file) if kind == _SIZED else 0 if kind == _VARINT else _FIXED_SIZES[kind]
        if file.tell() + length > end:
            break
        yield tag, length
    else:
        if file.tell() == end:
            return
    raise ValueError("a field runs past the end of its message")


def _varint(file: BinaryIO) -> int:
    number = 0
    for shift in range(0, 70, 7):
        byte = file.read(1)[0]
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number
    raise ValueError("a number is too long")


def _encoded(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])
