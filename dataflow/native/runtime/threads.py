"""The process's pool of native workers, which share one large step at a time.

The caller claims parts just as workers do, so a step never waits for a worker to wake. Workers
start with the first step that wants them, spin briefly after each, and then sleep on a lock.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import llvmlite.binding as llvm
from llvmlite import ir

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.values import WORD, Operand, Pointer, Value, intrinsic, word
from dataflow.native.codegen.vector_math import across
from dataflow.native.jit.calls import Call
from dataflow.native.jit.compiler import legacy_kernel
from dataflow.planning.stage import Action, Operation, flatten
from tensor_map.dtypes import BOOL, INT32, INT64
from tensor_map.memory import address_of, aligned_zeros

WORK_PER_THREAD = 500_000  # multiply-adds; less does not repay waking a worker
_WORK_PER_PART = 20_000  # once the workers are awake
_MOST_THREADS = 256
_SPINS = 6000
_MASK_WORDS = 16  # of a C cpu_set_t

# Positions in the pool. Words that different threads write lie in different cache lines.
_BUSY, STARTED = 0, 1
_UNCLAIMED, _KERNEL, _ARGUMENTS, _PARTS, _CALLER_CORE = 8, 9, 10, 11, 12
_DONE, _FAILED = 16, 17
_WORKERS, _WORKER_WORDS = 24, 8
_ASLEEP, _LOCK = 0, 1

pool = aligned_zeros((_WORKERS + _MOST_THREADS * _WORKER_WORDS,), INT64)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(pool))  # workers read it until the process ends

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: pool.fill(0))


def share_between_threads(actions: Sequence[Action], threads: int) -> None:
    """The largest step decides how many threads a stage uses. Small steps then use them too, so
    that each core keeps the values that it made."""
    operations = [one for one in flatten(actions) if isinstance(one, Operation) and one.calls]
    most = max((call.work for one in operations for call in one.calls or ()), default=0)
    team = min(threads, _MOST_THREADS, most // WORK_PER_THREAD)
    if threads > 1 and most > WORK_PER_THREAD // 64:
        dispatch()  # so that a larger input compiles nothing
    for operation in operations if team > 1 else ():
        operation.calls = [_shared(call, team) for call in operation.calls or ()]


def _shared(call: Call, team: int) -> Call:
    parts = min(team, call.work // min(_WORK_PER_PART, WORK_PER_THREAD))
    if parts < 2:
        return call
    return dispatch()(call.kernel.address, parts, *call.arguments, work=call.work)


@legacy_kernel
def dispatch(k: Builder) -> None:
    inner, parts = k.integers(2)
    shared = _pool(k)
    with k.when(_exchange(k, shared + _BUSY, 1) != 0):
        k.return_(k.call_address(inner, k.rest(), 0, 1))
    with k.loop(shared[STARTED], parts - 1) as index:
        state = _worker(shared, index)
        state[_LOCK] = k.call_python("PyThread_allocate_lock")
        with k.when(state[_LOCK] != 0):
            k.call_python("PyThread_acquire_lock", state[_LOCK], 1)
            k.call_python("PyThread_start_new_thread", work().address, state)
        shared[STARTED] = index + 1
    shared[_KERNEL], shared[_ARGUMENTS], shared[_PARTS] = inner, k.rest().address, parts
    shared[_DONE] = shared[_FAILED] = 0
    if _can_choose_cores():
        shared[_CALLER_CORE] = k.call_address(llvm.address_of_symbol("sched_getcpu"))
    _exchange(k, shared + _UNCLAIMED, parts - 1)
    with k.loop(parts - 1) as index:
        state = _worker(shared, index)
        with k.when(_load(k, state + _ASLEEP) != 0), k.when(_exchange(k, state + _ASLEEP, 0) != 0):
            k.call_python("PyThread_release_lock", state[_LOCK])
    _run_part(k, shared, k.constant(0))
    _run_unclaimed(k, shared)
    spins = k.variable(0)
    with k.while_(lambda: _load(k, shared + _DONE) < parts):
        _pause(k)
        spins.value += 1
        if give_way := llvm.address_of_symbol("sched_yield"):
            with k.when(spins.value > _SPINS):  # the worker may be waiting for this core
                k.call_address(give_way)
    failed = shared[_FAILED]
    _exchange(k, shared + _BUSY, 0)
    k.fail_if(failed != 0)


@legacy_kernel
def work(k: Builder) -> None:
    shared, state, spins = _pool(k), k.arguments, k.variable(0)
    with k.while_(lambda: k.constant(1) > 0):
        for has_work in k.either(_load(k, shared + _UNCLAIMED) > 0):
            if has_work:
                _run_unclaimed(k, shared)
                spins.value = 0
            else:
                _pause(k)
                spins.value += 1
        with k.when(spins.value > _SPINS):
            with _away_from(k, shared[_CALLER_CORE]) if _can_choose_cores() else nullcontext():
                _exchange(k, state + _ASLEEP, 1)
                k.call_python("PyThread_acquire_lock", state[_LOCK], 1)
            spins.value = 0


def _can_choose_cores() -> bool:
    names = ("sched_getcpu", "sched_getaffinity", "sched_setaffinity")
    return sys.platform == "linux" and all(map(llvm.address_of_symbol, names))


@contextmanager
def _away_from(k: Builder, core: Value) -> Iterator[None]:
    """In a virtual machine, Linux wakes a thread on its waker's core even when others are idle."""

    def affinity(verb: str, mask: Pointer) -> Value:
        function = llvm.address_of_symbol(f"sched_{verb}affinity")
        return k.call_address(function, 0, 8 * _MASK_WORDS, mask).astype(INT32) == 0

    allowed, others, found = (k.local(INT64, _MASK_WORDS) for _ in range(3))
    core, narrowed = core & 64 * _MASK_WORDS - 1, k.variable(k.constant(False, BOOL))
    with k.when(affinity("get", allowed)):
        k.copy(others, allowed, _MASK_WORDS)
        others[core >> 6] &= ~(k.constant(1) << (core & 63))
        narrowed.value = affinity("set", others)
    yield
    with k.when(narrowed.value), k.when(affinity("get", found)):
        changes = across(found.load(_MASK_WORDS) ^ others.load(_MASK_WORDS), Value.__or__)
        with k.when(changes == 0):  # or the user has pinned this thread since
            affinity("set", allowed)


