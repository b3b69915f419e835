"""What the tests of the passes share."""

import numpy as np

from tests.support import check, model, normal, op_types

X = {"x": normal(2, 5, 12)}


def fused(nodes, constants, outputs="y", feeds=X, native=True):
    """The operators that are left, after checking the answers on both engines."""
    constants = {n: np.float32(v) if isinstance(v, float) else v for n, v in constants.items()}
    proto = model(nodes, feeds, outputs, constants)
    return op_types(check(proto, feeds, native=native, tolerance=2e-5))
