import copy
import multiprocessing
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import dataflow
from tests.support import assert_same, graph, model, node, normal

X = {"x": normal(2, 8)}


def saved_with_external_data(folder, width=8):
    """Weights in the main graph, in a Constant and in a branch, and the right answer for X."""
    w, b, c = normal(8, width), normal(width), normal(width, seed=1)
    branch = graph(node("Add", "shifted c", "z"), outputs="z", constants={"c": c})
    nodes = [
        node("MatMul", "x w", "product"),
        node("Constant", "", "b", value=b),
        node("Add", "product b", "shifted"),
        node("If", "yes", then_branch=branch, else_branch=branch),
    ]
    proto = model(nodes, {"x": ["n", 8]}, constants={"w": w, "yes": True})
    folder.mkdir()
    path = folder / "model.onnx"
    onnx.save(proto, path, save_as_external_data=True, size_threshold=0, convert_attribute=True)
    return path, X["x"] @ w + b + c


@pytest.mark.parametrize("width", [8, 40_000])
def test_a_pickle_needs_none_of_the_files(tmp_path, engine, width):
    path, want = saved_with_external_data(tmp_path / "model", width)
    session = dataflow.InferenceSession(path, engine=engine)
    session.run(None, X)
    shutil.rmtree(path.parent)
    again = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(session))))
    assert_same(again.run(None, X), [want])
    assert again.get_inputs() == session.get_inputs()


def test_a_pickle_holds_the_weights_once():
    weights = normal(600, 600)
    session = dataflow.InferenceSession(
        model(node("MatMul", "x w"), {"x": [1, 600]}, "y", {"w": weights})
    )
    assert weights.nbytes < len(pickle.dumps(session)) < 1.01 * weights.nbytes


def test_a_name_that_is_not_utf8_does_no_harm():
    proto = model(node("Neg", "w"), constants={"w": np.ones(400_000, np.float32)})
    session = dataflow.InferenceSession(proto.SerializeToString().replace(b"test", b"t\xe2st"))
    assert copy.copy(session).run(None, {})[0].sum() == -400_000


def test_choices_and_attributes_are_kept():
    nodes = [node("Neg", "x", "a"), node("Abs", "a")]
    session = dataflow.InferenceSession(
        model(nodes, X), engine="numpy", threads=3, optimize=False, memory_limit=1 << 20
    )
    session.label = "mine"
    again = copy.deepcopy(session)
    assert again._executors.settings == session._executors.settings
    assert again.label == "mine"


def test_text_sparse_and_overridable_initializers_are_kept():
    words = np.array(["né", ""], object)
    nodes = [node("Identity", "words", "text"), node("Add", "sparse bias")]
    proto = model(nodes, {"bias": [3]}, "y text", {"words": words, "bias": np.ones(3, np.float32)})
    values = numpy_helper.from_array(np.array([5], np.float32), "sparse")
    indices = numpy_helper.from_array(np.array([1]))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [3]))
    again = pickle.loads(pickle.dumps(dataflow.InferenceSession(proto)))
    assert_same(again.run(None, {}), [np.array([1, 6, 1], np.float32), words])
    assert again.run(["y"], {"bias": [0, 0, 0]})[0].tolist() == [0, 5, 0]


def test_a_new_process_runs_it(tmp_path):
    path, want = saved_with_external_data(tmp_path / "model")
    session = dataflow.InferenceSession(path)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_same(pool.apply(session.run, (None, X)), [want])


def test_a_dask_cluster_runs_it(tmp_path):
    distributed = pytest.importorskip("distributed")
    path, want = saved_with_external_data(tmp_path / "model")
    session = dataflow.InferenceSession(path, threads=1)
    shutil.rmtree(path.parent)
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path,
    )
    with cluster, distributed.Client(cluster) as client:
        shared = client.scatter(session, broadcast=True)
        run = dataflow.InferenceSession.run
        rows = [client.submit(run, shared, None, {"x": row[None]}) for row in X["x"]]
        assert_same(np.concatenate([one[0] for one in client.gather(rows)]), want)
        assert_same(client.submit(session.run, None, X).result(), [want])


def test_a_pickle_of_format_1_loads():
    """The file is never written again: it stands for what users have stored."""
    session = pickle.loads((Path(__file__).parent / "session_format_1.pickle").read_bytes())
    assert_same(session.run(None, {"x": np.float32([[1, 2]])}), [np.float32([[3, -8]])])
    fresh = dataflow.InferenceSession(session._model_bytes, threads=1)
    assert vars(session).keys() == vars(fresh).keys()
    assert session.get_session_options() == fresh.get_session_options()


@pytest.mark.parametrize("kind", [dataflow.SessionOptions, dataflow.RunOptions])
def test_stored_options_gain_those_that_came_later(kind):
    stored = f"cdataflow.stand_in\n{kind.__name__}\n)\x81(Vlogid\nVmine\ndb."
    assert vars(pickle.loads(stored.encode("latin-1"))) == vars(kind(logid="mine"))


def test_a_pickle_of_a_later_format_is_refused():
    session = dataflow.InferenceSession(model(node("Neg", "x"), {"x": [1]}))
    with pytest.raises(dataflow.ModelError, match="newer"):
        session.__setstate__(session.__getstate__() | {"_format": 99})
