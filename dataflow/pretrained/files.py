"""The files of a pretrained model, in a folder or on the Hugging Face Hub."""

from __future__ import annotations

import json
import os
import posixpath
import reprlib
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import Any

from dataflow.loading.files import advice_for_folder, read_proto
from dataflow.loading.nesting import tensors_in
from tensor_map.errors import DataflowError, ModelError
from tensor_map.memory.paging import Pager, disk_of
from tensor_map.process.interruptions import reraise_interruption
from tensor_map.process.paths import exists, is_file, is_folder
from tensor_map.process.plain_thread import sheltered
from tensor_map.process.uninterrupted import imported

_EXPORTS = "onnx"
_MODEL_FILES = (f"{_EXPORTS}/model.onnx", "model.onnx")


def import_extra(name: str) -> Any:
    try:
        return imported(name)
    except ImportError as error:
        raise DataflowError(
            f"this needs {name.partition('.')[0]}: pip install 'onnx-dataflow[text]'"
        ) from error


class Pretrained:
    """A file is absent only where the folder or the Hub says so. Any other failure is an error.

    Settings are looked for beside the model and in each folder above it, the nearest first.
    """

    def __init__(self, folder_or_hub_id: str | os.PathLike[str], revision: str | None) -> None:
        self.name = os.fspath(folder_or_hub_id)
        self.revision = revision
        self.is_folder = is_folder(self.name)
        is_path = exists(self.name) or self.name.startswith((".", "/", "~"))
        if not self.is_folder and (is_path or not isinstance(folder_or_hub_id, str)):
            raise ModelError(f"{self.name!r} is not a folder")
        self._folders = [""]
        self._found: dict[str, Path | None] = {}
        self._parsed: dict[Path, Any] = {}

    @classmethod
    def around(cls, model: str | os.PathLike[str]) -> Pretrained:
        """Those beside a model's file or, if that is in an `onnx` folder, also above it."""
        folder = Path(model).absolute().parent
        if folder.name != _EXPORTS:
            return cls(folder, None)
        files = cls(folder.parent, None)
        files.look_in(_EXPORTS)
        return files

    def look_in(self, subfolder: str) -> None:
        """Look for settings there too. An `onnx` folder's come after those that it copies."""
        nearest = PurePosixPath(subfolder)
        folders = sorted([nearest, *nearest.parents], key=lambda one: one.name == _EXPORTS)
        self._folders = ["" if one == PurePosixPath() else str(one) for one in folders]

    def model_file(self, file: str | None) -> Path:
        """`file`, or else the usual one, with all the external data that it names beside it."""
        names = _MODEL_FILES if file is None else (Path(file).as_posix(),)
        for name in names:
            # Offline, the cache may hold the second name and know nothing of the first.
            if path := self._find(name, may_be_unknown=name != names[-1]):
                if not self.is_folder:
                    self._download_external_data(name, path)
                self.look_in(posixpath.dirname(name))
                return path
        advice = f": {advice_for_folder(Path(self.name))}" if self.is_folder else ""
        raise self.missing(" or ".join(names) + advice)

    def read_json(self, name: str, kind: type = dict) -> Any:
        """The file's dict or list, which is empty if the file is absent. Do not change it."""
        path = self._find_setting(name)
        if path is None:
            return kind()
        if path not in self._parsed:
            try:
                self._parsed[path] = json.loads(path.read_bytes())
            except (OSError, ValueError, RecursionError) as error:
                reraise_interruption(error)
                raise self.unreadable(name, error) from error
        if not isinstance(self._parsed[path], kind):
            raise self.unreadable(name, f"it holds no {kind.__name__}")
        return self._parsed[path]

    def read_section(self, name: str, *keys: str) -> dict[str, Any]:
        """The dict that these keys lead to in a file, which is empty if one is absent or null."""
        section: dict[str, Any] = self.read_json(name)
        for key in keys:
            section = section.get(key) or {}
            if not isinstance(section, dict):
                raise self.unreadable(name, f"{key} holds no dict")
        return section

    def read_text(self, name: str) -> str | None:
        path = self._find_setting(name)
        try:
            return None if path is None else path.read_text("utf-8-sig")
        except (OSError, ValueError) as error:
            reraise_interruption(error)
            raise self.unreadable(name, error) from error

    def integer(self, name: str, key: str, value: Any) -> int:
        """The value of a key in a file, which may spell 2 as "2" or 2.0."""
        try:
            if not isinstance(value, bool) and float(value).is_integer():
                return int(float(value))
        except (TypeError, ValueError, OverflowError):
            pass
        raise self.unreadable(name, f"{key} is {reprlib.repr(value)}; expected an integer")

    def flag(self, name: str, key: str, value: Any, default: bool) -> bool:
        """The value of a key in a file. Text is refused, since "false" would count as true."""
        if value not in (None, True, False):
            raise self.unreadable(name, f"{key} is {reprlib.repr(value)}; expected true or false")
        return default if value is None else bool(value)

    def unreadable(self, name: str, cause: object) -> ModelError:
        return ModelError(f"cannot read {name} of {self.name!r}: {cause}")

    def _download_external_data(self, name: str, path: Path) -> None:
        """A file that is absent, or outside the model's folder, is left for loading to report."""
        with Pager(disk_of(path)) as pager:
            proto = read_proto(path, pager).proto
        locations = {
            posixpath.normpath(str(entry.value))
            for tensor in tensors_in(proto)
            for entry in tensor.external_data
            if entry.key == "location"
        }
        for location in sorted(locations):
            if not location.startswith(("/", "../")):
                self._find(posixpath.join(posixpath.dirname(name), location))

    def _find_setting(self, name: str) -> Path | None:
        for folder in self._folders:
            place = posixpath.join(folder, name)
            if place not in self._found:
                self._found[place] = self._find(place)
            if self._found[place]:
                return self._found[place]
        return None

    def _find(self, name: str, may_be_unknown: bool = False) -> Path | None:
        if self.is_folder:
            path = Path(self.name, name)
            return path if is_file(path) else None
        return self._download(name, may_be_unknown)

    @sheltered
    def _download(self, name: str, may_be_unknown: bool) -> Path | None:
        hub = import_extra("huggingface_hub")
        try:
            return Path(hub.hf_hub_download(self.name, name, revision=self.revision))
        except Exception as error:  # which kind depends on the release and its HTTP client
            reraise_interruption(error)
            if self._is_absent(name, error):
                return None
            if not import_extra("huggingface_hub.constants").HF_HUB_OFFLINE:
                raise ModelError(
                    f"{self.name!r} is not a folder, and the Hugging Face Hub gave no {name} "
                    f"for it: {' '.join(str(error).split())}"
                ) from error
            if may_be_unknown:
                return None
            raise ModelError(
                f"HF_HUB_OFFLINE is set, and the cache does not tell whether {self.name!r} has "
                f"a {name}: run once without that, or give a folder that holds all its files"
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
        return cached is hub._CACHED_NO_EXIST  # public, in spite of its name

    def missing(self, what: str) -> ModelError:
        if self.is_folder:
            return ModelError(f"folder {self.name!r} has no {what}")
        return ModelError(f"{self.name!r} on the Hugging Face Hub has no {what}")
