"""Types, sizes and memory for onnx-dataflow. It knows nothing of operators or graphs.

The names here are the ones that an operator's author needs; the modules are internal. Each is
imported when it is first used, since a prepared model runs without most of them.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tensor_map.dtypes import Array
    from tensor_map.memory.mapping import TensorMap
    from tensor_map.memory.scratch import Scratch
    from tensor_map.sizes.assumptions import broadcast_shapes, same_size
    from tensor_map.sizes.dimensions import size_from_data
    from tensor_map.sizes.specs import TensorSpec
else:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'tensor_map' has no attribute {name!r}")
        return getattr(importlib.import_module(f"tensor_map.{_HOMES[name]}"), name)


_HOMES = {
    "Array": "dtypes",
    "Scratch": "memory.scratch",
    "TensorMap": "memory.mapping",
    "TensorSpec": "sizes.specs",
    "broadcast_shapes": "sizes.assumptions",
    "same_size": "sizes.assumptions",
    "size_from_data": "sizes.dimensions",
}

__all__ = [
    "Array",
    "Scratch",
    "TensorMap",
    "TensorSpec",
    "broadcast_shapes",
    "same_size",
    "size_from_data",
]
