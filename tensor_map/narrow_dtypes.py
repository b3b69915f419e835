"""The types in which weights are stored, to take less memory than float32."""

from tensor_map.dtypes import FLOAT16, DType, dtype_from_code

BFLOAT16: DType = dtype_from_code(16)
UINT4: DType = dtype_from_code(21)
INT4: DType = dtype_from_code(22)

#: The floats of 16 bits. float32 holds each of their values exactly.
HALVES = frozenset({FLOAT16, BFLOAT16})
