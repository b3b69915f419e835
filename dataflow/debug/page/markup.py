"""Builds HTML in which text stays text: all is escaped but what `tag` itself has made."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import TypeAlias

from dataflow.debug.text import printable

_VOID = ("input", "meta")


class Markup(str):
    """Text that is HTML already."""


Content: TypeAlias = "str | Iterable[Content]"


def tag(element: str, *content: Content, **attributes: object) -> Markup:
    """`data_node` is `data-node`, and `class_` is `class`. An attribute of None is left out."""
    spelled = "".join(
        f' {name.rstrip("_").replace("_", "-")}="{_escaped(str(value))}"'
        for name, value in attributes.items()
        if value is not None
    )
    end = "" if element in _VOID else f"{_joined(content)}</{element}>"
    return Markup(f"<{element}{spelled}>{end}")


def _joined(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Markup) else _escaped(content)
    return "".join(map(_joined, content))


def _escaped(text: str) -> str:
    return html.escape(printable(text))
