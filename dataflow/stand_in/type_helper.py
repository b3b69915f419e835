"""`onnxruntime.transformers.io_binding_helper.TypeHelper`, which optimum converts types with."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from tensor_map.dtypes import dtype_from_code, onnx
from tensor_map.errors import FeedError


class TypeHelper:
    """An "ort type" is a name such as `tensor(float)`."""

    @staticmethod
    def get_input_type(ort_session: Any, name: str) -> str:
        return _type_among(ort_session.get_inputs(), name)

    @staticmethod
    def get_output_type(ort_session: Any, name: str) -> str:
        return _type_among(ort_session.get_outputs(), name)

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        name = ort_type.removeprefix("tensor(").removesuffix(")").upper()
        if name not in dict(onnx.TensorProto.DataType.items()):
            raise FeedError(f"{ort_type!r} is not a type of tensor")
        return int(onnx.TensorProto.DataType.Value(name))

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return dtype_from_code(TypeHelper.ort_type_to_onnx_type(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return TypeHelper.numpy_type_to_torch_type(TypeHelper.ort_type_to_numpy_type(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        name = np.dtype(numpy_type).name
        if (found := getattr(importlib.import_module("torch"), name, None)) is None:
            raise FeedError(f"torch has no type {name}")
        return found

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> Any:
        return np.dtype(str(torch_type).removeprefix("torch.")).type

    @staticmethod
    def get_io_onnx_type_map(ort_session: Any) -> dict[str, int]:
        return _converted(ort_session, TypeHelper.ort_type_to_onnx_type)

    @staticmethod
    def get_io_numpy_type_map(ort_session: Any) -> dict[str, Any]:
        return _converted(ort_session, TypeHelper.ort_type_to_numpy_type)

    @staticmethod
    def get_io_torch_type_map(ort_session: Any) -> dict[str, Any]:
        return _converted(ort_session, TypeHelper.ort_type_to_torch_type)


def _type_among(declared: Any, name: str) -> str:
    for one in declared:
        if one.name == name:
            return str(one.type)
    raise FeedError(f"the model declares no {name!r}")


def _converted(session: Any, convert: Any) -> dict[str, Any]:
    return {one.name: convert(one.type) for one in (*session.get_inputs(), *session.get_outputs())}
