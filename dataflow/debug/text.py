"""Fits text from a model into lines and columns that are safe to print."""

from __future__ import annotations

import bisect
import itertools
import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from nodes.node import Node

WIDTH = 100
BOLD, DIM, RED, CYAN = "1", "2", "31", "36"

#: Text, or a function that gives its best spelling in so many columns.
TableCell: TypeAlias = str | Callable[[int], str]

_GAP = "  "
_FEWEST_LETTERS = 3


class Page(NamedTuple):
    width: int = WIDTH
    colour: bool = False

    @staticmethod
    def of_terminal(colour: bool) -> Page:
        return Page(max(shutil.get_terminal_size().columns, 60), colour)

    def paint(self, text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self.colour and style and text.strip() else text

    def wrap(self, text: str, label: str = "") -> list[str]:
        """Lines that continue under the end of `label`."""
        return textwrap.wrap(
            printable(text),
            self.width,
            initial_indent=label,
            subsequent_indent=" " * len(label),
            break_on_hyphens=False,
        )

    def wrap_items(self, items: Sequence[str], label: str) -> list[str]:
        """As `wrap`, but a line breaks between items where it can."""
        lines: list[str] = []
        for item in map(printable, items):
            if lines and len(label) + len(lines[-1]) + len(item) + len(", ,") <= self.width:
                lines[-1] += f", {item}"
            else:
                lines.append(item)
        labels = [label, *[" " * len(label)] * len(lines)]
        ends = [*[","] * (len(lines) - 1), ""]
        parts = zip(lines, ends, labels, strict=False)
        return [one for line, end, start in parts for one in self.wrap(line + end, start)]


class Column(NamedTuple):
    """Where room is short, columns give way down to `least`, those of little `worth` first."""

    title: str
    least: int = sys.maxsize
    worth: float = 1
    right: bool = False
    style: str = ""


class Report:
    """A result that prints itself, at a prompt too."""

    def format(self, page: Page) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.format(Page())


def printable(text: str) -> str:
    """Text from a model, with its control characters escaped."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_seconds(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.{1 if seconds * scale >= 100 else 2}f} {unit}"


def some_of(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def path_of(name: str) -> list[str]:
    """Its parts. PyTorch repeats a module's name in its children's: blocks.0/blocks.0.1"""
    path = name.strip("/").split("/")
    return [a for a, b in itertools.pairwise([*path, ""]) if not b.startswith(f"{a}.")]


def shorten(name: str, width: int) -> str:
    """Drops a path's leading parts first, but keeps the numbered ones, which tell layers apart."""
    if len(name) <= width:
        return name
    parts = path_of(name)
    numbers = {i: re.findall(r"\d+", part) for i, part in enumerate(parts[:-1])}

    def joined() -> str:
        return re.sub(r"(^|/)…(/…)+", r"\1…", "/".join(parts)).removeprefix("…/")

    for index in sorted(numbers, key=lambda i: bool(numbers[i])):
        excess = len(joined()) - width
        if excess > 0:
            kept = len(parts[index]) - excess - 1
            if numbers[index]:
                parts[index] = f"…{numbers[index][-1]}"
            elif index == len(parts) - 2 and kept >= _FEWEST_LETTERS:
                parts[index] = f"{parts[index][:kept]}…"
            else:
                parts[index] = "…"
    name = joined()
    if len(name) <= width:
        return name
    if len(parts[-1]) <= width < len(parts[-1]) + _FEWEST_LETTERS:
        return parts[-1]
    name = name.lstrip("…")
    return (
        name
        if len(name) <= width
        else f"{name[: (width - 1) // 2]}…{name[len(name) - width // 2 :]}"
    )


def name_of(node: Node) -> str:
    """The name in the model of the node, or of the first one that it replaces."""
    return next((one.name for one in (*node.originals, node) if one.name), "")


def name_cell(name: str) -> TableCell:
    """Exporters end a path with an operator, as in `MatMul_1`, which is the first thing to go."""
    name = printable(name)
    folder, _, last = name.rpartition("/")
    brief = folder if folder.strip("/") and last[:1].isupper() else name
    return lambda width: name if len(name) <= width else shorten(brief, width)


def value_cell(name: str) -> TableCell:
    """Exporters end a value's name with its operator's, which is the first thing to go."""
    stem, cut = re.subn(r"(?<=.)/\w+_output_0$", "", printable(name))
    end = "/…" if cut else ""
    return first_that_fits(name, lambda width: shorten(stem, width - len(end)) + end)


def names_of(nodes: Sequence[Node]) -> str:
    """With the folder that they share said once."""
    folders = zip(*(node.name.split("/")[:-1] for node in nodes), strict=False)
    shared = itertools.takewhile(lambda level: len(set(level)) == 1, folders)
    folder = "/".join(level[0] for level in shared)
    parts = []
    for node in nodes:
        name = node.name[len(folder) + 1 :] if folder else node.name
        says_operator = name.rpartition("/")[2].startswith(node.op_type)
        parts.append(name if says_operator else f"{node.op_type} {name}".rstrip())
    return ", ".join(parts) + (f" in {folder}" if folder else "")


def numbered(position: int, operator: str, depth: int) -> tuple[str, str]:
    """A row's first two cells. In a subgraph, the position is indented with the operator."""
    return ("", f"{'  ' * depth}{position} {operator}") if depth else (str(position), operator)


def first_that_fits(*cells: TableCell) -> TableCell:
    def spell(width: int) -> str:
        for cell in cells:
            text = printable(cell if isinstance(cell, str) else cell(width))
            if len(text) <= width:
                break
        return text

    return spell


def listed(items: Sequence[str], separator: str = ", ", unlisted: int = 0) -> TableCell:
    """As many as fit, and a count of the rest."""

    def first(shown: int) -> str:
        rest = len(items) - shown + unlisted
        return separator.join(items[:shown]) + (f" +{rest}" if rest else "")

    def spell(width: int) -> str:
        fewer = map(first, range(min(len(items), width), 1, -1))
        return next((text for text in fewer if len(text) <= width), first(min(len(items), 1)))

    return spell


def spelled(cell: TableCell, width: int = sys.maxsize) -> str:
    text = printable(cell if isinstance(cell, str) else cell(width))
    return text if len(text) <= width else f"{text[: width - 1]}…"


def natural_width(columns: Sequence[Column], rows: Sequence[Sequence[TableCell]]) -> int:
    longest = [lengths[-1] for lengths in _lengths(columns, rows)]
    return sum(longest) + len(_GAP) * (len(columns) - 1)


def format_table(
    columns: Sequence[Column], rows: Sequence[Sequence[TableCell]], page: Page
) -> list[str]:
    """A line of titles, then a line for each row. A column with nothing in it is left out."""
    used = [i for i in range(len(columns)) if any(spelled(row[i]) for row in rows)]
    columns, rows = [columns[i] for i in used], [[row[i] for i in used] for row in rows]
    widths = _widths(columns, rows, page.width)

    def line(cells: Iterable[TableCell], style: str = "") -> str:
        texts = []
        for cell, column, width in zip(cells, columns, widths, strict=True):
            text = spelled(cell, width)
            painted, space = page.paint(text, style or column.style), " " * (width - len(text))
            texts.append(space + painted if column.right else painted + space)
        return _GAP.join(texts).rstrip()

    return [line((column.title for column in columns), BOLD), *map(line, rows)]


def _lengths(columns: Sequence[Column], rows: Sequence[Sequence[TableCell]]) -> list[list[int]]:
    return [
        sorted([len(column.title), *(len(spelled(row[i])) for row in rows)])
        for i, column in enumerate(columns)
    ]


def _widths(columns: Sequence[Column], rows: Sequence[Sequence[TableCell]], room: int) -> list[int]:
    """Narrows the column where that cuts the fewest cells, until the table fits."""
    lengths = _lengths(columns, rows)
    widths = [min(one[-1], room) for one in lengths]

    def harm(i: int) -> float:
        cut = len(lengths[i]) - bisect.bisect_left(lengths[i], widths[i])
        return columns[i].worth * cut / widths[i]

    while sum(widths) + len(_GAP) * (len(columns) - 1) > room:
        yielding = [i for i, column in enumerate(columns) if widths[i] > column.least]
        if not yielding:
            break
        widths[min(yielding, key=harm)] -= 1
    return widths
