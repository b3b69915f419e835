"""`optimized_model_filepath`: writes the model that a session has loaded.

Our passes make nodes that are no ONNX operators, so the file holds the model as it was given, with
what the options added to it. Any runtime loads it, and optimises it then.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from onnx import ModelProto
from onnx.external_data_helper import set_external_data

from dataflow.loading.model import Model
from dataflow.loading.outline import LARGEST_MESSAGE, filled_in
from dataflow.stand_in.options import SessionOptions
from tensor_map.errors import FeedError
from tensor_map.process.interruptions import reraise_interruption
from tensor_map.process.paths import exists, is_file, real_path_of

_DATA_ENTRY = "session.optimized_model_external_initializers_file_name"
_LEAST_ENTRY = "session.optimized_model_external_initializers_min_size_in_bytes"


def save_model(model: Model, options: SessionOptions) -> None:
    """A file is replaced only once all is written, so a failure loses none that was there."""
    path, entries = Path(options.optimized_model_filepath), options._entries
    location, least = entries.get(_DATA_ENTRY), entries.get(_LEAST_ENTRY, "1024")
    if not least.isdecimal():
        raise FeedError(f"{_LEAST_ENTRY} is {least!r}; expected a number of bytes")
    if not location and model.stored_bytes > LARGEST_MESSAGE:
        location = f"{path.name}.data"
    if location and real_path_of(path.parent / location) == real_path_of(path):
        raise FeedError(f"{_DATA_ENTRY} names the model's own file, {location!r}")
    proto = filled_in(model.outline, model.graph.constants)
    try:
        with ExitStack() as files:
            model_file = files.enter_context(_replacing(path))
            if location:
                data_file = files.enter_context(_replacing(path.parent / location))
                _move_weights(proto, data_file, location, int(least))
            model_file.write(proto.SerializeToString())
            model_file.flush()
    except OSError as error:
        reraise_interruption(error)
        cause = f"optimized_model_filepath {str(path)!r} cannot be written: {error.strerror}"
        raise FeedError(cause) from error


def _move_weights(proto: ModelProto, file: BinaryIO, location: str, least_bytes: int) -> None:
    for tensor in proto.graph.initializer:
        if (data := tensor.raw_data) and len(data) >= least_bytes:
            set_external_data(tensor, location, file.tell(), len(data))
            tensor.ClearField("raw_data")
            file.write(data)


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A link is followed, a file keeps its permissions, and a device is simply written to."""
    target = Path(real_path_of(path))
    if exists(target) and not is_file(target):
        with target.open("wb") as file:
            yield file
        return
    partial = target.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with partial.open("xb") as file:
            if exists(target):
                partial.chmod(target.stat().st_mode)
            yield file
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
