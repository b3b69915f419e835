"""An option that changes results or files is honoured or refused."""

import json
import os
import pickle

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import dataflow as ort
from tests.dataflow.stand_in.test_stand_in import python
from tests.support import assert_same, graph, model, node

ONES, TENS, ROW = np.float32([1, 1]), np.float32([10, 10]), {"x": np.float32([[1, 2]])}
SCALED = [np.float32([[10, 20]])]


def scaling(*before, **constants):
    return model([*before, node("Mul", "x w")], {"x": ["n", 2]}, constants=constants)


def in_a_branch(*before, **constants):
    arm = graph([*before, node("Mul", "x w", "z")], outputs="z", constants=constants)
    choice = node("If", "yes", then_branch=arm, else_branch=arm)
    return model(choice, {"x": ["n", 2]}, constants={"yes": True})


def sparse():
    proto, values = scaling(), numpy_helper.from_array(ONES, "w")
    indices = numpy_helper.from_array(np.array([0, 1]))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2]))
    return proto


def adding(value=TENS, **settings):
    options = ort.SessionOptions(**settings)
    options.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(value))
    return options


@pytest.mark.parametrize(
    "proto",
    [
        scaling(w=ONES),
        scaling(node("Constant", "", "w", value=ONES)),
        scaling(node("Constant", "", "w", value_floats=[1.0, 1.0])),
        in_a_branch(w=ONES),
        in_a_branch(node("Constant", "", "w", value=ONES)),
        sparse(),
    ],
)
def test_an_added_initializer_replaces_any_constant_of_its_name(proto, tmp_path):
    data, saved = proto.SerializeToString(), tmp_path / "saved.onnx"
    for source in (proto, data):
        session = ort.InferenceSession(source, adding(optimized_model_filepath=str(saved)))
        again = ort.InferenceSession(source, session.get_session_options())
        unpickled = pickle.loads(pickle.dumps(session))
        for one in (session, again, unpickled, ort.InferenceSession(saved)):
            assert_same(one.run(None, ROW), SCALED)
    assert proto.SerializeToString() == data
    with pytest.raises(ort.ModelError, match=r"'w'.*given for it is float32\[1\]"):
        ort.InferenceSession(proto, adding(TENS[:1]))


def test_an_external_initializer_must_name_one():
    options = ort.SessionOptions()
    options.add_external_initializers(["W"], [ort.OrtValue.ortvalue_from_numpy(TENS)])
    with pytest.raises(ort.ModelError, match="no initializer 'W'"):
        ort.InferenceSession(scaling(w=ONES), options)


def test_onnxruntimes_own_options_are_refused():
    real = pytest.importorskip("onnxruntime")
    with pytest.raises(ort.FeedError, match=r"dataflow\.SessionOptions"):
        ort.InferenceSession(scaling(w=ONES), real.SessionOptions())
    with pytest.raises(ort.FeedError, match=r"dataflow\.RunOptions"):
        ort.InferenceSession(scaling(w=ONES)).run(None, ROW, real.RunOptions())


@pytest.mark.parametrize(
    ("key", "refused", "idle"),
    [
        ("session.set_denormal_as_zero", "1", "0"),
        ("ep.context_enable", "1", "0"),
        ("session.save_model_format", "ORT", "ONNX"),
    ],
)
def test_an_entry_that_cannot_be_honoured_is_refused(key, refused, idle):
    options = ort.SessionOptions()
    options.add_session_config_entry(key, refused)
    with pytest.raises(ort.FeedError, match=key):
        ort.InferenceSession(scaling(w=TENS), options)
    options.add_session_config_entry(key, idle)
    assert_same(ort.InferenceSession(scaling(w=TENS), options).run(None, ROW), SCALED)


