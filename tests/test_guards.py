"""The guards that kernel tests rely on do catch a kernel that strays."""

import faulthandler
import multiprocessing
import signal

import numpy as np
import pytest

import dataflow.native.engine
from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import In, Int, Out
from dataflow.native.context import _lowerings
from dataflow.native.jit.kernel import kernel
from nodes import registry
from tensor_map.dtypes import FLOAT32
from tests import guards
from tests.support import model, node, normal

SIZE = 5
PLACES = ["input", "constant", "packed", "scratch", "output"]


@kernel
def move_one(k: Builder, source: In, target: Out, read: Int, written: Int, *, dtype=FLOAT32):
    target[written] = source[read]


def run_with_a_kernel_that_touches(patch, place, index):
    def lower(one, context, x, w):
        if place == "output":
            return move_one(source=x, target=context.out, read=0, written=index)
        scratch = context.scratch((SIZE,), FLOAT32)
        sources = {"input": x, "constant": w, "packed": normal(SIZE), "scratch": scratch}
        return move_one(source=sources[place], target=context.out, read=index, written=0)

    patch.setitem(_lowerings, registry.find("", "Add", 21), lower)
    proto = model(node("Add", "x w"), {"x": [SIZE]}, constants={"w": normal(SIZE)})
    session = dataflow.InferenceSession(proto, engine="native", optimize=False)
    return session.run(None, {"x": normal(SIZE)})[0]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(("side", "inside", "outside"), [("start", 0, -1), ("end", SIZE - 1, SIZE)])
def test_one_element_out_of_bounds_ends_the_process(monkeypatch, place, side, inside, outside):
    def stray():
        faulthandler.disable()
        run_with_a_kernel_that_touches(monkeypatch, place, outside)

    guards.guard_buffers(monkeypatch, side)
    run_with_a_kernel_that_touches(monkeypatch, place, inside)
    child = multiprocessing.get_context("fork").Process(target=stray)
    child.start()
    child.join()
    assert -child.exitcode in (signal.SIGSEGV, signal.SIGBUS)


@pytest.mark.parametrize("side", guards.SIDES)
def test_what_a_kernel_leaves_unwritten_is_poison(monkeypatch, side):
    guards.guard_buffers(monkeypatch, side)
    y = run_with_a_kernel_that_touches(monkeypatch, "input", 0)
    assert np.isnan(y).tolist() == [False] + [True] * (SIZE - 1)
