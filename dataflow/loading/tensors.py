"""Stored tensors, as constant arrays."""

from __future__ import annotations

import math
import os
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from tensor_map.dtypes import STRING, Array, dtype_from_code, dtype_name
from tensor_map.errors import DataflowError, ModelError
from tensor_map.memory import check_memory
from tensor_map.specs import freeze


def read_tensor(proto: TensorProto, folder: Path | None, memory_limit: int) -> Array:
    what = f"tensor {proto.name!r}" if proto.name else "a tensor attribute"
    try:
        dtype, shape = dtype_from_code(proto.data_type), list(proto.dims)
        if any(size < 0 for size in shape):
            raise ModelError(f"its shape is {shape}")
        nbytes = math.prod(shape) * dtype.itemsize
        check_memory(nbytes, memory_limit, "it")
        if proto.data_location == TensorProto.EXTERNAL:
            data = _external_data(proto, folder, nbytes)
        elif proto.HasField("raw_data"):
            data = proto.raw_data
        else:
            return freeze(numpy_helper.to_array(proto))
        if dtype.kind not in "biufc" or dtype.isbuiltin != 1:  # these may pack several to a byte
            packed = TensorProto(dims=shape, data_type=proto.data_type, raw_data=data)
            return freeze(numpy_helper.to_array(packed))
        if len(data) != nbytes:
            raise ModelError(
                f"it holds {len(data)} bytes, but {dtype_name(dtype)}{shape} takes {nbytes} bytes"
            )
        stored = np.frombuffer(data, dtype.newbyteorder("<")).reshape(shape)
        return freeze(stored.astype(dtype, copy=False).view(dtype))
    except DataflowError as error:
        raise type(error)(f"{what}: {error}") from error
    except (ValueError, TypeError, IndexError, OverflowError) as error:
        raise ModelError(f"{what}: its data does not fit its type and shape ({error})") from error


def read_sparse_tensor(proto: SparseTensorProto, folder: Path | None, memory_limit: int) -> Array:
    values = read_tensor(proto.values, folder, memory_limit)
    indices = read_tensor(proto.indices, folder, memory_limit)
    what = f"sparse tensor {proto.values.name!r}"
    check_memory(math.prod(proto.dims) * values.itemsize, memory_limit, what)
    try:
        dense = np.full(tuple(proto.dims), "" if values.dtype == STRING else 0, values.dtype)
        if indices.ndim == 2:
            dense[tuple(indices.T)] = values
        else:
            dense.reshape(-1)[indices] = values
    except (ValueError, IndexError) as error:
        raise ModelError(f"{what}: its indices do not fit its shape ({error})") from error
    return freeze(dense)


def _external_data(proto: TensorProto, folder: Path | None, most: int) -> bytes:
    fields = {entry.key: entry.value for entry in proto.external_data}
    location = fields.get("location", "")
    if folder is None:
        raise ModelError(f"its external data is in {location!r}: load the model from its path")
    path = Path(os.path.normpath(folder / location))
    if not _is_inside(path, Path(os.path.normpath(folder))):
        raise ModelError(f"its external data {location!r} lies outside the model's folder")
    if not path.is_file():
        raise ModelError(f"its external data file {location!r} is missing from {str(folder)!r}")
    try:
        with path.open("rb") as file:
            file.seek(int(fields.get("offset", 0)))
            return file.read(min(max(int(fields.get("length", most)), 0), most + 1))
    except OSError as error:
        raise ModelError(f"cannot read its external data {location!r}: {error.strerror}") from error


def _is_inside(path: Path, folder: Path) -> bool:
    """Links may not leave the folder, except for a Hugging Face snapshot's own blobs."""
    if not path.is_relative_to(folder):
        return False
    folder, target = folder.resolve(), path.resolve()
    blobs = [one.parent / "blobs" for one in folder.parents if one.name == "snapshots"]
    return target.is_relative_to(folder) or target.parent in blobs
