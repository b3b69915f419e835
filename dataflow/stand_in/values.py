"""`OrtValue`: an array under onnxruntime's name, which shares its memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from dataflow.stand_in.devices import OrtMemoryInfo
from dataflow.stand_in.environment import check_device
from tensor_map.dtypes import STRING, Array, DType, dtype_code, dtype_from_code, onnx_name
from tensor_map.errors import FeedError, ModelError
from tensor_map.memory.allocation import address_of, aligned_zeros, memory_at
from tensor_map.process.uninterrupted import LazyModule

conversion = LazyModule("nodes.elementwise.conversion")  # for the types of ml_dtypes


class OrtValue:
    """It holds a tensor, or else an output that is a sequence or an empty optional."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """A contiguous array is shared, so later writes to it are seen."""
        check_device(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> OrtValue:
        """The array's bytes as another type of the same width."""
        dtype = dtype_of(onnx_element_type)
        if dtype.itemsize != data.dtype.itemsize or STRING in (dtype, data.dtype):
            raise FeedError(f"the bytes of {data.dtype} cannot be read as {onnx_name(dtype)}")
        return cls(np.asarray(data, order="C").view(_unpacked(dtype)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> OrtValue:
        check_device(device_type)
        return cls(aligned_zeros(_sizes(shape), _unpacked(dtype_of(element_type))))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        return cls(np.from_dlpack(data))

    def numpy(self) -> Array:
        if not self.is_tensor():
            raise FeedError("this OrtValue holds no tensor")
        array: Array = self._value
        return array

    def update_inplace(self, data: Array | OrtValue) -> None:
        new, held = np.asarray(data), self.numpy()
        if (new.dtype, new.size) != (held.dtype, held.size):
            raise FeedError(f"this OrtValue holds {described(held)}; got {described(new)}")
        held[...] = new.reshape(held.shape)

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_ptr(self) -> int:
        return address_of(self.numpy())

    def data_type(self) -> str:
        if self.is_tensor_sequence() and self._value:
            return f"seq({OrtValue(self._value[0]).data_type()})"
        return f"tensor({onnx_name(self.numpy().dtype)})"

    def element_type(self) -> int:
        return dtype_code(self.numpy().dtype)

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        items = self._value
        return isinstance(items, list) and all(isinstance(one, np.ndarray) for one in items)

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.numpy().__dlpack_device__()


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    if len(src) != len(dst):
        raise FeedError(f"{len(src)} tensors cannot be copied to {len(dst)}")
    for source, destination in zip(src, dst, strict=True):
        destination.update_inplace(source)


def held_by(value: Any) -> Any:
    """What an `OrtValue` holds, or any other value as it is."""
    return value._value if isinstance(value, OrtValue) else value


def array_at(address: int, shape: Sequence[int], element_type: Any) -> Array:
    """Memory that the caller owns, and must keep for as long as the array is used."""
    dtype, sizes = _unpacked(dtype_of(element_type)), _sizes(shape)
    nbytes = math.prod(sizes) * dtype.itemsize
    if not nbytes:
        return np.empty(sizes, dtype)
    if address <= 0:
        raise FeedError(f"buffer_ptr is {address}; expected the address of {nbytes} bytes")
    return np.ndarray(sizes, dtype, memory_at(address, nbytes))


def dtype_of(element_type: Any) -> DType:
    """From a NumPy type or an ONNX code."""
    try:
        if isinstance(element_type, int):
            return dtype_from_code(element_type)
        dtype: DType = np.dtype(element_type)
        return dtype
    except (ModelError, TypeError) as error:
        raise FeedError(f"{element_type!r} is no element type") from error


def described(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}"


def _unpacked(dtype: DType) -> DType:
    """Refuses the types whose bytes in onnxruntime are not those of an array."""
    if dtype.kind in "OUS" or (dtype.isbuiltin == 2 and conversion.bit_width(dtype) < 8):
        raise FeedError(f"{dtype} cannot be bound as raw memory: give an array of it")
    return dtype


def _sizes(shape: Sequence[int]) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, shape))
    if any(size < 0 for size in sizes):
        raise FeedError(f"the shape {list(sizes)} has a negative size")
    return sizes
