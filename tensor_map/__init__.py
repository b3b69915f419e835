"""Types, sizes and memory for onnx-dataflow. It knows nothing of operators or graphs.

The names here are the ones that an operator's author needs; the modules are internal.
"""

from tensor_map.assumptions import broadcast_shapes, same_size
from tensor_map.dimensions import size_from_data
from tensor_map.dtypes import Array
from tensor_map.mapping import TensorMap
from tensor_map.scratch import Scratch
from tensor_map.specs import TensorSpec

__all__ = [
    "Array",
    "Scratch",
    "TensorMap",
    "TensorSpec",
    "broadcast_shapes",
    "same_size",
    "size_from_data",
]
