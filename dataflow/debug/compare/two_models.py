"""Compares a model's values, by name, with another model's or with saved ones."""

from __future__ import annotations

import os
import reprlib
import zipfile
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from dataflow.debug.compare.compare import check_of, computed_values, values_in_subgraphs
from dataflow.debug.compare.differences import (
    ALL_NAN,
    Tolerance,
    difference,
    format_snr,
    in_one_type,
    is_all_nan,
    signal_to_noise,
)
from dataflow.debug.compare.report import Check, Comparison
from dataflow.debug.compare.rounding import LEAST_SNR_OF_A_MODEL, RoundingNodes
from dataflow.debug.text import some_of
from dataflow.graph.graph import Graph
from tensor_map.dtypes import STRING, is_float
from tensor_map.errors import DataflowError, FeedError
from tensor_map.process.interruptions import reraise_interruption
from tensor_map.process.paths import exists

#: In dB: what 8 bits keep of a value. Noise below it is no loss worth pointing at.
_CLEAN = 40.0
_LEAST_DROP, _HOPELESS = 1.0, -20.0
_LONGEST_LABEL = 40


class ComparedSide(NamedTuple):
    """One side of a comparison. `fetch` gives the values of any of its `names`."""

    label: str
    names: Collection[str]
    fetch: Callable[[Sequence[str]], list[Any]]
    rounds: bool = False


def values_of(
    other: Any, feeds: Mapping[str, Any], open_model: Callable[[str], Any]
) -> ComparedSide:
    """`other` is a session, a dict of values, or the path of a model or of an .npz file."""
    if isinstance(other, Mapping):
        return _saved_values("the reference", other, feeds)
    if hasattr(other, "raw_graph"):
        return values_of_session("the other model", other, feeds)
    path = path_of_rival(other, "'numpy', 'onnxruntime', a model or an .npz file")
    if path.lower().endswith(".npz"):
        return _saved_values(label_of(path), read_saved(path), feeds)
    return values_of_session(label_of(path), open_model(path), feeds)


def label_of(path: str) -> str:
    return path if len(path) <= _LONGEST_LABEL else os.path.join("…", *PurePath(path).parts[-2:])


def path_of_rival(other: Any, expected: str) -> str:
    """A bare word that names no file is more likely a slip than a path."""
    path = os.fspath(other) if isinstance(other, os.PathLike) else other
    if not isinstance(path, str) or (path.isalnum() and not exists(path)):
        raise FeedError(f"cannot compare against {reprlib.repr(other)}; expected {expected}")
    return path


def values_of_session(label: str, session: Any, feeds: Mapping[str, Any]) -> ComparedSide:
    graph: Graph = session.raw_graph

    def fetch(names: Sequence[str]) -> list[Any]:
        try:
            results: list[Any] = session.run(names, feeds_for(graph, feeds))
        except DataflowError as error:
            raise type(error)(f"{label}: {error}") from None
        return results

    return ComparedSide(
        label, {*computed_values(graph), *graph.outputs}, fetch, bool(RoundingNodes(graph))
    )


def feeds_for(graph: Graph, feeds: Mapping[str, Any]) -> dict[str, Any]:
    """Another export of a model may do without some inputs, or call its only one otherwise."""
    if len(graph.inputs) == len(feeds) == 1:
        return dict(zip(graph.inputs, feeds.values(), strict=True))
    return {name: value for name, value in feeds.items() if name in graph.inputs}


def _saved_values(label: str, saved: Mapping[str, Any], feeds: Mapping[str, Any]) -> ComparedSide:
    for name in feeds.keys() & saved.keys():
        if difference(*in_one_type(feeds[name], _as_value(saved[name])), Tolerance())[1]:
            raise FeedError(f"{label} was made from another value of the input {name!r}")
    return ComparedSide(
        label, saved.keys() - feeds.keys(), lambda names: [_as_value(saved[n]) for n in names]
    )


