"""The files of a pretrained model, in a folder or on the Hugging Face Hub."""

from __future__ import annotations

import importlib
import json
import os
from pathlib import Path
from typing import Any

from tensor_map.errors import DataflowError, ModelError

_MODEL_FILES = ("onnx/model.onnx", "model.onnx")
_NO_LIMIT = 1 << 30  # transformers writes 1e30 where a tokenizer has none


def import_extra(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise DataflowError(
            f"this needs {name.partition('.')[0]}: pip install 'onnx-dataflow[text]'"
        ) from error


class Pretrained:
    def __init__(self, folder_or_hub_id: str | os.PathLike[str], revision: str | None) -> None:
        self.name = os.fspath(folder_or_hub_id)
        self.revision = revision
        self.is_folder = os.path.isdir(self.name)
        is_path = os.path.exists(self.name) or self.name.startswith((".", "/", "~"))
        if not self.is_folder and (is_path or not isinstance(folder_or_hub_id, str)):
            raise ModelError(f"{self.name!r} is not a folder")
        self._last_failure = ""

    def model_file(self, file: str | None) -> Path:
        names = _MODEL_FILES if file is None else (file,)
        for name in names:
            if path := self._find(name):
                self._find(f"{name}_data")  # where exporters put the weights of a large model
                return path
        raise self._missing(" or ".join(names))

    def tokenizer(self, max_length: int | None) -> Any:
        """It does not pad, and truncates to the least of `max_length` and the files' own limit."""
        tokenizers = import_extra("tokenizers")
        description = self._read("tokenizer.json")
        if not description:
            raise self._missing("tokenizer.json")
        description["padding"] = None
        limit = min(max_length or _NO_LIMIT, self._length_limit())
        if limit < _NO_LIMIT:
            rule = {"direction": "Right", "strategy": "LongestFirst", "stride": 0}
            description["truncation"] = rule | {"max_length": limit}
        try:
            tokenizer = tokenizers.Tokenizer.from_str(json.dumps(description))
            return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from 1.0
        except Exception as error:  # older releases raise nothing narrower
            raise ModelError(f"cannot read tokenizer.json of {self.name!r}: {error}") from error

    def _length_limit(self) -> int:
        limits = (
            self._read("sentence_bert_config.json").get("max_seq_length"),
            self._read("tokenizer_config.json").get("model_max_length"),
            self._read("config.json").get("max_position_embeddings"),
        )
        return min((n for n in limits if isinstance(n, int) and n > 0), default=_NO_LIMIT)

    def _read(self, name: str) -> dict[str, Any]:
        path = self._find(name)
        try:
            return {} if path is None else dict(json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise ModelError(f"cannot read {name} of {self.name!r}: {error}") from error

    def _find(self, name: str) -> Path | None:
        if self.is_folder:
            path = Path(self.name, name)
            return path if path.is_file() else None
        hub = import_extra("huggingface_hub")
        try:
            return Path(hub.hf_hub_download(self.name, name, revision=self.revision))
        except Exception as error:  # which kind depends on the release and its HTTP client
            self._last_failure = " ".join(str(error).split())
            return None

    def _missing(self, what: str) -> ModelError:
        if self.is_folder:
            return ModelError(f"folder {self.name!r} has no {what}")
        return ModelError(
            f"{self.name!r} is not a folder, and the Hugging Face Hub gave no {what} for it: "
            f"{self._last_failure}"
        )
