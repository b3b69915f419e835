"""Builds small models, and checks them on both engines against onnxruntime or given values."""

import contextlib
import importlib.util
import os
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import dataflow
from dataflow.planning.actions import operations_in
from dataflow.steady_state import steady_state
from tensor_map.process import uninterrupted

ENGINES = ("native", "numpy")
OPSET = 21


def node(op_type, inputs, outputs="y", **attributes):
    """Names are separated by spaces, and `-` is an omitted one. Arrays become tensors."""
    names = [["" if n == "-" else n for n in text.split()] for text in (inputs, outputs)]
    for key, value in attributes.items():
        if isinstance(value, np.ndarray):
            attributes[key] = numpy_helper.from_array(value)
    return helper.make_node(op_type, *names, **attributes)


def declare(name, like):
    """`like` is an example array, a float32 shape such as ["n", 3], or (dtype, shape)."""
    if isinstance(like, np.ndarray | np.generic):
        like = (like.dtype, like.shape)
    dtype, shape = (np.float32, like) if isinstance(like, list) else like
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, code, shape)


def graph(nodes, inputs=None, outputs="y", constants=None):
    return helper.make_graph(
        nodes if isinstance(nodes, list) else [nodes],
        "test",
        [declare(name, like) for name, like in (inputs or {}).items()],
        [onnx.ValueInfoProto(name=name) for name in outputs.split()],
        [numpy_helper.from_array(np.asarray(v), name) for name, v in (constants or {}).items()],
    )


def model(nodes, inputs=None, outputs="y", constants=None, opset=OPSET, domains=None, **fields):
    opsets = {"": opset, **(domains or {})}
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    body = graph(nodes, inputs, outputs, constants)
    return helper.make_model(body, opset_imports=imports, ir_version=10, **fields)


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def reference_session(source):
    """onnxruntime's, or on a Python too new for its wheels, the unoptimised NumPy engine's."""
    if importlib.util.find_spec("onnxruntime") is None:
        return dataflow.InferenceSession(source, engine="numpy", optimize=False)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
    return onnxruntime.InferenceSession(source, options)


def assert_same(got, want, tolerance=1e-5):
    if isinstance(want, dict):
        assert list(got) == list(want)
        assert list(got.values()) == pytest.approx(list(want.values()), tolerance, tolerance)
    elif isinstance(want, list):
        assert len(got) == len(want)
        for pair in zip(got, want, strict=True):
            assert_same(*pair, tolerance)
    elif "float" in want.dtype.name:
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        np.testing.assert_allclose(got.astype(float), want.astype(float), tolerance, tolerance)
    else:
        np.testing.assert_array_equal(got, want, strict=True)


def operations(session, feeds):
    """The steps of the first stage for these feeds."""
    return operations_in(session.bind(feeds)._stage.actions)


def assert_one_native_call(session, feeds):
    stage = session.bind(feeds)._stage
    assert stage.stopped_at is None
    assert [action.node for action in stage.actions if not action.is_native] == []


def check(proto, *feed_sets, want=None, tolerance=1e-5, native=False):
    """Each set of feeds, twice, on both engines. `want` defaults to onnxruntime's outputs."""
    reference = reference_session(proto) if want is None else None
    sessions = [dataflow.InferenceSession(proto, engine=engine) for engine in ENGINES]
    for feeds in feed_sets * 2:
        expected = reference.run(None, feeds) if reference else want
        for session in sessions:
            assert_same(session.run(None, feeds), expected, tolerance)
    for feeds in feed_sets if native else ():
        assert_one_native_call(sessions[0], feeds)
    return sessions[0]


def check_sizes(proto, warm_up, later, tolerance=1e-5, engines=ENGINES, **options):
    """After the `warm_up` feeds (two shapes or more), the `later` ones neither plan nor compile.

    Each result is checked against a fresh plan's on the unoptimised NumPy engine.
    """
    sessions = [dataflow.InferenceSession(proto, engine=engine, **options) for engine in engines]
    for position, feeds in enumerate([*warm_up, *later]):
        oracle = dataflow.InferenceSession(proto, engine="numpy", optimize=False)
        want = oracle.run(None, feeds)
        for session in sessions:
            with contextlib.nullcontext() if position < len(warm_up) else steady_state():
                got = session.run(None, feeds)
            assert_same(got, want, tolerance)
    return sessions[0]


def check_node(op_type, feeds, constants=None, *, opset=OPSET, native=False, **attributes):
    """One node that reads the feeds, then the constants, against onnxruntime."""
    one = node(op_type, " ".join([*feeds, *(constants or {})]), **attributes)
    return check(model(one, feeds, "y", constants, opset), feeds, native=native)


def python_calls_in(function, *arguments):
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return calls


def parsed(text, **constants):
    """A model from its graph in ONNX's text form."""
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {OPSET}]> {text}')
    for name, value in constants.items():
        proto.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return proto


def op_types(session):
    return [one.op_type for one in session.graph]


def download(repository, file):
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.hf_hub_download(repository, file)
    except Exception as error:
        pytest.skip(f"{repository} cannot be downloaded: {error}")


def bert_feeds(*lengths, seed=0):
    """A batch padded to its longest sequence."""
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    ids = np.random.default_rng(seed).integers(1000, 30000, mask.shape) * mask
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


def hide_module(monkeypatch, name):
    """As if it were not installed."""
    monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(uninterrupted._imported, name, raising=False)
