"""What a session says of its model without looking at a graph."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tensor_map.sizes.specs import Spec


@dataclass(frozen=True)
class NodeArg:
    """An input or output, spelled as onnxruntime spells it."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class Metadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class Interface(NamedTuple):
    inputs: list[NodeArg]
    outputs: list[NodeArg]
    #: The initializers that are also listed as inputs, which a feed may replace.
    overridable: list[NodeArg]
    input_specs: dict[str, Spec]
    overridable_specs: dict[str, Spec]
    metadata: Metadata
