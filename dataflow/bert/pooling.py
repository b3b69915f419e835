"""From the states of a text's tokens to one vector, as sentence-transformers' files describe it."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dataflow.bert.modules import (
    MODEL_SETTINGS,
    is_language_model,
    read_modules,
    unsupported_settings,
)
from dataflow.pretrained import Pretrained
from tensor_map.dtypes import FLOAT32, Array
from tensor_map.errors import FeedError, ModelError

#: An export with this output has all of the model's modules in its graph.
POOLED_OUTPUT = "sentence_embedding"

_KNOWN_MODULES = ("Transformer", "Pooling", "Normalize")

#: Each takes the states of a text's pooled tokens, [token, feature], and their positions from one.
_MODES: dict[str, Callable[[Array, Array], Any]] = {
    "cls": lambda states, _: states[0],
    "max": lambda states, _: states.max(0),
    "mean": lambda states, _: states.mean(0),
    "mean_sqrt_len_tokens": lambda states, _: states.sum(0) / np.sqrt(len(states)),
    "weightedmean": lambda states, positions: np.average(states, 0, positions),
    "lasttoken": lambda states, _: states[-1],
}
#: The flag that turns each mode on, in the order in which their vectors are joined.
_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}


@dataclass(frozen=True)
class Pooling:
    modes: tuple[str, ...]
    includes_prompt: bool
    has_normalize: bool
    #: How many of a vector's first features are kept; None for all.
    features: int | None
    #: Whether vectors are compared by their cosine, so that their length means nothing.
    is_for_cosines: bool
    #: What the files ask for and we do not run. Only pooling fails on it, so `run` still works.
    unsupported_settings: tuple[str, ...]
    #: The same, but no obstacle if the graph holds the modules.
    unsupported_modules: tuple[str, ...]

    def vectors(
        self, outputs: Mapping[str, Array], lengths: Sequence[int], prompt_length: int
    ) -> Array:
        """One for each sequence of a batch that was padded on the right."""
        skipped = 0 if self.includes_prompt else prompt_length
        is_pooled = np.ndim(outputs.get(POOLED_OUTPUT, 0)) == 2 and not skipped
        if unsupported := self.unsupported_settings:
            raise ModelError(f"embed does not follow the model's {' or '.join(unsupported)}")
        if is_pooled:
            vectors = outputs[POOLED_OUTPUT].astype(FLOAT32)
        elif unsupported := self.unsupported_modules:
            remedy = f"use an export that has a {POOLED_OUTPUT!r} output, or pool"
            raise ModelError(
                f"embed does not run the model's {' or '.join(unsupported)}; "
                f"{'with include_prompt off, pool' if skipped else remedy} the result of `run`"
            )
        else:
            pairs = zip(_token_states(outputs), lengths, strict=True)
            pooled = [self._pool(states[:length], skipped) for states, length in pairs]
            vectors = np.array(pooled, FLOAT32)
        vectors = _unit(vectors) if self.has_normalize else vectors
        vectors = vectors[:, : self.features]
        return _unit(vectors) if self.is_for_cosines else vectors

    def _pool(self, states: Array, skipped: int) -> Array:
        if skipped >= len(states):
            raise FeedError("a text has no token after its prompt, which the model does not pool")
        positions = np.arange(skipped, len(states)) + 1
        return np.concatenate([_MODES[mode](states[skipped:], positions) for mode in self.modes])


def read_pooling(files: Pretrained) -> Pooling:
    """A model with no Pooling module takes the mean or, if it is a language model, the last."""
    modules = read_modules(files)
    modes, includes_prompt = ["lasttoken" if is_language_model(files) else "mean"], True
    for module in modules:
        if module.kind == "Pooling":
            name = posixpath.join(module.folder, "config.json")
            modes, flag = _read_modes(files, name), files.read_json(name).get("include_prompt")
            includes_prompt = files.flag(name, "include_prompt", flag, True)
    unsupported = [f"module {one.full_name!r}" for one in modules if one.kind not in _KNOWN_MODULES]
    unsupported += [f"pooling mode {mode!r}" for mode in modes if mode not in _MODES]
    return Pooling(
        tuple(modes),
        includes_prompt,
        has_normalize=any(module.kind == "Normalize" for module in modules),
        features=_read_features(files),
        is_for_cosines=files.read_json(MODEL_SETTINGS).get("similarity_fn_name")
        in (None, "cosine"),
        unsupported_settings=tuple(unsupported_settings(files, "feature-extraction")),
        unsupported_modules=tuple(unsupported),
    )


def _read_modes(files: Pretrained, name: str) -> list[str]:
    config = files.read_json(name)
    if not config:
        raise files.unreadable(name, "modules.json names it, but it is absent or empty")
    if named := config.get("pooling_mode"):
        return list(map(str, named)) if isinstance(named, list) else [str(named)]
    modes = [mode for key, mode in _FLAGS.items() if files.flag(name, key, config.get(key), False)]
    return modes or ["mean"]


def _read_features(files: Pretrained) -> int | None:
    written = files.read_json(MODEL_SETTINGS).get("truncate_dim")
    if written is None:
        return None
    features = files.integer(MODEL_SETTINGS, "truncate_dim", written)
    if features < 1:
        raise files.unreadable(MODEL_SETTINGS, f"truncate_dim is {features}; expected 1 or more")
    return features


def _unit(vectors: Array) -> Array:
    unit: Array = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return unit


def _token_states(outputs: Mapping[str, Array]) -> Array:
    for name in ("last_hidden_state", "token_embeddings", *outputs):
        if name != "logits" and np.ndim(outputs.get(name, 0)) == 3:
            return outputs[name].astype(FLOAT32, copy=False)
    raise ModelError(f"none of the outputs {list(outputs)} holds a state for each token")
