"""From a cross-encoder's logits to its scores, as sentence-transformers' files describe it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from dataflow.bert.modules import MODEL_SETTINGS, read_modules, unsupported_settings
from dataflow.pretrained import Pretrained
from tensor_map.dtypes import FLOAT32, Array
from tensor_map.errors import ModelError

#: By the name of their class in torch.
_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "Identity": lambda logits: logits,
    "Sigmoid": lambda logits: np.exp(-np.logaddexp(0, -logits)),
    "Tanh": np.tanh,
}


@dataclass(frozen=True)
class Scoring:
    #: None means Sigmoid for a model with one label, and Identity for one with more.
    activation: str | None
    #: What the files ask for and we do not run. Only scoring fails on it.
    unsupported: tuple[str, ...]

    def scores(self, outputs: Mapping[str, Array]) -> Array:
        """One for each pair, or a row for each if the model has several labels."""
        if self.unsupported:
            raise ModelError(f"rerank does not follow the model's {' or '.join(self.unsupported)}")
        logits = next(iter(outputs.values())) if len(outputs) == 1 else outputs.get("logits")
        if logits is None or logits.ndim not in (1, 2):
            raise ModelError(
                "rerank needs a cross-encoder, whose output 'logits' is [batch, labels]; "
                f"this model gives { ({name: list(one.shape) for name, one in outputs.items()}) }"
            )
        logits = logits[:, 0] if logits.shape[1:] == (1,) else logits
        name = self.activation or ("Sigmoid" if logits.ndim == 1 else "Identity")
        return _ACTIVATIONS[name](logits.astype(FLOAT32))


def read_scoring(files: Pretrained) -> Scoring:
    unsupported = unsupported_settings(files, "sequence-classification")
    unsupported += [
        f"module {one.full_name!r}" for one in read_modules(files) if one.kind != "Transformer"
    ]
    full_name = (
        files.read_json(MODEL_SETTINGS).get("activation_fn")
        or files.read_section("config.json", "sentence_transformers").get("activation_fn")
        or files.read_json("config.json").get("sbert_ce_default_activation_function")
    )
    name = str(full_name).rpartition(".")[2] if full_name else None
    if name and not (name in _ACTIVATIONS and str(full_name).startswith("torch.")):
        unsupported.append(f"activation_fn {full_name!r}")
    return Scoring(name, tuple(unsupported))
