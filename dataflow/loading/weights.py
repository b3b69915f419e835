"""Reads a large file's weights straight into their own memory.

Through protobuf each would be copied three times, and the process would hold all three at once.
"""

from __future__ import annotations

from collections.abc import Iterator
from io import SEEK_CUR, BufferedIOBase

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto

from tensor_map.dtypes import Array
from tensor_map.memory.paging import LEAST_PAGED, Pager
from tensor_map.process.interruptions import reraise_interruption

_VARINT, _SIZED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}  # protobuf's wire types
_TAGS_TO_WEIGHTS = tuple(
    number << 3 | _SIZED
    for number in (
        ModelProto.GRAPH_FIELD_NUMBER,
        GraphProto.INITIALIZER_FIELD_NUMBER,
        TensorProto.RAW_DATA_FIELD_NUMBER,
    )
)


def read_apart(
    file: BufferedIOBase, size: int, pager: Pager
) -> tuple[bytes, dict[str, Array]] | None:
    """The model without its large initializers' raw data, and those bytes by name.

    None for a file that is in any way unusual, which is for protobuf to judge.
    """
    weights: dict[str, Array] = {}
    try:
        return _message(file, size, _TAGS_TO_WEIGHTS, pager, weights), weights
    except (ValueError, LookupError, EOFError, DecodeError) as error:
        reraise_interruption(error)
        return None


def _message(
    file: BufferedIOBase, end: int, path: tuple[int, ...], pager: Pager, weights: dict[str, Array]
) -> bytes:
    """The message from here to `end`, less the data to which the tags of `path` lead."""
    kept: list[bytes] = []
    raw_data = None
    copied_to = file.tell()
    for start, content, length in list(_large_fields(file, end, path[0])):
        file.seek(copied_to)
        kept.append(file.read(start - copied_to))
        file.seek(content)
        copied_to = content + length
        if path[1:]:
            inner = _message(file, copied_to, path[1:], pager, weights)
            kept += (_encoded(path[0]), _encoded(len(inner)), inner)
        else:
            raw_data = pager.read(file, length)
    file.seek(copied_to)
    data = b"".join([*kept, file.read(end - copied_to)])
    if raw_data is not None:
        tensor = TensorProto.FromString(data)
        if tensor.HasField("raw_data") or str(tensor.name) in weights:
            raise ValueError("an initializer or its data is given twice")
        weights[str(tensor.name)] = raw_data
    return data


def _large_fields(file: BufferedIOBase, end: int, wanted: int) -> Iterator[tuple[int, int, int]]:
    """For each with the wanted tag: its start, its content's start, and its content's length."""
    start = file.tell()
    while start < end:
        tag = _varint(file)
        kind = tag & 7
        if kind == _VARINT:
            _varint(file)
        length = _varint(file) if kind == _SIZED else 0 if kind == _VARINT else _FIXED_SIZES[kind]
        if length > end - start:
            break
        following = file.seek(length, SEEK_CUR)
        if tag == wanted and length >= LEAST_PAGED:
            yield start, following - length, length
        start = following
    if start != end:
        raise ValueError("a field runs past the end of its message")


def _varint(file: BufferedIOBase) -> int:
    number = shift = 0
    while (byte := file.read(1)[0]) >= 0x80:
        number |= (byte & 0x7F) << shift
        shift += 7
        if shift >= 70:
            raise ValueError("a number is too long")
    return number | byte << shift


def _encoded(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])
