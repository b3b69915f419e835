"""What a signal handler raises reaches the caller as it is, and a handler may run a model."""

import contextlib
import functools
import gc
import itertools
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import dataflow
from tensor_map.memory.pages import map_privately
from tensor_map.process.interruptions import reraise_interruption
from tests.dataflow.test_interrupts import PACKAGES, ROOT
from tests.support import model, node, normal, python_calls_in

pytestmark = pytest.mark.skipif(not hasattr(signal, "SIGUSR1"), reason="needs POSIX signals")


class SoftLimitError(Exception):
    pass


def run_program(program):
    words = [sys.executable, "-c", program]
    return subprocess.check_output(words, cwd=ROOT, text=True, timeout=120).split()


def outcome_of(action, error, after_calls):
    """A trace function is given the frame that it interrupts, just as a handler is."""
    calls, raised = itertools.count(), []

    def trace(frame, event, _):
        code = frame.f_code
        is_generator = code.co_flags & 0x20  # Python drops what one raises as it is collected
        is_ours = code.co_filename.startswith(PACKAGES)
        if is_ours and not is_generator and next(calls) == after_calls:
            raised.append(error)
            raise error

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    except Exception as caught:
        return "unchanged" if caught is error else repr(caught)
    finally:
        sys.settrace(earlier)
        gc.enable()
    return "swallowed" if raised else "finished"


@pytest.mark.parametrize("kind", [TimeoutError, RuntimeError, SoftLimitError])
def test_an_exception_anywhere_reaches_the_caller_unchanged(kind, engine, tmp_path):
    nodes = [node("MatMul", "x w", "h"), node("Tanh", "h", "t"), node("NonZero", "t")]
    proto = model(nodes, {"x": ["n", 24]}, constants={"w": normal(24, 24)})
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=True)

    def job():
        session = dataflow.InferenceSession(tmp_path / "model.onnx", engine=engine)
        for rows in (2, 3):
            session.run(None, {"x": np.ones((rows, 24)).tolist()})

    job()
    for calls in itertools.chain(range(60), itertools.count(60, 131)):
        outcome = outcome_of(job, kind(), calls)
        if outcome == "finished":
            break
        assert outcome == "unchanged", calls
    assert calls > 1000


def test_no_library_swallows_what_is_raised_inside_it(engine, tmp_path, storing):
    """Functions of paths, enums and NumPy's `numeric` are interrupted once from each line."""
    shutil.copy(Path(dataflow.__path__[0], "demo", "digits.onnx"), tmp_path)
    tree = {"nodes_treeids": [0] * 3, "nodes_nodeids": [0, 1, 2], "nodes_featureids": [0] * 3}
    tree |= {"nodes_modes": ["BRANCH_LT", "LEAF", "LEAF"], "nodes_values": [0.5, 0.0, 0.0]}
    tree |= {"nodes_truenodeids": [1, 0, 0], "nodes_falsenodeids": [2, 0, 0], "n_targets": 1}
    tree |= {"target_treeids": [0, 0], "target_nodeids": [1, 2], "target_ids": [0, 0]}
    regressor = node(
        "TreeEnsembleRegressor", "x", domain="ai.onnx.ml", target_weights=[1.0, 2.0], **tree
    )
    onnx.save(model([regressor], {"x": ["n", 1]}), tmp_path / "tree.onnx")
    tried, raised = set(), []

    def job():
        for name in ("digits.onnx", "tree.onnx"):
            session = dataflow.InferenceSession(tmp_path / name, engine=engine)
            session.run(None, session.random_feeds())

    def interrupt(frame, event, _):
        code, caller = frame.f_code, frame.f_back
        while caller and not caller.f_code.co_filename.startswith(PACKAGES):
            caller = caller.f_back
        is_watched = any(part in code.co_filename for part in ("path", "enum", "numeric"))
        is_generator = code.co_flags & 0x20
        if caller and is_watched and not is_generator and event in ("call", "c_return"):
            place = (caller.f_code, caller.f_lineno, code, frame.f_lasti)
            if place not in tried:
                tried.add(place)
                raised.append(place)
                raise TimeoutError

    earlier = signal.signal(signal.SIGUSR1, named)
    try:
        job()
        while True:
            raised.clear()
            sys.setprofile(interrupt)
            with contextlib.suppress(TimeoutError):
                job()
                break
    finally:
        sys.setprofile(None)
        signal.signal(signal.SIGUSR1, earlier)
        gc.enable()
    assert raised == []
    assert len(tried) > 20


