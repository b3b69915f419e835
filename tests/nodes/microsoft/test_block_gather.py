import numpy as np
import pytest

import dataflow
from tensor_map.narrow_dtypes import INT4, UINT4
from tests.nodes.microsoft.blocks import random_bytes
from tests.nodes.microsoft.vendor import check_vendor, vendor_model
from tests.support import normal

GATHER = "GatherBlockQuantized"
INPUTS = "data indices scales"


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_codes_packed_in_bytes(bits, has_zeros):
    constants = {"data": random_bytes(6, 96 * bits // 8), "scales": normal(6, 3)}
    if has_zeros:
        constants["zeros"] = random_bytes(6, (3 * bits + 7) // 8)
    feeds = {"indices": np.array([[0, 5, -1], [6, -6, -7]])}
    inputs = INPUTS + " zeros" * has_zeros
    check_vendor(GATHER, feeds, constants, inputs=inputs, bits=bits, block_size=32)


@pytest.mark.parametrize("dtype", [INT4, UINT4])
@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 1), (0, 0), (1, 0), (-1, -1)])
def test_four_bit_types_along_any_axes(dtype, gather_axis, quantize_axis):
    blocks = (20, 3) if quantize_axis else (2, 48)
    constants = {
        "data": random_bytes(20, 48).astype(dtype),
        "scales": normal(*blocks),
        "zeros": random_bytes(*blocks).astype(dtype),
    }
    axes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis}
    feeds = {"indices": np.int32([19, 0, -2])}
    check_vendor(GATHER, feeds, constants, inputs=f"{INPUTS} zeros", block_size=16, **axes)


def test_float_codes_may_share_one_scale():
    constants = {"data": normal(4, 8).astype("float8_e4m3fn"), "scales": np.float32([[0.5]])}
    check_vendor(GATHER, {"indices": np.array([3, 1])}, constants, inputs=INPUTS, block_size=0)


def test_scales_of_the_wrong_shape():
    constants = {"data": random_bytes(6, 48), "scales": normal(6, 2)}
    proto = vendor_model(
        GATHER, {"indices": np.array([0])}, constants, inputs=INPUTS, block_size=32
    )
    with pytest.raises(dataflow.ShapeError, match=r"scales has shape \[6, 2\]; expected \[6, 3\]"):
        dataflow.InferenceSession(proto)
