"""A package whose folders register things, and are imported only until what is wanted is found."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from typing import TypeVar

from tensor_map.process.collection import making_lasting_objects
from tensor_map.process.uninterrupted import between_imports, run_uninterrupted

Found = TypeVar("Found")


class Families:
    """`commonest` are tried first. That order may change how soon a thing is found, never what."""

    def __init__(self, package: str, commonest: Sequence[str]) -> None:
        self.package = package
        self.commonest = commonest
        self._remaining: list[str] | None = None

    def find(self, look: Callable[[], Found | None]) -> Found | None:
        """What `look` gives, after as many imports as it takes. It never sees half of a module."""
        with between_imports():
            found = look()
            if found is not None or self._remaining == []:
                return found
        return run_uninterrupted(lambda: self._import_until(look))

    def import_all(self) -> None:
        self.find(lambda: None)

    def _import_until(self, look: Callable[[], Found | None]) -> Found | None:
        if self._remaining is None:
            folders = importlib.import_module(self.package).__path__
            present = [module.name for module in pkgutil.iter_modules(folders)]
            self._remaining = list(dict.fromkeys([*self.commonest, *present]))
        with between_imports(), making_lasting_objects():
            while (found := look()) is None and self._remaining:
                _import_whole(f"{self.package}.{self._remaining[0]}")
                del self._remaining[0]
        return found


def _import_whole(name: str) -> None:
    folders = getattr(importlib.import_module(name), "__path__", [])
    for module in pkgutil.walk_packages(folders, f"{name}."):
        importlib.import_module(module.name)
