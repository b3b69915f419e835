"""The dtypes that kernels compute on. LLVM is never asked to convert a narrow float."""

import numpy as np

from tensor_map.dtypes import BOOL, FLOAT32, FLOAT64

FLOATS = frozenset({FLOAT32, FLOAT64})
INTEGERS = frozenset(np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8))
NUMBERS = FLOATS | INTEGERS | {BOOL}
