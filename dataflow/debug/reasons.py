"""Why a step runs on NumPy. Every such reason that a tool prints comes from here."""

from __future__ import annotations

from dataflow.planning.actions import Action, Operation, Reason, operations_in
from nodes.node import Node
from nodes.support.subgraphs import SubgraphNode


def why_numpy(node: Node, action: Action | None) -> Reason | None:
    """None if no kernel was asked for, as on the NumPy engine. A barrier has no `action`."""
    if action is None or isinstance(action, Operation):
        if isinstance(node, SubgraphNode):
            return Reason(
                "the shapes in its body change from one pass to the next, or follow the data",
                "Carry values of one shape, and give the loop a count that is known beforehand.",
            )
        if action is None:
            return Reason(
                "only running it tells the size of its result, so the call returns to Python there",
                "Keep a fixed size, with a mask or TopK, or do this part after the model.",
            )
        return action.declined
    for inner in operations_in([action]):
        if inner.declined is not None:
            cause = f"the {inner.node.op_type} in it does: {inner.declined.cause}"
            return inner.declined._replace(cause=cause)
    return None