def read_saved(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            if not zipfile.is_zipfile(file):
                raise ValueError("it was not written by numpy.savez")
            file.seek(0)
            return dict(np.load(file, allow_pickle=False))
    except OSError as error:
        reraise_interruption(error)
        raise FeedError(f"cannot read {path!r}: {error.strerror or error}") from None
    except (EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        reraise_interruption(error)
        raise FeedError(f"cannot read {path!r}: {error}") from None


def compare_by_name(
    graph: Graph,
    ours: ComparedSide,
    theirs: ComparedSide,
    tolerance: Tolerance,
    min_snr: float | None,
) -> Comparison:
    """Positions are those of the model's own nodes. With `min_snr`, floats are judged by that."""
    own = list(dict.fromkeys([*computed_values(graph), *graph.outputs]))
    shared = [name for name in own if name in theirs.names]
    if not shared:
        raise FeedError(
            f"{theirs.label} has no value of the same name as one here: it has "
            f"{some_of(sorted(theirs.names), 4) or 'none'}, and this model {some_of(own[::-1], 4)}"
        )
    allows_rounding = min_snr is None and tolerance.is_usual and (ours.rounds or theirs.rounds)
    if allows_rounding:
        min_snr = LEAST_SNR_OF_A_MODEL
    checks, unlike = {}, []
    for name, got, wanted in zip(shared, ours.fetch(shared), theirs.fetch(shared), strict=True):
        snr = signal_to_noise(got, wanted)
        got, wanted = in_one_type(got, wanted)
        if name not in graph.outputs and not _are_alike(got, wanted):
            unlike.append(name)
            continue
        error, text = difference(got, wanted, tolerance)
        check = check_of(graph, graph.producers.get(name), name, error, text, snr)
        if name in graph.outputs and check.difference is None and is_all_nan(got):
            check = replace(check, difference=ALL_NAN)
        elif min_snr is not None and snr is not None and not _holds_labels(got):
            check = _judged_by_snr(check, snr, min_snr)
        checks[name] = check
    if not checks:
        raise FeedError(f"{theirs.label} has no value of the same name and shape as one here")
    outputs = [checks[name] for name in graph.outputs if name in checks]
    if allows_rounding and outputs and not any(check.difference for check in outputs):
        # A value near zero, such as a mean, can be all noise and yet do no harm.
        noisy = [check for check in checks.values() if check.difference]
        checks |= {one.value: replace(one, difference=None, rounding=True) for one in noisy}
    skipped = {
        f"that {theirs.label} does not have": [name for name in own if name not in theirs.names],
        f"that only {theirs.label} has": sorted(n for n in theirs.names if not graph.defines(n)),
        "of the same name but another shape or kind": unlike,
        "inside subgraphs": values_in_subgraphs(graph),
    }
    return Comparison(
        theirs.label, _with_drops(graph, checks), graph.producers, skipped, graph.outputs
    )


def _as_value(saved: Any) -> Any:
    if isinstance(saved, list | dict | None):
        return saved
    array = np.asarray(saved)
    return array.astype(STRING) if array.dtype.kind == "U" else array


def _are_alike(got: Any, wanted: Any) -> bool:
    """Two exports may use one name for different things."""
    if isinstance(got, np.ndarray) and isinstance(wanted, np.ndarray):
        return (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    return type(got) is type(wanted)


def _holds_labels(value: Any) -> bool:
    """Wide integers are labels, sizes or positions, of which no error is small."""
    return isinstance(value, np.ndarray) and not is_float(value.dtype) and value.dtype.itemsize > 4


def _judged_by_snr(check: Check, snr: float, least: float) -> Check:
    if snr >= least:
        return replace(check, difference=None, rounding=check.difference is not None)
    text = f"its signal-to-noise ratio is {format_snr(snr)}, below {least:g} dB"
    return replace(check, difference=text)


def _with_drops(graph: Graph, checks: dict[str, Check]) -> list[Check]:
    """A drop is from the noisiest of the nearest values upstream that were compared."""
    levels: dict[str, float] = {}
    for node in graph.nodes:
        upstream = min((levels.get(name, _CLEAN) for name in node.inputs), default=_CLEAN)
        for name in filter(None, node.outputs):
            snr = checks[name].snr if name in checks else None
            levels[name] = upstream if snr is None else min(max(snr, _HOPELESS), _CLEAN)
            if upstream - levels[name] >= _LEAST_DROP:
                checks[name] = replace(checks[name], drop=upstream - levels[name])
    return list(checks.values())
