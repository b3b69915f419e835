"""Operators that are a standard one under another name."""

from __future__ import annotations

from typing import Literal

from nodes.registry import MICROSOFT_DOMAIN, implements
from nodes.support.composite import Composite, Definition, Operand
from nodes.support.input_types import EVERY_DTYPE, FLOATS, InputType, taking
from tensor_map.sizes.specs import TensorSpec


@implements("MemcpyToHost", "MemcpyFromHost")
class DeviceCopy(Composite):
    """Left in a model that was saved for a GPU. On one device there is nothing to copy."""

    input_rules = (InputType("x", EVERY_DTYPE, only_tensors=False, like=0),)

    def define(self, graph: Definition, x: TensorSpec) -> Operand:
        return graph.add("Identity", x)


@implements("GatherND", domain=MICROSOFT_DOMAIN)
class EarlyGatherND(Composite):
    def define(self, graph: Definition, data: TensorSpec, indices: TensorSpec) -> Operand:
        return graph.add("GatherND", data, indices)


@implements("Trilu", domain=MICROSOFT_DOMAIN)
class EarlyTrilu(Composite):
    upper: bool = True

    def define(self, graph: Definition, x: TensorSpec, k: TensorSpec | None = None) -> Operand:
        return graph.add("Trilu", x, k, upper=self.upper)


@implements("GridSample", domain=MICROSOFT_DOMAIN)
class EarlyGridSample(Composite):
    align_corners: bool = False
    mode: Literal["bilinear", "nearest", "bicubic"] = "bilinear"
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros"

    input_rules = taking(x=FLOATS, grid=FLOATS)

    def define(self, graph: Definition, x: TensorSpec, grid: TensorSpec) -> Operand:
        return graph.add("GridSample", x, grid, **self.attributes)
