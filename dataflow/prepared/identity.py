"""Which prepared model is a session's, and whether its weights may be kept on the disk unasked."""

from __future__ import annotations

import functools
import os
import sys
from typing import NamedTuple

import numpy as np

from dataflow import installation
from dataflow.cache_folder import CacheFolder, chosen_folder
from dataflow.prepared.hashing import digest_of
from dataflow.settings import Settings
from dataflow.sources import SuppliedModel
from tensor_map.process.interruptions import suppress_own
from tensor_map.process.paths import exists, is_file, real_path_of
from tensor_map.process.plain_thread import sheltered
from tensor_map.process.uninterrupted import imported

MODEL_SUFFIX, SEEN_SUFFIX, LOCK_SUFFIX = ".model", ".seen", ".lock"
_MOST_SEEN_BYTES = 16 << 20
_OF_THE_PROCESSOR = (b"vendor_id", b"cpu family", b"model", b"flags")


class ModelIdentity(NamedTuple):
    """`key` stands for the model's path and for all that is not in its files but changes a plan."""

    folder: CacheFolder
    key: str
    real_path: str
    status: os.stat_result  # from before the model was read

    @property
    def name(self) -> str:
        return f"dataflow.{self.key}{MODEL_SUFFIX}"

    def is_safe_to_store(self, data_paths: list[str]) -> bool:
        """A model may lie in a temporary folder, or on another disk, to keep it off this one."""
        if self.folder.is_chosen:
            return True
        temporary = {sheltered(imported("tempfile").gettempdir)(), "/tmp", "/var/tmp"}
        folders = tuple(os.path.join(real_path_of(one), "") for one in temporary)
        with suppress_own(OSError):
            self.folder.prepare()
            disk = os.stat(self.folder.path).st_dev
            return all(
                os.stat(path).st_dev == disk and not path.startswith(folders)
                for path in (self.real_path, *data_paths)
            )
        return False

    def was_seen_before(self) -> bool:
        """Leaves an empty file that says so next time, unless the model has changed by then."""
        name = f"dataflow.{_hashed((self.key, stamp_of(self.status)))}{SEEN_SUFFIX}"
        if exists(self.folder.path_of(name)):
            return True
        with suppress_own(OSError):
            self.folder.create(name).close()
            if name.startswith("dataflow.0"):  # now and then
                self.folder.keep_within(_MOST_SEEN_BYTES, SEEN_SUFFIX)
        return False


def identify(
    source: SuppliedModel, settings: Settings, asked_limit: object
) -> ModelIdentity | None:
    """None unless all of the model is in files, and all of its operators are ours.

    A default memory limit is left out, so that an image can be built on a larger machine.
    """
    folder, custom = chosen_folder(), sys.modules.get("nodes.custom")
    is_in_files = isinstance(source.model, str | os.PathLike) and not (
        source.initializers or source.files
    )
    if folder is None or not is_in_files or settings.engine != "native":
        return None
    if custom is not None and custom.has_custom_classes():
        return None
    with suppress_own(OSError, ValueError):
        path = os.path.abspath(os.fsdecode(source.model))  # type: ignore[arg-type]
        real_path = real_path_of(os.fsdecode(source.model))  # type: ignore[arg-type]
        if is_file(real_path):  # and not a pipe, or a file that has no name
            data_folder = real_path_of(source.folder or os.path.dirname(path))
            sizes = dict(source.sizes_by_name), dict(source.sizes_by_denotation)
            choices = (settings.optimize, asked_limit, sizes, os.environ.get("DATAFLOW_TARGET", ""))
            key = _hashed((real_path, data_folder, choices, _surroundings()))
            return ModelIdentity(folder, key, real_path, os.stat(real_path))
    return None


def stamp_of(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _hashed(parts: object) -> str:
    return digest_of(ascii(parts).encode()).hex()[:32]


@functools.cache
def _surroundings() -> tuple[object, ...]:
    return installation.ROOT, sys.version, sys.platform, np.__version__, _processor()


def _processor() -> object:
    """Where kernels link without LLVM, this must do without it too."""
    with suppress_own(OSError):
        if sys.platform == "linux" and os.uname().machine == "x86_64":
            with open("/proc/cpuinfo", "rb", buffering=0) as file:
                lines = file.read(8192).partition(b"\n\n")[0].splitlines()
            if any(line.startswith(b"flags") for line in lines):
                return [line for line in lines if line.startswith(_OF_THE_PROCESSOR)]
    try:
        return imported("dataflow.native.codegen.target").host()
    except (ImportError, RuntimeError) as error:  # the session will say so, and run on NumPy
        raise OSError("LLVM cannot load") from error
