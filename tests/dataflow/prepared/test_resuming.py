"""What a session can do once it has started from a prepared model."""

import json
import pickle
import platform
import subprocess
import sys

import numpy as np
import onnx
import pytest

import dataflow
from dataflow.cli.main import main
from dataflow.steady_state import steady_state
from tests.restarts import ROOT, has_planned, is_resumed, restart
from tests.support import assert_same, model, node, normal, parsed

ROW, ROWS = {"x": normal(1, 64)}, {"x": normal(40, 64)}


def native(path, **options):
    return dataflow.InferenceSession(path, engine="native", **options)


def resumed(path, *feed_sets, **options):
    first = native(path, **options)
    first.warm_up(*feed_sets)
    first.prepare()
    session = native(path, **options)
    assert is_resumed(session)
    return session


def test_a_later_process_imports_neither_onnx_nor_llvm(save):
    code = f"""
import sys, numpy as np, dataflow
session = dataflow.InferenceSession({str(save())!r}, engine="native")
print(session.run(None, dict(x=np.ones((1, 64), np.float32)))[0].sum())
print(*sorted({{"onnx", "llvmlite", "networkx"}} & set(sys.modules)))
"""
    runs = [
        subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).splitlines()
        for _ in range(3)
    ]
    assert runs[0][0] == runs[1][0] == runs[2][0]
    assert "onnx" in runs[1][1] and "onnx" not in runs[2][1] and "networkx" not in runs[2][1]
    if sys.platform == "linux" and platform.machine() == "x86_64":
        assert runs[2][1] == ""


def test_all_else_still_works_when_the_models_file_is_gone(save):
    path = save()
    fresh, session = native(path.read_bytes()), resumed(path, ROW)
    path.unlink()
    assert_same(session.run(None, ROW), fresh.run(None, ROW), 0)
    assert session.get_inputs() == fresh.get_inputs() and not has_planned(session)
    assert_same(session.run(None, ROWS), fresh.run(None, ROWS), 0)
    assert_same(session.run(["product", "w"], ROW), fresh.run(["product", "w"], ROW), 0)
    assert str(session) == str(fresh) and session.graph.digraph.number_of_nodes()
    assert_same(session.trace(ROW)["y"], fresh.run(None, ROW)[0])
    step = session.bind(ROW)
    step()
    assert_same(step.outputs["y"], fresh.run(None, ROW)[0])
    assert_same(pickle.loads(pickle.dumps(session)).run(None, ROW), fresh.run(None, ROW), 0)
    with pytest.raises(dataflow.FeedError, match="'x'"):
        session.run(None, {"x": normal(1, 63)})


def test_text_and_a_dict_need_no_new_plan(tmp_path):
    nodes = [
        node("StringNormalizer", "x", "kept", stopwords=["the"], case_change_action="UPPER"),
        node("StringSplit", "kept", "y counts", delimiter="-"),
        node("Cast", "counts", "spelled", to=onnx.TensorProto.STRING),
        node("DictVectorizer", "m", "row", domain="ai.onnx.ml", string_vocabulary=["a", "b"]),
    ]
    proto = model(nodes, {"x": (object, ["n"])}, "y spelled row", domains={"ai.onnx.ml": 3})
    element = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [])
    kind = onnx.helper.make_map_type_proto(onnx.TensorProto.STRING, element)
    proto.graph.input.add(name="m", type=kind)
    onnx.save(proto, tmp_path / "text.onnx")
    feeds = {"x": np.array(["a-b", "The", "c"], object), "m": {"b": 2.0}}
    session = resumed(tmp_path / "text.onnx", feeds)
    got = [one.tolist() for one in session.run(None, feeds)]
    assert got == [[["A", "B"], ["C", ""]], ["2", "1"], [[0, 2]]] and not has_planned(session)


def test_what_a_later_session_plans_is_added(save):
    path = save()
    second = resumed(path, ROW)
    wanted = [second.run(None, ROWS), second.run(["product"], ROW), second.run(None, ROW)]
    second.prepare()
    third = native(path)
    got = [third.run(None, ROWS), third.run(["product"], ROW), third.run(None, ROW)]
    assert_same(got, wanted, 0)
    assert not has_planned(third)


@pytest.mark.parametrize("options", [{"optimize": False}, {"memory_limit": 1 << 28}])
def test_other_options_have_other_plans(save, options):
    path = save()
    resumed(path, ROW)
    assert not is_resumed(native(path, **options))


def test_another_count_of_threads_shares_the_file(save):
    path = save()
    wanted = resumed(path, ROWS, threads=1).run(None, ROWS)
    session = native(path, threads=2)
    assert is_resumed(session)
    assert_same(session.run(None, ROWS), wanted)


def test_a_seeded_stream_starts_again(tmp_path):
    path, feeds = tmp_path / "model.onnx", {"x": normal(9)}
    onnx.save(model(node("RandomNormalLike", "x", seed=3.0), feeds), path)
    assert restart({path: [feeds]})[0] == []


def test_sizes_that_follow_the_data_need_no_planning(tmp_path):
    proto = parsed("""g (float[n] x, int64 turns) => (float[?] y) {
        zero = Constant <value_float = 0.0> ()
        keep = Greater(x, zero)
        kept = Compress(x, keep)
        y = Loop(turns, , kept) <body = b (int64 i, bool c, float[?] v) => (bool d, float[?] u) {
            d = Identity(c)
            u = Concat <axis = 0> (v, v)
        }>
    }""")
    onnx.save(proto, tmp_path / "model.onnx")
    feed_sets = [{"x": normal(size), "turns": np.array(3)} for size in (20, 33)]
    assert restart({tmp_path / "model.onnx": feed_sets}) == ([], [])


def test_no_call_stalls_within_the_sizes_warmed_up(save):
    session = native(save())
    session.warm_up(dims={"batch": range(1, 70)})
    with steady_state():
        for rows in range(1, 70):
            assert session.run(None, {"x": normal(rows, 64)})[0].shape == (rows, 64)
    with pytest.raises(dataflow.FeedError, match="sizes of 'batch'"):
        session.warm_up(dims={"batch": range(0)})


def test_the_commands_prepare_list_and_clear(save, capsys):
    def printed(*arguments):
        assert not main([*arguments, "--json"])
        return json.loads(capsys.readouterr().out)

    path = save()
    printed("compile", str(path), "--dim", "batch=1..64", "--engine", "native")
    session = native(path)
    for rows in (1, 2, 17, 64):
        session.run(None, {"x": normal(rows, 64)})
    assert not has_planned(session)
    assert [row["model"] for row in printed("cache")["models"]] == [str(path.resolve())]
    del session
    emptied = printed("cache", "clear")
    assert (emptied["models"], emptied["kernels"]) == ([], 0)
