"""After a few shapes, the general kernels serve any other with no new plan and no compiling."""

import pytest

from tests.support import check_sizes, model, node, normal

ML = {"domain": "ai.onnx.ml"}
CONSTANTS = {
    "zero": [0],
    "one": [1],
    "two": [2],
    "outer": [0, 2],
    "picks": [3, 0, 0],
    "axis": 1,
    "scale": normal(6),
}
#: Each reads x[batch, length, 6]. `n` holds the length, as [1], and `batch` the batch size.
CASES = {
    "Pad": [node("Concat", "zero n one zero batch zero", "pads", axis=0), node("Pad", "x pads")],
    "Pad reflect": [
        node("Concat", "zero one zero zero n zero", "pads", axis=0),
        node("Pad", "x pads", mode="reflect"),
    ],
    "Tile": [node("Concat", "two one n", "times", axis=0), node("Tile", "x times")],
    "Slice": [node("Sub", "n one", "end"), node("Slice", "x one end one")],
    "Range": [
        node("Squeeze", "n", "limit"),
        node("Neg", "limit", "start"),
        node("Range", "start limit axis"),
    ],
    "Expand": [
        node("Unsqueeze", "x two", "spread"),
        node("Concat", "one one n one", "shape", axis=0),
        node("Expand", "spread shape"),
    ],
    "Concat": [node("Concat", "x x", axis=1)],
    "Split": [node("Split", "x", "y rest", axis=2, num_outputs=2)],
    "Transpose": [node("Transpose", "x", perm=[0, 2, 1])],
    "Transpose rows": [node("Transpose", "x", perm=[1, 0, 2])],
    "Transpose all": [node("Transpose", "x")],
    "Gather": [node("Gather", "x picks", axis=2)],
    "GatherElements": [
        node("ArgMax", "x", "best", axis=1),
        node("GatherElements", "x best", axis=1),
    ],
    "TopK": [node("TopK", "x n", "y positions", axis=1)],
    "CumSum": [node("CumSum", "x axis")],
    "ReduceMean": [node("ReduceMean", "x outer")],
    "ReduceProd of a shape": [
        node("Shape", "x", "shape"),
        node("ReduceProd", "shape", "count"),
        node("Reshape", "x count"),
    ],
    "ReduceMax": [node("ReduceMax", "x one")],
    "Softmax": [node("Softmax", "x", axis=1)],
    "LayerNormalization": [node("LayerNormalization", "x scale")],
    "RMSNormalization": [node("RMSNormalization", "x scale")],
    "InstanceNormalization": [
        node("Transpose", "x", "planes", perm=[0, 2, 1]),
        node("InstanceNormalization", "planes scale scale"),
    ],
    "LpNormalization": [node("LpNormalization", "x", axis=1)],
    "MeanVarianceNormalization": [node("MeanVarianceNormalization", "x", axes=[0, 1])],
    "Div": [node("Cast", "x", "whole", to=7), node("Div", "whole n")],
    "OneHotEncoder": [node("OneHotEncoder", "x", cats_int64s=[0, 1], **ML)],
    "LinearRegressor": [
        node("Flatten", "x", "rows", axis=2),
        node("Normalizer", "rows", "unit", norm="L2", **ML),
        node("LinearRegressor", "unit", coefficients=[0.5] * 6, **ML),
    ],
    "ZipMap": [
        node("Flatten", "x", "rows", axis=2),
        node("ZipMap", "rows", classlabels_int64s=range(6), **ML),
    ],
}


@pytest.mark.parametrize("name", CASES)
def test_new_sizes(name):
    sizes = [node("Shape", "x", "batch", end=1), node("Shape", "x", "n", start=1, end=2)]
    proto = model(
        sizes + CASES[name], {"x": ["batch", "length", 6]}, "y", CONSTANTS, 23, {"ai.onnx.ml": 3}
    )
    warm_up = [{"x": normal(*shape, 6)} for shape in [(9, 40), (8, 41), (9, 39)]]
    later = [{"x": normal(*shape, 6)} for shape in [(2, 4), (3, 33), (5, 5), (7, 17), (1, 8)]]
    check_sizes(proto, warm_up, later)
