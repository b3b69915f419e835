"""How many of a text's tokens a pretrained encoder is given, and which."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dataflow.pretrained import Pretrained

_NO_LIMIT = 1 << 30  # transformers writes 1e30 where a tokenizer has none

#: Their positions are counted from just after the padding token's id, so fewer are left for text.
_OFFSET_POSITIONS = frozenset(
    {"camembert", "data2vec-text", "ibert", "longformer", "luke", "mpnet", "roberta"}
    | {"roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "xmod"}
)
_USUAL_PADDING_ID = 1
#: They look positions up in a table, and so fail on more than it holds.
_TABLED_POSITIONS = _OFFSET_POSITIONS | {"albert", "bert", "distilbert", "electra"}


def truncation_rule(
    files: Pretrained, overrides: Mapping[str, Any], fixed_length: int | None
) -> dict[str, Any] | None:
    """In tokenizer.json's form. That file's own limit counts only where nothing else gives one.

    A length among the `overrides` yields only to one that the model cannot run past.
    """
    own = files.read_section("tokenizer.json", "truncation")
    settings = {**files.read_json("tokenizer_config.json"), **overrides}
    config, limits = files.read_json("config.json"), [fixed_length]
    if (length := settings.get("model_max_length", settings.get("max_len"))) is not None:
        limits.append(files.integer("tokenizer_config.json", "model_max_length", length))
    if "model_max_length" not in overrides or _has_table_of_positions(config):
        limits.append(_usable_positions(files))
    given = [limit for limit in limits if limit is not None and 0 < limit < _NO_LIMIT]
    limit = min(given, default=own.get("max_length"))
    if limit is None:
        return None
    side = str(settings.get("truncation_side") or own.get("direction", "right")).capitalize()
    if side not in ("Left", "Right"):
        raise files.unreadable("tokenizer_config.json", f"truncation_side is {side.lower()!r}")
    return {"max_length": limit, "direction": side, "strategy": "LongestFirst", "stride": 0}


def _has_table_of_positions(config: dict[str, Any]) -> bool:
    is_absolute = config.get("position_embedding_type") in (None, "absolute")
    return is_absolute and str(config.get("model_type")) in _TABLED_POSITIONS


def _usable_positions(files: Pretrained) -> int | None:
    config, key = files.read_json("config.json"), "max_position_embeddings"
    if config.get(key) is None:
        return None
    positions = files.integer("config.json", key, config[key])
    if str(config.get("model_type")) not in _OFFSET_POSITIONS:
        return positions
    padding_id = config.get("pad_token_id")
    return positions - 1 - (padding_id if isinstance(padding_id, int) else _USUAL_PADDING_ID)
