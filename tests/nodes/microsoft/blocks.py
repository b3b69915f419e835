"""Random weights in blocks, as MatMulNBits takes them."""

import numpy as np

from tensor_map.sizes.dimensions import ceiling_divide
from tests.support import normal


def random_bytes(*shape):
    return np.random.default_rng(shape).integers(256, size=shape, dtype=np.uint8)


def block_weights(depth, columns, bits=4, block_size=32, zeros=None):
    """The constants and the attributes. `zeros` is None, "packed" or "float"."""
    blocks = ceiling_divide(depth, block_size)
    constants = {
        "b": random_bytes(columns, blocks, block_size * bits // 8),
        "scales": normal(columns, blocks) / 2**bits,
    }
    if zeros == "packed":
        constants["zeros"] = random_bytes(columns, ceiling_divide(blocks * bits, 8))
    elif zeros == "float":
        constants["zeros"] = normal(columns, blocks, seed=1) + 2 ** (bits - 1)
    return constants, {"K": depth, "N": columns, "bits": bits, "block_size": block_size}
