import sys

import numpy as np
import pytest
from onnx import TensorProto, helper

import dataflow
from dataflow.native.kernels.ml.keys import MULTIPLIER
from tests.nodes.ml.support import assert_refused, check_ml, ml_model, texts
from tests.support import check, model, node, normal, python_calls_in

LIMITS = np.iinfo(np.int64)
KEYS = {
    "floats": ([2.0, np.nan, -1.5, 0.0], np.float32([[np.nan, -0.0, 3], [-1.5, np.inf, 2]])),
    "int64s": ([7, LIMITS.min, LIMITS.max, -3], np.array([LIMITS.max, 0, -3, LIMITS.min, 8])),
    "strings": (["é", "", "東京", "e"], texts("東京", "E", "", "é")),
}


@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize("values", KEYS)
def test_label_encoder_between_all_kinds(keys, values):
    lists = {f"keys_{keys}": KEYS[keys][0], f"values_{values}": KEYS[values][0]}
    for x in (KEYS[keys][1], KEYS[keys][1].ravel()[:1]):
        check_ml("LabelEncoder", x, version=4, native=values != "strings", **lists)


@pytest.mark.parametrize("count", [1, 2, 7, 64])
def test_the_last_duplicate_key_wins(count):
    keys = np.tile(np.arange(count, dtype=np.int16) * 2, 2)
    x = np.arange(-1, 2 * count, dtype=np.int16)
    tensors = {"values_tensor": np.arange(2.0 * count), "default_tensor": np.array([-5.0])}
    want = np.where(x % 2, -5.0, count + x // 2)
    check_ml("LabelEncoder", x, want, version=4, keys_tensor=keys, **tensors)


def test_keys_whose_searches_all_start_at_the_last_home():
    inverse = pow(MULTIPLIER, -1, 2**64)
    x = np.array([-n * inverse % 2**64 for n in range(1, 41)], np.uint64).view(np.int64)
    want = np.where(np.arange(40) < 30, np.arange(40), -1)
    check_ml("LabelEncoder", x, want, keys_int64s=x[:30].tolist(), values_int64s=range(30))


def test_a_hash_table_counts_under_the_memory_limit():
    feeds, keys = {"x": np.array([3])}, range(50_000)
    proto = ml_model("LabelEncoder", feeds, keys_int64s=keys, values_int64s=keys)
    with pytest.raises(dataflow.MemoryLimitError, match="packed weights"):
        dataflow.InferenceSession(proto, memory_limit=1 << 20).run(None, feeds)


@pytest.mark.parametrize("x", [texts("b", "?", "é"), np.array([[1, -1], [0, 9]])])
def test_the_direction_follows_the_input(x):
    settings = {"version": 1, "native": False, "default_int64": -4, "default_string": "none"}
    check_ml("LabelEncoder", x, classes_strings=["é", "b"], **settings)
    check_ml("CategoryMapper", x, cats_strings=["é", "b"], cats_int64s=[9, 1], **settings)


@pytest.mark.parametrize(
    "x",
    [
        np.array([[30], [5], [-4]]),
        np.float32([30.7, -0.5, np.nan, np.inf, -4]),
        np.float64([0, 1e300]),
        texts("grün", "?", "red"),
        texts(["red"]),
        texts(["?"]),
    ],
)
def test_one_hot_encoder(x):
    known = {"cats_strings": ["red", "grün"]} if x.dtype == object else {"cats_int64s": [30, -4, 0]}
    check_ml("OneHotEncoder", x, **known)


@pytest.mark.parametrize(
    ("op_type", "x", "attributes", "message"),
    [
        ("OneHotEncoder", np.array([1, 8]), {"cats_int64s": [1], "zeros": 0}, "8 is not one of"),
        ("OneHotEncoder", texts("b"), {"cats_strings": ["a"], "zeros": 0}, "'b' is not one of"),
        ("OneHotEncoder", texts("b"), {"cats_int64s": [1]}, "holds text"),
        (
            "LabelEncoder",
            texts("b"),
            {"keys_int64s": [1], "values_int64s": [1]},
            "keys are integers",
        ),
        (
            "LabelEncoder",
            texts("b"),
            {"keys_strings": ["a"], "values_int64s": [1, 2]},
            "same length",
        ),
        ("LabelEncoder", texts("b"), {"keys_strings": ["a"]}, "exactly one of"),
        (
            "CategoryMapper",
            texts("b"),
            {"cats_strings": ["a"], "cats_int64s": [1, 2]},
            "same length",
        ),
        ("ZipMap", normal(2, 3), {"classlabels_int64s": [1, 2]}, "labels differ: 3 and 2"),
        ("ZipMap", normal(2, 1, 2), {"classlabels_int64s": [1, 2]}, "input X has rank 3"),
    ],
)
def test_refusals(op_type, x, attributes, message):
    assert_refused(message, op_type, x, **attributes)


@pytest.mark.parametrize("shape", [(3,), (0, 3), (1, 3), (40, 3)])
@pytest.mark.parametrize(
    "labels", [{"classlabels_int64s": [5, -1, 2]}, {"classlabels_strings": [*"éab"]}]
)
def test_zip_map(shape, labels):
    check_ml("ZipMap", normal(*shape), native=False, **labels)


def map_model(op_type, key, value, **attributes):
    proto = model(node(op_type, "x", domain="ai.onnx.ml", **attributes), domains={"ai.onnx.ml": 3})
    element = helper.make_tensor_type_proto(getattr(TensorProto, value), [])
    kind = helper.make_map_type_proto(getattr(TensorProto, key), element)
    proto.graph.input.append(helper.make_value_info("x", kind))
    return proto


@pytest.mark.parametrize(
    ("key", "value", "fed", "want"),
    [
        ("STRING", "FLOAT", {"é": 1.5, "?": 2.0}, np.float32([[0, 1.5]])),
        ("STRING", "FLOAT", {}, np.float32([[0, 0]])),
        ("STRING", "DOUBLE", {"a": 0.1}, np.float64([[0.1, 0]])),
        ("STRING", "INT64", {"a": 2**60 + 1}, np.array([[2**60 + 1, 0]])),
        ("INT64", "STRING", {3: "x", 4: "y"}, texts(["", "x"])),
    ],
)
def test_dict_vectorizer(key, value, fed, want):
    words = {"string_vocabulary": ["a", "é"]} if key == "STRING" else {"int64_vocabulary": [9, 3]}
    check(map_model("DictVectorizer", key, value, **words), {"x": fed}, want=[want], tolerance=0)


def test_dict_vectorizer_fills_each_column_of_a_key_and_forgets_the_last_call():
    proto = map_model("DictVectorizer", "INT64", "FLOAT", int64_vocabulary=[3, -1, 3])
    session = check(proto, {"x": {3: -1.0, 8: 2.0}}, want=[np.float32([[-1, 0, -1]])])
    assert session.run(None, {"x": {-1: 7}})[0].tolist() == [[0, 7, 0]]
    with pytest.raises(dataflow.DataflowError, match="too large"):
        session.run(None, {"x": {3: 10**400}})


@pytest.mark.unguarded
@pytest.mark.parametrize(
    ("value", "others", "refused"),
    [
        ("FLOAT", [{np.int32(1): np.float32(2)}, [{1: 2.0}]], [{1.5: 2.0}, {1: "2"}, {2**63: 2.0}]),
        ("INT64", [{1: 2.0}, {True: 2}], [{1: 2.5}, {1: 2**63}, {"1": 2}]),
    ],
)
def test_a_plain_dict_needs_no_python_and_any_other_is_checked(value, others, refused):
    proto = map_model("DictVectorizer", "INT64", value, int64_vocabulary=[0, 1])
    session, fed = dataflow.InferenceSession(proto), {1: 2, 10**9: 0}
    for one in (fed, *others, fed):
        assert session.run(None, {"x": one})[0].tolist() == [[0, 2]]
    references = sys.getrefcount(max(fed))
    assert python_calls_in(session.run, None, {"x": fed}) == ["run"]
    later = sys.getrefcount(max(fed))
    assert later == references
    for one in refused:
        with pytest.raises(dataflow.FeedError, match="input 'x'"):
            session.run(None, {"x": one})


@pytest.mark.parametrize("form", ["DENSE", "SPARSE"])
@pytest.mark.parametrize("cast_to", ["TO_FLOAT", "TO_INT64", "TO_STRING"])
def test_cast_map(form, cast_to):
    proto = map_model("CastMap", "INT64", "FLOAT", map_form=form, cast_to=cast_to, max_map=5)
    check(proto, {"x": {3: -1.75, 0: 2.0}})


@pytest.mark.parametrize(
    ("cast_to", "want"),
    [
        ("TO_FLOAT", np.float32([[-7, 1.5]])),
        ("TO_INT64", np.array([[-7, 1]])),
        ("TO_STRING", texts(["-7", "1.5"])),
    ],
)
def test_cast_map_reads_text(cast_to, want):
    proto = map_model("CastMap", "INT64", "STRING", cast_to=cast_to)
    check(proto, {"x": {2: "1.5", 1: "-7"}}, want=[want])


@pytest.mark.parametrize(
    ("op_type", "attributes", "fed", "message"),
    [
        ("CastMap", {"map_form": "SPARSE", "max_map": 2}, {2: 1.0}, "key 2 is outside"),
        ("CastMap", {}, {"a": 1.0}, "'a'"),
        ("DictVectorizer", {"int64_vocabulary": [1]}, {"a": 1.0}, "'a'"),
    ],
)
def test_wrong_keys_are_refused(op_type, attributes, fed, message):
    session = dataflow.InferenceSession(map_model(op_type, "INT64", "FLOAT", **attributes))
    with pytest.raises(dataflow.DataflowError, match=message):
        session.run(None, {"x": fed})
