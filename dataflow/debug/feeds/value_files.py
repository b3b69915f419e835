"""Reads feeds from files, and saves results to them: .npy, .npz, .pb and .json."""

from __future__ import annotations

import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from onnx import MapProto, OptionalProto, SequenceProto, TensorProto, numpy_helper

from dataflow.debug.feeds.json_values import from_json, parse_json, to_json
from dataflow.loading.tensors import read_tensor
from dataflow.misspellings import suggestion
from tensor_map.dtypes import STRING, Array, is_float
from tensor_map.errors import DataflowError, FeedError
from tensor_map.process.interruptions import reraise_interruption
from tensor_map.process.paths import exists, is_folder
from tensor_map.process.plain_thread import sheltered
from tensor_map.sizes.specs import MapSpec, OptionalSpec, SequenceSpec, Spec

_SUFFIXES = (".npy", ".npz", ".pb", ".json")
_FORMATS = ".npy, .npz, .pb or .json"
_UNREADABLE = (
    *(DataflowError, DecodeError, EOFError, TypeError, ValueError),
    *(zipfile.BadZipFile, zlib.error),
)


class FeedReader:
    """`inputs` are the model's, in order, followed by any initializers that a feed may replace."""

    def __init__(self, inputs: Mapping[str, Spec], required: Iterable[str], limit: int) -> None:
        self.inputs = inputs
        self.required = list(required)
        self.memory_limit = limit
        self.feeds: dict[str, Any] = {}

    def read(self, source: str | os.PathLike[str]) -> None:
        """A file, a folder of `input_N.pb`, `NAME=FILE` or `NAME=JSON`."""
        text = os.fspath(source)
        if "=" not in text or exists(text):
            return self._read_path(Path(text), None)
        names = [name for name in self.inputs if text.startswith(f"{name}=")]
        name = max(names, key=len, default=text.partition("=")[0])
        value = text[len(name) + 1 :]
        self._spec(name)
        if value.lower().endswith(_SUFFIXES) or exists(value):
            return self._read_path(Path(value), name)
        return self._add_json(name, parse_json(value, f"the value of {name!r}"))

    def _read_path(self, path: Path, name: str | None) -> None:
        try:
            if is_folder(path):
                return self._read_folder(path)
            path.stat()
            match path.suffix.lower():
                case ".json":
                    return self._read_json(path, name)
                case ".npy" | ".npz":
                    return self._read_arrays(path, name)
                case ".pb":
                    return self._read_proto(path, name)
            raise FeedError(f"{str(path)!r} is not a {_FORMATS} file")
        except OSError as error:
            reraise_interruption(error)
            raise FeedError(f"cannot read {str(path)!r}: {error.strerror or error}") from None
        except FeedError:
            raise
        except _UNREADABLE as error:
            reraise_interruption(error)
            raise FeedError(f"cannot read {str(path)!r}: {error}") from None

    def _read_folder(self, folder: Path) -> None:
        files = [one for one in folder.iterdir() if re.fullmatch(r"input_\d+\.pb", one.name)]
        if not files:
            raise FeedError(f"the folder {str(folder)!r} holds no input_0.pb")
        for path in sorted(files, key=lambda one: (len(one.name), one.name)):
            self._read_path(path, None)

    def _read_json(self, path: Path, name: str | None) -> None:
        value = parse_json(path.read_bytes(), repr(str(path)))
        by_name = isinstance(value, dict) and (
            not isinstance(self.inputs.get(name or next(iter(self.required), "")), MapSpec)
            or (bool(value) and value.keys() <= self.inputs.keys())
        )
        if not by_name:
            return self._add_json(name or self._name_for(path), value)
        for key, one in self._members(value, name, path).items():
            self._add_json(key, one)

    def _read_arrays(self, path: Path, name: str | None) -> None:
        loaded = _load_arrays(path)
        if isinstance(loaded, np.ndarray):
            return self._add(name or self._name_for(path), loaded)
        for key, one in self._members(loaded, name, path).items():
            unnamed = key not in self.inputs and re.fullmatch(r"arr_\d+", key)
            self._add(self._next_name(path) if unnamed else key, one)

    def _read_proto(self, path: Path, name: str | None) -> None:
        data = path.read_bytes()
        spec = self.inputs.get(name or next((n for n in self.required if n not in self.feeds), ""))
        value: Any
        if isinstance(spec, SequenceSpec):
            value = numpy_helper.to_list(SequenceProto.FromString(data))
        elif isinstance(spec, MapSpec):
            value = numpy_helper.to_dict(MapProto.FromString(data))
        elif isinstance(spec, OptionalSpec):
            value = numpy_helper.to_optional(OptionalProto.FromString(data))
        else:
            tensor = TensorProto.FromString(data)
            value = read_tensor(tensor, path.parent, self.memory_limit).copy()
            name = name or (tensor.name if tensor.name in self.inputs else None)
        numbered = re.fullmatch(r"input_\d+", path.stem)
        self._add(name or (self._next_name(path) if numbered else self._name_for(path)), value)

    def _members(self, members: dict[str, Any], name: str | None, path: Path) -> dict[str, Any]:
        if name is None:
            return members
        if name not in members and len(members) != 1:
            raise FeedError(f"{str(path)!r} holds no {name!r}{suggestion(name, members)}")
        return {name: members.get(name, next(iter(members.values())))}

    def _name_for(self, path: Path) -> str:
        """The input of a file that names none: the one that it is named after, or the only one."""
        if path.stem in self.inputs:
            return path.stem
        if len(self.required) == 1:
            return self.required[0]
        example = f", as in {self.required[-1]}={path}" if self.required else ""
        raise FeedError(f"say which input {str(path)!r} is for{example}")

    def _next_name(self, path: Path) -> str:
        for name in self.required:
            if name not in self.feeds:
                return name
        raise FeedError(f"{str(path)!r} is one value more than the model has inputs")

    def _spec(self, name: str) -> Spec:
        if name not in self.inputs:
            raise FeedError(f"the model has no input {name!r}{suggestion(name, self.required)}")
        return self.inputs[name]

    def _add_json(self, name: str, value: Any) -> None:
        spec = self._spec(name)
        try:
            value = from_json(value, spec)
        except (ValueError, RecursionError) as error:
            raise FeedError(f"input {name!r}: {error}") from None
        self._add(name, value)

    def _add(self, name: str, value: Any) -> None:
        self._spec(name)
        if name in self.feeds:
            raise FeedError(f"input {name!r} is given twice")
        self.feeds[name] = value


