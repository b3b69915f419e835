import numpy as np
import pytest

import dataflow
from dataflow.native.codegen.target import host
from dataflow.native.kernels.matmul.blocks import Blocks
from dataflow.native.kernels.matmul.byte_activations import suits_bytes
from tensor_map.narrow_dtypes import INT4
from tests.nodes.microsoft.blocks import block_weights, random_bytes
from tests.nodes.microsoft.vendor import DOMAIN, vendor_model
from tests.support import assert_same, check, check_sizes, model, node, normal

ROWS = (1, 2, 5, 6, 13)


def product(depth, columns, bits=4, block_size=32, zeros=None, scale_type=np.float32, **more):
    constants, attributes = block_weights(depth, columns, bits, block_size, zeros)
    inputs = f"a b scales {'zeros' if zeros else '-'} - bias"
    nodes = [
        node("MatMulNBits", inputs, "p", domain=DOMAIN, **attributes, **more),
        node("Relu", "p"),
    ]
    constants["scales"] = constants["scales"].astype(scale_type).astype(np.float32)
    constants["bias"] = normal(columns)
    return model(nodes, {"a": ["n", depth]}, "y", constants, domains={DOMAIN: 1})


def on_a_grid(rows, depth):
    """Activations that 8 bits hold exactly, since every 16 of them have the largest code."""
    codes = np.random.default_rng(rows).integers(-127, 128, (rows, depth))
    codes[:, ::16] = 127
    return np.float32(codes / 64)


@pytest.mark.parametrize(
    ("depth", "columns", "bits", "block_size", "zeros", "scale_type"),
    [
        (64, 70, 4, 32, None, "float32"),
        (41, 3, 4, 32, None, "float32"),
        (1120, 33, 4, 32, None, "float32"),
        (48, 33, 2, 16, "packed", "bfloat16"),
        (200, 40, 8, 64, "packed", "float16"),
    ],
)
@pytest.mark.parametrize("accuracy_level", [0, 4])
def test_every_count_of_rows(depth, columns, bits, block_size, zeros, scale_type, accuracy_level):
    proto = product(
        depth, columns, bits, block_size, zeros, scale_type, accuracy_level=accuracy_level
    )
    exact = dataflow.InferenceSession(proto, engine="numpy")
    for rows in ROWS:
        feeds = {"a": on_a_grid(rows, depth)}
        check(proto, feeds, want=exact.run(None, feeds), tolerance=1e-4, native=True)


def test_activations_are_rounded_by_the_block_and_what_is_not_finite_shows():
    proto, a = product(64, 70, accuracy_level=4), normal(5, 64)
    a[0], a[1, 40], a[2, 3], a[3] = 0, np.nan, np.inf, 1e-44
    (got,) = dataflow.InferenceSession(proto).run(None, {"a": a})
    if suits_bytes(host(), Blocks(4, 32)):
        blocks = a[4].reshape(2, 32)
        step = np.abs(blocks).max(1, keepdims=True) / 127
        blocks[...] = np.rint(blocks / step) * step
    (want,) = dataflow.InferenceSession(proto, engine="numpy").run(None, {"a": a})
    assert_same(got[[0, 1, 3, 4]], want[[0, 1, 3, 4]])
    assert not np.isfinite(got[2][got[2] != 0]).any()


@pytest.mark.parametrize("depth", [32, 48])
def test_levels(depth):
    constants = {"b": random_bytes(depth * 35 // 2), "absmax": normal((depth * 35 + 15) // 16)}
    attributes = {"K": depth, "N": 35, "block_size": 16, "quant_type": 1}
    for rows in (1, 7):
        feeds = {"a": normal(rows, depth)}
        check(vendor_model("MatMulBnb4", feeds, constants, **attributes), feeds, native=True)


@pytest.mark.parametrize(("dtype", "per_byte"), [(np.uint8, 2), (INT4, 1)])
def test_gathered_rows(dtype, per_byte):
    constants = {
        "data": random_bytes(5, 48 // per_byte).astype(dtype),
        "scales": normal(5, 3),
        "zeros": random_bytes(5, 4 - per_byte).astype(dtype),
    }
    feeds, inputs = {"indices": np.array([4, -5, 5, 2])}, "data indices scales zeros"
    proto = vendor_model("GatherBlockQuantized", feeds, constants, inputs=inputs, block_size=16)
    check(proto, feeds, native=True)


@pytest.mark.parametrize("accuracy_level", [0, 4])
def test_new_sizes_need_no_new_plan(accuracy_level):
    feeds = [{"a": on_a_grid(rows, 64)} for rows in (2, 3, 4, 30, 200)]
    check_sizes(product(64, 70, accuracy_level=accuracy_level), feeds[:2], feeds[2:], 1e-4)


def test_each_thread_widens_panels_in_its_own_room():
    proto, feeds = product(256, 200), {"a": normal(50, 256)}
    want = dataflow.InferenceSession(proto, engine="numpy").run(None, feeds)
    assert_same(dataflow.InferenceSession(proto, threads=3).run(None, feeds), want, 1e-4)
