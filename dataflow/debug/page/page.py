"""The chain as a page, with what a run has shown of each node."""

from __future__ import annotations

import base64
import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from typing import Any

from dataflow.debug.page.arena import arena_picture
from dataflow.debug.page.markup import Content, Markup, tag
from dataflow.debug.plan_facts import arenas_of
from dataflow.debug.profile.profile import Profile
from dataflow.debug.show.chain import Chain
from dataflow.debug.show.detail import NodeDetail
from dataflow.debug.show.folding import Fold, fold_names
from dataflow.debug.show.notation import brief
from dataflow.debug.show.rows import Row, Section
from dataflow.debug.show.selection import searchable_texts
from dataflow.debug.text import format_seconds
from dataflow.debug.trace.summary import Summary, summarize
from dataflow.debug.watching import Collector
from dataflow.planning.request import Request
from tensor_map.memory.allocation import format_bytes
from tensor_map.sizes.specs import TensorSpec

_TITLES = ("#", "operator", "name", "output", "runs as", "time", "range", "memory")


def summaries_of(request: Request, values: Sequence[Any]) -> dict[str, Summary]:
    """Of each value that the chain makes from these inputs."""
    collector = Collector(request)
    results = collector.run(values)
    found = collector.values | dict(zip(request.graph.outputs, results, strict=True))
    return {name: summarize(value) for name, value in found.items()}


def page_of(
    chain: Chain, title: str, profile: Profile | None = None, summaries: Mapping[str, Summary] = {}
) -> str:
    style, script = (_asset(name) for name in ("page.css", "page.js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    # It loads nothing, and runs no script but its own.
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    top = chain.view.top
    pictures = [arena_picture(arena, top) for arena in arenas_of(chain.stages)]
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", style),
    )
    body = tag(
        "body",
        tag("h1", title),
        tag("dl", _overview(chain, profile), class_="overview"),
        [tag("h2", "Arena"), *pictures] if pictures else [],
        tag("h2", "Chain"),
        tag(
            "nav",
            tag("input", id="search", type="search", placeholder="Search names and operators"),
            tag("button", "Unfold all", id="unfold", type="button"),
            tag("output", id="found"),
        ),
        tag(
            "main",
            tag("div", (tag("span", one) for one in _TITLES), class_="line titles"),
            _Listing(chain, profile, summaries).entries(top, "n"),
        ),
        tag("script", script),
    )
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}"


def _asset(name: str) -> Markup:
    return Markup(files("dataflow.debug.page").joinpath(name).read_text("utf-8"))


def _overview(chain: Chain, profile: Profile | None) -> Iterator[Markup]:
    top = chain.view.top
    facts = [("inputs", _ends(top, list(top.graph.inputs)))]
    facts += [("outputs", _ends(top, top.graph.outputs)), *chain.totals_in_words()]
    if profile is not None:
        facts.append(("time", f"{format_seconds(profile.call_seconds)} for a call"))
    for label, text in facts:
        yield from (tag("dt", label), tag("dd", text))


def _ends(section: Section, names: Sequence[str]) -> str:
    types = [brief(section.spec(name)) for name in names]
    folded = fold_names(names, types)
    labels = [folded.get(name, name) for name in names]
    return ", ".join(f"{label} {kind}" for label, kind in zip(labels, types, strict=True) if label)


class _Listing:
    def __init__(
        self, chain: Chain, profile: Profile | None, summaries: Mapping[str, Summary]
    ) -> None:
        self.view = chain.view
        self.summaries = summaries
        self.seconds: Counter[Any] = Counter()  # by position in the outermost chain
        for cost in profile.nodes if profile else ():
            self.seconds.update({cost.position: cost.seconds})
        self.slowest = max(self.seconds.values(), default=0) or 1

    def entries(self, section: Section, prefix: str) -> Iterator[Markup]:
        for item in self.view.items(section):
            if isinstance(item, Fold):
                yield self._fold(section, item, prefix)
            else:
                yield self._node(section, item, prefix)

    def _fold(self, section: Section, fold: Fold, prefix: str) -> Markup:
        rows, text = section.rows[fold.start : fold.stop], f"#{fold.start} to #{fold.stop - 1}: "
        seconds = sum(self.seconds[row.position] for row in rows) if section is self.view.top else 0
        took = f", {format_seconds(seconds)}" if seconds else ""
        nodes = (self._node(section, row, prefix) for row in rows)
        return tag("details", tag("summary", text, fold.text, took), nodes, class_="fold")

    def _node(self, section: Section, row: Row, prefix: str) -> Markup:
        node, identity = row.node, f"{prefix}{row.position}"
        specs = [section.spec(name) for name in node.outputs if name]
        is_top, kind = section is self.view.top, row.placement.kind if row.placement else ""
        label = self.view.scopes.label(node)
        line = tag(
            "summary",
            tag("span", str(row.position), class_="position"),
            tag("span", node.op_type, class_="operator", title=node.op_type),
            tag("span", tag("bdi", label), class_="name", title=label),
            tag("span", ", ".join(map(brief, specs))),
            tag("span", kind, class_="slow" if kind in ("numpy", "sized by data") else None),
            self._time(row.position if is_top else -1),
            self._range(node.outputs if is_top else ()),
            tag("span", _memory(row, specs), class_="memory"),
            class_="line",
        )
        facts = NodeDetail(section, row).facts()
        inside: list[Content] = [
            tag("section", tag("h3", name), self.entries(inner, f"{identity}-{index}-"))
            for index, (name, inner) in enumerate(row.subgraphs.items())
        ]
        return tag(
            "details",
            line,
            tag("dl", ((tag("dt", title), tag("dd", text)) for title, text in facts)),
            inside,
            id=identity,
            class_="node",
            data_words=" ".join(searchable_texts(section, node, self.view.scopes)),
        )

    def _time(self, position: int) -> Markup:
        if position not in self.seconds:
            return tag("span")
        seconds = self.seconds[position]
        bar = f"--share: {seconds / self.slowest:.1%}"
        return tag("span", format_seconds(seconds), class_="time", style=bar)

    def _range(self, names: Sequence[str]) -> Markup:
        summaries = [self.summaries[name] for name in names if name in self.summaries]
        spans = ["{} to {}".format(*one.figures()) for one in summaries if one.mean is not None]
        text = ", ".join([*(one.faults for one in summaries if one.faults), *spans])
        return tag("span", text, class_="fault" if any(one.nans for one in summaries) else None)


def _memory(row: Row, specs: Sequence[Any]) -> str:
    """The bytes of its results. A view has none of its own."""
    tensors = [spec for spec in specs if isinstance(spec, TensorSpec) and spec.is_concrete]
    if row.placement is None or row.placement.kind == "view" or not tensors:
        return ""
    return format_bytes(sum(spec.nbytes for spec in tensors))
