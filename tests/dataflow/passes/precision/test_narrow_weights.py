import numpy as np
import pytest
from onnx import TensorProto

from tensor_map.narrow_dtypes import INT4, UINT4
from tests.nodes.microsoft.blocks import random_bytes
from tests.support import check, model, node, normal, op_types

DEPTH, COLUMNS = 96, 50


def test_cast_weights_that_a_table_and_a_product_share():
    nodes = [
        node("Cast", "narrow", "table", to=TensorProto.FLOAT),
        node("Gather", "table i", "x"),
        node("Transpose", "table", "w"),
        node("MatMul", "x w"),
    ]
    feeds, narrow = {"i": np.array([1, 7])}, normal(COLUMNS, DEPTH, dtype=np.float16)
    session = check(model(nodes, feeds, "y", {"narrow": narrow}), feeds, native=True)
    assert [one.dtype for one in session.graph.constants.values()] == [np.float16]


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("dtype", "parameters", "block_size", "has_zero", "stays_narrow"),
    [
        (np.int8, (), 0, False, True),
        (np.uint8, (COLUMNS,), 0, True, True),
        (UINT4, (), 0, False, True),
        (INT4, (3, COLUMNS), 32, True, True),
        (INT4, (2, COLUMNS), 48, False, True),
        (INT4, (1, COLUMNS), 200, False, True),
        (INT4, (8, COLUMNS), 12, False, False),
        (np.int8, (DEPTH,), 0, True, False),
    ],
)
def test_dequantised_weights(dtype, parameters, block_size, has_zero, stays_narrow, transposed):
    constants = {"codes": random_bytes(DEPTH, COLUMNS).astype(dtype)}
    constants["scale"] = np.asarray(normal(*parameters) / 200)
    if has_zero:
        constants["zero"] = random_bytes(*parameters).astype(dtype)
    axis = int(parameters == (COLUMNS,)) ^ transposed
    nodes = [
        node("DequantizeLinear", " ".join(constants), "w", axis=axis, block_size=block_size),
        node("Gemm", "x w b", transB=transposed),
    ]
    constants = {name: one.T if transposed else one for name, one in constants.items()}
    feeds = {"x": normal(3, DEPTH)}
    proto = model(nodes, feeds, "y", constants | {"b": normal(COLUMNS)})
    session = check(proto, feeds, native=True)
    assert op_types(session) == ["MatMulNBits" if stays_narrow else "Gemm"]


@pytest.mark.parametrize("columns", [COLUMNS, DEPTH])
def test_one_scale_with_a_zero_point_for_each_row(columns):
    codes, zero = random_bytes(DEPTH, columns), random_bytes(DEPTH)
    nodes = [node("DequantizeLinear", "codes scale zero", "w", axis=0), node("MatMul", "x w")]
    feeds = {"x": np.rint(normal(3, DEPTH))}
    constants = {"codes": codes, "scale": np.float32(0.5), "zero": zero}
    weights = (codes.astype(np.float32) - zero[:, None]) / 2
    check(model(nodes, feeds, "y", constants), feeds, want=[feeds["x"] @ weights])
