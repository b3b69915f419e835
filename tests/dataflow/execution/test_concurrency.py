import copy
import faulthandler
import gc
import os
import pickle
import subprocess
import sys
import textwrap
import threading
import traceback
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import dataflow
from tests.support import assert_same, model, node, normal

WIDTH = 256
WEIGHTS = normal(WIDTH, WIDTH) / 16


def layer(*after):
    """Wide enough for workers to share it, from about thirty rows on."""
    names = [*(f"v{i}" for i in range(len(after))), "y"]
    nodes = [node("MatMul", "x w", names[0]), *map(node, after, names, names[1:])]
    return model(nodes, {"x": ["n", WIDTH]}, constants={"w": WEIGHTS})


def assert_right(session, rows, seed=0):
    x = normal(rows, WIDTH, seed=seed)
    assert_same(session.run(None, {"x": x}), [np.tanh(x @ WEIGHTS)], 1e-4)


def in_a_new_process(code):
    """Where no kernel has been compiled and no worker started."""
    root = Path(__file__).parents[3]
    program = textwrap.dedent(code).replace(
        "<helpers>", "from tests.dataflow.execution.test_concurrency import *"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=root, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def hammer(session, calls=60):
    def caller(seed):
        for rows in np.random.default_rng(seed).choice([0, 1, 2, 3, 7, 64, 130], calls):
            assert_right(session, rows, seed)
            if rows == 3:
                with pytest.raises(dataflow.FeedError):
                    session.run(None, {"x": normal(3, 5)})
            if rows == 7:
                x = normal(7, WIDTH, seed=seed)
                assert_same(session.run(["v0"], {"x": x}), [x @ WEIGHTS], 1e-4)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(caller, range(6)))
    finally:
        sys.setswitchinterval(interval)


def test_many_threads_run_mixed_shapes(engine):
    hammer(dataflow.InferenceSession(layer("Tanh"), engine=engine, threads=3))


def test_many_threads_run_while_kernels_compile():
    in_a_new_process("""
        <helpers>
        hammer(dataflow.InferenceSession(layer("Tanh"), engine="native", threads=3), 15)
    """)


def test_many_threads_run_loops_and_stages(engine):
    from tests.dataflow.test_limits import nested

    proto = nested("Loop", 2)
    proto.graph.node.append(node("NonZero", "v2", "found"))
    proto.graph.output.add(name="found")
    session = dataflow.InferenceSession(proto, engine=engine)

    def caller(seed):
        x = np.maximum(normal(3, seed=seed), 0)
        assert_same(session.run(None, {"x": x, "go": True}), [-x, np.array(np.nonzero(x))])

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(caller, range(600)))


def assert_works_in_a_child(action):
    import signal

    if (child := os.fork()) == 0:
        faulthandler.register(signal.SIGALRM, chain=True)  # says where it hangs
        signal.alarm(120)
        try:
            action()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def fork_while_busy():
    """Other threads compile, load and run all the while, and workers have started."""
    session = dataflow.InferenceSession(layer("Tanh"), engine="native", threads=2)
    step, stop = session.bind({"x": normal(200, WIDTH)}), threading.Event()
    step()
    assert_right(session, 200)  # imports numpy.testing, which no thread may be doing at a fork

    def run():
        while not stop.is_set():
            assert_right(session, 200)

    def compile_kernels():
        for length in range(2, 1000):
            if stop.is_set():
                break
            proto = layer(*np.random.default_rng(length).choice(["Abs", "Neg", "Relu"], 6))
            dataflow.InferenceSession(proto, engine="native").run(None, {"x": normal(1, WIDTH)})

    def child():
        for rows in (200, 1, 77):
            assert_right(session, rows)
        step()
        assert_same(step.outputs["y"], np.tanh(normal(200, WIDTH) @ WEIGHTS), 1e-4)
        assert_right(dataflow.InferenceSession(layer("Neg", "Neg", "Tanh"), threads=2), 200)

    with ThreadPoolExecutor(2) as pool:
        others = [pool.submit(run), pool.submit(compile_kernels)]
        try:
            for _ in range(6):
                assert_works_in_a_child(child)
        finally:
            stop.set()
    for other in others:
        other.result()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_session_works_in_a_forked_child():
    in_a_new_process("""
        import os
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its own pool does not survive such a fork
        <helpers>
        fork_while_busy()
    """)


def test_a_bound_step_and_its_arrays_outlive_the_session(engine):
    session = dataflow.InferenceSession(layer("Tanh").SerializeToString(), engine=engine)
    step, dropped = session.bind({"x": normal(5, WIDTH)}), weakref.ref(session)
    del session
    gc.collect()
    litter = [np.full(size, np.nan, np.float32) for size in (WIDTH**2, WIDTH**2 + 16, 2576) * 20]
    step()
    x, y = step.inputs["x"], step.outputs["y"]
    del step
    gc.collect()
    litter += [one.copy() for one in litter]
    assert dropped() is None
    assert_same([x, y], [normal(5, WIDTH), np.tanh(normal(5, WIDTH) @ WEIGHTS)], 1e-4)


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.deepcopy])
def test_a_bound_step_refuses_to_be_copied(duplicate, engine):
    step = dataflow.InferenceSession(layer(), engine=engine).bind({"x": normal(1, WIDTH)})
    with pytest.raises(TypeError, match="bind again"):
        duplicate(step)


def test_a_dropped_session_frees_its_weights_and_arena_at_once(engine):
    gc.disable()
    try:
        session = dataflow.InferenceSession(layer("Tanh"), engine=engine)
        assert_right(session, 5)
        held = [session.graph.constants["w"], session._main._idle[0].memory.arena.block]
        held = list(map(weakref.ref, held))
        del session
        assert [one() is None for one in held] == [True, True]
    finally:
        gc.enable()


def growth_over_many_sessions(engine):
    from dataflow.native.jit.compiler import compiled

    def measure_after(count):
        for _ in range(count):
            session = dataflow.InferenceSession(data, engine=engine, threads=2)
            session.run(None, feeds)
            session.bind(feeds)()
        gc.collect()
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        threads = len(os.listdir("/proc/self/task"))
        return np.array([pages * os.sysconf("SC_PAGE_SIZE"), threads, len(compiled)])

    data, feeds = layer("Tanh").SerializeToString(), {"x": normal(64, WIDTH)}
    before = measure_after(100)
    return (measure_after(1000) - before).tolist()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_thousand_sessions_leak_no_memory_thread_or_kernel(engine):
    printed = in_a_new_process(f"<helpers>\nprint(*growth_over_many_sessions({engine!r}))")
    nbytes, threads, kernels = map(int, printed.split())
    assert (threads, kernels) == (0, 0)
    assert nbytes < 2 << 20


@pytest.mark.parametrize(
    "sabotage",
    [
        "sys.modules['llvmlite'] = None",
        "import llvmlite.binding as b; b.check_jit_execution = lambda: open('')",
    ],
    ids=["not installed", "no executable memory"],
)
def test_without_llvm_sessions_use_numpy_after_one_warning(sabotage):
    printed = in_a_new_process(f"""
        import sys, warnings
        {sabotage}
        <helpers>
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(3):
                session = dataflow.InferenceSession(layer("Tanh"), engine="native")
                assert_right(session, 3)
                session.bind({{"x": normal(2, WIDTH)}})()
        print(*(warning.message for warning in caught), sep="\\n")
    """)
    assert printed.startswith("LLVM cannot load")
    assert printed.endswith("using the NumPy engine")
    assert len(printed.splitlines()) == 1
