import enum
import pickle
from collections import OrderedDict
from decimal import Decimal

import ml_dtypes
import numpy as np
import onnx
import pandas as pd
import pytest
from onnx import TensorProto, helper

import dataflow
from dataflow.feeds import convert_feeds
from tensor_map.dtypes import FLOAT32, INT64, STRING
from tensor_map.sizes.specs import MapSpec, OptionalSpec, SequenceSpec, UnknownSpec
from tests.support import assert_same, model, node, normal

ROWS = np.float32([[1, 0, 3], [4, 1, 6]])
WORDS = np.array(["naïve", "b"], object)


class Word(str, enum.Enum):  # noqa: UP042, whose `str` is its name and not its value
    B = "b"


class Stubborn:
    def __array__(self, *_, **__):
        raise RuntimeError("detach me first")


def unaligned(array):
    return np.frombuffer(b"?" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def doubling(dtype, shape, engine):
    proto = model(node("Concat", "given given", axis=0), {"given": (dtype, shape)})
    return dataflow.InferenceSession(proto, engine=engine)


UNTIDY = {
    "strided": (ROWS, np.repeat(ROWS, 2, 1)[:, ::2]),
    "reversed": (ROWS, ROWS[::-1].copy()[::-1]),
    "broadcast": (ROWS[[0, 0]], np.broadcast_to(ROWS[0], (2, 3))),
    "fortran": (ROWS, np.asfortranarray(ROWS)),
    "read-only": (ROWS, np.frombuffer(ROWS.tobytes(), np.float32).reshape(2, 3)),
    "unaligned": (ROWS, unaligned(ROWS)),
    "big-endian": (ROWS, ROWS.astype(">f4")),
    "unpickled": (ROWS, pickle.loads(pickle.dumps(ROWS))),
    "masked, with nothing hidden": (ROWS, np.ma.array(ROWS)),
    "memoryview": (ROWS, memoryview(ROWS)),
    "lists": (ROWS, ROWS.tolist()),
    "tuple of arrays": (ROWS, tuple(ROWS)),
    "float64": (ROWS / 10, ROWS.astype(float) / 10),
    "float16": (ROWS, ROWS.astype(np.float16)),
    "bfloat16": (ROWS, ROWS.astype(ml_dtypes.bfloat16)),
    "integers for floats": (ROWS, ROWS.astype(int)),
    "not finite": (np.float32([np.nan, -np.inf]), [np.nan, -np.inf]),
    "decimals": (np.float32([1.5]), [Decimal("1.5")]),
    "series": (ROWS[0], pd.Series([1.0, 0.0, 3.0], index=[7, 8, 9])),
    "frame": (ROWS, pd.DataFrame(ROWS)),
    "mixed frame": (ROWS, pd.DataFrame({"a": [1, 4], "b": [False, True], "c": [3.0, 6.0]})),
    "nullable integers": (np.int64([1, 2]), pd.Series([1, 2], dtype="Int64")),
    "narrower integers": (np.int64([1, -2]), np.int8([1, -2])),
    "wider integers": (np.int32([1, -2]), np.int64([1, -2])),
    "unsigned": (np.int64([2**63 - 1]), np.uint64([2**63 - 1])),
    "whole floats": (np.int64([1, -2]), np.float32([1, -2])),
    "large integers beside floats": (np.int64([2**53 + 1, 1]), [2**53 + 1, 1.0]),
    "large integers in a frame": (
        np.int64([[2**53 + 1, 1]]),
        pd.DataFrame({"id": [2**53 + 1], "count": [1.0]}),
    ),
    "large and small integers": (np.uint64([2**63 + 1, 1]), [2**63 + 1, 1]),
    "integers for bools": (np.array([True, False]), [1, 0]),
    "empty list": (np.int64([]), []),
    "list of str": (WORDS, ["naïve", "b"]),
    "U": (WORDS, WORDS.astype("U")),
    "S": (WORDS, np.array(["naïve".encode(), b"b"])),
    "variable-width": (WORDS, WORDS.astype("T")),
    "bytes": (WORDS, np.array(["naïve".encode(), b"b"], object)),
    "kinds of str": (WORDS, np.array([np.str_("naïve"), Word.B], object)),
    "text series": (WORDS, pd.Series(["naïve", "b"])),
    "categories": (WORDS, pd.Series(["naïve", "b"], dtype="category")),
}


@pytest.mark.parametrize("case", UNTIDY)
def test_an_untidy_feed_gives_what_a_clean_one_does(case, engine):
    clean, untidy = UNTIDY[case]
    session = doubling(clean.dtype, ["n", *clean.shape[1:]], engine)
    want = [np.concatenate([clean, clean])]
    for value in (untidy, clean, untidy):
        got = session.run(None, {"given": value})
        assert_same(got, want, 1e-7)
        assert clean.dtype != object or set(map(type, got[0])) == {str}
    step = session.bind({"given": untidy})
    step()
    assert_same([step.outputs["y"]], want, 1e-7)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [(np.float32, 2), (np.float32, np.float64(2)), (np.int64, 2), (bool, True), (object, "text")],
)
def test_a_scalar_feeds_an_input_without_axes(dtype, value):
    session = dataflow.InferenceSession(model(node("Identity", "x"), {"x": (dtype, [])}))
    assert_same(session.run(None, OrderedDict(x=value)), [np.array(value, dtype)])


