"""The modules that sentence-transformers' files list, and the settings of the first."""

from __future__ import annotations

import posixpath
from typing import Any, NamedTuple

from dataflow.pretrained import Pretrained

MODEL_SETTINGS = "config_sentence_transformers.json"
ENCODER_SETTINGS = "sentence_bert_config.json"

#: The first releases named that file after the kind of encoder.
_OLDER_KINDS = ("roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
_PLAIN_OUTPUTS = (None, "last_hidden_state", "logits")


class Module(NamedTuple):
    kind: str  # the class's own name, such as "Pooling"
    full_name: str
    folder: str


def read_modules(files: Pretrained) -> list[Module]:
    modules = []
    for entry in files.read_json("modules.json", list):
        if not isinstance(entry, dict):
            raise files.unreadable("modules.json", "a module is not described by a dict")
        name = str(entry.get("type"))
        modules.append(Module(name.rpartition(".")[2], name, str(entry.get("path") or "")))
    return modules


def encoder_settings(files: Pretrained) -> dict[str, Any]:
    """Those of the Transformer module."""
    folders = [module.folder for module in read_modules(files) if module.kind == "Transformer"]
    names = [ENCODER_SETTINGS]
    if folders:
        names += [f"sentence_{kind}_config.json" for kind in _OLDER_KINDS]
    found = (files.read_json(posixpath.join(*folders[:1], name)) for name in names)
    return next(filter(None, found), {})


def tokenizer_overrides(files: Pretrained) -> dict[str, Any]:
    """What the Transformer module puts in the place of tokenizer_config.json's settings."""
    settings = encoder_settings(files)
    given = settings.get("processor_kwargs") or settings.get("tokenizer_args") or {}
    if not isinstance(given, dict):
        raise files.unreadable(ENCODER_SETTINGS, "the tokenizer's arguments are no dict")
    if settings.get("max_seq_length") is None:
        return given
    length = files.integer(ENCODER_SETTINGS, "max_seq_length", settings["max_seq_length"])
    return {"model_max_length": length} | given


def unsupported_settings(files: Pretrained, task: str) -> list[str]:
    """What the Transformer module asks for, if not to give plain text to a model for `task`."""
    settings, found = encoder_settings(files), []
    if settings.get("transformer_task", task) != task:
        found.append(f"transformer_task {settings['transformer_task']!r}")
    found += [key for key in ("processing_kwargs", "tokenizer_name_or_path") if settings.get(key)]
    if ways := settings.get("modality_config"):
        way = ways.get("text") if isinstance(ways, dict) and "message" not in ways else None
        if not isinstance(way, dict) or way.get("method_output_name") not in _PLAIN_OUTPUTS:
            found.append("modality_config")
    return found


def is_language_model(files: Pretrained) -> bool:
    config = files.read_json("config.json")
    classes = config.get("architectures")
    first = classes[0] if isinstance(classes, list) and classes else ""
    return str(first).endswith("ForCausalLM") and bool(config.get("is_causal", True))
