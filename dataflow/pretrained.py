"""The files of a pretrained model, in a folder or on the Hugging Face Hub."""

from __future__ import annotations

import importlib
import json
import os
import posixpath
import warnings
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any

from onnx import GraphProto, NodeProto, TensorProto

from dataflow.loading.files import read_proto
from tensor_map.errors import DataflowError, ModelError
from tensor_map.interruptions import reraise_interruption
from tensor_map.paging import Pager, disk_of

_MODEL_FILES = ("onnx/model.onnx", "model.onnx")


def import_extra(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise DataflowError(
            f"this needs {name.partition('.')[0]}: pip install 'onnx-dataflow[text]'"
        ) from error


class Pretrained:
    """A file is absent only where the folder or the Hub says so. Any other failure is an error."""

    def __init__(self, folder_or_hub_id: str | os.PathLike[str], revision: str | None) -> None:
        self.name = os.fspath(folder_or_hub_id)
        self.revision = revision
        self.is_folder = os.path.isdir(self.name)
        is_path = os.path.exists(self.name) or self.name.startswith((".", "/", "~"))
        if not self.is_folder and (is_path or not isinstance(folder_or_hub_id, str)):
            raise ModelError(f"{self.name!r} is not a folder")
        self._parsed: dict[str, Any] = {}

    def model_file(self, file: str | None) -> Path:
        """`file`, or else the usual one, with all the external data that it names beside it."""
        names = _MODEL_FILES if file is None else (file,)
        for name in names:
            if path := self._find(name):
                if not self.is_folder:
                    self._download_external_data(name, path)
                return path
        raise self._missing(" or ".join(names))

    def tokenizer(self, truncation: Mapping[str, Any] | None = None) -> Any:
        """It never pads. It truncates only by `truncation`, a rule in tokenizer.json's form."""
        tokenizers = import_extra("tokenizers")
        description = self.read_json("tokenizer.json")
        if not description:
            raise self._missing("tokenizer.json")
        text = json.dumps(description | {"padding": None, "truncation": truncation})
        try:
            tokenizer = tokenizers.Tokenizer.from_str(text)
            return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from 1.0
        except Exception as error:  # older releases raise nothing narrower
            reraise_interruption(error)
            raise self.unreadable("tokenizer.json", error) from error

    def read_json(self, name: str, kind: type = dict) -> Any:
        """The file's dict or list, which is empty if the file is absent. Do not change it."""
        if name not in self._parsed:
            path = self._find(name)
            try:
                self._parsed[name] = kind() if path is None else json.loads(path.read_bytes())
            except (OSError, ValueError) as error:
                reraise_interruption(error)
                raise self.unreadable(name, error) from error
        if not isinstance(self._parsed[name], kind):
            raise self.unreadable(name, f"it holds no {kind.__name__}")
        return self._parsed[name]

    def unreadable(self, name: str, cause: object) -> ModelError:
        return ModelError(f"cannot read {name} of {self.name!r}: {cause}")

    def _download_external_data(self, name: str, path: Path) -> None:
        """A file that is absent, or outside the model's folder, is left for loading to report."""
        with Pager(disk_of(path)) as pager:
            proto = read_proto(path, pager).proto
        tensors = list(_tensors_of_graph(proto.graph))
        for function in proto.functions:
            tensors += [one for node in function.node for one in _tensors_of_node(node)]
        locations = {
            posixpath.normpath(str(entry.value))
            for tensor in tensors
            for entry in tensor.external_data
            if entry.key == "location"
        }
        for location in sorted(locations):
            if not location.startswith(("/", "../")):
                self._find(posixpath.join(posixpath.dirname(name), location))

    def _find(self, name: str) -> Path | None:
        if self.is_folder:
            path = Path(self.name, name)
            return path if path.is_file() else None
        hub = import_extra("huggingface_hub")
        try:
            return Path(hub.hf_hub_download(self.name, name, revision=self.revision))
        except Exception as error:  # which kind depends on the release and its HTTP client
            reraise_interruption(error)
            if self._is_absent(name, error):
                return None
            raise ModelError(
                f"{self.name!r} is not a folder, and the Hugging Face Hub gave no {name} for it: "
                f"{' '.join(str(error).split())}"
            ) from error

    def _is_absent(self, name: str, error: Exception) -> bool:
        """Whether the Hub said "not found": now or, if it cannot be reached, on an earlier day."""
        hub, errors = import_extra("huggingface_hub"), import_extra("huggingface_hub.utils")
        if not isinstance(error, errors.LocalEntryNotFoundError):
            return isinstance(error, errors.EntryNotFoundError)
        response = getattr(error.__cause__, "response", None)
        if getattr(response, "status_code", None) == HTTPStatus.NOT_FOUND:  # as mirrors say it
            return True
        cached = hub.try_to_load_from_cache(self.name, name, revision=self.revision)
        if cached is hub._CACHED_NO_EXIST:  # public, in spite of its name
            return True
        if import_extra("huggingface_hub.constants").HF_HUB_OFFLINE:
            message = f"HF_HUB_OFFLINE is set and {name} is not cached: {self.name!r} may have one"
            warnings.warn(message, stacklevel=2)
            return True
        return False

    def _missing(self, what: str) -> ModelError:
        if self.is_folder:
            return ModelError(f"folder {self.name!r} has no {what}")
        return ModelError(f"{self.name!r} on the Hugging Face Hub has no {what}")


def _tensors_of_graph(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    for node in graph.node:
        yield from _tensors_of_node(node)


def _tensors_of_node(node: NodeProto) -> Iterator[TensorProto]:
    for attribute in node.attribute:
        if attribute.type == attribute.TENSOR:
            yield attribute.t
        elif attribute.type == attribute.SPARSE_TENSOR:
            yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
        elif attribute.type == attribute.GRAPH:
            yield from _tensors_of_graph(attribute.g)
