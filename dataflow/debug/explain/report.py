"""The result of `explain`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from dataflow.debug.profile.profile import Profile
from dataflow.debug.text import BOLD, Page, Report, count_of, format_seconds

_MOST_POSITIONS = 8
_MOST_OPERATORS = 3


@dataclass(frozen=True)
class Finding:
    """`seconds` is the time in a call of what it concerns, which bounds what a remedy can save.

    `kind` is "numpy", "fusion", "planning", "feed" or "call". `positions` are those of `show`.
    """

    kind: str
    seconds: float
    what: str
    why: str
    advice: str
    positions: list[int] = field(default_factory=list)


class Explanation(Report):
    """`findings` are costliest first. `call_seconds` is a whole `run` on the feeds as given."""

    def __init__(self, findings: Iterable[Finding], call_seconds: float, profile: Profile) -> None:
        self.findings = sorted(findings, key=lambda finding: -finding.seconds)
        self.call_seconds = call_seconds
        self._profile = profile

    def to_dict(self) -> dict[str, Any]:
        return {
            "call_seconds": self.call_seconds,
            "findings": [asdict(finding) for finding in self.findings],
            "operators": [asdict(operator) for operator in self._profile.operators],
        }

    def format(self, page: Page) -> str:
        lines = page.wrap(self._overview())
        for number, finding in enumerate(self.findings, 1):
            lines += ["", *self._finding(number, finding, page)]
        if not self.findings:
            lines += [
                "",
                "Nothing to fix: every step is native, and the feeds are used as they are.",
            ]
        return "\n".join(lines)

    def _overview(self) -> str:
        steps = count_of(len(self._profile.nodes), "step")
        shares = [
            f"{one.op_type} {one.share:.0%}"
            + (f" at {one.gflops:.0f} GFLOP/s" if one.gflops else "")
            for one in self._profile.operators[:_MOST_OPERATORS]
            if one.share >= 0.01
        ]
        most = f" Most of their time: {', '.join(shares)}." if shares else ""
        return f"A call takes {format_seconds(self.call_seconds)}, in {steps}.{most}"

    def _finding(self, number: int, finding: Finding, page: Page) -> Iterator[str]:
        cost = format_seconds(finding.seconds)
        if finding.kind == "planning":
            cost += " for each new size"
        else:
            cost += f", {min(finding.seconds / (self.call_seconds or 1), 1):.0%} of a call"
        label = f"{number}. "
        yield from (page.paint(line, BOLD) for line in page.wrap(f"{finding.what} ({cost})", label))
        places = " ".join(f"#{position}" for position in finding.positions[:_MOST_POSITIONS])
        if len(finding.positions) > _MOST_POSITIONS:
            places += f" and {len(finding.positions) - _MOST_POSITIONS} more"
        for title, text in (("at", places), ("why", finding.why), ("try", finding.advice)):
            yield from page.wrap(text, f"{' ' * len(label)}{title:5}")
