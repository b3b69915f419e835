import math

import numpy as np
import pytest

from tests.support import check, model, node, normal, op_types

X = {"x": normal(2, 5, 12)}


def fused(nodes, constants, outputs="y", feeds=X, native=True):
    """The operators that are left, after checking the answers on both engines."""
    constants = {n: np.float32(v) if isinstance(v, float) else v for n, v in constants.items()}
    proto = model(nodes, feeds, outputs, constants)
    return op_types(check(proto, feeds, native=native, tolerance=2e-5))


def layer_norm(outputs="y", keepdims=1, centred="x", **changes):
    nodes = [
        node("ReduceMean", "x axes", "mean"),
        node("Sub", f"{centred} mean", "d"),
        node("Pow", "d two", "square"),
        node("ReduceMean", "square variance_axes", "variance", keepdims=keepdims),
        node("Add", "variance epsilon", "shifted"),
        node("Sqrt", "shifted", "deviation"),
        node("Div", "d deviation", "normal"),
        node("Mul", "scale normal", "scaled"),
        node("Add", "scaled bias"),
    ]
    constants = {"axes": [-1], "variance_axes": [2], "two": 2.0, "epsilon": 1e-3}
    constants |= {
        "scale": normal(12),
        "bias": normal(12, seed=1),
        "other": normal(2, 5, 12, seed=2),
    }
    return fused(nodes, constants | changes, outputs)


def test_layer_normalization_is_fused():
    assert layer_norm() == ["LayerNormalization"]
    assert layer_norm(axes=[1, 2], variance_axes=[-2, -1]) == ["LayerNormalization", "Mul+Add"]
    assert layer_norm(scale=normal(5, 1)) == ["LayerNormalization", "Mul+Add"]
    assert layer_norm("y scaled") == ["LayerNormalization", "Add"]


@pytest.mark.parametrize(
    "change",
    [
        {"axes": [1], "variance_axes": [1]},
        {"variance_axes": [1, 2]},
        {"two": 4.0},
        {"epsilon": np.abs(normal(5, 1))},
        {"epsilon": np.ones((1, 1, 1, 1), np.float32)},
        {"centred": "other"},
        {"outputs": "y deviation"},
    ],
)
def test_near_layer_normalization_is_left_alone(change):
    assert "LayerNormalization" not in layer_norm(**change)


DIVISIONS = [
    [node("Div", "x root", "normal")],
    [node("Reciprocal", "root", "inverse"), node("Mul", "x inverse", "normal")],
    [node("Div", "one root", "inverse"), node("Mul", "inverse x", "normal")],
]


def rms_norm(division, outputs="y", squared="x", **changes):
    nodes = [
        node("Pow", f"{squared} two", "square"),
        node("ReduceMean", "square axes", "mean"),
        node("Add", "mean epsilon", "shifted"),
        node("Sqrt", "shifted", "root"),
        *division,
        node("Mul", "scale normal"),
    ]
    constants = {"axes": [-1], "one": 1.0, "two": 2.0, "epsilon": 1e-2, "scale": normal(12)}
    return fused(nodes, constants | {"other": normal(2, 5, 12, seed=2)} | changes, outputs)


@pytest.mark.parametrize("division", DIVISIONS)
def test_rms_normalization_is_fused(division):
    assert rms_norm(division) == ["RMSNormalization"]
    assert rms_norm(division, axes=[1, 2]) == ["RMSNormalization", "Mul"]


@pytest.mark.parametrize(
    "change",
    [{"axes": [1]}, {"two": 4.0}, {"one": 2.0}, {"squared": "other"}, {"outputs": "y root"}],
)
def test_near_rms_normalization_is_left_alone(change):
    assert "RMSNormalization" not in rms_norm(DIVISIONS[2], **change)


GELU_ENDINGS = [
    [node("Mul", "x gate", "p"), node("Mul", "p half")],
    [node("Mul", "half gate", "p"), node("Mul", "p x")],
    [node("Mul", "x half", "p"), node("Mul", "gate p")],
]


def gelu(ending, outputs="y", **changes):
    nodes = [node("Div", "x root", "s"), node("Erf", "s", "e"), node("Add", "one e", "gate")]
    return fused(nodes + ending, {"root": math.sqrt(2), "one": 1.0, "half": 0.5} | changes, outputs)


@pytest.mark.parametrize("ending", GELU_ENDINGS)
def test_gelu_is_fused(ending):
    assert gelu(ending) == ["Gelu"]


@pytest.mark.parametrize(
    "change", [{"root": 1.414}, {"one": 2.0}, {"half": 0.6}, {"outputs": "y e"}]
)
@pytest.mark.parametrize("ending", GELU_ENDINGS)
def test_near_gelu_is_left_alone(ending, change):
    assert "Gelu" not in " ".join(gelu(ending, **change))


CUBES = [
    [node("Pow", "x three", "cube")],
    [node("Mul", "x x", "square"), node("Mul", "x square", "cube")],
]


