"""Times calls fairly: runtimes take turns, so that a slow spell of the machine falls on both."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

Feeds: TypeAlias = Mapping[str, Any]
Call: TypeAlias = Callable[[Feeds], Any]

_MOST_TURNS, _FEWEST_TURNS = 10, 3
_MOST_CALLS_IN_A_TURN = 50_000
_WARM_UP = 0.1  # of a turn
_NAP, _LONGEST_REST = 0.004, 0.3  # seconds


@dataclass(frozen=True)
class Times:
    """Of one call, in seconds. `seconds` is the figure that leads are taken from.

    For one set of feeds it is the median. For several, it is the mean of their medians.
    """

    first: float
    median: float
    p99: float
    seconds: float
    calls: int


@dataclass(frozen=True)
class Lead:
    """The rival's time over ours: the median over the turns, and the quartiles."""

    median: float
    low: float
    high: float


class Runner:
    """One runtime. A round is a call for each of the pool's feeds, so all do the same work."""

    def __init__(self, call: Call, pool: Sequence[Feeds]) -> None:
        self.call = call
        self.pool = pool
        self._first = 0.0
        self._round = 0.0  # seconds, roughly
        self._turns: list[Any] = []  # each a matrix of seconds, by round and feeds

    def first_call(self) -> Any:
        start = time.perf_counter()
        results = self.call(self.pool[0])
        self._first = time.perf_counter() - start
        return results

    def warm_up(self) -> float:
        """Gives the seconds of a round, once nothing is left to plan or compile."""
        self._round = min(float(self._timed_rounds(1).sum()) for _ in range(2))
        return self._round

    def take_turn(self, seconds: float) -> None:
        _wait_for_other_threads()
        most = max(_MOST_CALLS_IN_A_TURN // len(self.pool), 1)
        rounds = int(np.clip(seconds / max(self._round, 1e-9), 1, most))
        if len(self.pool) == 1 or rounds > 1:  # the caches hold the other runtime's weights
            self._timed_rounds(max(int(rounds * _WARM_UP), 1))
        self._turns.append(self._timed_rounds(rounds))
        self._round = float(np.median(self._turns[-1].sum(axis=1)))

    def seconds_by_turn(self) -> Any:
        return np.array([_typical(turn) for turn in self._turns])

    def times(self) -> Times:
        calls = np.concatenate(self._turns)
        median, p99 = np.percentile(calls, [50, 99]).tolist()
        return Times(self._first, median, p99, _typical(calls), calls.size)

    def _timed_rounds(self, rounds: int) -> Any:
        call, now, spans = self.call, time.perf_counter_ns, []
        for feeds in itertools.islice(itertools.cycle(self.pool), rounds * len(self.pool)):
            start = now()
            call(feeds)
            spans.append(now() - start)
        return np.maximum(spans, 1).reshape(rounds, -1) / 1e9


def take_turns(runners: Sequence[Runner], seconds: float) -> None:
    """For about `seconds` in all. Who goes first alternates."""
    slowest = max(runner.warm_up() for runner in runners)
    each = seconds / len(runners)
    turns = int(np.clip(each / slowest, _FEWEST_TURNS, _MOST_TURNS))
    for turn in range(turns):
        for runner in reversed(runners) if turn % 2 else runners:
            runner.take_turn(each / turns)


def lead_of(ours: Runner, rival: Runner) -> Lead:
    ratios = rival.seconds_by_turn() / ours.seconds_by_turn()
    return Lead(*np.percentile(ratios, [50, 25, 75]).tolist())


def _typical(rounds: Any) -> float:
    """Medians come first: on a busy machine, most rounds of a slow runtime are interrupted."""
    return float(np.median(rounds, axis=0).mean())


def _wait_for_other_threads() -> None:
    """A runtime's workers spin after its last call, on the cores that the next one needs."""
    deadline = time.perf_counter() + _LONGEST_REST
    while time.perf_counter() < deadline:
        before = time.process_time()
        time.sleep(_NAP)
        if time.process_time() - before < _NAP / 4:
            return
