"""What a step's kernel calls tell of it."""

from __future__ import annotations

from dataflow.planning.actions import Operation
from tensor_map.process.uninterrupted import imported

_WRAPPERS = ("dispatch", "repeat")  # they only call a kernel that they are given


def kernels_of(operation: Operation) -> list[str]:
    names = []
    for call in operation.calls or ():
        given = [one for one in call.arguments if isinstance(one, type(call.kernel))]
        names += [kernel.name for kernel in (call.kernel, *given)]
    return [name for name in dict.fromkeys(names) if name not in _WRAPPERS]


def padding_in(operation: Operation) -> float:
    """The share of a product in panels that goes on columns which only fill them."""
    out = operation.outputs[0] if operation.outputs else None
    if out is None or not out.rank or "product" not in kernels_of(operation):
        return 0.0
    columns = int(out.shape[-1])
    padded = imported("dataflow.native.kernels.matmul.panels").padded(columns, out.dtype)
    return 1 - columns / int(padded) if columns else 0.0
