"""Stored tensors, as constant arrays."""

from __future__ import annotations

import math
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from dataflow.loading.external import ExternalData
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
from tensor_map.memory.allocation import check_memory
from tensor_map.memory.paging import Pager, release
from tensor_map.process.interruptions import reraise_interruption
from tensor_map.sizes.dimensions import ceiling_divide
from tensor_map.sizes.specs import freeze


def read_tensor(proto: TensorProto, folder: Path | None, memory_limit: int) -> Array:
    return TensorReader(memory_limit, ExternalData(folder)).dense(proto)


class TensorReader:
    """Reads one model's tensors, which together must fit in `memory_limit`."""

    def __init__(
        self, memory_limit: int, external: ExternalData | None = None, pager: Pager | None = None
    ) -> None:
        self.memory_limit = memory_limit
        self.external = external or ExternalData()
        self.pager = pager or Pager()
        self.nbytes = 0

    def dense(
        self, proto: TensorProto, raw_data: Array | None = None, supplied: Array | None = None
    ) -> Array:
        """`raw_data` is the tensor's own, if it was read apart. `supplied` replaces its value."""
        try:
            dtype, shape = dtype_from_code(proto.data_type), list(proto.dims)
            self._make_room(shape, dtype)
            if supplied is not None:
                return freeze(as_declared(supplied, dtype, shape).copy())
            return freeze(self._elements(proto, raw_data, dtype, shape))
        except DataflowError as error:
            raise type(error)(f"{_label(proto)}: {error}") from error
        except (ValueError, TypeError, IndexError, OverflowError) as error:
            reraise_interruption(error)
            raise ModelError(
                f"{_label(proto)}: its data does not fit its type and shape, "
                f"{dtype_name(dtype)}{shape}"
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

    def _elements(
        self, proto: TensorProto, data: Array | None, dtype: DType, shape: list[int]
    ) -> Array:
        if dtype == STRING:
            texts = (one.decode("utf-8", "surrogateescape") for one in proto.string_data)
            return np.fromiter(texts, STRING).reshape(shape)
        bits = _bits(dtype)
        nbytes = ceiling_divide(math.prod(shape) * bits, 8)
        if proto.data_location == TensorProto.EXTERNAL:
            data = self.external.read(proto, nbytes, self.pager)
        elif data is None and proto.HasField("raw_data"):
            data = self.pager.keep(np.frombuffer(proto.raw_data, UINT8))
        elif data is None:
            return self.pager.keep(_tidy(numpy_helper.to_array(proto), dtype))
        if len(data) != nbytes:
            raise ModelError(
                f"it holds {len(data)} bytes, but {dtype_name(dtype)}{shape} takes {nbytes} bytes"
            )
        if bits < 8:  # several to a byte
            packed = TensorProto(dims=shape, data_type=proto.data_type, raw_data=data.tobytes())
            release([data])
            return self.pager.keep(freeze(numpy_helper.to_array(packed)))
        if sys.byteorder == "big":
            data = data.view(dtype).byteswap().view(UINT8)
        return _tidy(data.view(dtype).reshape(shape), dtype)


def _label(proto: TensorProto) -> str:
    return f"tensor {proto.name!r}" if proto.name else "a tensor"


def as_declared(supplied: Array, dtype: DType, shape: list[int]) -> Array:
    value = np.asarray(supplied, order="C")
    if dtype == STRING and value.dtype.kind == "U":
        value = value.astype(STRING)
    if value.dtype != dtype or list(value.shape) != shape:
        raise ModelError(
            f"it is {dtype_name(dtype)}{shape}, "
            f"but the value given for it is {dtype_name(value.dtype)}{list(value.shape)}"
        )
    return value


def _bits(dtype: DType) -> int:
    if dtype.isbuiltin == 1:
        return 8 * dtype.itemsize
    return int((ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo)(dtype).bits)


def _tidy(array: Array, dtype: DType) -> Array:
    """With just that dtype, and no bool other than 0 and 1."""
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
        reraise_interruption(error)
        raise ModelError(f"its indices do not fit its shape, {shape}") from error
    return dense
