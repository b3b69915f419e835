"""What the files beside a language model say about generating with it."""

from __future__ import annotations

from typing import Any, NamedTuple

from dataflow.generation.options import from_files
from dataflow.pretrained import Pretrained

GENERATION, MODEL, GENAI = "generation_config.json", "config.json", "genai_config.json"

_LONG_ROPE = ("longrope", "su")


class Configuration(NamedTuple):
    end_tokens: tuple[int, ...] = ()
    context_length: int | None = None
    #: The most tokens for which the model uses its first rotary tables, if it has a second pair.
    short_context: int | None = None
    #: The options of a generation that the files set.
    defaults: dict[str, Any] = {}  # noqa: RUF012  # never changed


def read_configuration(files: Pretrained) -> Configuration:
    """From the files of transformers and those of onnxruntime-genai."""
    generation = files.read_json(GENERATION)
    # A model that also takes images or sound keeps its language model's settings apart.
    models = [
        (MODEL, files.read_json(MODEL)),
        (MODEL, files.read_section(MODEL, "text_config")),
        (GENAI, files.read_section(GENAI, "model")),
    ]
    ends = _integers(files, [(GENERATION, generation), *models], "eos_token_id")
    lengths = _integers(files, models, "max_position_embeddings", "n_positions", "context_length")
    search = dict(files.read_section(GENAI, "search"))
    search["seed"] = search.get("random_seed")
    # config.json's options are those of an older layout, and count only without the newer file.
    defaults = from_files(search) | from_files(generation or files.read_json(MODEL))
    return Configuration(
        tuple(dict.fromkeys(ends)), next(iter(lengths), None), _short_context(files), defaults
    )


def named_model_file(files: Pretrained) -> str | None:
    """The model's file, if onnxruntime-genai's settings name it."""
    name = files.read_section(GENAI, "model", "decoder").get("filename")
    return None if name in (None, "model.onnx") else str(name)


def _short_context(files: Pretrained) -> int | None:
    rope = files.read_section(MODEL, "rope_scaling") or files.read_section(MODEL, "rope_parameters")
    if rope.get("rope_type", rope.get("type")) not in _LONG_ROPE:
        return None
    sources = [(MODEL, files.read_json(MODEL)), (MODEL, rope)]
    return next(iter(_integers(files, sources, "original_max_position_embeddings")), None)


def _integers(
    files: Pretrained, sources: list[tuple[str, dict[str, Any]]], *keys: str
) -> list[int]:
    """All that the keys hold, in order. A negative number stands for none."""
    found = []
    for name, source in sources:
        for key in keys:
            value = source.get(key)
            items = value if isinstance(value, list) else [value]
            found += [files.integer(name, key, item) for item in items if item is not None]
    return [number for number in found if number >= 0]