def tanh_gelu(cube, ending=GELU_ENDINGS[2], outputs="y", **changes):
    nodes = [
        *cube,
        node("Mul", "small cube", "term"),
        node("Add", "x term", "cubic"),
        node("Mul", "cubic factor", "s"),
        node("Tanh", "s", "t"),
        node("Add", "t one", "gate"),
    ]
    constants = {"three": 3.0, "small": 0.044715, "factor": math.sqrt(2 / math.pi)}
    return fused(nodes + ending, constants | {"one": 1.0, "half": 0.5} | changes, outputs)


@pytest.mark.parametrize("cube", CUBES)
@pytest.mark.parametrize("ending", GELU_ENDINGS)
def test_tanh_gelu_is_fused(cube, ending):
    assert tanh_gelu(cube, ending) == ["Gelu"]


@pytest.mark.parametrize(
    "change", [{"three": 2.0}, {"small": 0.045}, {"factor": 0.8}, {"outputs": "y cube"}]
)
def test_near_tanh_gelu_is_left_alone(change):
    assert "Gelu" not in " ".join(tanh_gelu(CUBES[0], **change))


def flattened(back=(2, 5, 12), bias=(12,), inputs="rows w b", **attributes):
    nodes = [
        node("Reshape", "x flat", "rows"),
        node("Gemm", inputs, "p", **attributes),
        node("Reshape", "p back", "shaped"),
        node("Relu", "shaped"),
    ]
    return fused(nodes, {"flat": [-1, 12], "back": back, "w": normal(12, 12), "b": normal(*bias)})


def test_a_product_between_reshapes_takes_its_epilogue():
    assert flattened() == ["Dense+Relu"]
    assert flattened(inputs="rows w") == ["MatMul+Relu"]


@pytest.mark.parametrize(
    "change", [{"back": (5, 2, 12)}, {"bias": (10, 12)}, {"alpha": 2.0}, {"transB": 1}]
)
def test_other_products_keep_their_reshapes(change):
    assert flattened(**change) == ["Reshape", "Gemm", "Reshape", "Relu"]


def dense(outputs="y", **changes):
    nodes = [
        node("MatMul", "x w", "p"),
        node("Add", "b p", "s"),
        node("Sigmoid", "s", "gate"),
        node("Mul", "s gate", "h"),
        node("Add", "h x"),
    ]
    return fused(nodes, {"w": normal(12, 12), "b": normal(12)} | changes, outputs)


def test_bias_activation_and_residual_join_the_product():
    assert dense() == ["Dense+Sigmoid+Mul+Add"]
    assert dense(b=normal(5, 1)) == ["MatMul+Add+...+Add"]
    assert dense(b=normal(2, 1, 12)) == ["MatMul+Add+...+Add"]


def test_a_value_that_is_read_elsewhere_or_broadcast_ends_an_epilogue():
    assert dense("y p")[0] == "MatMul"
    assert dense("y gate") == ["Dense", "Sigmoid", "Mul+Add"]
    assert dense(b=normal(3, 1, 1, 12))[0] == "MatMul"


def test_elementwise_runs_become_one_loop_but_do_not_repeat_a_broadcast():
    nodes = [node("Less", "x c", "low"), node("Exp", "x", "e"), node("Where", "low e x", "w")]
    assert fused([*nodes, node("Neg", "w")], {"c": 0.3}) == ["Exp", "Less+Where+Neg"]
    nodes = [node("Exp", "x", "e"), node("Add", "e c")]
    assert fused(nodes, {"c": normal(3, 1, 1, 1)}) == ["Exp", "Add"]


def test_transposes_merge_cancel_and_join_gemm():
    def twice(second):
        nodes = [
            node("Transpose", "x", "a", perm=[1, 2, 0]),
            node("Transpose", "a", "b", perm=second),
        ]
        return fused([*nodes, node("Neg", "b")], {})

    assert twice([2, 0, 1]) == ["Neg"]
    assert twice([1, 2, 0]) == ["Transpose", "Neg"]
    feeds = {"a": normal(3, 4), "b": normal(5, 4)}
    nodes = [node("Transpose", "b", "t"), node("MatMul", "a t")]
    assert fused(nodes, {}, feeds=feeds) == ["Gemm"]
    assert fused(nodes, {}, "y t", feeds) == ["Transpose", "MatMul"]


def test_duplicates_merge_only_when_their_attributes_do():
    def both(alpha):
        nodes = [node("Elu", "x", "a", alpha=1.0), node("Elu", "x", "b", alpha=alpha)]
        return fused([*nodes, node("Concat", "a b", axis=0)], {})

    assert both(1.0) == ["Elu", "Concat"]
    assert both(2.0) == ["Elu", "Elu", "Concat"]


MASKINGS = {
    "added": [node("Div", "scores scale", "s"), node("Add", "s mask", "masked")],
    "chosen": [node("Less", "mask zero", "off"), node("Where", "off lowest scores", "masked")],
    "none": [node("Identity", "scores", "masked")],
}
GUARD = [node("IsNaN", "soft", "lost"), node("Where", "lost zero soft", "weights")]


