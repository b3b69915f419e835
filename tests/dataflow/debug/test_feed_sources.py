import json

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import dataflow
from tests.support import assert_same, model, node, normal

FEEDS = {"x": np.float32([[1.5, np.nan]]), "word": np.array(["café"], object)}
TEXT = '{\r\n "x": [[1.5, NaN]],\r\n "word": ["café"]\r\n}\r\n'


@pytest.fixture
def session(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nodes = [node("Neg", "x"), node("Identity", "word", "same")]
    return dataflow.InferenceSession(
        model(nodes, {"x": ["n", 2], "word": (object, ["n"])}, "y same")
    )


def assert_feeds(got):
    assert_same([got[name] for name in FEEDS], list(FEEDS.values()))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_json_as_windows_saves_it(session, tmp_path, encoding):
    (tmp_path / "FEEDS.JSON").write_bytes(TEXT.encode(encoding))
    assert_feeds(session.read_feeds("FEEDS.JSON"))


def test_ansi_json_is_refused_by_its_encoding(session, tmp_path):
    (tmp_path / "feeds.json").write_bytes(TEXT.encode("cp1252"))
    with pytest.raises(dataflow.FeedError, match=r"byte \d+ is not valid UTF-8"):
        session.read_feeds("feeds.json")


@pytest.mark.parametrize(
    "sources",
    [
        ["both.npz"],
        ["unnamed.npz"],
        ["set"],
        ["x.npy", 'word=["café"]'],
        ["word=set/input_1.pb", "x=both.npz"],
        ["named.pb", 'x=[[1.5, "NaN"]]'],
    ],
)
def test_arrays_find_their_inputs(session, tmp_path, sources):
    np.save("x.npy", FEEDS["x"].astype(">f8"))
    np.savez("both.npz", word=FEEDS["word"].astype(str), x=FEEDS["x"])
    np.savez("unnamed.npz", FEEDS["x"], FEEDS["word"].astype(str))
    (tmp_path / "set").mkdir()
    for index, value in enumerate(FEEDS.values()):
        data = numpy_helper.from_array(value).SerializeToString()
        (tmp_path / "set" / f"input_{index}.pb").write_bytes(data)
    data = numpy_helper.from_array(FEEDS["word"], "word").SerializeToString()
    (tmp_path / "named.pb").write_bytes(data)
    assert_feeds(session.read_feeds(*sources))


@pytest.mark.parametrize(
    ("file", "data", "words"),
    [
        ("a.json", b"", "is empty"),
        ("a.json", b'{"x": [[1, 2,]]}', "comma.* line 1, column 1[34]"),
        ("a.json", b"// rows\n{}", "a comment at line 1"),
        ("a.json", b"{'x': 1}", "straight double quotes"),
        ("a.json", b'{"x": 1, "x": 2}', "gives 'x' twice"),
        ("a.json", b'{"x": [[1, null]]}', "input 'x': expected a number, got null"),
        ("a.json", b'{"x": [["1,5", 2]]}', 'got "1,5"'),
        ("a.json", b'{"words": []}', "did you mean 'word'"),
        ("a.json", b"[[1, 2]]", "say which input"),
        ("a.json", b"[" * 100_000, "cannot be read"),
        ("x.npy", b"1,2\n", "not written by numpy"),
        ("x.npy", b"\x93NUMPY\x01", "cannot read 'x.npy'"),
        ("x.npz", b"PK\x03\x04", "cannot read 'x.npz'"),
        ("x.pb", b"\xff\xff", "cannot read 'x.pb'"),
        ("x.csv", b"1,2\n", "not a .npy, .npz, .pb or .json file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_explained(session, tmp_path, file, data, words):
    (tmp_path / file).write_bytes(data)
    with pytest.raises(dataflow.FeedError, match=words):
        session.read_feeds(file)


def test_pickled_arrays_are_never_loaded(session):
    np.save("word.npy", FEEDS["word"])
    with pytest.raises(dataflow.FeedError, match="Python objects"):
        session.read_feeds("word.npy")


def test_maps_are_read_and_drawn_from_their_vocabulary(tmp_path):
    vectorize = node("DictVectorizer", "x", domain="ai.onnx.ml", int64_vocabulary=[7, 9])
    proto = model(vectorize, domains={"ai.onnx.ml": 3})
    values = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    kind = helper.make_map_type_proto(TensorProto.INT64, values)
    proto.graph.input.append(helper.make_value_info("x", kind))
    session = dataflow.InferenceSession(proto)
    for content in ({"9": 2.5}, {"x": {"9": 2.5}}):
        (tmp_path / "row.json").write_text(json.dumps(content))
        assert session.read_feeds(tmp_path / "row.json") == {"x": {9: 2.5}}
    assert list(session.random_feeds()["x"]) == [7, 9]


def test_random_feeds_are_seeded_and_index_within_their_table():
    inputs = {"ids": (np.int64, ["batch", "length"]), "mask": (np.int32, ["batch", "length"])}
    proto = model(node("Gather", "table ids"), inputs, "y", {"table": normal(5, 2)})
    session = dataflow.InferenceSession(proto)
    feeds = session.random_feeds({"len": 200})
    assert feeds["ids"].shape == (1, 200) and set(feeds["ids"].flat) == set(range(5))
    assert_same(feeds["mask"], np.ones((1, 200), np.int32))
    assert (session.random_feeds({"len": 200})["ids"] == feeds["ids"]).all()
    assert (session.random_feeds({"len": 200}, seed=1)["ids"] != feeds["ids"]).any()
    assert session.random_feeds(given={"ids": [[1], [2], [3]]})["mask"].shape == (3, 1)


@pytest.mark.parametrize("size", [64, 13])
def test_an_open_size_is_one_that_the_model_accepts(size):
    proto = model(node("MatMul", "x w"), {"x": [None, None]}, "y", {"w": normal(size, 2)})
    assert dataflow.InferenceSession(proto).random_feeds()["x"].shape == (1, size)


def test_a_first_axis_grows_where_one_row_does_not_fit():
    proto = model(node("Reshape", "x frames"), {"x": ["n"]}, "y", {"frames": [-1, 4]})
    assert dataflow.InferenceSession(proto).random_feeds()["x"].shape == (16,)


def test_one_axis_of_one_input_can_be_sized():
    nodes = [node("Neg", "a"), node("Neg", "b", "z")]
    session = dataflow.InferenceSession(model(nodes, {"a": [2, None], "b": [2, None]}, "y z"))
    feeds = session.random_feeds({"axis1": 5, "b:1": 3})
    assert (feeds["a"].shape, feeds["b"].shape) == ((2, 5), (2, 3))
    with pytest.raises(dataflow.FeedError, match="no open axis 0"):
        session.random_feeds({"b:0": 3})


@pytest.mark.parametrize("total", ["past_length + length", "past_length + 1", "total_length"])
def test_a_decoders_mask_spans_its_past_and_positions_follow_it(total):
    inputs = {"position_ids": (np.int64, ["batch", "length"]), "mask": ["batch", total]}
    inputs |= {"past": ["batch", "past_length"], "use_cache_branch": (bool, [1])}
    nodes = [node("Identity", name, f"{name}_") for name in inputs]
    session = dataflow.InferenceSession(model(nodes, inputs, "mask_"))
    feeds = session.random_feeds({"past": 5, "length": 3})
    assert feeds["mask"].shape == (1, 8) and feeds["position_ids"].tolist() == [[5, 6, 7]]
    assert feeds["use_cache_branch"].all()


def test_a_setting_is_one_that_the_model_knows_and_a_state_has_the_batchs_size():
    inputs = {
        "x": [None, None],
        "state": [2, None, 4],
        "mode": (np.int64, []),
        "sr": (np.int64, []),
    }
    session = dataflow.InferenceSession(model(node("Equal", "mode k"), inputs, "y", {"k": 7}))
    feeds = session.random_feeds({"batch": 3})
    assert (feeds["x"].shape, feeds["state"].shape) == ((3, 16), (2, 3, 4))
    assert (feeds["mode"], feeds["sr"]) == (7, 16000)
