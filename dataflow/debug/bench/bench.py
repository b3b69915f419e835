"""Checks that two contestants give the same answers, and times them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dataflow.debug.bench.report import Benchmark, BenchmarkRow
from dataflow.debug.bench.rivals import Contestant
from dataflow.debug.bench.turns import Feeds, Runner, lead_of, take_turns
from dataflow.debug.compare.differences import (
    ALL_NAN,
    Tolerance,
    difference,
    format_snr,
    in_one_type,
    is_all_nan,
    signal_to_noise,
)
from dataflow.debug.compare.rounding import LEAST_SNR_OF_A_MODEL
from dataflow.debug.show.notation import brief
from tensor_map.dtypes import is_float
from tensor_map.errors import DataflowError, FeedError
from tensor_map.process.interruptions import reraise_interruption
from tensor_map.sizes.specs import spec_of
from tensor_map.values import detach

_MOST_FEEDS_CHECKED = 8
_MOST_LABELS_CHANGED = 0.1  # by rounding to 8 or 16 bits


class Case(NamedTuple):
    """Feeds that calls go round, and the sizes that they were made for."""

    pool: Sequence[Feeds]
    dims: Mapping[str, int] = {}


class Agreement(NamedTuple):
    """Outputs agree within `tolerance`, or if their signal-to-noise ratio reaches `min_snr`.

    A model's own rounding can part two runtimes by more than any ratio that would still catch a
    fault. Then `by_node` has the last word: whether they agree on these feeds node by node.
    """

    tolerance: Tolerance
    min_snr: float | None
    by_node: Callable[[Feeds], bool] | None = None


def as_pool(feeds: Feeds | Sequence[Feeds]) -> list[Feeds]:
    pool = [feeds] if isinstance(feeds, Mapping) else feeds
    if not (isinstance(pool, Sequence) and pool and all(isinstance(x, Mapping) for x in pool)):
        raise FeedError("feeds map input names to values, or are a list of such maps")
    return list(pool)


def size_combinations(dims: Mapping[str, int | Sequence[int]]) -> list[dict[str, int]]:
    """Every combination of the sizes."""
    choices = [list(sizes) if isinstance(sizes, Iterable) else [sizes] for sizes in dims.values()]
    if not all(choices):
        raise FeedError("each of dims needs at least one size")
    return [dict(zip(dims, sizes, strict=True)) for sizes in itertools.product(*choices)]


def bench(
    ours: Contestant,
    rival: Contestant | None,
    cases: Sequence[Case],
    seconds: float,
    agreement: Agreement,
    threads: int | None,
) -> Benchmark:
    if not 0 < seconds < math.inf:
        raise FeedError(f"seconds is {seconds}; expected a number above zero")
    rounds = ours.rounds or (rival is not None and rival.rounds)
    if rounds and agreement.min_snr is None and agreement.tolerance.is_usual:
        agreement = agreement._replace(min_snr=LEAST_SNR_OF_A_MODEL)
    else:
        agreement = agreement._replace(by_node=None)
    rows = [_row(ours, rival, case, seconds, agreement) for case in cases]
    return Benchmark(ours.name, rival and rival.name, threads, rows)


def _row(
    ours: Contestant, rival: Contestant | None, case: Case, seconds: float, agreement: Agreement
) -> BenchmarkRow:
    pool = [ours.prepare(feeds) for feeds in case.pool]
    types = {name: brief(spec_of(value)) for name, value in pool[0].items()}
    mine = Runner(ours.call, pool)
    first = _copied(mine.first_call())
    if rival is None:
        take_turns([mine], seconds)
        return BenchmarkRow(dict(case.dims), types, mine.times())
    try:
        theirs = Runner(rival.call, [rival.prepare(feeds) for feeds in pool])
        wanted = [_copied(theirs.first_call())]
        wanted += [_copied(rival.call(feeds)) for feeds in theirs.pool[1:_MOST_FEEDS_CHECKED]]
    except Exception as error:  # another runtime's errors share no base class
        reraise_interruption(error)
        reason = " ".join(str(error).split())
        raise DataflowError(f"{rival.name} cannot run these feeds: {reason}") from error
    got = [first, *(_copied(ours.call(feeds)) for feeds in pool[1:_MOST_FEEDS_CHECKED])]
    verdicts = [
        _verdict(name, value, reference, agreement)
        for results in zip(got, wanted, strict=True)
        for name, value, reference in _paired(ours, rival, *results)
    ]
    problem = next((text for text, _ in verdicts if text), None)
    if problem and agreement.by_node and all(map(agreement.by_node, pool[:_MOST_FEEDS_CHECKED])):
        problem = None
    snr = min((snr for _, snr in verdicts if snr is not None), default=None)
    take_turns([mine, theirs], seconds)
    lead = lead_of(mine, theirs)
    spread = (lead.low, lead.high)
    return BenchmarkRow(
        dict(case.dims), types, mine.times(), theirs.times(), lead.median, spread, problem, snr
    )


def _copied(results: Any) -> list[Any]:
    """A function may give the same arrays on each call."""
    return [detach(one) for one in (results if isinstance(results, list | tuple) else [results])]


def _paired(
    ours: Contestant, rival: Contestant, got: list[Any], wanted: list[Any]
) -> list[tuple[str, Any, Any]]:
    """By name where both have some of the same names, and otherwise in order."""
    names = ours.output_names or [str(index) for index in range(len(got))]
    theirs = dict(zip(rival.output_names or (), wanted, strict=False))
    if not theirs.keys().isdisjoint(names):
        return [(n, one, theirs[n]) for n, one in zip(names, got, strict=True) if n in theirs]
    if len(got) != len(wanted):
        raise FeedError(f"the model has {len(got)} outputs, and {rival.name} {len(wanted)} others")
    return list(zip(names, got, wanted, strict=True))


def _verdict(
    name: str, got: Any, wanted: Any, agreement: Agreement
) -> tuple[str | None, float | None]:
    """What is wrong with an output, if anything, and its signal-to-noise ratio."""
    _, text = difference(*in_one_type(got, wanted), agreement.tolerance)
    are_labels = isinstance(got, np.ndarray) and not is_float(got.dtype) and got.itemsize > 2
    snr = None if are_labels else signal_to_noise(got, wanted)
    if text is None and is_all_nan(got):
        text = ALL_NAN
    elif text is not None and agreement.min_snr is not None:
        if snr is not None:
            low = f"its signal-to-noise ratio is {format_snr(snr)}, below {agreement.min_snr:g} dB"
            text = None if snr >= agreement.min_snr else low
        elif are_labels and got.shape == np.shape(wanted):
            text = None if np.mean(got != wanted) <= _MOST_LABELS_CHANGED else text
    return text and f"output {name!r}: {text}", snr
