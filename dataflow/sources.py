"""What a model can be loaded from."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from tensor_map.dtypes import Array

if TYPE_CHECKING:
    from onnx import ModelProto

Bytes: TypeAlias = bytes | bytearray | memoryview | Array
PlainSource: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto"


class SuppliedModel(NamedTuple):
    """A model, with data that its caller supplies. A session keeps its own copy of that."""

    model: PlainSource
    #: In place of the file's initializers and Constants of these names, in any of its graphs.
    initializers: Mapping[str, Array] = {}
    #: The contents of external data files, by the location that the model gives.
    files: Mapping[str, Bytes] = {}
    #: Where the other external data files are, if not beside the model.
    folder: str | os.PathLike[str] | None = None
    #: The names among `initializers` that the model must have. Others may be for other models.
    required: Sequence[str] = ()
    #: Fixed sizes for the inputs' open axes.
    sizes_by_name: Mapping[str, int] = {}
    sizes_by_denotation: Mapping[str, int] = {}


Source: TypeAlias = "PlainSource | SuppliedModel"
