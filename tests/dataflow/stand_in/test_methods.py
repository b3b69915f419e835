import json
import pickle
import queue
import threading

import numpy as np
import onnx
import pytest

import dataflow as ort
from dataflow.stand_in.type_helper import TypeHelper
from tests.support import graph, model, node, normal

X, W = normal(2, 3), normal(3, 3, seed=1)
PROTO = model(node("MatMul", "x w"), {"x": ["n", 3]}, constants={"w": W})


def test_run_async_reports_results_and_errors():
    session, reports = ort.InferenceSession(PROTO), queue.Queue()
    session.run_async(None, {"x": X}, lambda *report: reports.put(report), "mine")
    (y,), user_data, error = reports.get(timeout=300)
    np.testing.assert_allclose(y, X @ W, atol=1e-6)
    assert (user_data, error) == ("mine", "")
    session.run_async(None, {}, lambda *report: reports.put(report), None)
    results, _, error = reports.get(timeout=300)
    assert results == [] and "'x'" in error


def test_terminate_stops_a_loop_and_refuses_runs_until_it_is_cleared(engine):
    inputs = {"i": (np.int64, []), "go": (np.bool_, []), "a": [1]}
    body = graph([node("Identity", "go", "more"), node("Neg", "a", "b")], inputs, "more b")
    loop = node("Loop", "n - x", body=body)
    session = ort.InferenceSession(model(loop, {"n": (np.int64, []), "x": [1]}), engine=engine)
    options, feeds = ort.RunOptions(), {"n": np.array(3), "x": np.ones(1, np.float32)}
    assert session.run(None, feeds, options) == [-1]
    threading.Timer(0.05, setattr, [options, "terminate", True]).start()
    for count in (2**62, 3):
        with pytest.raises(ort.ExecutionError, match="terminate flag"):
            session.run(None, feeds | {"n": np.array(count)}, options)
    options.terminate = False
    assert session.run(None, feeds, options) == [-1]


def test_profiling_records_every_run(engine, tmp_path):
    options = ort.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "p"))
    session = ort.InferenceSession(PROTO, options, engine=engine, optimize=False)
    for x in (X, X, normal(5, 3), normal(7, 3)):
        np.testing.assert_allclose(session.run(None, {"x": x})[0], x @ W, atol=1e-5)
    assert session.get_profiling_start_time_ns() > 0
    assert pickle.loads(pickle.dumps(session)).end_profiling() == ""
    with open(session.end_profiling()) as file:
        events = json.load(file)
    assert [one["name"] for one in events].count("model_run") == 4
    assert [one["args"]["op_name"] for one in events if one["cat"] == "Node"] == ["MatMul"] * 4
    assert session.end_profiling() == ""


def test_an_added_initializer_replaces_the_models():
    options = ort.SessionOptions()
    options.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(2 * W))
    session = pickle.loads(pickle.dumps(ort.InferenceSession(PROTO, options)))
    np.testing.assert_allclose(session.run(None, {"x": X})[0], 2 * X @ W, atol=1e-5)


def test_a_model_given_as_bytes_finds_its_external_data(tmp_path):
    path, proto = tmp_path / "m.onnx", onnx.load_from_string(PROTO.SerializeToString())
    onnx.save_model(proto, path, save_as_external_data=True, location="w.bin", size_threshold=0)
    data = (tmp_path / "w.bin").read_bytes()
    in_folder, in_memory, by_name = (ort.SessionOptions() for _ in range(3))
    entry = "session.model_external_initializers_file_folder_path"
    in_folder.add_session_config_entry(entry, str(tmp_path))
    in_memory.add_external_initializers_from_files_in_memory(["w.bin"], [data], [len(data)])
    by_name.add_external_initializers(["w"], [ort.OrtValue.ortvalue_from_numpy(W)])
    for options in (in_folder, in_memory, by_name):
        session = ort.InferenceSession(path.read_bytes(), options)
        np.testing.assert_allclose(session.run("", {"x": X})[0], X @ W, atol=1e-6)
    assert (session._model_path, ort.InferenceSession(path)._model_path) == (None, str(path))
    assert ort.InferenceSession(session._model_bytes).get_inputs() == session._inputs_meta


def test_options_and_declarations_are_read_back_as_copies():
    options = ort.SessionOptions(inter_op_num_threads=3)
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("a", "b")
    session = ort.InferenceSession(PROTO, options)
    assert pickle.loads(pickle.dumps(session)).get_session_options() == options
    options.inter_op_num_threads = session.get_inputs()[0].shape[1] = 7
    assert session.get_session_options().inter_op_num_threads == 3
    assert session.get_inputs()[0].shape == ["n", 3]


def test_the_memory_options_reach_the_executor(monkeypatch):
    proto, feeds = model(node("Relu", "x"), {"x": [2]}), {"x": np.ones(2, np.float32)}
    session = ort.InferenceSession(proto, ort.SessionOptions(enable_cpu_mem_arena=False))
    assert not session._executors.settings.keeps_memory
    session, options, asked = ort.InferenceSession(proto), ort.RunOptions(), []
    assert session._executors.settings.keeps_memory
    monkeypatch.setattr(type(session._main), "give_memory_back", lambda one: asked.append(one))
    session.run(None, feeds, options)
    assert not asked
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    session.run(None, feeds, options)
    assert asked == [session._main]


def test_a_type_error_at_load_is_an_invalid_graph():
    with pytest.raises(ort.ModelError, match="bool"):
        ort.InferenceSession(model(node("Add", "x x"), {"x": (np.bool_, [1])}))


def test_set_seed_repeats_random_operators():
    session = ort.InferenceSession(model(node("RandomNormalLike", "x"), {"x": [2, 3]}))

    def draw(seed):
        ort.set_seed(seed)
        return session.run(None, {"x": X})[0].tolist()

    assert draw(1) == draw(1) != draw(2)


def test_types_are_converted_by_name():
    assert TypeHelper.ort_type_to_numpy_type("tensor(float16)") is np.float16
    assert TypeHelper.get_io_onnx_type_map(ort.InferenceSession(PROTO)) == {"x": 1, "y": 1}
    with pytest.raises(ort.FeedError, match="not a type of tensor"):
        TypeHelper.ort_type_to_numpy_type("seq(tensor(float))")
