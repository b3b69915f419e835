"""A chain as text, a node a line.

Values go by their names where the whole table then fits the page. Otherwise they go by the node
that makes them, and types and sizes are spelled short.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np

from dataflow.debug.show.detail import count_trees, describe_trees
from dataflow.debug.show.folding import Fold, fold_names
from dataflow.debug.show.notation import Aliases, brief, brief_operator
from dataflow.debug.show.rows import Row, Section
from dataflow.debug.show.selection import Selection
from dataflow.debug.text import (
    BOLD,
    CYAN,
    DIM,
    Column,
    Page,
    TableCell,
    count_of,
    first_that_fits,
    format_table,
    listed,
    name_cell,
    names_of,
    natural_width,
    numbered,
    shorten,
    spelled,
)
from tensor_map.dtypes import is_float, is_integer
from tensor_map.sizes.specs import Spec, TensorSpec

_COLUMNS = (
    Column("#", right=True, style=DIM),
    Column("operator", 24, worth=3, style=CYAN),
    Column("name", 18, worth=1),
    Column("inputs", 14, worth=1),
    Column("outputs", 12, worth=12),
    Column("next", 6, worth=8, style=DIM),
)
_INDENT = "  "
_MOST_ELEMENTS_SHOWN = 4
_SHORT_NAME = 16


class _Aside(NamedTuple):
    """Text between the rows of the table."""

    depth: int
    label: str
    text: str
    style: str = DIM


class _Line(NamedTuple):
    """A row of the table. Its `successors` get a line of their own if they do not fit it."""

    cells: list[TableCell]
    successors: str


class _Named:
    def __init__(self, spell: Callable[[Spec], str]) -> None:
        self.spell = spell

    def ends(self, section: Section, names: Collection[str], fold: bool = False) -> list[str]:
        """With `fold`, values that differ only in a number are said once."""
        types = {name: self.spell(section.spec(name)) for name in names if name}
        folded = fold_names(list(types), list(types.values())) if fold else {}
        return [
            f"{folded[name]} {types[name]}" if name in folded else self.end(section, name)
            for name in names
            if folded.get(name, name)
        ]

    def end(self, section: Section, name: str) -> str:
        return f"{name} {self.spell(section.spec(name))}"

    def operator(self, op_type: str) -> str:
        return op_type

    def inputs(self, section: Section, row: Row) -> TableCell:
        return ", ".join(self.ends(section, row.node.inputs))

    def outputs(self, section: Section, row: Row) -> TableCell:
        return ", ".join(self.ends(section, row.node.outputs))


class _Numbered(_Named):
    def end(self, section: Section, name: str) -> str:
        text, source = super().end(section, name), section.source(name)
        return f"{text} from {source}" if source else text

    def operator(self, op_type: str) -> str:
        return brief_operator(op_type)

    def inputs(self, section: Section, row: Row) -> TableCell:
        """First to go are the types that other lines give, and then the constants."""
        full, plain, variables = [], [], []
        for name in filter(None, row.node.inputs):
            spec = section.spec(name)
            if name in section.graph.constants:
                full.append(_elements(spec) or self.spell(spec))
                plain.append(full[-1])
            else:
                variables.append(section.source(name) or shorten(name, _SHORT_NAME))
                full.append(f"{variables[-1]} {self.spell(spec)}")
                plain.append(variables[-1])
        constants = len(plain) - len(variables)
        fewest = [*variables, count_of(constants, "constant")] if constants else variables
        spellings = [", ".join(items) for items in (full, plain, fewest)]
        return first_that_fits(*spellings, listed(variables, " ", constants))

    def outputs(self, section: Section, row: Row) -> TableCell:
        specs = [self.spell(section.spec(name)) for name in row.node.outputs if name]
        alike = [f"{len(specs)} × {specs[0]}"] if len(specs) > 1 == len(set(specs)) else []
        return first_that_fits(", ".join(specs), *alike, listed(specs))


def format_listing(view: Selection, page: Page) -> list[str]:
    top = view.top
    aliases = Aliases(
        part.spec(name)
        for part in top.sections()
        for name in (*part.graph.inputs, *part.graph.producers)
    )
    for style in (_Named(str), _Named(brief), _Named(aliases.spell), _Numbered(aliases.spell)):
        aliases.used.clear()
        entries = list(_entries(view, top, style, 0))
        rows = [entry.cells for entry in entries if isinstance(entry, _Line)]
        if natural_width(_COLUMNS, rows) <= page.width:
            break
    inputs = style.ends(top, top.graph.inputs, view.is_brief)
    outputs = style.ends(top, top.graph.outputs, view.is_brief)
    lines = page.wrap_items(inputs or ["none"], "inputs   ")
    lines += page.wrap_items(aliases.legend, "sizes    ")
    table = iter(format_table(_COLUMNS, rows, page))
    lines += ["", next(table) or "No node to show."]
    margin = " " * (len(str(max(len(part.rows) for part in top.sections()) - 1)) + 2)
    for entry in entries:
        if isinstance(entry, _Aside):
            label = f"{margin}{_INDENT * entry.depth}{entry.label}"
            lines += [page.paint(line, entry.style) for line in page.wrap(entry.text, label)]
        else:
            lines.append(next(table))
            if entry.successors and not lines[-1].endswith(page.paint(entry.successors, DIM)):
                aside = page.wrap(entry.successors, f"{margin}{_INDENT}next ")
                lines += [page.paint(line, DIM) for line in aside]
    return [*lines, "", *page.wrap_items(outputs, "outputs  ")]


def _entries(
    view: Selection, section: Section, style: _Named, depth: int
) -> Iterator[_Line | _Aside]:
    for row in view.items(section):
        if isinstance(row, Fold):
            yield _Aside(depth, f"#{row.start} to #{row.stop - 1}  ", row.text, BOLD)
            continue
        shown = [str(one) for one in row.successors if not view.is_folded(section, one)]
        successors = listed(shown, " ", len(row.successors) - len(shown))
        if not shown:
            successors = listed([str(one) for one in row.successors], " ")
        cells = [
            *numbered(row.position, style.operator(row.node.op_type), depth),
            name_cell(view.scopes.label(row.node)),
            style.inputs(section, row),
            style.outputs(section, row),
            successors,
        ]
        # A node that feeds folded ones ends in a count of them anyway.
        yield _Line(cells, spelled(successors) if len(shown) == len(row.successors) else "")
        if forest := count_trees(row.node):
            yield _Aside(depth + 1, "", describe_trees(*forest))
        if row.placement is not None:
            replaces = f"; replaces {names_of(row.replaces)}" if row.replaces else ""
            yield _Aside(depth + 1, "", f"{row.placement}{replaces}")
        for attribute, inner in row.subgraphs.items():
            taken = [name for name in inner.graph.inputs if name in inner.graph.last_reads]
            takes = ", ".join(style.ends(inner, taken, view.is_brief)) or "nothing"
            yield _Aside(depth + 1, f"{attribute} takes ", takes)
            yield from _entries(view, inner, style, depth + 1)
            gives = ", ".join(style.ends(inner, inner.graph.outputs, view.is_brief))
            yield _Aside(depth + 1, f"{attribute} gives ", gives)


def _elements(spec: Spec) -> str | None:
    """A constant that is small enough to be read at a glance."""
    value = spec.value if isinstance(spec, TensorSpec) else None
    if value is None or value.ndim > 1 or not 0 < value.size <= _MOST_ELEMENTS_SHOWN:
        return None
    if is_integer(value.dtype) and np.abs(value.astype(float)).max() < 1e6:
        return str(value.tolist()).replace(" ", "")
    return f"{float(value):.3g}" if is_float(value.dtype) and not value.ndim else None
