"""What the ONNX standard says of operators and their versions."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache

from onnx import OperatorSetIdProto, TensorProto, defs

from dataflow.graph.graph import Graph
from nodes.node import Node
from nodes.registry import ML_DOMAIN, canonical_domain
from nodes.support.composite import Composite
from nodes.support.input_types import InputType, any_tensor
from tensor_map.dtypes import DType, dtype_from_code
from tensor_map.errors import ModelError

NEWEST = {"": defs.onnx_opset_version(), ML_DOMAIN: defs.onnx_ml_opset_version()}

_VARIADIC = defs.OpSchema.FormalParameterOption.Variadic
_TENSOR = re.compile(r"(optional\()?tensor\((\w+)\)")


def read_opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    """The version of each domain. Of several imports of one domain, the highest counts."""
    opsets: dict[str, int] = {}
    for one in imports:
        domain = canonical_domain(str(one.domain))
        opsets[domain] = max(one.version, opsets.get(domain, 1))
        if one.version > NEWEST.get(domain, one.version):
            raise ModelError(
                f"the model uses opset {one.version} of {domain or 'ai.onnx'}; "
                f"the newest that is supported is {NEWEST[domain]}"
            )
    return opsets


@lru_cache(maxsize=4096)
def schema_of(domain: str, op_type: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(op_type, opset, domain)
    except (defs.SchemaError, TypeError):
        return None


def apply_schema(node: Node) -> None:
    """Hold a node to its class's `input_rules`, or else to what the standard says of its inputs."""
    if isinstance(node, Composite):
        node.build_graphs_with(Graph)
    declared: tuple[InputType, ...] = getattr(node, "input_rules", ())
    node.input_types = declared or input_types(
        node.domain, node.op_type, node.opset, len(node.inputs)
    )
    if schema_of(node.domain, node.op_type, NEWEST.get(node.domain, node.opset)) is None:
        unruled = range(len(node.input_types), len(node.inputs))
        node.input_types += tuple(any_tensor(repr(node.inputs[at]), at) for at in unruled)
    if "" in node.inputs and (schema := schema_of(node.domain, node.op_type, node.opset)):
        last = len(schema.inputs) - 1
        if last >= 0 and schema.inputs[last].option == _VARIADIC and "" in node.inputs[last:]:
            raise ModelError(f"{node}: one of its inputs ({schema.inputs[last].name}) is omitted")


@lru_cache(maxsize=4096)
def input_types(domain: str, op_type: str, opset: int, count: int) -> tuple[InputType, ...]:
    """An operator, input or type that only a later opset has is taken too: its meaning is plain."""
    schema = schema_of(domain, op_type, opset)
    if schema is None or count > schema.max_input:
        schema = schema_of(domain, op_type, NEWEST.get(domain, opset))
    formals = [] if schema is None else list(schema.inputs)
    if not formals or formals[-1].option != _VARIADIC:
        count = min(count, len(formals))
    types: list[InputType] = []
    firsts: dict[str, int] = {}
    for position in range(count):
        index = min(position, len(formals) - 1)
        formal = formals[index]
        alike = formal.is_homogeneous or formal.option != _VARIADIC
        like = firsts.setdefault(formal.type_str, position) if alike else position
        types.append(InputType(formal.name, *_allowed(domain, op_type, opset, index), like))
    return tuple(types)


@lru_cache(maxsize=4096)
def _allowed(domain: str, op_type: str, opset: int, index: int) -> tuple[frozenset[DType], bool]:
    """The dtypes of a formal input, and whether it takes nothing but tensors."""
    texts: set[str] = set()
    for version in (opset, NEWEST.get(domain, opset)):
        schema = schema_of(domain, op_type, version)
        for position, formal in enumerate(schema.inputs if schema else ()):
            if position == index:
                texts |= set(formal.types)
    names = {found[2] for text in texts if (found := _TENSOR.match(text))}
    names |= {"bfloat16"} if "float16" in names else set()
    dtypes = frozenset(dtype_from_code(TensorProto.DataType.Value(name.upper())) for name in names)
    return dtypes, all(text.startswith("tensor(") for text in texts)
