"""The native loop over a table's calls."""

from __future__ import annotations

from dataflow.machine.words import CALL_HEADER, Control, Header, State, WorkspaceRequest
from dataflow.native.codegen.builder import Builder, Variable
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.jit.kernel import python_kernel
from dataflow.native.runtime.clock import read_clock, ticks_per_second
from dataflow.native.runtime.state import WordsOut, ask, call_object, take_lock, words_at
from tensor_map.dtypes import BOOL

#: In multiply-adds. Handing the GIL over costs more than shorter runs do.
LONG = 1_000_000
_QUESTIONS_A_SECOND = 10  # each may wait 5 ms for the GIL, beside a busy thread


def begin_run(state: Pointer) -> None:
    state[State.WORK] = state[State.DEADLINE] = 0
    state[State.WORK_TO_CLOCK] = LONG


@python_kernel
def walk(k: Builder, state: WordsOut, table: WordsOut) -> None:
    """Makes each call of a table that is patched. It fails with a Python exception set."""
    position, alerts = k.variable(Header.LENGTH), words_at(state[State.ALERTS])
    with k.while_(lambda: table[position.value] != Control.END):
        call = table + position.value
        callee, length, arguments = call[0], k.variable(call[1]), call + CALL_HEADER
        for is_kernel in k.either(callee > max(Control)):
            if is_kernel:
                with k.when(alerts[0] != state[State.LAST_ALERT]):
                    _check_for_stop(k, state, alerts[0])
                with k.when(k.call_address(callee, arguments, 0, 1) != 0):
                    ask(k, state, WorkspaceRequest.EXPLAIN_FAILURE, position.value)
                    k.fail()
            else:
                _obey(k, state, table, callee, length, arguments)
        position.value += length.value


def _obey(
    k: Builder, state: Pointer, table: Pointer, control: Value, length: Variable, arguments: Pointer
) -> None:
    for case in k.cases(control, Control):
        if case == Control.JUMP_UNLESS:
            length.value = Pointer.at(arguments[0], BOOL)[0].where(CALL_HEADER + 1, length.value)
        elif case == Control.WORK:
            _count_work(k, state, arguments[0])
        elif case == Control.TAKE_LOCK:
            take_lock(k, state)
        elif case == Control.PYTHON:
            take_lock(k, state)
            step = k.call_python("PyList_GetItem", table[Header.STEPS], arguments[0])
            k.fail_if(~call_object(k, step))


def _count_work(k: Builder, state: Pointer, work: Value) -> None:
    """Signals' handlers run only in Python, so a long run goes there when its deadline passes."""
    state[State.WORK_TO_CLOCK] -= work
    with k.when(state[State.WORK_TO_CLOCK] < 0):
        state[State.WORK_TO_CLOCK] = LONG
        now, deadline = read_clock(k), state[State.DEADLINE]
        with k.when(now > deadline):
            state[State.DEADLINE] = now + ticks_per_second() // _QUESTIONS_A_SECOND
            with k.when(deadline != 0):
                _check_for_stop(k, state, state[State.LAST_ALERT])
    state[State.WORK] += work
    with k.when((state[State.WORK] >= LONG) & (state[State.THREAD] == 0)):
        state[State.THREAD] = k.call_python("PyEval_SaveThread")


def _check_for_stop(k: Builder, state: Pointer, alert: Value) -> None:
    was_released = state[State.THREAD] != 0
    state[State.LAST_ALERT] = alert
    ask(k, state, WorkspaceRequest.CHECK_FOR_STOP)
    with k.when(was_released):
        state[State.THREAD] = k.call_python("PyEval_SaveThread")
