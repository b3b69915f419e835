"""What the ONNX standard says of operators and their versions."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache

from onnx import OperatorSetIdProto, defs

from nodes.registry import ML_DOMAIN, canonical_domain
from tensor_map.errors import ModelError

NEWEST = {"": defs.onnx_opset_version(), ML_DOMAIN: defs.onnx_ml_opset_version()}


def read_opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    """The version of each domain. Of several imports of one domain, the highest counts."""
    opsets: dict[str, int] = {}
    for one in imports:
        domain = canonical_domain(one.domain)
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


@lru_cache(maxsize=4096)
def same_types(domain: str, op_type: str, opset: int, count: int) -> tuple[tuple[int, ...], ...]:
    """The groups of input positions that must have one element type."""
    schema = schema_of(domain, op_type, opset)
    formals = [] if schema is None else list(schema.inputs)
    groups: dict[str, list[int]] = {}
    for position in range(count if formals else 0):
        formal = formals[min(position, len(formals) - 1)]
        variadic = formal.option == defs.OpSchema.FormalParameterOption.Variadic
        if formal.is_homogeneous if variadic else position < len(formals):
            groups.setdefault(formal.type_str, []).append(position)
    return tuple(tuple(group) for group in groups.values() if len(group) > 1)