def test_an_interruption_that_a_library_wraps_is_unwrapped():
    earlier = signal.signal(signal.SIGUSR1, named)
    try:
        with pytest.raises(TimeoutError) as interruption:
            signal.raise_signal(signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    wrapped = ValueError("the coefficients have no common type")
    wrapped.__context__ = interruption.value  # as in a program's own `except` clause
    reraise_interruption(wrapped)
    wrapped.__cause__ = interruption.value
    with pytest.raises(TimeoutError):
        reraise_interruption(wrapped)


def test_a_program_with_a_handler_imports_nothing_on_its_own_thread():
    printed = run_program("""
import signal, sys, _thread
import numpy as np, dataflow

main = _thread.get_ident()
signal.signal(signal.SIGUSR1, lambda *_: None)

def note(event, arguments):
    if event == "import" and _thread.get_ident() == main:
        print(arguments[0])

sys.addaudithook(note)
for engine in ("native", "numpy"):
    session = dataflow.InferenceSession(dataflow.__path__[0] + "/demo/digits.onnx", engine=engine)
    session.run(None, session.random_feeds())
print("ended")
""")
    assert printed == ["ended"]


def named(number, frame):
    raise TimeoutError


def starred(*_):
    raise TimeoutError


def deleting(number, frame):
    del number, frame
    raise TimeoutError


def resetting(extra, number, frame):
    signal.signal(number, signal.SIG_IGN)
    named(0, None)


@pytest.mark.parametrize("handler", [named, starred, deleting, functools.partial(resetting, 1)])
def test_handlers_are_known_however_they_are_written(handler):
    earlier = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(TimeoutError):
            try:
                signal.raise_signal(signal.SIGUSR1)
            except OSError as error:
                reraise_interruption(error)
    finally:
        signal.signal(signal.SIGUSR1, earlier)


def test_the_same_class_from_a_file_is_still_a_model_error(tmp_path, monkeypatch):
    monkeypatch.setattr(type(tmp_path), "open", lambda *_, **__: named(0, None))
    with pytest.raises(dataflow.ModelError, match="cannot read"):
        dataflow.InferenceSession(tmp_path / "model.onnx")


def test_a_timeout_in_the_first_load_leaves_the_native_engine():
    program = """
import signal, sys, threading, dataflow
from tests.dataflow.test_interrupts import weighted, weight_of

class SignalsAsLlvmLoads:
    def find_spec(self, name, *_):
        if name == "dataflow.native.engine":
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

def expire(*_):
    raise TimeoutError

signal.signal(signal.SIGUSR1, expire)
sys.meta_path.insert(0, SignalsAsLlvmLoads())
try:
    weighted(1, engine="native")
except TimeoutError:
    session = weighted(2, engine="native")
    print(session._executors.engine.is_native, weight_of(session))
"""
    assert run_program(program) == ["True", "2.0"]


@pytest.mark.parametrize("during", ["import colorsys", "with between_imports(): interrupt()"])
def test_a_handler_runs_a_first_model_while_a_lock_is_held(during):
    program = f"""
import signal, sys
from tensor_map.process.uninterrupted import between_imports
from tests.dataflow.test_interrupts import weighted, weight_of

def interrupt():
    signal.raise_signal(signal.SIGUSR1)

class SignalsUnderTheImportLock:
    def find_spec(self, name, *_):
        if name == "colorsys":
            interrupt()

signal.signal(signal.SIGUSR1, lambda *_: print(weight_of(weighted(3))))
sys.meta_path.insert(0, SignalsUnderTheImportLock())
{during}
"""
    assert run_program(program) == ["3.0"]


def test_small_stacks_are_enough_and_stay_the_programs_choice():
    program = """
import os, threading
os.environ["DATAFLOW_CACHE"] = "off"
threading.stack_size(128 << 10)
from tests.dataflow.test_interrupts import weighted, weight_of

thread = threading.Thread(target=lambda: print(weight_of(weighted(4, engine="native"))))
thread.start()
thread.join()
print(threading.stack_size() >> 10)
"""
    assert run_program(program) == ["4.0", "128"]


def test_a_handler_may_bind_a_model_while_its_thread_compiles_another():
    printed = run_program("""
import os
os.environ["DATAFLOW_CACHE"] = "off"
import numpy as np, dataflow
from dataflow.native.jit import background, compiler
from tests.support import model, node

background.Background.wake = lambda self: None  # as if the other thread never got a turn
feeds = {"x": np.float32([-3])}
with compiler.overlapping():
    step = dataflow.InferenceSession(model(node("Abs", "x"), feeds)).bind(feeds)
    step()
    print(step.outputs["y"].item())
""")
    assert printed == ["3.0"]


def test_unmapping_a_file_runs_no_python_in_which_an_exception_would_be_dropped(tmp_path):
    path = tmp_path / "weights"
    path.write_bytes(bytes(4096))
    with path.open("rb") as file:
        held = [map_privately(file.fileno(), 4096)]
    assert python_calls_in(held.clear) == []
    if sys.platform == "linux":
        with open("/proc/self/maps") as maps:
            assert str(path) not in maps.read()


def test_no_finalizer_runs_python_on_the_callers_thread(tmp_path):
    """From a first load that compiles, through one that stores, to one that resumes."""
    nodes = [node("MatMul", "x w", "h"), node("Tanh", "h", "t"), node("NonZero", "t")]
    proto = model(nodes, {"x": ["n", 1200]}, constants={"w": normal(1200, 1200)})
    onnx.save(proto, tmp_path / "model.onnx")
    printed = run_program(f"""
import gc, os, sys
os.chdir({str(tmp_path)!r})
os.environ.update(DATAFLOW_CACHE=os.path.abspath("cache"), DATAFLOW_ENGINE="native")
os.environ.pop("DATAFLOW_CACHE_GIB", None)
import numpy as np, dataflow

def note(frame, event, _):
    code = frame.f_code
    is_weak = code.co_filename.endswith(("weakref.py", "weakrefset.py"))
    is_callback = is_weak and code.co_name in ("remove", "_remove", "cb", "__call__")
    if event == "call" and (is_callback or code.co_name == "__del__"):
        print(f"{{code.co_filename}}:{{code.co_name}}")

def job(is_profiled):
    options = dataflow.SessionOptions(enable_profiling=is_profiled)
    session = dataflow.InferenceSession("model.onnx", options)
    for rows in (1, 30):
        session.run(None, {{"x": np.ones((rows, 1200), np.float32)}})
    if not is_profiled:
        session.prepare()

gc.collect()
sys.setprofile(note)
for is_profiled in (False, False, True):
    job(is_profiled)
    gc.collect()
sys.setprofile(None)
print("ended")
""")
    assert printed == ["ended"]


@pytest.mark.parametrize("where", ["packing", "waiting", "forking"])
@pytest.mark.parametrize("handler", ["expire", "signal.default_int_handler"])
def test_a_timeout_during_a_fork_reaches_the_parent_alone(where, handler):
    printed = run_program(f"""
import ctypes, functools, os, signal, threading, time
from tensor_map.process import uninterrupted

def expire(*_):
    raise TimeoutError

def long_job():
    started.set()
    time.sleep(0.2)
    signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
    time.sleep(0.2)

signal.signal(signal.SIGUSR1, {handler})
send = functools.partial(ctypes.CDLL(None)["raise"], signal.SIGUSR1)  # it runs no handler itself
if {where!r} == "forking":
    os.register_at_fork(before=send)
else:
    os.register_at_fork(before=lambda: None, after_in_parent=lambda: None)
uninterrupted.run_uninterrupted(int)
if {where!r} == "packing":
    uninterrupted.before_a_fork.append(lambda: send())
if {where!r} == "waiting":
    started = threading.Event()
    threading.Thread(target=uninterrupted.run_uninterrupted, args=[long_job]).start()
    started.wait()
try:
    if os.fork() == 0:
        os._exit(uninterrupted.run_uninterrupted(lambda: 7))
    time.sleep(0.1)
except (TimeoutError, KeyboardInterrupt):
    print("raised", os.waitstatus_to_exitcode(os.wait()[1]), uninterrupted._lock._is_owned())
""")
    assert printed == ["raised", "7", "False"]
