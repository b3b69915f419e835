"""How many of a text's tokens a pretrained encoder is given, and which."""

from __future__ import annotations

from typing import Any

from dataflow.pretrained import Pretrained

_NO_LIMIT = 1 << 30  # transformers writes 1e30 where a tokenizer has none

#: Their positions are counted from just after the padding token's id, so fewer are left for text.
_OFFSET_POSITIONS = frozenset(
    {"camembert", "data2vec-text", "ibert", "longformer", "luke", "mpnet", "roberta"}
    | {"roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "xmod"}
)
_USUAL_PADDING_ID = 1


def truncation_rule(files: Pretrained, fixed_length: int | None) -> dict[str, Any] | None:
    """In tokenizer.json's form. That file's own limit counts only where nothing else gives one."""
    own = files.read_json("tokenizer.json").get("truncation")
    own = own if isinstance(own, dict) else {}
    settings = files.read_json("tokenizer_config.json")
    limits = (
        fixed_length,
        files.read_json("sentence_bert_config.json").get("max_seq_length"),
        settings.get("model_max_length"),
        _usable_positions(files.read_json("config.json")),
    )
    given = [limit for limit in limits if isinstance(limit, int) and 0 < limit < _NO_LIMIT]
    limit = min(given, default=own.get("max_length"))
    if limit is None:
        return None
    side = str(settings.get("truncation_side") or own.get("direction", "right")).capitalize()
    if side not in ("Left", "Right"):
        raise files.unreadable("tokenizer_config.json", f"truncation_side is {side.lower()!r}")
    return {"max_length": limit, "direction": side, "strategy": "LongestFirst", "stride": 0}


def _usable_positions(config: dict[str, Any]) -> int | None:
    positions = config.get("max_position_embeddings")
    if not isinstance(positions, int):
        return None
    if str(config.get("model_type")) not in _OFFSET_POSITIONS:
        return positions
    padding_id = config.get("pad_token_id")
    return positions - 1 - (padding_id if isinstance(padding_id, int) else _USUAL_PADDING_ID)
