"""What the files beside a language model say about generating with it."""

from __future__ import annotations

from typing import Any, NamedTuple

from dataflow.graph.graph import Graph
from dataflow.pretrained import Pretrained
from nodes.microsoft.group_query_attention import GroupQueryAttention, Inputs


class Configuration(NamedTuple):
    end_tokens: tuple[int, ...] = ()
    context_length: int | None = None


def read_configuration(files: Pretrained) -> Configuration:
    """From the files of transformers, or else those of onnxruntime-genai."""
    model, genai = files.read_json("config.json"), files.read_json("genai_config.json").get("model")
    sources = [files.read_json("generation_config.json"), model]
    sources += [genai] if isinstance(genai, dict) else []
    lengths = _integers(sources[1:], "max_position_embeddings", "n_positions", "context_length")
    return Configuration(_integers(sources, "eos_token_id"), min(lengths, default=None))


def positions_in_tables(graph: Graph) -> int | None:
    """How many positions the graph's own rotary tables hold, if it has such."""
    nodes = [node for node in graph if isinstance(node, GroupQueryAttention) and node.do_rotary]
    tables = [graph.constants.get(Inputs(*node.inputs).cos_cache) for node in nodes]
    return min((len(table) for table in tables if table is not None), default=None)


def _integers(sources: list[dict[str, Any]], *keys: str) -> tuple[int, ...]:
    """The first setting that is an integer or a list of them."""
    for source in sources:
        for key in keys:
            found = source.get(key)
            items: list[Any] = found if isinstance(found, list) else [found]
            if items and all(type(item) is int and item >= 0 for item in items):
                return tuple(items)
    return ()
