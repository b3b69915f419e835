import math
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensor_map.sizes.dimensions import ceiling_divide, maximum, minimum
from tensor_map.sizes.recording import Guard, Recording, allows_shortcut

FUNCTIONS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
FUNCTIONS += [minimum, maximum, min, max, lambda a, b: abs(a) + b, lambda a, b: a or b]
FUNCTIONS += [lambda a, b: a + 1 if a == b else b, lambda a, b: a if a >= b else -b]
FUNCTIONS += [lambda a, b: round(a / 3) + b, lambda a, b: len(range(a % 5)) * b]
SIZES = st.lists(st.integers(-3, 12) | st.integers(0, 2), min_size=3, max_size=3)
PROGRAMS = st.lists(st.tuples(st.sampled_from(FUNCTIONS), st.integers(0, 30), st.integers(0, 30)))


def compute(program, inputs):
    values = [*inputs, 1, 2, 6]
    for function, left, right in program[:8]:
        try:
            values.append(function(values[left % len(values)], values[right % len(values)]))
        except ZeroDivisionError:
            values.append(0)
    return values


def recorded(function, *inputs):
    with Recording().active() as recording:
        return recording, function(*map(recording.add_input, inputs))


def replay(recording, *inputs):
    return recording.replay(dict(enumerate(inputs)))


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(PROGRAMS, SIZES, st.lists(SIZES, max_size=12))
def test_a_replay_either_fails_a_guard_or_gives_what_integers_would(program, first, others):
    recording, results = recorded(lambda *inputs: compute(program, inputs), *first)
    assert not isinstance(replay(recording, *first), Guard)
    for inputs in [first, *others]:
        replayed = replay(recording, *inputs)
        if not isinstance(replayed, Guard):
            assert list(replayed.of_each(results)) == compute(program, inputs)


def test_arithmetic_adds_no_guard_and_equal_formulas_are_one_size():
    def sizes(batch, length):
        tiles = ceiling_divide(maximum(batch * length, 8), 6)
        return tiles, math.prod([batch, 384, length]) is length * (batch * 384)

    recording, (tiles, shared) = recorded(sizes, 2, 5)
    assert shared and not recording.guards
    assert replay(recording, 7, 9).of(tiles) == 11


@pytest.mark.parametrize(
    "escape", [int, float, hash, range, np.zeros, lambda n: n / 2, lambda n: n & 7, lambda n: 2**n]
)
def test_every_way_out_of_the_recording_pins_the_size(escape):
    recording, _ = recorded(escape, 5)
    assert replay(recording, 6).pins


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(PROGRAMS, SIZES, SIZES)
def test_sizes_that_meet_the_guards_would_have_recorded_the_same(program, first, other):
    recording, _ = recorded(lambda *inputs: compute(program, inputs), *first)
    if not isinstance(replay(recording, *other), Guard):
        again, _ = recorded(lambda *inputs: compute(program, inputs), *other)
        assert again.program.instructions == recording.program.instructions


def test_a_shortcut_follows_from_guards_and_never_from_values():
    def shortcuts(n, m):
        by_chance = allows_shortcut(n * 4, m * 4)
        return by_chance, n == m, allows_shortcut(n * 4, m * 4)

    recording, answers = recorded(shortcuts, 3, 3)
    assert answers == (False, True, True)
    assert len(recording.guards) == 1


def test_what_earlier_guards_prove_adds_none():
    def questions(n):
        return n > 0, 64 * n == 0, 3 * n + 1 < 4, maximum(n - 1, 0) is n - 1

    recording, answers = recorded(questions, 5)
    assert answers == (True, False, False, True)
    assert len(recording.guards) == 1


def test_a_size_that_overflows_fails_like_a_guard_and_is_planned_alone():
    recording, _ = recorded(lambda size: size * size, 5)
    assert "64 bits" in replay(recording, 2**40).condition
    recording, square = recorded(lambda size: size * size, 2**40)
    assert square == 2**80 and replay(recording, 5).pins


def test_the_sizes_of_another_recording_are_plain():
    _, stranger = recorded(lambda size: size * 2, 4)
    recording, total = recorded(lambda size: size + stranger, 10)
    assert replay(recording, 20).of_each([total, stranger]) == (28, 8)