def attention(masking, shapes, outputs="y", axis=-1, guard=False, turn=(0, 2, 1, 3), zero=0.0):
    nodes = []
    for name, order in (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3])):
        nodes += [
            node("Reshape", f"{name} heads", f"{name}4"),
            node("Transpose", f"{name}4", f"{name}t", perm=order),
        ]
    nodes += [node("Mul", "qt scale", "qs"), node("MatMul", "qs kt", "scores"), *MASKINGS[masking]]
    nodes += [node("Softmax", "masked", "soft", axis=axis)]
    nodes += GUARD if guard else [node("Identity", "soft", "weights")]
    nodes += [node("MatMul", "weights vt", "mixed"), node("Transpose", "mixed", perm=turn)]
    numbers = {"scale": 0.7, "zero": zero, "lowest": -np.inf}
    constants = {"heads": [0, 0, 3, -1]} | {name: np.float32(n) for name, n in numbers.items()}
    inputs = {
        "q": ["b", "n", 15],
        "k": ["b", "m", 15],
        "v": ["b", "m", 57],
        "mask": ["b", 1, 1, "m"],
    }
    feed_sets = [
        {"q": normal(b, n, 15), "k": normal(b, m, 15, seed=1), "v": normal(b, m, 57)}
        | {"mask": normal(b, 1, 1, m)}
        for b, n, m in shapes
    ]
    proto = model(nodes, inputs, outputs, constants)
    return op_types(check(proto, *feed_sets, native=True))


SHAPES = [(1, 1, 1), (2, 7, 7), (1, 3, 16), (3, 55, 33), (4, 2, 1)]


@pytest.mark.parametrize("guard", [False, True])
@pytest.mark.parametrize("masking", MASKINGS)
def test_attention_is_fused(masking, guard):
    left = attention(masking, SHAPES, guard=guard)
    assert [one for one in left if one != "Less"] == ["FusedAttention"]


def test_attention_leaves_what_it_cannot_stand_for():
    assert attention("added", SHAPES, turn=(0, 1, 3, 2)) == ["FusedAttention", "Transpose"]
    assert attention("added", SHAPES, "y kt") == ["Reshape", "Transpose", "FusedAttention"]


@pytest.mark.parametrize(
    "change",
    [{"axis": 2}, {"outputs": "y soft"}, {"outputs": "y scores"}, {"guard": True, "zero": 1.0}],
)
def test_near_attention_is_left_alone(change):
    assert "FusedAttention" not in attention("added", SHAPES[1:3], **change)


@pytest.mark.parametrize(
    ("scoring", "mixing", "is_attention"),
    [
        ("bhid,bhjd->bhij", "bhij,bhjd->bhid", True),
        ("bihd,bjhd->bhij", "bhij,bjhd->bihd", True),
        ("...id,...jd->...ij", "...ij,...jd->...id", True),
        ("bhid,bhjd->bhij", "bhij,bhid->bhjd", False),
        ("bhid,bhje->bhij", "bhij,bhjd->bhid", False),
    ],
)
def test_attention_written_with_einsum(scoring, mixing, is_attention):
    nodes = [
        node("Einsum", "q k", "scores", equation=scoring),
        node("Mul", "scores scale", "scaled"),
        node("Softmax", "scaled", "weights"),
        node("Einsum", "weights v", equation=mixing),
    ]
    feeds = {name: normal(2, 3, 5, 4, seed=seed) for seed, name in enumerate("qkv")}
    left = fused(nodes, {"scale": 0.5}, feeds=feeds, native=is_attention)
    assert (left == ["FusedAttention"]) == is_attention


def padded(widths, outputs="y", value=0.0, mode="constant", **attributes):
    nodes = [node("Pad", "x pads value", "p", mode=mode), node("Conv", "p w", **attributes)]
    weights = normal(5, 3 + widths[1], 3, 2)
    constants = {"pads": widths, "value": value, "w": weights}
    return "Pad" in fused(nodes, constants, outputs, {"x": normal(2, 3, 7, 6)})


@pytest.mark.parametrize("attributes", [{}, {"pads": [1, 0, 2, 1]}, {"strides": [2, 3]}])
@pytest.mark.parametrize("pads", [[0] * 8, [0, 0, 0, 1, 0, 0, 1, 2], [0, 0, 5, 0, 0, 0, 0, 4]])
def test_a_convolution_adds_its_own_zeros(pads, attributes):
    assert not padded(pads, **attributes)


@pytest.mark.parametrize(
    "change",
    [
        {"widths": [0, 1, 1, 1, 0, 0, 1, 1]},
        {"widths": [0, 0, -1, 1, 0, 0, 1, 1]},
        {"value": 1.0},
        {"mode": "edge"},
        {"auto_pad": "SAME_UPPER"},
        {"outputs": "y p"},
    ],
)
def test_other_padding_stays(change):
    assert padded(**{"widths": [0, 0, 1, 1, 0, 0, 1, 1]} | change)
