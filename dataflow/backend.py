"""The `onnx.backend` interface, through which ONNX's own test runner drives a runtime."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto, helper
from onnx.backend import base

from dataflow.loading.schemas import NEWEST
from dataflow.session import InferenceSession
from nodes.registry import canonical_domain
from tensor_map.dtypes import dtype_code
from tensor_map.errors import FeedError, ModelError

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_SESSION_OPTIONS = ("engine", "threads", "optimize", "memory_limit")


class PreparedModel(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session

    def run(self, inputs: Any, **unused: Any) -> tuple[Any, ...]:
        """`inputs` is a mapping by name, a list in the model's order, or a single array."""
        names = [one.name for one in self.session.get_inputs()]
        return tuple(self.session.run(None, feeds_by_name(names, inputs)))


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def is_compatible(model: ModelProto, device: str = "CPU", **unused: Any) -> bool:
    return supports_device(device)


def prepare(model: ModelProto, device: str = "CPU", **options: Any) -> PreparedModel:
    """Takes `InferenceSession`'s keywords. Others are skipped: test runners pass their own."""
    if not supports_device(device):
        raise ModelError(f"device {device!r} is not supported; only CPU is")
    chosen = {name: options[name] for name in _SESSION_OPTIONS if name in options}
    return PreparedModel(InferenceSession(model, **chosen))


def run_model(
    model: ModelProto, inputs: Any, device: str = "CPU", **options: Any
) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
) -> tuple[Any, ...]:
    """Run one node on tensors, at `opset_version` or else the newest opset."""
    given = feeds_by_name([name for name in node.input if name], inputs)
    feeds = {name: np.asarray(value) for name, value in given.items()}
    declared = [
        helper.make_tensor_value_info(name, dtype_code(value.dtype), value.shape)
        for name, value in feeds.items()
    ]
    outputs = [ValueInfoProto(name=name) for name in node.output if name]
    domain = canonical_domain(node.domain)
    versions = NEWEST | {domain: options.get("opset_version", NEWEST.get(domain, 1))}
    model = helper.make_model(
        helper.make_graph([node], node.op_type, declared, outputs),
        opset_imports=[helper.make_opsetid(*pair) for pair in versions.items()],
    )
    return run_model(model, feeds, device, **options)


def feeds_by_name(names: Sequence[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) != len(names):
        raise FeedError(f"{len(values)} values are given for the inputs {list(names)}")
    return dict(zip(names, values, strict=True))
