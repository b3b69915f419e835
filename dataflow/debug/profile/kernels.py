"""What a step's lowering tells of it."""

from __future__ import annotations

from dataflow.planning.actions import Operation

_WRAPPERS = ("dispatch", "repeat")  # they only call a kernel that they are given


def kernels_of(operation: Operation) -> list[str]:
    names = []
    for call in operation.calls or ():
        given = [one for one in call.arguments if isinstance(one, type(call.kernel))]
        names += [kernel.name for kernel in (call.kernel, *given)]
    return [name for name in dict.fromkeys(names) if name not in _WRAPPERS]


def padding_in(operation: Operation) -> float:
    """The share of a product in panels that goes on columns which only fill them."""
    columns, padded = map(int, operation.padded_columns or (0, 0))
    return 1 - columns / padded if columns else 0.0
