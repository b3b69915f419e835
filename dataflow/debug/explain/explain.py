"""Finds what makes a call slower than it need be."""

from __future__ import annotations

import functools
import time
import timeit
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dataflow.debug.explain.fusions import near_fusions
from dataflow.debug.explain.report import Explanation, Finding
from dataflow.debug.profile.profile import NodeCost, Profile
from dataflow.debug.reasons import why_numpy
from dataflow.debug.text import count_of, some_of
from dataflow.execution.executor import Executor
from dataflow.execution.simplifier import make_executor
from dataflow.execution.variants import ExecutorVariants
from dataflow.feeds import convert_feeds
from dataflow.passes.near_misses import collecting_near_misses
from dataflow.planning.actions import Reason
from dataflow.planning.engine import Engine
from tensor_map.dtypes import STRING, dtype_name
from tensor_map.sizes.specs import Spec

_SECONDS = 0.05  # that each figure is measured for
_FEWEST_CALLS, _MOST_CALLS = 3, 1000
_LEAST_OVERHEAD = 0.25  # of a call, for binding to be worth its trouble
_LONGEST_CALL_TO_BIND = 1e-4  # seconds


def explain(
    executors: ExecutorVariants,
    feeds: Mapping[str, Any],
    profile: Profile,
    run: Callable[[Mapping[str, Any]], object],
) -> Explanation:
    """`profile` is of these feeds, and `run` is the session's."""
    executor, inputs = executors.choose(None, feeds)
    engine, raw, values = executors.engine, executors.model.graph, convert_feeds(inputs, feeds)
    with collecting_near_misses() as misses:
        make_executor(raw, inputs, raw.outputs, engine)
    ready = {name: _as_kernels_take(value) for name, value in zip(inputs, values, strict=True)}
    plain = _seconds_of(functools.partial(run, ready))
    converted = list(_conversions(inputs, feeds, ready))
    given = _seconds_of(functools.partial(run, feeds)) if converted else plain
    findings = [*_numpy_steps(profile, engine), *near_fusions(misses, profile)]
    if converted:
        findings.append(_converted_feeds(converted, max(given - plain, 0)))
    if profile.plans_again_for:
        findings.append(_replanning(executor, values, profile))
    if not engine.settings.optimize:
        why = "the session was made with optimize=False, or --no-optimize, so nothing is fused"
        findings.append(Finding("fusion", plain, "The passes are off", why, "Leave that out."))
    if engine.is_native and not any(cost.engine == "numpy" for cost in profile.nodes):
        findings += _overhead(plain, profile, ready)
    return Explanation(findings, given, profile)


def _numpy_steps(profile: Profile, engine: Engine) -> Iterator[Finding]:
    if not engine.is_native:
        yield Finding(
            "numpy",
            profile.seconds,
            "Every step runs on NumPy",
            "the session's engine is 'numpy', by choice or because llvmlite cannot be used",
            "Use engine='native', unset DATAFLOW_ENGINE, and check that llvmlite imports.",
        )
        return
    groups: dict[tuple[str, Reason], list[NodeCost]] = defaultdict(list)
    for timing, cost in zip(profile.timings, profile.nodes, strict=True):
        if cost.engine == "numpy" and (reason := why_numpy(timing.node, timing.operation)):
            groups[cost.op_type, reason].append(cost)
    for (op_type, reason), costs in groups.items():
        steps = f", in {count_of(len(costs), 'step')}" if len(costs) > 1 else ""
        yield Finding(
            "numpy",
            sum(cost.seconds for cost in costs),
            f"{op_type} runs on NumPy{steps}",
            *reason,
            sorted({cost.position for cost in costs}),
        )


def _replanning(executor: Executor, values: Sequence[Any], profile: Profile) -> Finding:
    fresh = Executor(executor.request)  # its kernels and packed weights are there already
    start = time.perf_counter()
    fresh.run(values)
    seconds = max(time.perf_counter() - start - profile.call_seconds, 0)
    causes = profile.plans_again_for
    more = f" and {len(causes) - 3} more" if len(causes) > 3 else ""
    timings = [timing for timing in profile.timings if str(timing.node) in causes]
    return Finding(
        "planning",
        seconds,
        "A new input size is planned again",
        f"the plan of {', '.join(causes[:3])}{more} holds for one size only",
        "Pad inputs to a few sizes, whose plans are kept. With one size, this costs nothing.",
        sorted({timing.position for timing in timings}),
    )


def _conversions(
    inputs: Mapping[str, Spec], feeds: Mapping[str, Any], ready: Mapping[str, Any]
) -> Iterator[tuple[str, str]]:
    """Each feed that a call cannot use as it is, with what is wrong with it."""
    for name in inputs:
        given, wanted = feeds.get(name), ready[name]
        if not isinstance(wanted, np.ndarray):
            continue
        if not isinstance(given, np.ndarray):
            yield name, f"a {type(given).__name__}, not an array of {dtype_name(wanted.dtype)}"
        elif given.dtype != wanted.dtype:
            yield name, f"{given.dtype}, not {'object' if wanted.dtype == STRING else wanted.dtype}"
        elif not (given.flags.c_contiguous and given.flags.aligned):
            yield name, "not contiguous, as a slice or a transpose can be"


def _converted_feeds(converted: Sequence[tuple[str, str]], seconds: float) -> Finding:
    names_by_fault: dict[str, list[str]] = defaultdict(list)
    for name, fault in converted:
        names_by_fault[fault].append(name)
    faults = [
        f"{some_of(names, 3)} {'is' if len(names) == 1 else 'are each'} {fault}"
        for fault, names in names_by_fault.items()
    ]
    return Finding(
        "feed",
        seconds,
        f"Each call converts {count_of(len(converted), 'feed')}",
        "; ".join(faults),
        "Make the arrays in the input's type to begin with, or once by np.ascontiguousarray.",
    )


def _overhead(seconds: float, profile: Profile, feeds: Mapping[str, Any]) -> Iterator[Finding]:
    outside = seconds - profile.seconds
    are_numbers = all(isinstance(one, np.ndarray) and one.dtype != STRING for one in feeds.values())
    if are_numbers and seconds < _LONGEST_CALL_TO_BIND and outside > _LEAST_OVERHEAD * seconds:
        yield Finding(
            "call",
            outside,
            "Much of a call is outside the model's steps",
            "the model is so small that checking feeds and making new results count",
            "Use session.bind, which does neither, or put more rows in a call.",
        )


def _as_kernels_take(value: Any) -> Any:
    return np.require(value, requirements=["C", "A"]) if isinstance(value, np.ndarray) else value


def _seconds_of(call: Callable[[], object]) -> float:
    call()
    count = int(
        np.clip(_SECONDS / max(timeit.timeit(call, number=1), 1e-9), _FEWEST_CALLS, _MOST_CALLS)
    )
    return float(np.median(timeit.repeat(call, number=1, repeat=count)))