@pytest.mark.parametrize(
    ("value", "read"),
    [
        (np.array(["a", None, np.nan], object), ["a", "None", "nan"]),
        (np.float32([np.nan]), ["nan"]),  # a column in which every value is missing
    ],
)
def test_missing_text_is_read_as_onnxruntime_reads_it(value, read, engine):
    (doubled,) = doubling(object, ["n"], engine).run(None, {"given": value})
    assert doubled.tolist() == read * 2


def test_a_map_may_hold_arrays_of_no_axes():
    element = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [])
    one = node("DictVectorizer", "x", domain="ai.onnx.ml", string_vocabulary=["a", "b"])
    proto = model(one, domains={"ai.onnx.ml": 1})
    declared = onnx.helper.make_map_type_proto(onnx.TensorProto.STRING, element)
    proto.graph.input.add(name="x", type=declared)
    feeds = {"x": {"b": np.array(2, np.float32), "a": np.array(1.5)}}
    assert dataflow.InferenceSession(proto).run(None, feeds)[0].tolist() == [[1.5, 2]]


REFUSED = [
    (np.int64, [1.5], "1.5, which int64 cannot hold"),
    (np.int64, [np.nan], "nan, which int64"),
    (np.int64, np.float32([2.0**63]), "int64 cannot hold"),
    (np.int64, [2**63], "9223372036854775808, which int64"),
    (np.int64, [10**5000], "a huge number"),
    (np.int64, np.array([1.5], object), "1.5, which int64"),
    (np.int64, pd.Series([1, None], dtype="Int64"), "nan|NA"),
    (np.int32, np.int64([2**31]), "2147483648, which int32"),
    (np.uint8, [-1], "-1, which uint8"),
    (bool, [2], "2, which bool"),
    (np.float32, [1e300], "1e\\+300, which float32"),
    (np.float32, [10**400], "float32 cannot hold"),
    (np.float16, [100_000], "float16 cannot hold"),
    (np.float32, [1j], "complex128"),
    (np.float32, ["1"], "text"),
    (np.float32, [1, None], "None"),
    (np.float32, None, "None"),
    (np.float32, {"a": 1}, "dict"),
    (np.float32, (n for n in (1, 2)), "generator"),
    (np.float32, Stubborn(), "Stubborn .detach me first"),
    (np.float32, np.zeros(1, "M8[s]"), "datetime64"),
    (np.float32, np.zeros(1, "f4,f4"), "void"),
    (np.float32, np.ma.array([1, 2], np.float32, mask=[0, 1]), "an array with masked"),
    (np.float32, [[1, 2], [3]], "rows of different lengths"),
    (np.float32, [[1, 2]], r"shape \[1, 2\]"),
    (np.float32, 1, r"shape \[\]"),
    (object, np.array(["a", 1.5], object), "1.5, which is no text"),
    (object, [1, 2], "1, which is no text"),
    (object, [b"\xff"], "not UTF-8"),
]


