"""Each runtime as a function from a model to a call."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

Feeds = dict[str, Any]
Call = Callable[[Feeds], list[Any]]

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]


class Contestant(NamedTuple):
    module: str
    open: Callable[[Any, str, Feeds, int], Call]  # its module, a path, example feeds, threads
    fixes_shapes: bool = False
    is_slow: bool = False


def _ours(dataflow: Any, path: str, example: Feeds, threads: int, engine: str = "native") -> Call:
    return partial(dataflow.InferenceSession(path, engine=engine, threads=threads).run, None)


def _ours_bound(dataflow: Any, path: str, example: Feeds, threads: int) -> Call:
    step = dataflow.InferenceSession(path, engine="native", threads=threads).bind(example)
    return _after_copying(dict(step.inputs), step, list(step.outputs.values()))


def _after_copying(inputs: Feeds, step: Callable[[], object], outputs: list[Any]) -> Call:
    def call(feeds: Feeds) -> list[Any]:
        for name, place in inputs.items():
            place[...] = feeds[name]
        step()
        return outputs

    return call


def _onnxruntime_session(onnxruntime: Any, path: str, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    return onnxruntime.InferenceSession(path, options)


def _onnxruntime(onnxruntime: Any, path: str, example: Feeds, threads: int) -> Call:
    return partial(_onnxruntime_session(onnxruntime, path, threads).run, None)


def _onnxruntime_bound(onnxruntime: Any, path: str, example: Feeds, threads: int) -> Call:
    session = _onnxruntime_session(onnxruntime, path, threads)
    binding, outputs = session.io_binding(), session.run(None, example)
    inputs = {name: array.copy() for name, array in example.items()}
    for name, x in inputs.items():
        binding.bind_input(name, "cpu", 0, x.dtype, x.shape, x.ctypes.data)
    for declared, y in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_output(declared.name, "cpu", 0, y.dtype, y.shape, y.ctypes.data)
    return _after_copying(inputs, partial(session.run_with_iobinding, binding), outputs)


def _openvino(openvino: Any, path: str, example: Feeds, threads: int) -> Call:
    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in example.items()})
    options = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    infer = core.compile_model(model, "CPU", options).create_infer_request().infer
    return lambda feeds: list(infer(feeds, share_inputs=True, share_outputs=True).values())


def _tract(tract: Any, path: str, example: Feeds, threads: int) -> Call:
    model = tract.onnx().load(path)
    names = list(map(model.input_name, range(model.input_count())))
    for index, name in enumerate(names):
        x = example[name]
        model.set_input_fact(
            index, ",".join([*map(str, x.shape), f"{x.dtype.kind}{8 * x.itemsize}"])
        )
    for index in range(model.output_count()):
        model.set_output_fact(index, None)
    run = model.into_model().into_runnable().spawn_state().run
    return lambda feeds: [result.to_numpy() for result in run([feeds[name] for name in names])]


CONTESTANTS = {
    "dataflow": Contestant("dataflow", _ours),
    "dataflow bound": Contestant("dataflow", _ours_bound, fixes_shapes=True),
    "dataflow NumPy": Contestant("dataflow", partial(_ours, engine="numpy"), is_slow=True),
    "onnxruntime": Contestant("onnxruntime", _onnxruntime),
    "onnxruntime bound": Contestant("onnxruntime", _onnxruntime_bound, fixes_shapes=True),
    "OpenVINO": Contestant("openvino", _openvino, fixes_shapes=True),
    "tract": Contestant("tract", _tract, fixes_shapes=True),
}


def open_call(name: str, path: str, example: Feeds, threads: int) -> Call:
    contestant = CONTESTANTS[name]
    return contestant.open(importlib.import_module(contestant.module), path, example, threads)
