import numpy as np
import pytest

import dataflow
from dataflow.native.kernels.matmul import blocking
from dataflow.native.kernels.matmul.narrow_tiles import narrow_tiles_for
from dataflow.native.kernels.matmul.panels import panel_width
from tensor_map.dtypes import FLOAT32
from tests.support import assert_same, check, model, node, normal


@pytest.mark.parametrize(
    ("rows", "depth", "panels", "is_narrow"),
    [(99, 99, 0.5, True), (99, 99, 1.5, True), (99, 99, 0.75, False), (1, 9999, 0.5, False)],
)
def test_only_products_that_gain_compile_them(rows, depth, panels, is_narrow):
    columns = int(panels * panel_width(FLOAT32))
    assert (narrow_tiles_for(rows, depth, columns, FLOAT32) is not None) == is_narrow


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("panels", "extra_columns"), [(0.5, 0), (1, 1), (3.5, -1)])
def test_they_change_no_bit(dtype, panels, extra_columns, monkeypatch):
    depth, columns = 1300, int(panels * panel_width(np.dtype(dtype))) + extra_columns
    constants = {"w": normal(depth, columns, dtype=dtype) / 32, "b": normal(columns, dtype=dtype)}
    nodes = [node("Gemm", "x w b", "p"), node("Relu", "p")]
    proto = model(nodes, {"x": (dtype, ["n", depth])}, constants=constants)
    batches = [normal(rows, depth, dtype=dtype) for rows in (1, 2, 7, 8, 9, 130)]

    def results(threads):
        session = dataflow.InferenceSession(proto, threads=threads)
        return [session.run(None, {"x": x})[0] for x in batches]

    narrow, shared = results(1), results(2)
    monkeypatch.setattr(blocking, "narrow_tiles_for", lambda *sizes: None)
    assert_same(narrow, results(1), tolerance=0)
    want = [np.maximum(x @ constants["w"] + constants["b"], 0) for x in batches]
    assert_same([*narrow, *shared], want * 2, 1e-4)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(2001, 3, 3), (700, 9, 2), (70, 300, 4)])
def test_many_rows_by_a_fed_matrix(rows, depth, columns):
    feeds = {"a": normal(rows, depth) / 16, "b": normal(depth, columns)}
    check(model(node("MatMul", "a b"), feeds), feeds, native=True)
