"""Fetches values by their position in the chain, as `show` prints it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from dataflow.debug.text import count_of
from dataflow.execution.simplifier import make_executor
from dataflow.execution.variants import ExecutorVariants
from dataflow.feeds import convert_feeds
from dataflow.graph.graph import Graph
from tensor_map.errors import FeedError

_POSITION = re.compile(r"#([0-9]{1,18})(?:\.([0-9]{1,18}))?")


def fetch(
    executors: ExecutorVariants, names: Sequence[str], feeds: Mapping[str, Any]
) -> dict[str, Any]:
    """A name that the model has means that value, even if it reads as a position."""
    if isinstance(names, str):
        raise FeedError(f"names come as a list: [{names!r}]")
    raw, (main, inputs) = executors.model.graph, executors.choose(None, feeds)
    chain, values = main.planner.graph, convert_feeds(inputs, feeds)
    placed = {n: found for n in names if not raw.defines(n) and (found := _name_at(chain, n))}
    named = [name for name in names if name not in placed]
    results: dict[str, Any] = {}
    if named:
        results |= zip(named, executors.choose(named, feeds)[0].run(values), strict=True)
    if placed:  # the chain may have values that the model lacks, so no pass runs again
        plain = executors.engine.with_settings(optimize=False)
        executor = make_executor(chain, chain.inputs, list(placed.values()), plain)
        results |= zip(placed, executor.run(values), strict=True)
    return {name: results[name] for name in names}


def _name_at(chain: Graph, position: str) -> str | None:
    """The value that `#17` or `#17.1` stands for. None for text that is no position."""
    found = _POSITION.fullmatch(position)
    if found is None:
        return None
    index, output = int(found[1]), int(found[2] or 0)
    if index >= len(chain):
        count = count_of(len(chain), "node")
        raise FeedError(f"there is no #{index}: the chain has {count}, counted from 0")
    node = chain.nodes[index]
    if not any(node.outputs[output : output + 1]):
        raise FeedError(f"#{index}, {node}, has no output {output}")
    return node.outputs[output]
