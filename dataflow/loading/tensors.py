"""Stored tensors, as constant arrays."""

from __future__ import annotations

import math
from pathlib import Path

import ml_dtypes
import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from dataflow.loading.external import read_external_data
from tensor_map.dtypes import (
    BOOL,
    INT64,
    STRING,
    UINT8,
    Array,
    DType,
    dtype_from_code,
    dtype_name,
    is_float,
)
from tensor_map.errors import DataflowError, ModelError
from tensor_map.memory import check_memory
from tensor_map.specs import freeze


def read_tensor(proto: TensorProto, folder: Path | None, memory_limit: int) -> Array:
    return TensorReader(folder, memory_limit).dense(proto)


class TensorReader:
    """Reads one model's tensors, which together must fit in `memory_limit`."""

    def __init__(self, folder: Path | None, memory_limit: int) -> None:
        self.folder = folder
        self.memory_limit = memory_limit
        self.nbytes = 0
        self.set_apart: dict[str, bytes] = {}  # raw data that was read apart, by its tensor's name

    def dense(self, proto: TensorProto) -> Array:
        what = f"tensor {proto.name!r}" if proto.name else "a tensor"
        try:
            dtype, shape = dtype_from_code(proto.data_type), list(proto.dims)
            self._make_room(shape, dtype)
            return freeze(self._elements(proto, dtype, shape))
        except DataflowError as error:
            raise type(error)(f"{what}: {error}") from error
        except (ValueError, TypeError, IndexError, OverflowError) as error:
            raise ModelError(
                f"{what}: its data does not fit its type and shape, {dtype_name(dtype)}{shape}"
            ) from error

    def sparse(self, proto: SparseTensorProto) -> Array:
        try:
            values, indices = self.dense(proto.values), self.dense(proto.indices)
            shape = list(proto.dims)
            self._make_room(shape, values.dtype)
            return freeze(_scattered(values, indices, shape))
        except DataflowError as error:
            raise type(error)(f"sparse tensor {proto.values.name!r}: {error}") from error

    def _make_room(self, shape: list[int], dtype: DType) -> None:
        if any(size < 0 for size in shape):
            raise ModelError(f"its shape is {shape}")
        self.nbytes += math.prod(shape) * dtype.itemsize
        check_memory(self.nbytes, self.memory_limit, "with the tensors before it, it")

    def _elements(self, proto: TensorProto, dtype: DType, shape: list[int]) -> Array:
        apart = self.set_apart.pop(str(proto.name), None)
        if dtype == STRING:
            texts = (one.decode("utf-8", "surrogateescape") for one in proto.string_data)
            return np.fromiter(texts, STRING).reshape(shape)
        nbytes = -(-math.prod(shape) * _bits(dtype) // 8)
        if proto.data_location == TensorProto.EXTERNAL:
            data = read_external_data(proto, self.folder, nbytes)
        elif apart is not None or proto.HasField("raw_data"):
            data = proto.raw_data if apart is None else apart
        else:
            return _tidy(numpy_helper.to_array(proto), dtype)
        if len(data) != nbytes:
            raise ModelError(
                f"it holds {len(data)} bytes, but {dtype_name(dtype)}{shape} takes {nbytes} bytes"
            )
        if dtype.isbuiltin != 1:  # these may pack several to a byte
            packed = TensorProto(dims=shape, data_type=proto.data_type, raw_data=data)
            return numpy_helper.to_array(packed)
        return _tidy(np.frombuffer(data, dtype.newbyteorder("<")).reshape(shape), dtype)


def _bits(dtype: DType) -> int:
    if dtype.isbuiltin == 1:
        return 8 * dtype.itemsize
    return int((ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo)(dtype).bits)


def _tidy(array: Array, dtype: DType) -> Array:
    """In the machine's byte order, and with no bool other than 0 and 1."""
    if dtype == BOOL:
        return array.view(UINT8).astype(BOOL)
    return array.astype(dtype, copy=False).view(dtype)


def _scattered(values: Array, indices: Array, shape: list[int]) -> Array:
    count = values.size
    if values.ndim != 1 or indices.shape not in ((count,), (count, len(shape))):
        raise ModelError(f"it has {list(values.shape)} values for {list(indices.shape)} indices")
    try:
        dense = np.full(shape, "" if values.dtype == STRING else 0, values.dtype)
        coordinates = indices.astype(INT64, casting="safe").reshape(count, -1 if count else 1).T
        places = np.ravel_multi_index(
            tuple(coordinates), shape if indices.ndim == 2 and count else [dense.size or 1]
        )
        dense.reshape(-1)[places] = values
    except (ValueError, TypeError, IndexError) as error:
        raise ModelError(f"its indices do not fit its shape, {shape}") from error
    return dense
