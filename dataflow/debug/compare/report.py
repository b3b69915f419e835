"""The result of `compare`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from dataflow.debug.compare.differences import format_snr
from dataflow.debug.show.notation import brief_operator
from dataflow.debug.text import (
    CYAN,
    DIM,
    RED,
    Column,
    Page,
    Report,
    TableCell,
    count_of,
    format_table,
    names_of,
    value_cell,
)
from nodes.node import Node
from nodes.support.subgraphs import SubgraphNode

_REFERENCES = {"numpy": "the NumPy engine"}
_BYTE_PRODUCTS = frozenset(
    {"MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul", "QLinearMatMul"}
    | {"QLinearConv", "QGemm", "QAttention"}
)
_SATURATION = (
    "On x86 without VNNI, onnxruntime's own sums of 8-bit products can saturate. Compare against "
    "numpy to tell which side is off."
)
_MOST_LISTED_WHOLE, _STEEPEST = 30, 10
_COLUMNS = (
    Column("#", right=True, style=DIM),
    Column("operator", 18, worth=6, style=CYAN),
    Column("value", 24),
    *(Column(title, right=True) for title in ("error", "SNR", "drop")),
    Column("", style=RED),
)


@dataclass(frozen=True)
class Check:
    """One value. `error` is its largest absolute difference; `difference` is None if it agrees.

    `snr` is its signal-to-noise ratio in dB, and `drop` how far that is below its sources'.
    With `rounding`, it is outside the tolerance, but only by the model's own rounding.
    """

    position: int | None
    op_type: str
    name: str
    value: str
    error: float
    difference: str | None
    snr: float | None = None
    drop: float | None = None
    rounding: bool = False


class Comparison(Report):
    """`checks` are in the order of the chain, and `first` is the first that differs, or None.

    `skipped` has the names of the model's other values, by the reason that they are not checked.
    """

    def __init__(
        self,
        against: str,
        checks: list[Check],
        nodes: Mapping[str, Node],
        skipped: Mapping[str, Sequence[str]],
        outputs: Sequence[str] | None = None,
    ) -> None:
        """`nodes` make the values. With `outputs`, a table of ratios is printed too."""
        self.against = against
        self.checks = checks
        self.first = next((check for check in checks if check.difference), None)
        self.skipped = {reason: list(names) for reason, names in skipped.items() if names}
        self._node = nodes.get(self.first.value) if self.first else None
        self._outputs = outputs

    @property
    def steepest(self) -> list[Check]:
        """The values at which most of the signal is lost, worst first."""
        dropping = [check for check in self.checks if check.drop]
        return sorted(dropping, key=lambda check: -(check.drop or 0))[:_STEEPEST]

    def to_dict(self) -> dict[str, Any]:
        return {
            "against": self.against,
            "first": self.first and asdict(self.first),
            "checks": [asdict(check) for check in self.checks],
            "skipped": self.skipped,
        }

    def format(self, page: Page, every_value: bool = False) -> str:
        lines = list(self._tables(page, every_value))
        lines += self._agreement(page) if self.first is None else self._fault(self.first, page)
        if rounded := [check for check in self.checks if check.rounding]:
            least = min(rounded, key=lambda check: check.snr or 0)
            lines += page.wrap(
                f"Within 8-bit or 16-bit rounding: {count_of(len(rounded), 'value')}, down to "
                f"{format_snr(least.snr)} in {least.value!r}."
            )
        if self.skipped:
            counts = (
                f"{count_of(len(names), 'value')} {why}" for why, names in self.skipped.items()
            )
            lines += page.wrap(f"Not checked: {'; '.join(counts)}.")
        return "\n".join(lines)

    @property
    def _reference(self) -> str:
        return _REFERENCES.get(self.against, self.against)

    def _tables(self, page: Page, every_value: bool) -> Iterator[str]:
        if every_value or (self._outputs and len(self.checks) <= _MOST_LISTED_WHOLE):
            yield from (*_table(self.checks, page), "")
        elif self._outputs:
            if self.steepest:
                yield "Where most of the signal is lost (--all lists every value):"
                yield from (*_table(self.steepest, page), "")
            outputs = [check for check in self.checks if check.value in self._outputs]
            if outputs:
                yield "Outputs:" if len(outputs) <= _STEEPEST else "The noisiest outputs:"
                outputs.sort(key=lambda check: check.snr or 0)
                yield from (*_table(outputs[:_STEEPEST], page), "")

    def _agreement(self, page: Page) -> list[str]:
        text = f"No difference from {self._reference} in {count_of(len(self.checks), 'value')}."
        worst = max(self.checks, key=lambda check: check.error, default=None)
        if worst is not None and worst.error and not any(one.rounding for one in self.checks):
            text += f" The largest error is {worst.error:.2g}, in {worst.value!r}."
        return page.wrap(text)

    def _fault(self, first: Check, page: Page) -> list[str]:
        node = self._node
        where = "a constant output" if node is None else f"#{first.position}, {node.op_type}"
        where += f" node {first.name!r}" if first.name else ""
        heading = page.wrap(f"The first difference from {self._reference}: {where}")
        lines = [page.paint(line, RED) for line in heading]
        if node is not None and len(node.originals) > 1:
            lines += page.wrap(names_of(node.originals), "  replaces ")
        lines += [*page.wrap(first.value, "  makes    "), *page.wrap(first.difference or "", "  ")]
        if node is not None and not node.deterministic and not isinstance(node, SubgraphNode):
            lines.append("  This operator may draw random numbers, which no two runtimes share.")
        parts = [] if node is None else [one.op_type for one in (node, *node.originals)]
        if self.against == "onnxruntime" and not _BYTE_PRODUCTS.isdisjoint(parts):
            lines += page.wrap(_SATURATION, "  ")
        differing = sum(check.difference is not None for check in self.checks)
        return [*lines, f"Values that differ: {differing} of {len(self.checks)}."]


def _table(checks: Sequence[Check], page: Page) -> list[str]:
    rows: list[list[TableCell]] = [
        [
            "" if check.position is None else str(check.position),
            brief_operator(check.op_type),
            value_cell(check.value),
            f"{check.error:.2g}",
            format_snr(check.snr),
            f"{check.drop:.1f}" if check.drop else "",
            "differs" if check.difference else "",
        ]
        for check in checks
    ]
    return format_table(_COLUMNS, rows, page)