def save_values(values: Mapping[str, Any], path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix not in _SUFFIXES:
        raise FeedError(f"cannot save to {str(path)!r}: name a {_FORMATS} file")
    if suffix == ".json":
        path.write_text(to_json(dict(values)) + "\n", "utf-8")
        return
    for name, value in values.items():
        if not isinstance(value, np.ndarray):
            raise FeedError(f"{name!r} is not a tensor, so only a .json file can hold it")
    if suffix == ".npz":
        # `np.savez` takes names as keywords, and so cannot save one called "file".
        with zipfile.ZipFile(path, "w") as archive:
            for name, value in values.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, _portable(value))
        return
    if len(values) != 1:
        raise FeedError(f"a {suffix} file holds one value, not {len(values)}: use .npz or .json")
    ((name, value),) = values.items()
    with path.open("wb") as file:
        if suffix == ".npy":
            np.save(file, _portable(value))
        else:
            file.write(numpy_helper.from_array(value, name).SerializeToString())


def _portable(array: Any) -> Any:
    """With a dtype that `np.load` knows without pickle."""
    if array.dtype == STRING:
        return array.astype(str)
    if array.dtype.isbuiltin != 2:
        return array
    return array.astype(np.float32 if is_float(array.dtype) else np.int8)


@sheltered
def _load_arrays(path: Path) -> Array | dict[str, Array]:
    with path.open("rb") as file:
        if not file.read(6).startswith((b"\x93NUMPY", b"PK")):
            raise ValueError("it was not written by numpy.save or numpy.savez")
        file.seek(0)
        try:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
        except ValueError as error:
            if "allow_pickle" in str(error):
                raise ValueError("it holds Python objects; save text as dtype str") from None
            raise
