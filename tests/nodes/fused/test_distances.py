import numpy as np
import pytest

from tests.support import check, graph, model, node, normal, op_types


def scan_model(points, state="Identity", combine="Sub", axis=1, **attributes):
    dtype, features = points.dtype, 11
    body = graph(
        [
            node(state, "rows", "next_rows"),
            node(combine, "rows point", "difference"),
            node("ReduceSumSquare", "difference axes", "distance", keepdims=0),
        ],
        {"rows": (dtype, ["n", features]), "point": (dtype, points.shape[1:])},
        "next_rows distance",
        {"axes": np.array([axis])},
    )
    scan = node("Scan", "x points", "last y", body=body, num_scan_inputs=1, **attributes)
    return model(scan, {"x": (dtype, ["n", features])}, "last y", {"points": points})


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_scan_of_distances_is_one_native_call(dtype):
    feeds = [{"x": normal(rows, 11, dtype=dtype)} for rows in (1, 50)]
    session = check(scan_model(normal(131, 11, dtype=dtype)), *feeds, native=True)
    assert "Scan" not in op_types(session)


@pytest.mark.parametrize(
    "change",
    [
        {"state": "Neg"},
        {"combine": "Add"},
        {"axis": 0},
        {"points": normal(4, 1)},
        {"scan_input_directions": [1]},
        {"scan_output_axes": [1]},
    ],
    ids=lambda change: next(iter(change)),
)
def test_other_scans_keep_their_meaning(change):
    session = check(scan_model(**{"points": normal(4, 11), **change}), {"x": normal(3, 11)})
    assert "SquaredDistances" not in op_types(session)