def _run_unclaimed(k: Builder, shared: Pointer) -> None:
    left = k.variable(_load(k, shared + _UNCLAIMED))
    with k.while_(lambda: left.value > 0):
        place, seen = (shared + _UNCLAIMED).raw, left.value
        outcome = k.emit.cmpxchg(place, seen.raw, (seen - 1).raw, "seq_cst")
        with k.when(seen.like(k.emit.extract_value(outcome, 0)) == seen):
            _run_part(k, shared, shared[_PARTS] - seen)  # the step cannot end before this part
        left.value = _load(k, shared + _UNCLAIMED)


def _run_part(k: Builder, shared: Pointer, part: Value) -> None:
    with k.when(k.call_address(shared[_KERNEL], shared[_ARGUMENTS], part, shared[_PARTS]) != 0):
        _exchange(k, shared + _FAILED, 1)
    k.emit.atomic_rmw("add", (shared + _DONE).raw, k.constant(1).raw, "seq_cst")


def _pool(k: Builder) -> Pointer:
    return Pointer.at(k.constant(address_of(pool)), INT64)


def _worker(shared: Pointer, index: Value) -> Pointer:
    return shared + (index * _WORKER_WORDS + _WORKERS)


def _load(k: Builder, place: Pointer) -> Value:
    return Value(k.emit, k.emit.load_atomic(place.raw, "acquire", 8, typ=WORD), INT64)


def _exchange(k: Builder, place: Pointer, value: Operand) -> Value:
    old = k.emit.atomic_rmw("xchg", place.raw, word(k.emit, value).raw, "seq_cst")
    return Value(k.emit, old, INT64)


def _pause(k: Builder) -> None:
    if k.target.triple.startswith("x86_64"):
        intrinsic(k.emit, "llvm.x86.sse2.pause", ir.VoidType())
    elif k.target.triple.startswith(("aarch64", "arm64")):
        intrinsic(k.emit, "llvm.aarch64.isb", ir.VoidType(), ir.Constant(ir.IntType(32), 15))
