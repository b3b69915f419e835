"""Adds up the time of steps by the modules that their exporter put them in."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

OUTSIDE = "(no module)"

_FEWEST_MERGED = 4


@dataclass
class ModuleTotals:
    """Its figures include its children's."""

    name: str
    seconds: float = 0.0
    flops: int = 0
    steps: int = 0
    children: dict[str, ModuleTotals] = field(default_factory=dict)

    def child(self, name: str) -> ModuleTotals:
        return self.children.setdefault(name, ModuleTotals(name))

    def add(self, other: ModuleTotals) -> None:
        self.seconds += other.seconds
        self.flops += other.flops
        self.steps += other.steps
        for name, child in other.children.items():
            self.child(name).add(child)

    def walk(self, around: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], ModuleTotals]]:
        """Each module inside it with its path, the slowest first, and before its own children."""
        for child in sorted(self.children.values(), key=lambda one: -one.seconds):
            path = (*around, child.name)
            yield path, child
            yield from child.walk(path)

    def with_layers_merged(self) -> ModuleTotals:
        """Many children that differ only in a number become one, such as `layers.{0..29}`."""
        merged = ModuleTotals(self.name, self.seconds, self.flops, self.steps)
        for name, members in _series(self.children.values()):
            total = ModuleTotals(name)
            for member in members:
                total.add(member)
            merged.children[name] = total.with_layers_merged()
        return merged


class Step(NamedTuple):
    scope: Sequence[str]
    seconds: float
    flops: int


def module_tree(steps: Iterable[Step], deepest: int = 32) -> ModuleTotals:
    root = ModuleTotals("")
    for step in steps:
        module = root
        for name in step.scope[:deepest] or [OUTSIDE]:
            module = module.child(name)
            module.add(ModuleTotals(name, step.seconds, step.flops, 1))
    return root


def _series(modules: Iterable[ModuleTotals]) -> Iterator[tuple[str, list[ModuleTotals]]]:
    numbered: dict[str, dict[int, ModuleTotals]] = defaultdict(dict)
    for module in modules:
        if found := re.fullmatch(r"(.*\D|)(0|[1-9][0-9]{0,8})", module.name):
            numbered[found[1]][int(found[2])] = module
        else:
            yield module.name, [module]
    for stem, members in numbered.items():
        if len(members) >= _FEWEST_MERGED:
            yield f"{stem}{{{min(members)}..{max(members)}}}", list(members.values())
        else:
            yield from ((module.name, [module]) for module in members.values())
