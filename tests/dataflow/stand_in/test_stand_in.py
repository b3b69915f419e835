import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper

import dataflow as ort
from tests.support import model, node, normal, op_types, reference_session

ROOT = Path(__file__).parents[3]
X = {"x": normal(2, 3)}
PROTO = model([node("Neg", "x", "a"), node("Abs", "a")], {"x": ["n", 3]})


def python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.filterwarnings("error")
def test_ordinary_code_runs():
    options = ort.SessionOptions()
    options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    options.inter_op_num_threads = 2
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = [("CPUExecutionProvider", {})]
    session = ort.InferenceSession(PROTO.SerializeToString(), options, providers=providers)
    for names in [[], None, ["y"], ("y",)] * 2:
        np.testing.assert_array_equal(session.run(names, X, ort.RunOptions()), [abs(X["x"])])
    assert session.get_providers() == ort.get_available_providers() == ["CPUExecutionProvider"]
    assert session.get_provider_options() == {"CPUExecutionProvider": {}}
    assert ort.get_device() == "CPU"
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"


def test_threads_and_the_optimisation_level_are_honoured():
    options = ort.SessionOptions()
    assert len(op_types(ort.InferenceSession(PROTO, options))) == 1
    options.intra_op_num_threads = 3
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(PROTO, options)
    assert op_types(session) == ["Neg", "Abs"]
    assert session._executors.settings.threads == 3
    assert session.get_session_options().intra_op_num_threads == 3
    overruled = ort.InferenceSession(PROTO, options, threads=1, optimize=True)
    assert (overruled._executors.settings.threads, len(overruled.graph)) == (1, 1)


@pytest.mark.parametrize("provider", ["CUDAExecutionProvider", ("CUDAExecutionProvider", {})])
def test_another_provider_warns_and_falls_back(provider):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider is not available") as caught:
        session = ort.InferenceSession(PROTO, providers=[provider, "CPUExecutionProvider"])
    assert caught[0].filename == __file__
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_what_is_not_honoured_says_so():
    with pytest.warns(UserWarning, match="ignores thread$"):
        ort.InferenceSession(PROTO, thread=1, disabled_optimizers=["X"], enable_fallback=0)
    with pytest.raises(ort.FeedError, match="expected SessionOptions"):
        ort.InferenceSession(PROTO, ["CPUExecutionProvider"])


def test_declarations_and_metadata_are_spelled_as_onnxruntime_spells_them():
    inputs = {
        "x": ["n", None, 3],
        "d": (np.float64, []),
        "s": (object, [1]),
        "h": (np.float16, [2]),
    }
    proto = model(
        node("SequenceConstruct", "x"), inputs, "", producer_name="me", doc_string="about"
    )
    proto.graph.output.append(helper.make_tensor_sequence_value_info("y", TensorProto.FLOAT, None))
    helper.set_model_props(proto, {"labels": "a,b"})
    ours, theirs = ort.InferenceSession(proto), reference_session(proto)
    for call in ("get_inputs", "get_outputs"):
        got, want = (
            [(a.name, a.type, a.shape) for a in getattr(s, call)()] for s in (ours, theirs)
        )
        assert got == want
    for field, value in vars(ours.get_modelmeta()).items():
        if field != "version":  # onnxruntime gives the largest int64 where there is none
            assert value == getattr(theirs.get_modelmeta(), field)


def test_the_replacement_is_imported_by_name():
    printed = python("""
import importlib.util, dataflow
dataflow.replace_onnxruntime()
dataflow.replace_onnxruntime()
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, NoSuchFile
from packaging.version import Version
assert onnxruntime.InferenceSession is dataflow.InferenceSession
assert Version(onnxruntime.__version__) > Version("1.17")
assert importlib.util.find_spec("onnxruntime")
assert not importlib.util.find_spec("onnxruntime.quantization")
import importlib.metadata, sys
path, sys.path[:] = sys.path[:], []  # as if the real one were not installed
assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
sys.path[:] = path
try:
    onnxruntime.InferenceSession("missing.onnx")
except NoSuchFile:
    print("no file")
session = onnxruntime.InferenceSession(dataflow.__path__[0] + "/demo/digits.onnx")
try:
    session.run(None, {})
except InvalidArgument:
    print("no feed")
try:
    session.compare(session.random_feeds(), "onnxruntime")
except dataflow.DataflowError as error:
    print(error)
""")
    assert printed.startswith("no file\nno feed\nafter replace_onnxruntime()")


def test_the_replacement_has_a_file_a_backend_and_allocators():
    python("""
import os, numpy as np, dataflow, pytest
dataflow.replace_onnxruntime()
import onnxruntime as ort, onnxruntime.backend
from onnxruntime.backend.backend import OnnxRuntimeBackend
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, RuntimeException
from tests.support import model, node
assert os.path.isfile(ort.__file__)
proto = model(node("Gather", "w i"), {"i": (np.int64, [1])}, constants={"w": np.float32([4, 5])})
assert ort.backend.run(proto.SerializeToString(), np.array([1]), atol=0) == [5]
prepared = OnnxRuntimeBackend.prepare(ort.InferenceSession(proto), "CPU")
assert prepared.run([np.array([0])]) == [4]
for kind in (InvalidArgument, RuntimeException, dataflow.ExecutionError):
    with pytest.raises(kind, match="Gather.*out of range"):
        prepared.run(np.array([2]))
with pytest.raises(InvalidArgument, match="enable_profiling"):
    ort.backend.prepare(proto, enable_profiling=True)
assert not ort.backend.supports_device("CUDA")

arena = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR
memory = ort.OrtMemoryInfo("Cpu", arena, 0, ort.OrtMemType.DEFAULT)
ort.create_and_register_allocator(memory, ort.OrtArenaCfg(0, -1, -1, -1))
ort.set_global_thread_pool_sizes(3, 1)
session = ort.InferenceSession(proto, ort.SessionOptions(use_per_session_threads=False))
assert session._executors.settings.threads == 3
assert session.get_input_memory_infos() == session.get_output_memory_infos() == [memory]
place = session.create_ortvalue_from_shape_and_type([2], np.float32, "cpu")
ort.copy_tensors([ort.OrtValue.ortvalue_from_numpy(np.float32([1, 2]))], [place])
assert place.numpy().tolist() == [1, 2]
with pytest.raises(InvalidArgument, match="cuda"):
    ort.OrtDevice.make("cuda", 0)
""")


MAGIKA = """
import json, sys
if sys.argv[1] == "replaced":
    import dataflow
    dataflow.replace_onnxruntime()
import magika
client = magika.Magika()
results = [(r.output.label, r.score) for r in client.identify_paths(sys.argv[2:])]
print(json.dumps([type(client._onnx_session).__module__, results]))
"""


def test_magika_gives_the_same_answers_unmodified():
    pytest.importorskip("magika")
    files = [ROOT / name for name in ("dataflow/session.py", "Makefile", "setup.cfg", "LICENSE")]
    module, got = json.loads(python(MAGIKA, "replaced", *files))
    real_module, want = json.loads(python(MAGIKA, "real", *files))
    assert (module, real_module.partition(".")[0]) == ("dataflow.session", "onnxruntime")
    assert [label for label, _ in got] == [label for label, _ in want]
    assert [score for _, score in got] == pytest.approx([score for _, score in want], abs=1e-4)
    assert got[0][0] == "python"


def test_an_output_that_declares_nothing_is_described():
    assert ort.InferenceSession(PROTO).get_outputs() == [
        ort.NodeArg("y", "tensor(float)", [None, 3])
    ]
