"""From the states of a text's tokens to one vector, as sentence-transformers' files describe it."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dataflow.pretrained import Pretrained
from tensor_map.dtypes import FLOAT32, Array
from tensor_map.errors import ModelError

#: An export with this output has all of the model's modules in its graph.
POOLED_OUTPUT = "sentence_embedding"

_KNOWN_MODULES = ("Transformer", "Pooling", "Normalize")

#: Each takes one text's states, as [token, feature].
_MODES: dict[str, Callable[[Array], Any]] = {
    "cls": lambda states: states[0],
    "max": lambda states: states.max(0),
    "mean": lambda states: states.mean(0),
    "mean_sqrt_len_tokens": lambda states: states.sum(0) / np.sqrt(len(states)),
    "weightedmean": lambda states: np.average(states, 0, np.arange(1, len(states) + 1)),
    "lasttoken": lambda states: states[-1],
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
    modes: tuple[str, ...] = ("mean",)
    #: What the files ask for and we do not run. Only pooling fails on it, so `run` still works.
    unsupported: tuple[str, ...] = ()

    def unit_vectors(self, outputs: Mapping[str, Array], lengths: Sequence[int]) -> Array:
        """One for each sequence of a batch that was padded on the right."""
        if np.ndim(outputs.get(POOLED_OUTPUT, 0)) == 2:
            vectors = outputs[POOLED_OUTPUT].astype(FLOAT32)
        elif self.unsupported:
            raise ModelError(
                f"embed does not run the model's {' or '.join(self.unsupported)}; "
                f"use an export that has a {POOLED_OUTPUT!r} output, or pool the result of `run`"
            )
        else:
            pairs = zip(_token_states(outputs), lengths, strict=True)
            vectors = np.array([self._pool(states[:length]) for states, length in pairs], FLOAT32)
        unit: Array = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return unit

    def _pool(self, states: Array) -> Array:
        return np.concatenate([_MODES[mode](states) for mode in self.modes])


def read_pooling(files: Pretrained) -> Pooling:
    """A model with no Pooling module takes the mean."""
    modes, unsupported = ["mean"], []
    for module in files.read_json("modules.json", list):
        if not isinstance(module, dict):
            raise files.unreadable("modules.json", "a module is not described by a dict")
        kind = str(module.get("type")).rpartition(".")[2]
        if kind == "Pooling":
            modes = _read_modes(files, posixpath.join(str(module.get("path", "")), "config.json"))
        elif kind not in _KNOWN_MODULES:
            unsupported.append(f"module {module.get('type')!r}")
    unsupported += [f"pooling mode {mode!r}" for mode in modes if mode not in _MODES]
    return Pooling(tuple(modes), tuple(unsupported))


def _read_modes(files: Pretrained, name: str) -> list[str]:
    config = files.read_json(name)
    if not config:
        raise files.unreadable(name, "modules.json names it, but it is absent or empty")
    if named := config.get("pooling_mode"):
        return list(map(str, named)) if isinstance(named, list) else [str(named)]
    flags = {"pooling_mode_mean_tokens": True} | config  # that one is on unless it is turned off
    modes = [mode for flag, mode in _FLAGS.items() if flags.get(flag)]
    if not modes:
        raise files.unreadable(name, "it turns on no pooling mode")
    return modes


def _token_states(outputs: Mapping[str, Array]) -> Array:
    for name in ("last_hidden_state", "token_embeddings", *outputs):
        if name != "logits" and np.ndim(outputs.get(name, 0)) == 3:
            return outputs[name].astype(FLOAT32, copy=False)
    raise ModelError(f"none of the outputs {list(outputs)} holds a state for each token")
