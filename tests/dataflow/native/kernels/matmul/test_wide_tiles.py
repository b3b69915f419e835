import dataclasses

import numpy as np
import pytest

import dataflow
from dataflow.native.codegen.target import host
from dataflow.native.kernels.matmul import depth_blocks
from dataflow.native.kernels.matmul.panels import panel_width
from tensor_map.dtypes import FLOAT32
from tests.support import assert_same, check_sizes, model, node, normal


@pytest.fixture(autouse=True)
def many_registers(monkeypatch):
    """Wide tiles are used, whatever this processor has."""
    target = dataclasses.replace(host(), registers=32)
    monkeypatch.setattr(depth_blocks, "host", lambda: target)


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "is_wide"),
    [(9, 256, 64, True), (8, 256, 64, False), (99, 16, 64, False), (99, 1 << 16, 3, False)],
)
def test_only_large_products_compile_them(rows, depth, columns, is_wide):
    assert (depth_blocks.wide_tiles_for(rows, depth, columns, FLOAT32) is not None) == is_wide


@pytest.mark.parametrize("stored", ["float32", "float64", "float16"])
@pytest.mark.parametrize(("panels", "extra_columns"), [(2, 0), (3, 0), (4, 1), (6, -1)])
def test_pairs_of_panels_and_the_rest(stored, panels, extra_columns):
    dtype = np.promote_types(stored, np.float32)
    depth, columns = 4200, panels * panel_width(dtype) + extra_columns
    weights = (normal(depth, columns, dtype=dtype) / 64).astype(stored).astype(dtype)
    constants = {"w": weights, "b": normal(columns, dtype=dtype)}
    nodes = [node("Gemm", "x w b", "p"), node("Relu", "p")]
    proto = model(nodes, {"x": (dtype, ["n", depth])}, constants=constants)
    for threads in (1, 2):
        session = dataflow.InferenceSession(proto, threads=threads)
        for rows in (*range(8, 15), 49, 53, 130):
            x = normal(rows, depth, dtype=dtype)
            want = np.maximum(x.astype(float) @ weights + constants["b"], 0).astype(dtype)
            assert_same(session.run(None, {"x": x}), [want], 1e-4)


def test_many_rows_after_few_compile_nothing():
    proto = model(node("MatMul", "x w"), {"x": ["n", 256]}, constants={"w": normal(256, 128) / 16})
    feeds = [{"x": normal(rows, 256)} for rows in (2, 3, 40, 9)]
    check_sizes(proto, feeds[:2], feeds[2:], tolerance=1e-4)