def test_the_saved_model_may_replace_its_own_source_and_data(tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(scaling(w=ONES), path, save_as_external_data=True, location="w", size_threshold=0)
    options, prefix = adding(optimized_model_filepath=path), "session.optimized_model_external"
    options.add_session_config_entry(f"{prefix}_initializers_file_name", "w")
    options.add_session_config_entry(f"{prefix}_initializers_min_size_in_bytes", "8")
    session = ort.InferenceSession(path, options)
    assert sorted(one.name for one in tmp_path.iterdir()) == ["m.onnx", "w"]
    assert (tmp_path / "w").read_bytes() == TENS.tobytes()
    assert_same(ort.InferenceSession(path).run(None, ROW), SCALED)
    path.unlink()
    pickle.loads(pickle.dumps(session))
    assert not path.exists()


@pytest.mark.parametrize(("name", "cause"), [("no/m.onnx", "cannot be written"), ("m.ort", "ONNX")])
def test_a_model_that_cannot_be_saved_is_an_error(name, cause, tmp_path):
    with pytest.raises(ort.FeedError, match=cause):
        ort.InferenceSession(scaling(w=ONES), adding(optimized_model_filepath=tmp_path / name))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("override", [("name", "n"), ("denotation", "data_batch")])
def test_an_override_fixes_a_size(override):
    proto, options = scaling(w=ONES), ort.SessionOptions()
    proto.graph.output[0].type.CopyFrom(proto.graph.input[0].type)
    batch, channel = proto.graph.input[0].type.tensor_type.shape.dim
    batch.denotation, channel.denotation = "DATA_BATCH", "DATA_CHANNEL"
    getattr(options, f"add_free_dimension_override_by_{override[0]}")(override[1], 3)
    session = pickle.loads(pickle.dumps(ort.InferenceSession(proto, options)))
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [3, 2]
    assert session.run(None, {"x": np.ones((3, 2))})[0].sum() == 6
    with pytest.raises(ort.FeedError, match=r"expected float32\[3,2\]"):
        session.run(None, ROW)
    options.add_free_dimension_override_by_denotation("DATA_CHANNEL", 5)
    with pytest.raises(ort.FeedError, match=r"axis 1 of input 'x'.*\[2, 5\]"):
        ort.InferenceSession(proto, options)


def test_a_strided_input_is_copied_when_it_is_bound():
    session, ring = ort.InferenceSession(scaling(w=TENS)), np.float32([[1, 9, 2, 9]])
    binding = session.io_binding()
    binding.bind_cpu_input("x", ring[:, ::2])
    binding.bind_output("y")
    ring[...] = 0
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), SCALED)


def runs_in(folder):
    (path,) = folder.iterdir()
    return [one["name"] for one in json.loads(path.read_text())].count("model_run")


def test_a_profile_is_whole_after_every_run(tmp_path):
    options = ort.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "p"))
    session = ort.InferenceSession(scaling(w=ONES), options)
    for runs in range(3):
        assert runs_in(tmp_path) == runs
        session.run(None, ROW)


def test_a_profile_waits_for_its_folder(tmp_path):
    folder = tmp_path / "later"
    options = ort.SessionOptions(enable_profiling=True, profile_file_prefix=str(folder / "p"))
    with pytest.warns(RuntimeWarning, match="the profile cannot be written"):
        session = ort.InferenceSession(scaling(w=ONES), options)
        session.run(None, ROW)
    with pytest.raises(FileNotFoundError):
        session.end_profiling()
    folder.mkdir()
    session.end_profiling()
    assert runs_in(folder) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_has_a_profile_of_its_own(tmp_path):
    options = ort.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "p"))
    session = ort.InferenceSession(scaling(w=ONES), options)
    if (child := os.fork()) == 0:
        session.run(None, ROW)
        os._exit(0)
    os.waitpid(child, 0)
    writers = [
        {one["pid"] for one in json.loads(path.read_text())} for path in tmp_path.glob("p_*")
    ]
    assert sorted(writers, key=min) == sorted([{os.getpid()}, {child}], key=min)


def test_a_profile_is_written_when_the_process_ends(tmp_path):
    program = """
import os, sys, dataflow
os.chdir(sys.argv[1])
options = dataflow.SessionOptions(enable_profiling=True)
session = dataflow.InferenceSession(dataflow.__path__[0] + "/demo/digits.onnx", options)
session.run(None, session.random_feeds())
os.chdir("..")
"""
    python(program, tmp_path)
    assert runs_in(tmp_path) == 1


def test_a_model_sets_options_only_if_the_environment_lets_it(monkeypatch):
    proto = scaling(w=ONES)
    carried = {"session_options": {"intra_op_num_threads": 7, "graph_optimization_level": 0}}
    helper.set_model_props(proto, {"ort_config": json.dumps(carried)})
    assert ort.InferenceSession(proto).get_session_options() == ort.SessionOptions()
    monkeypatch.setenv("ORT_LOAD_CONFIG_FROM_MODEL", "1")
    settings = ort.InferenceSession(proto)._executors.settings
    assert (settings.threads, settings.optimize) == (7, False)


def test_a_load_can_be_cancelled():
    options = ort.SessionOptions()
    options.set_load_cancellation_flag(True)
    with pytest.raises(ort.ModelError, match="cancelled"):
        ort.InferenceSession(scaling(w=ONES), options)
