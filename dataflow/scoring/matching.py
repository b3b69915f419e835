"""Decides which columns feed which input, from their names and the first rows."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from dataflow.debug.feeds.known_values import categories_of, known_words
from dataflow.debug.text import count_of, some_of
from dataflow.graph.graph import Graph
from dataflow.misspellings import suggestion
from dataflow.scoring import cells
from dataflow.scoring.rows import Rows, find_column, require_column
from dataflow.scoring.sources import Categories, Columns, EmptyPast, Features, Lists, Source
from tensor_map.dtypes import STRING
from tensor_map.errors import FeedError
from tensor_map.sizes.specs import MapSpec, OptionalSpec, Spec, TensorSpec


def choose_sources(
    graph: Graph, inputs: Mapping[str, Spec], rows: Rows, chosen: Sequence[str] | None
) -> dict[str, Source]:
    """`chosen` are the columns that the user names for a model's only input."""
    needed = {name: spec for name, spec in inputs.items() if not isinstance(spec, OptionalSpec)}
    if chosen is not None:
        if len(needed) != 1:
            raise FeedError(
                f"columns are chosen for a model with one input; this one has {len(needed)}, "
                "which take the columns of their own names"
            )
        chosen = [require_column(name, rows.columns) for name in chosen]
    sources: dict[str, Source] = {}
    for name, spec in needed.items():
        source: Source | None
        if isinstance(spec, MapSpec) and (vocabulary := known_words(graph, name)):
            source = _features(name, vocabulary, rows, chosen)
        elif not isinstance(spec, TensorSpec):
            raise FeedError(f"input {name!r} is {spec}, which columns cannot fill")
        elif chosen is not None:
            source = _from_chosen(name, spec, rows, chosen)
        else:
            source = _by_name(name, spec, rows)
            if source is None and len(needed) == 1:
                source = _in_order(name, spec, rows)
        if source is None:
            others = [column for column in rows.columns if column not in needed]
            hint = suggestion(name, others) if others else ""
            hint = hint if "did you mean" in hint else f"; there are {some_of(list(rows.columns))}"
            raise FeedError(f"there is no column for the input {name!r}, {spec}{hint}")
        if isinstance(source, Columns) and source.dtype == STRING:
            categories = categories_of(graph, name)
            source = Categories(source, categories) if categories else source
        sources[name] = source
    return sources


def _features(
    name: str, vocabulary: Sequence[Any], rows: Rows, chosen: Sequence[str] | None
) -> Features:
    features = Features(vocabulary, chosen)
    if not any(find_column(column, features.known) for column in chosen or rows.columns):
        known = some_of(sorted(features.known))
        raise FeedError(f"no column is a feature of the input {name!r}, which knows {known}")
    return features


def _by_name(name: str, spec: TensorSpec, rows: Rows) -> Source | None:
    column, width = find_column(name, rows.columns), _width(spec)
    if column is not None and _holds_lists(rows, column, spec):
        return Lists(column, spec)
    if column is not None and (width == 1 or (width is None and len(rows.columns) == 1)):
        return _columns([column], spec)
    numbered: list[str] = []
    while (found := find_column(f"{name}_{len(numbered)}", rows.columns)) is not None:
        numbered.append(found)
    if numbered and len(numbered) == (width or len(numbered)):
        return _columns(numbered, spec)
    open_sizes = [str(size) for size in spec.shape[1:] if not isinstance(size, int)]
    is_past = len(open_sizes) == 1 and open_sizes[0].startswith("past")
    return EmptyPast(spec) if is_past and column is None else None


def _from_chosen(name: str, spec: TensorSpec, rows: Rows, chosen: Sequence[str]) -> Source:
    if len(chosen) == 1 and _holds_lists(rows, chosen[0], spec):
        return Lists(chosen[0], spec)
    if len(chosen) != (_width(spec) or len(chosen)):
        raise FeedError(f"{_takes(name, spec)}, but {len(chosen)} are chosen")
    return _columns(chosen, spec)


def _in_order(name: str, spec: TensorSpec, rows: Rows) -> Source:
    """Every column if there are just enough, so that a bad cell is named. Else the numeric ones."""
    names, width = list(rows.columns), _width(spec)
    if len(names) == 1 and _holds_lists(rows, names[0], spec):
        return Lists(names[0], spec)
    kind = "column"
    if spec.dtype != STRING and len(names) != width:
        names, kind = (
            [one for one in names if cells.is_numeric(rows.columns[one])],
            "numeric column",
        )
    if not names or len(names) != (width or len(names)):
        found = count_of(len(names), kind) + (f" ({some_of(names)})" if names else "")
        raise FeedError(
            f"{_takes(name, spec)}, but the table has {found}: name those to use, in order, "
            "with --columns (in Python, `columns`)"
        )
    return _columns(names, spec)


def _columns(names: Sequence[str], spec: TensorSpec) -> Columns:
    shape = [size if isinstance(size, int) else -1 for size in spec.shape[1:]]
    fixed = math.prod(size for size in shape if size >= 0)
    if shape.count(-1) > 1 or not fixed or len(names) % fixed:
        raise FeedError(
            f"{count_of(len(names), 'column')} cannot be shaped into rows of {spec}: "
            "give one column of nested lists"
        )
    return Columns(names, spec.dtype, tuple(shape))


def _holds_lists(rows: Rows, column: str, spec: TensorSpec) -> bool:
    first = rows.columns[column][0]
    is_one_text = spec.dtype == STRING and isinstance(first, str) and _width(spec) in (1, None)
    return spec.rank > 1 and cells.is_list(first) and not is_one_text


def _width(spec: TensorSpec) -> int | None:
    """The elements of one row, unless the model leaves that open."""
    size = spec.with_shape(spec.shape[1:]).size
    return size if isinstance(size, int) else None


def _takes(name: str, spec: TensorSpec) -> str:
    width = _width(spec)
    return f"input {name!r}, {spec}, takes {count_of(width, 'column') if width else 'columns'}"
