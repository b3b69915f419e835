"""The process's pool of native workers, which share one large step at a time.

A thread claims a seat, does the part of that number, and then takes further parts while any are
left. The caller claims seats just as workers do, so a step never waits for a worker to wake.
Workers start with the first step that wants them, spin briefly after each, and then sleep.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Annotated

from llvmlite import ir

from dataflow.machine.pool import MOST_THREADS, WORKER_WORDS, WORKERS, pool
from dataflow.native.codegen.builder import SEAT_BITS, Builder
from dataflow.native.codegen.parameters import Code, Int, Out, Words
from dataflow.native.codegen.symbols import has_c_function
from dataflow.native.codegen.values import WORD, Operand, Pointer, Value, intrinsic, word
from dataflow.native.codegen.vector_math import across
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import kernel
from dataflow.planning.actions import Action, operations_in
from tensor_map.dtypes import BOOL, INT32, INT64
from tensor_map.sizes.dimensions import maximum, minimum
from tensor_map.sizes.recording import is_recorded, value_of

WORK_PER_THREAD = 500_000  # multiply-adds; less does not repay waking a worker
_WORK_PER_PART = 20_000  # once the workers are awake
#: A divisible kernel's work is cut finer than the seats, so that a slow core holds up less of it.
_WORK_PER_FINE_PART, _MOST_PARTS_PER_SEAT = 16_000_000, 4
_SOON_SHARED = WORK_PER_THREAD // 64  # a somewhat larger input will be shared
_SPINS = 6000
_MASK_WORDS = 16  # of a C cpu_set_t

# Positions in the pool. Words that different threads write lie in different cache lines.
_BUSY, STARTED = 0, 1
_UNCLAIMED, _KERNEL, _ARGUMENTS, _PARTS, _CALLER_CORE, _SEATS = 8, 9, 10, 11, 12, 13
_DONE, _FAILED, _NEXT_PART = 16, 17, 18
_ASLEEP, _LOCK, _POOL = 0, 1, 2


def share_between_threads(actions: Sequence[Action], threads: int) -> None:
    """The largest step decides how many threads a stage uses. Small steps then use them too, so
    that each core keeps the values that it made. All is arithmetic, so it adds no guard."""
    if threads == 1:
        return
    operations = [operation for operation in operations_in(actions) if operation.calls]
    works = [call.work for operation in operations for call in operation.calls or ()]
    most: int = functools.reduce(maximum, works, 0)
    team = minimum(most // WORK_PER_THREAD, min(threads, MOST_THREADS))
    if value_of(most) > _SOON_SHARED:
        dispatch.compile_ahead()
    for operation in operations:
        operation.calls = [_shared(call, team) for call in operation.calls or ()]


def _shared(call: Call, team: int) -> Call:
    seats = minimum(team, call.work // min(_WORK_PER_PART, WORK_PER_THREAD))
    if call.kernel.needs_lock or _is_under(call.work, 1) or _is_under(seats, 2):
        return call
    divisible_work = call.work if call.kernel.is_divisible else 0
    return dispatch(
        shared=pool,
        inner=call.kernel,
        seats=seats,
        fine_parts=divisible_work // _WORK_PER_FINE_PART,
        given=call.arguments,
        work=call.work,
    )


def _is_under(size: int, bound: int) -> bool:
    """Whatever the inputs."""
    return not is_recorded(size) and size < bound


@kernel
def dispatch(
    k: Builder,
    shared: Annotated[Out, INT64],
    inner: Code,
    seats: Int,
    fine_parts: Int,
    given: Words,
) -> None:
    """Runs `inner` on `given`, on up to `seats` threads. It runs alone if the pool is busy."""
    with k.when(seats < 2):
        k.return_(k.call_address(inner, given, 0, 1))
    with k.when(_exchange(k, shared + _BUSY, 1) != 0):
        k.return_(k.call_address(inner, given, 0, 1))
    with k.loop(shared[STARTED], seats - 1) as index:
        state = _worker(shared, index)
        state[_POOL] = shared.address
        state[_LOCK] = k.call_python("PyThread_allocate_lock")
        with k.when(state[_LOCK] != 0):
            k.call_python("PyThread_acquire_lock", state[_LOCK], 1)
            k.call_python("PyThread_start_new_thread", k.address_of_kernel(work.compiled()), state)
        shared[STARTED] = index + 1
    shared[_KERNEL], shared[_ARGUMENTS], shared[_SEATS] = inner, given.address, seats
    shared[_PARTS] = seats * (fine_parts // seats).at_most(_MOST_PARTS_PER_SEAT).at_least(1)
    shared[_NEXT_PART] = seats
    shared[_DONE] = shared[_FAILED] = 0
    if _can_choose_cores():
        shared[_CALLER_CORE] = k.call_address(k.address_of_c("sched_getcpu"))
    _exchange(k, shared + _UNCLAIMED, seats - 1)
    with k.loop(seats - 1) as index:
        state = _worker(shared, index)
        with k.when(_load(k, state + _ASLEEP) != 0), k.when(_exchange(k, state + _ASLEEP, 0) != 0):
            k.call_python("PyThread_release_lock", state[_LOCK])
    _run_seat(k, shared, k.constant(0))
    _run_unclaimed(k, shared)
    spins = k.variable(0)
    with k.while_(lambda: _load(k, shared + _DONE) < seats):
        _pause(k)
        spins.value += 1
        if has_c_function("sched_yield"):
            with k.when(spins.value > _SPINS):  # the worker may be waiting for this core
                k.call_address(k.address_of_c("sched_yield"))
    failed = shared[_FAILED]
    _exchange(k, shared + _BUSY, 0)
    k.fail_if(failed != 0)


@kernel
def work(k: Builder, state: Words) -> None:
    """A worker's whole life: it takes unclaimed seats, spins for more, and sleeps."""
    shared, spins = Pointer.at(state[_POOL], INT64), k.variable(0)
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
    return sys.platform == "linux" and all(map(has_c_function, names))


@contextmanager
def _away_from(k: Builder, core: Value) -> Iterator[None]:
    """In a virtual machine, Linux wakes a thread on its waker's core even when others are idle."""

    def affinity(verb: str, mask: Pointer) -> Value:
        function = k.address_of_c(f"sched_{verb}affinity")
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
            _run_seat(k, shared, shared[_SEATS] - seen)  # the step cannot end before this seat
        left.value = _load(k, shared + _UNCLAIMED)


def _run_seat(k: Builder, shared: Pointer, seat: Value) -> None:
    part, parts = k.variable(seat), shared[_PARTS]
    with k.while_(lambda: part.value < parts):
        both = seat + (part.value - seat << SEAT_BITS)
        with k.when(k.call_address(shared[_KERNEL], shared[_ARGUMENTS], both, parts) != 0):
            _exchange(k, shared + _FAILED, 1)
        part.value = parts
        with k.when(parts > shared[_SEATS]):
            part.value = _increment(k, shared + _NEXT_PART)
    _increment(k, shared + _DONE)


def _increment(k: Builder, place: Pointer) -> Value:
    """Gives what was there before."""
    return Value(k.emit, k.emit.atomic_rmw("add", place.raw, k.constant(1).raw, "seq_cst"), INT64)


def _worker(shared: Pointer, index: Value) -> Pointer:
    return shared + (index * WORKER_WORDS + WORKERS)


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
