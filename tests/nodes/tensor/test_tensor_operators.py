"""General operators at their edges. Each case runs with its inputs fed, then with them constant."""

import ml_dtypes
import numpy as np
import pytest

import dataflow
from tests.support import check, model, node, normal, op_types

INF, NAN, LEAST, MOST = np.inf, np.nan, -(2**63), 2**63 - 1


def ints(values, dtype=np.int64):
    return np.array(values, dtype)


def floats(values, dtype=np.float32):
    return np.array(values, dtype)


def texts(values):
    return np.array(values, object)


def case(op_type, *inputs, want=None, outputs=1, opset=21, **attributes):
    return pytest.param(op_type, inputs, want, outputs, opset, attributes, id=op_type)


def build(op_type, inputs, outputs, opset, attributes, fed):
    """The first `fed` inputs are feeds with symbolic sizes, and the others are constants."""
    names = ["-" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    given = [(name, value) for name, value in zip(names, inputs, strict=True) if value is not None]
    feeds, made = dict(given[:fed]), " ".join(f"y{index}" for index in range(outputs))
    declared = {name: (value.dtype, [None] * value.ndim) for name, value in feeds.items()}
    one = node(op_type, " ".join(names), made, **attributes)
    return model(one, declared, made, dict(given[fed:]), opset), feeds


WORDS = texts([["b", "a", "b"], ["", "é", ""]])

AS_ONNXRUNTIME = [
    case("Pad", normal(2, 3), pads=[1, -1, 0, 2], value=1.5, opset=7),
    case("Pad", normal(2, 6), ints([-1, 2]), None, ints([-1]), mode="reflect"),
    case("Pad", normal(0, 3), ints([1, 0, 1, 0]), floats(2)),
    case("Pad", normal(0, 3), ints([0, 1, 0, 1]), mode="edge"),
    case("Pad", normal(2, 3), ints([0, -3, 0, 2]), floats([2])),
    case("Tile", WORDS, ints([2, 2])),
    case("Tile", normal(2, 3), ints([0, 2])),
    case("Tile", normal(2, 3), ints([1, 1])),
    case("OneHot", ints([1, 2]), ints(3), texts(["off", "on"])),
    case("OneHot", floats([1.7, 0]), floats([2.9]), floats([0, 1]), axis=0),
    case("TopK", normal(3, 4), k=2, axis=0, outputs=2, opset=9),
    case("TopK", normal(3, 4), ints([0]), outputs=2),
    case("GatherElements", WORDS, ints([[2], [-2]]), axis=1),
    case("GatherElements", normal(2, 3), ints([[], []]), axis=1),
    case("GatherND", WORDS, ints([[1, 1], [0, -1]])),
    case("Gather", WORDS, ints(-1), axis=1),
    case("Gather", normal(3, 2), ints([])),
    case("Scatter", normal(3, 2), ints([[2, 0]]), normal(1, 2), opset=9),
    case("ScatterElements", WORDS, ints([[1, 0, 1]]), texts([["x", "y", "z"]])),
    case("ScatterElements", normal(3, 2), np.zeros((0, 2), int), normal(0, 2)),
    case("ScatterND", normal(3, 2), np.zeros((0, 1), int), normal(0, 2)),
    case("ScatterND", normal(3, 2), ints([1]), normal(2)),
    case("Trilu", normal(0, 3), ints(1)),
    case("EyeLike", normal(3, 5), k=-1, dtype=7),
    case("EyeLike", normal(3, 2), k=4),
    case("Compress", WORDS, ints([0, 1], bool), axis=-1),
    case("Compress", normal(2, 3), ints([0, 0, 0], bool)),
    case("Unique", WORDS, sorted=0, outputs=4),
    case("Unique", WORDS, axis=1, outputs=4),
    case("Unique", ints([[3, 1], [-2, 5], [3, 1]]), axis=0, sorted=0, outputs=4),
    case("CumSum", normal(3, 1), ints([-1], np.int32), exclusive=1, reverse=1),
    case("ReverseSequence", normal(3, 4, 2), ints([4, 1, 3]), batch_axis=0, time_axis=1),
    case("IsInf", floats([INF, -INF, NAN, 1]), detect_positive=0),
    case("IsInf", floats([INF, -INF]), detect_positive=0, detect_negative=0),
    case("Shrink", ints([0, 1, 2, 200], np.uint8), lambd=1.5, bias=0.5),
    case("ThresholdedRelu", floats([1, 2, -INF, INF]), alpha=1.5),
    case("Det", normal(2, 3, 3)),
    case("Einsum", normal(3, 3, 2), equation="iij->ji"),
    case("Einsum", normal(2, 1, 3), normal(1, 4, 3), equation="...i, ...i"),
    case("Einsum", normal(2, 3), normal(3, 4), normal(4, 2), equation="ij,jk,kl->li"),
    case("Einsum", normal(30, 1, 40) / 8, normal(30, 20, 40), equation="bij,bij->bi"),
    case("Einsum", ints([[2**40, 1]]), ints([[3], [1]]), equation="ij,jk"),
    case("DFT", normal(2, 5, 1), ints(8), onesided=1, opset=17),
    case("DFT", normal(2, 5, 3, 2), ints(4), ints(1), inverse=1),
    case("DFT", normal(2, 4, 3, 1)),
    case("STFT", normal(2, 20, 1), ints(3), normal(8)),
    case("STFT", normal(1, 20, 2), ints(4), None, ints(8), onesided=0),
    case("MelWeightMatrix", ints(40), ints(400), ints(16000), floats(20), floats(7600)),
    case("HannWindow", ints(7), periodic=0),
    case("NegativeLogLikelihoodLoss", normal(3, 4), ints([1, 9, 3]), normal(4), ignore_index=9),
    case("Pow", floats([4, -8]), ints([-1, 3])),
    case("Pow", ints([4, 9], np.int32), floats([0.5, 2])),
    case("Clip", floats([0, 5, 9]), floats(6), floats(2)),
    case("Max", floats([NAN, 1]), floats([[0], [NAN]]), floats(0.5)),
    case("ReduceSum", normal(2, 0, 3), ints([1]), keepdims=0),
    case("ReduceSumSquare", normal(2, 3), ints([]), noop_with_empty_axes=1),
    case("ReduceMean", ints([[-7, 2], [5, 2]], np.int32), ints([1])),
    case("ReduceMax", floats(3)),
    case("Slice", normal(4, 5), ints([MOST]), ints([LEAST]), ints([1]), ints([-2])),
    case("Slice", normal(4, 5), ints([1]), ints([MOST]), ints([0]), ints([MOST])),
    case("Slice", normal(0, 5), ints([-1]), ints([LEAST]), ints([0]), ints([-1])),
    case("Split", normal(2, 7), axis=-1, num_outputs=3, outputs=3),
    case("Split", WORDS, ints([0, 3]), axis=1, outputs=2),
    case("Concat", normal(2, 0), normal(2, 3), axis=-1),
    case("Unsqueeze", normal(2, 3), ints([-1, 0, 2])),
    case("Squeeze", normal(1, 3, 1)),
    case("Reshape", normal(0, 3), ints([3, 0]), allowzero=1),
    case("Expand", normal(3, 1), ints([2, 1, 0])),
    case("Range", ints(5), ints(-3), ints(-3)),
    case("Range", ints(5), ints(1), ints(1)),
    case("Where", ints([1, 0, 1], bool), WORDS, texts("z")),
    case("Gemm", normal(2, 0), normal(0, 3), normal(3), beta=2.0),
    case("MatMul", normal(3), normal(3)),
]

AS_GIVEN = [
    case(
        "Add",
        floats([[1, 2]]),
        floats([3, 4]),
        broadcast=1,
        axis=1,
        opset=6,
        want=[floats([[4, 6]])],
    ),
    case("Pad", texts(["a"]), ints([1, 0]), want=[texts(["", "a"])]),
    case("Pad", floats(3), ints([]), want=[floats(3)]),
    case("Pad", floats([1, 2]), ints([-3, 2]), want=[floats([0])]),
    case(
        "Div", ints([LEAST, -7, 2**53 + 1]), ints([-1, 2, 1]), want=[ints([LEAST, -3, 2**53 + 1])]
    ),
    case("Mod", ints([LEAST, -7]), ints([-1, 2]), want=[ints([0, 1])]),
    case(
        "Pow", ints([3, -7, -1, 2]), ints([37, 21, -3, -1]), want=[ints([3**37, -(7**21), -1, 0])]
    ),
    case("Pow", ints([-1]), ints([2**64 - 1], np.uint64), want=[ints([-1])]),
    case("Gemm", ints([[2**55 + 1]]), ints([[1]]), alpha=-2.0, want=[ints([[-(2**56) - 2]])]),
    case(
        "BitShift",
        ints([-8, -8, 8]),
        ints([1, 64, -1]),
        direction="RIGHT",
        opset=28,
        want=[ints([-4, -1, 0])],
    ),
    case("OneHot", ints([0, 1]), ints(0), floats([0, 1]), want=[normal(2, 0)]),
    case("OneHot", ints(-1, np.int8), ints(200), ints([0, 1], bool), want=[np.arange(200) == 199]),
    case("OneHot", ints([2**64 - 1], np.uint64), ints(2), ints([0, 1]), want=[ints([[0, 0]])]),
    case("OneHot", floats([NAN, INF, -INF]), ints(1), ints([0, 1]), want=[ints([[0]] * 3)]),
    case(
        "TopK",
        floats([1, 3, 2], ml_dtypes.bfloat16),
        ints([1]),
        opset=24,
        want=[floats([3], ml_dtypes.bfloat16)],
    ),
    case("Trilu", WORDS, ints(MOST), upper=0, want=[WORDS]),
    case("Trilu", ints([[1, 2]]), ints(LEAST), upper=0, want=[ints([[0, 0]])]),
    case("Unique", floats([NAN, 1, NAN]), want=[floats([1, NAN])]),
    case("Unique", normal(0, 2), axis=0, want=[normal(0, 2)]),
    case(
        "CumSum", np.ones(3000, np.float16), ints(0), want=[np.arange(1, 3001).astype(np.float16)]
    ),
    case("CumProd", ints([2, 3, 4]), ints(0), exclusive=1, opset=26, want=[ints([1, 2, 6])]),
    case(
        "ScatterND",
        ints([MOST, -1]),
        ints([[0], [1]]),
        ints([MOST, -2]),
        reduction="mean",
        opset=29,
        want=[ints([MOST, -2])],
    ),
    case(
        "ScatterND",
        ints([1, 2]),
        ints([[], []]),
        ints([[1, 1], [2, 2]]),
        reduction="add",
        want=[ints([4, 5])],
    ),
    case(
        "TensorScatter",
        ints([[0, 0, 0]]),
        ints([[1, 2]]),
        ints([5]),
        axis=1,
        mode="circular",
        opset=24,
        want=[ints([[2, 0, 1]])],
    ),
    case("Einsum", floats([[1, 2]]), equation="aB", want=[floats([[1], [2]])]),
    case("Det", normal(2, 0, 0), want=[floats([1, 1])]),
]

REFUSED = [
    case("Add", normal(2, 2), normal(2), broadcast=1, axis=0, opset=6, want="from axis 0"),
    case("PRelu", normal(1, 2, 2), normal(2), opset=6, want="each channel"),
    case("Pad", normal(2, 3), ints([1, 1]), want="2 pads are given for 2 axes"),
    case("Pad", normal(2), ints([-2, -1]), want="negative size"),
    case("Pad", normal(2), ints([-2, 1]), mode="edge", want="nothing to repeat"),
    case("Pad", normal(2), ints([1, 1]), mode="symmetric", want="symmetric"),
    case("Pad", normal(2), ints([0, 2**45]), want="memory"),
    case("Tile", normal(2, 3), ints([2]), want="repeats"),
    case("Tile", normal(0), ints([-2]), want="negative"),
    case("OneHot", ints([0]), ints(-1), floats([0, 1]), want="negative size"),
    case("OneHot", ints([0]), ints(2), floats([1]), want="count of values"),
    case("OneHot", ints([0]), floats(INF), floats([0, 1]), want="depth is inf"),
    case("Elu", normal(2), alpha=NAN, want="'alpha' is NaN"),
    case("Clip", normal(2), min=NAN, opset=7, want="'min' is NaN"),
    case("TopK", normal(3), ints([4]), want="k is 4"),
    case("GatherElements", normal(2, 2), ints([[0, 0, 0]]), want="longer than the data"),
    case("GatherElements", normal(0), ints([0]), want="out of range"),
    case("GatherND", normal(2), ints([[0, 0]]), want="tuples of 2"),
    case("GatherND", normal(0, 2), ints([[0]]), want="out of range"),
    case("GatherND", normal(2, 2), ints([[0]]), batch_dims=1, want="batch sizes"),
    case("ScatterElements", normal(3), ints([0, 1]), normal(1), want="differ"),
    case("ScatterND", normal(3, 2), ints([[0]]), normal(1, 3), want="differ"),
    case("TensorScatter", normal(1, 3, 1), normal(1, 2, 1), ints([2]), opset=24, want="index 2"),
    case("Compress", normal(2), ints([0, 0, 1], bool), want="beyond"),
    case("CumSum", normal(2), ints(1), want="axis 1"),
    case("ReverseSequence", normal(2, 1), ints([3]), want="length of 3"),
    case("Det", normal(2, 3), want="rows and columns"),
    case("Einsum", normal(2, 3), equation="ij->k", want="new one"),
    case("Einsum", normal(2, 3), equation="i", want="rank 2"),
    case("Einsum", normal(2, 3), normal(4), equation="ij,j", want="broadcast"),
    case("DFT", normal(1, 4, 2), onesided=1, want="real signal"),
    case("DFT", normal(1, 4, 2), None, ints(-1), want="last axis"),
    case("STFT", normal(1, 4, 1), ints(0), want="frame_step is 0"),
    case("STFT", normal(1, 4, 1), ints(1), normal(5), want="longer than the signal"),
    case("Unsqueeze", normal(2), ints([0, -3]), want="twice"),
    case("ReduceSum", floats(1), ints([0]), want="scalar|out of range"),
    case("Div", ints([1]), ints([0]), want="zero"),
    case("Dropout", normal(2), floats(1), ints(1, bool), want="ratio is 1"),
    case("GroupedMatMul", normal(1, 2), normal(2, 2, 3), ints([[-1]]), opset=29, want="group -1"),
]

FIELDS = ("op_type", "inputs", "want", "outputs", "opset", "attributes")


@pytest.mark.parametrize(FIELDS, AS_ONNXRUNTIME + AS_GIVEN)
def test_results(op_type, inputs, want, outputs, opset, attributes):
    for fed in {0, 1, len(inputs)}:
        check(*build(op_type, inputs, outputs, opset, attributes, fed), want=want)


@pytest.mark.parametrize(FIELDS, REFUSED)
def test_bad_inputs_are_named(engine, op_type, inputs, want, outputs, opset, attributes):
    for fed in {0, 1, len(inputs)}:
        proto, feeds = build(op_type, inputs, outputs, opset, attributes, fed)
        with pytest.raises(dataflow.DataflowError, match=f"{op_type}.*({want})"):
            dataflow.InferenceSession(proto, engine=engine).run(None, feeds)


def test_a_scatter_leaves_its_constant_as_it_was():
    inputs = {"at": (np.int64, [1, 1]), "new": [1]}
    proto = model(node("ScatterND", "table at new"), inputs, "y", {"table": floats([1, 2])})
    check(proto, *({"at": ints([[at]]), "new": floats([9])} for at in (0, 1)))


def spelled_out_softmax(logarithm, summed=1, outputs="y", opset=13):
    nodes = [
        node("ReduceMax", "x", "peak", axes=[1]),
        node("Sub", "x peak", "shifted"),
        node("Exp", "shifted", "powers"),
        node("ReduceSum", "powers axes", "total"),
    ]
    last = [node("Log", "total", "log"), node("Sub", "shifted log")]
    nodes += last if logarithm else [node("Div", "powers total")]
    return model(nodes, {"x": ["n", 3, 3]}, outputs, {"axes": ints([summed])}, opset)


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax"])
def test_a_spelled_out_softmax_is_fused_unless_it_differs_or_is_read_inside(op_type):
    feeds, logarithm = {"x": normal(2, 3, 3)}, op_type == "LogSoftmax"
    assert op_types(check(spelled_out_softmax(logarithm, -2), feeds)) == [op_type]
    assert op_type not in op_types(check(spelled_out_softmax(logarithm, 2), feeds))
    assert op_type not in op_types(check(spelled_out_softmax(logarithm, 1, "y powers"), feeds))


@pytest.mark.parametrize("axis", [0, 1])
def test_log_softmax_keeps_small_terms_and_counts_tied_peaks(engine, axis):
    x = floats([[0, -30, -INF], [5, 5, -INF]]).swapaxes(axis, 1)
    proto = model(node("LogSoftmax", "x", axis=axis), {"x": x})
    (y,) = dataflow.InferenceSession(proto, engine=engine).run(None, {"x": x})
    want = [[-np.exp(-30), -30, -INF], [-np.log(2), -np.log(2), -INF]]
    np.testing.assert_allclose(y.swapaxes(axis, 1), want, 1e-5)


def test_the_spectrum_of_a_constant_frame_keeps_its_faint_bins():
    levels, window = normal(200, 1), np.hanning(21)[:20].astype(np.float32)
    feeds = {"x": np.repeat(levels, 20, axis=1)[..., None]}
    proto = model(node("STFT", "x hop window"), feeds, "y", {"hop": ints(5), "window": window})
    (spectra,) = dataflow.InferenceSession(proto).run(None, feeds)
    want = levels * np.fft.rfft(window.astype(float)).real
    np.testing.assert_allclose(spectra[:, 0, :, 0], want, rtol=1e-5)


def test_elu_is_accurate_from_near_zero_to_minus_infinity():
    x = floats([*-np.logspace(-30, 3, 2000), -INF, NAN, 0])
    (y,) = dataflow.InferenceSession(model(node("Elu", "x"), {"x": x})).run(None, {"x": x})
    np.testing.assert_allclose(y, np.expm1(x.astype(float)), rtol=3e-7)
