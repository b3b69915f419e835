"""A large model's weights are held once, and depend on no file or buffer of the caller's."""

import os
import pickle
import tempfile
import threading
import time

import numpy as np
import onnx
import pytest

import dataflow
from dataflow.debug.compare import references
from tensor_map.memory.constant_pool import ConstantPool
from tensor_map.memory.paging import Pager
from tensor_map.memory.weights import WeightStore
from tests.paging import needs_paging, resident_bytes
from tests.support import assert_same, model, node, normal

WEIGHTS = normal(1100, 1024) / 32
FEEDS = {"x": normal(2, 1100)}
PRODUCT = FEEDS["x"] @ WEIGHTS


def large():
    return model([node("MatMul", "x w", "p"), node("Relu", "p")], FEEDS, "y", {"w": WEIGHTS})


def folding():
    nodes = [node("Neg", "w", "negated"), node("MatMul", "x negated", "p"), node("Identity", "p")]
    return model(nodes, FEEDS, "y", {"w": WEIGHTS})


def assert_whole(session):
    want = [np.maximum(PRODUCT, 0)]
    assert_same(session.run(None, FEEDS), want, 1e-4)
    assert_same(session.run(["p", "w"], FEEDS), [PRODUCT, WEIGHTS], 1e-4)
    assert_same(pickle.loads(pickle.dumps(session)).run(None, FEEDS), want, 1e-4)


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("engine", ["native", "numpy"])
def test_the_files_may_be_overwritten_and_deleted(external, engine, tmp_path):
    onnx.save(large(), tmp_path / "model.onnx", save_as_external_data=external)
    session = dataflow.InferenceSession(tmp_path / "model.onnx", engine=engine)
    for file in tmp_path.iterdir():
        file.write_bytes(bytes(file.stat().st_size))
    assert_whole(session)
    for file in tmp_path.iterdir():
        file.write_bytes(b"")
        file.unlink()
    assert_whole(session)


@needs_paging
def test_a_packed_weight_leaves_memory(tmp_path):
    onnx.save(large(), tmp_path / "model.onnx")
    session = dataflow.InferenceSession(tmp_path / "model.onnx", engine="native")
    session.run(None, FEEDS)
    assert resident_bytes(session.raw_graph.constants["w"]) == 0
    assert_whole(session)


@needs_paging
def test_a_weight_that_a_pass_computed_leaves_memory_with_its_source(tmp_path):
    onnx.save(folding(), tmp_path / "model.onnx")
    session = dataflow.InferenceSession(tmp_path / "model.onnx", engine="native")
    assert_same(session.run(None, FEEDS), [-PRODUCT], 1e-4)
    assert resident_bytes(session.raw_graph.constants["w"]) == 0
    assert resident_bytes(session.graph.constants["negated"]) == 0


def from_a_file_in_memory(folder):
    with open(os.memfd_create("model"), "wb") as file:
        file.write(folding().SerializeToString())
        file.flush()
        return dataflow.InferenceSession(f"/proc/self/fd/{file.fileno()}")


def with_a_supplied_weight(folder):
    onnx.save(folding(), folder / "model.onnx")
    options = dataflow.SessionOptions()
    options.add_initializer("w", dataflow.OrtValue.ortvalue_from_numpy(WEIGHTS))
    return dataflow.InferenceSession(folder / "model.onnx", options)


def with_data_in_memory(folder):
    if not os.access("/dev/shm", os.W_OK):
        pytest.skip("there is no folder in memory")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as hidden:
        onnx.save(folding(), f"{hidden}/model.onnx", save_as_external_data=True)
        with open(f"{hidden}/model.onnx", "rb") as file:
            (folder / "model.onnx").write_bytes(file.read())
        options = dataflow.SessionOptions()
        entry = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(entry, hidden)
        return dataflow.InferenceSession(folder / "model.onnx", options)


@needs_paging
@pytest.mark.parametrize(
    "load",
    [
        lambda _: dataflow.InferenceSession(folding()),
        lambda _: dataflow.InferenceSession(folding().SerializeToString()),
        from_a_file_in_memory,
        with_a_supplied_weight,
        with_data_in_memory,
    ],
)
def test_what_is_given_in_memory_reaches_no_disk(load, tmp_path, monkeypatch):
    made = []
    monkeypatch.setenv("DATAFLOW_WEIGHTS_FOLDER", str(tmp_path))
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **where: made.append(where))
    session = load(tmp_path)
    for one in (session, pickle.loads(pickle.dumps(session))):
        assert_same(one.run(None, FEEDS) + one.run(["p"], FEEDS), [-PRODUCT] * 2, 1e-4)
    assert not made


@pytest.mark.parametrize("largest", [0, 1 << 30])
def test_comparing_with_onnxruntime_writes_no_model(largest, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.setattr(references, "LARGEST_MESSAGE", largest)
    monkeypatch.setattr(tempfile, "mkdtemp", None)
    loaded = dataflow.InferenceSession(folding())._model
    assert_same([references.onnxruntime_values(loaded, FEEDS, ["y"], {})["y"]], [-PRODUCT], 1e-4)


def test_sets_of_fetched_names_share_what_is_folded_and_packed():
    session = dataflow.InferenceSession(folding(), engine="native")
    session.run(None, FEEDS)
    store = session._executors.engine.weights
    packed = store.nbytes
    for count in range(1, 20):  # more sets than are kept
        assert_same(session.run(["p"] * count, FEEDS), [-PRODUCT] * count, 1e-4)
    assert store.nbytes == packed >= WEIGHTS.nbytes


def test_constants_are_shared_only_if_every_bit_is_equal():
    pool, zeros = ConstantPool(), np.zeros(100_000, np.float32)
    other = zeros.copy()
    other[1] = -0.0
    first = pool.shared(zeros, Pager())
    assert pool.shared(zeros.copy(), Pager()) is first
    assert pool.shared(other, Pager()).tobytes() == other.tobytes()


def test_callers_at_once_pack_once():
    store, packings = WeightStore(), []

    def pack():
        packings.append(time.sleep(0.02))
        return WEIGHTS.T.copy()

    threads = [threading.Thread(target=store.derived, args=(WEIGHTS, "T", pack)) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(packings) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("has_images", [False, True])
def test_a_forked_worker_packs_nothing(has_images):
    proto = model(node("MatMul", "x w"), {"x": ["n", 1100]}, constants={"w": WEIGHTS})
    feeds = FEEDS
    if has_images:  # on a tiny one, some taps would only ever meet padding
        layer = node("Conv", "x w", pads=[16] * 4, dilations=[16, 16], strides=[32, 32])
        proto = model(layer, {"x": ["n", 8, "h", "w"]}, constants={"w": normal(4096, 8, 3, 3)})
        feeds = {"x": normal(1, 8, 96, 64)}
    want = dataflow.InferenceSession(proto, engine="numpy").run(None, feeds)
    session = dataflow.InferenceSession(proto, engine="native")
    store = session._executors.engine.weights
    assert not store.nbytes
    if (child := os.fork()) == 0:
        try:
            inherited = store.nbytes
            assert_same(session.run(None, feeds), want, 1e-4)
            os._exit(0 if store.nbytes == inherited else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
