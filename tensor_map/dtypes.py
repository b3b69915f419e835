"""Element types, as NumPy dtypes. Text is `object`; narrow types come from ml_dtypes."""

from __future__ import annotations

from functools import cache
from typing import Any, TypeAlias

import numpy as np

from tensor_map.errors import ModelError
from tensor_map.process.uninterrupted import LazyModule

onnx = LazyModule("onnx")

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
STRING: DType = np.dtype(object)


@cache
def dtype_from_code(code: int) -> DType:
    """The dtype for one of ONNX's `TensorProto.DataType` numbers."""
    try:
        dtype: DType = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise ModelError(f"{code} is not an ONNX element type") from None
    return dtype


@cache
def dtype_code(dtype: DType) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(dtype))


def onnx_name(dtype: DType) -> str:
    """The name that ONNX's type strings use: `float`, `double`, `int64`."""
    return str(onnx.TensorProto.DataType.Name(dtype_code(dtype))).lower()


def dtype_name(dtype: DType) -> str:
    return "string" if dtype == STRING else dtype.name


@cache
def is_float(dtype: DType) -> bool:
    return "float" in dtype.name  # ml_dtypes' types have no kind of their own


@cache
def is_integer(dtype: DType) -> bool:
    return "int" in dtype.name


def is_narrow_float(dtype: DType) -> bool:
    return is_float(dtype) and dtype.itemsize < 4