@pytest.mark.parametrize(("dtype", "value", "came"), REFUSED, ids=range(len(REFUSED)))
def test_a_feed_that_would_change_its_meaning_is_refused(dtype, value, came, engine):
    session, good = doubling(dtype, ["n"], engine), WORDS if dtype is object else np.ones(2, dtype)
    for _ in range(2):
        with pytest.raises(dataflow.FeedError, match=rf"'given': expected \w+\[n\], got .*{came}"):
            session.run(None, {"given": value})
        assert_same(session.run(None, {"given": good}), [np.tile(good, 2)])


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"rows": ROWS}, r"'mask' is missing: expected float32\[n,3\]; got \['rows'\]"),
        ({}, "'rows' is missing.*'mask' is missing.*no feeds"),
        ({"rows": ROWS, "maks": ROWS}, "no input 'maks'; did you mean 'mask'"),
        ({"rows": ROWS, "mask": ROWS, 7: ROWS}, "no input 7; expected 'rows' or 'mask'"),
        ({"rows": ROWS, "mask": ROWS.T}, r"'mask': expected float32\[n,3\], got shape \[3, 2\]"),
        ([ROWS, ROWS], "got list"),
    ],
)
def test_wrong_names_and_shapes_are_explained(feeds, message, engine):
    proto = model(node("Mul", "rows mask"), {"rows": ["n", 3], "mask": ["n", 3]})
    session = dataflow.InferenceSession(proto, engine=engine)
    for _ in range(2):
        with pytest.raises(dataflow.FeedError, match=message):
            session.run(None, feeds)
        assert_same(session.run(None, {"rows": ROWS, "mask": ROWS}), [ROWS * ROWS])


SCORES, NAMES = MapSpec(STRING, UnknownSpec(FLOAT32)), MapSpec(INT64, UnknownSpec(STRING))


@pytest.mark.parametrize(
    ("spec", "value", "want"),
    [
        (SCORES, [{"a": 1, "b": 2.5}], {"a": 1, "b": 2.5}),
        (SCORES, {b"a": np.float32(2)}, {"a": 2}),
        (NAMES, {np.int32(1): b"a"}, {1: "a"}),
        (SequenceSpec(UnknownSpec(INT64)), ([1], np.int8([2])), [[1], [2]]),
        (OptionalSpec(UnknownSpec(INT64)), None, None),
    ],
)
def test_containers_are_converted_item_by_item(spec, value, want):
    assert convert_feeds({"x": spec}, {"x": value}) == [want]


@pytest.mark.parametrize(
    ("spec", "value", "came"),
    [
        (SCORES, {1: 1.0}, "1, which is no text"),
        (SCORES, {"a": "b"}, "'b'"),
        (SCORES, [{"a": 1}, {"a": 2}], "list, which is no dict"),
        (SCORES, [[1], [1, 2]], "list, which is no dict"),
        (NAMES, {1.5: "a"}, "1.5, which int64"),
        (SequenceSpec(UnknownSpec(INT64)), np.int64([1]), "ndarray, which is no list"),
    ],
)
def test_containers_of_the_wrong_things_are_refused(spec, value, came):
    with pytest.raises(dataflow.FeedError, match=f"got {came}"):
        convert_feeds({"x": spec}, {"x": value})


def test_an_input_without_a_declared_type_takes_the_feeds_own(engine):
    proto = model(node("Neg", "x"))
    proto.graph.input.append(helper.make_tensor_value_info("x", TensorProto.UNDEFINED, None))
    session = dataflow.InferenceSession(proto, engine=engine)
    assert_same(session.run(None, {"x": ROWS.astype(">f4")}), [-ROWS])


def test_a_clean_feed_is_not_converted_and_no_feed_is_written(engine, monkeypatch):
    session = dataflow.InferenceSession(model(node("Neg", "x"), {"x": ["n"]}), engine=engine)
    x = normal(5)
    (first,) = session.run(None, {"x": pickle.loads(pickle.dumps(x))})
    if engine == "native":
        monkeypatch.setattr(type(session._main), "run", None)
    for feed in (x, pickle.loads(pickle.dumps(x))):
        assert not np.shares_memory(session.run(None, {"x": feed})[0], first)
    assert_same([x, first], [normal(5), -normal(5)])
