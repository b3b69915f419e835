"""Nodes that stand for several others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nodes.node import Node, Step
from nodes.support.evaluation import are_empty, bind_step, blame, output_specs
from tensor_map.dtypes import INT32, INT64, Array
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.specs import Spec, TensorSpec, is_plannable


class Fused(Node):
    """A run of single-output nodes, of which only the last one's output is read elsewhere.

    Its meaning is that of its members, so a subclass adds only what a kernel needs to know.
    """

    def __init__(self, op_type: str, members: Sequence[Node]) -> None:
        super().__init__(op_type, operands_of(members), members[-1].outputs[:1])
        self.members = tuple(member.copy() for member in members)
        self.names = self.inputs  # what the members call the inputs, whatever passes rename

    def member_specs(self, inputs: Sequence[Any]) -> dict[str, Any]:
        """The spec of every value that the members read or make, by their name for it."""
        specs: dict[str, Any] = dict(zip(self.names, inputs, strict=True))
        for member in self.members:
            given = [specs.get(name) for name in member.inputs]
            specs[member.outputs[0]] = output_specs(member, given)[0]
        return specs

    def determine_output_shape(self, *inputs: TensorSpec) -> Spec:
        spec: Spec = self.member_specs(inputs)[self.members[-1].outputs[0]]
        return spec

    def bind(self, *inputs: Array, out: Array, scratch: Scratch) -> Step:
        # Shapes that only the run can tell are read too: the node is then bound on each run.
        specs = self.member_specs(
            [TensorSpec(x.dtype, x.shape, x if x.dtype in (INT32, INT64) else None) for x in inputs]
        )
        places = dict(zip(self.names, inputs, strict=True))
        steps = []
        for member in self.members:
            name = member.outputs[0]
            spec = specs[name]
            assert is_plannable(spec)
            places[name] = out if member is self.members[-1] else scratch(spec.shape, spec.dtype)
            if not are_empty(member, [spec]):
                made = output_specs(member, [specs.get(one) for one in member.inputs])
                outputs = [places[name], *[None] * (len(made) - 1)]
                given = [places.get(one) for one in member.inputs]
                steps.append((member, bind_step(member, given, outputs, scratch)))

        def step() -> None:
            for member, one in steps:
                try:
                    one()
                except Exception as error:
                    raise blame(member, error) from error

        return step


class ElementwiseRun(Fused):
    """Elementwise nodes that one loop computes."""

    def __init__(self, members: Sequence[Node]) -> None:
        super().__init__(joined_op_types(members), members)
        last = members[-1]
        kept = {name for index, name in enumerate(last.inputs) if index not in last.overwritable}
        vars(self)["overwritable"] = tuple(i for i, n in enumerate(self.names) if n not in kept)


class WithEpilogue(Fused):
    """A product or convolution, then elementwise nodes that keep its shape and dtype."""

    def __init__(self, members: Sequence[Node]) -> None:
        super().__init__(joined_op_types(members), members)


class NarrowSum(Fused):
    """A Cast from bytes to float32, and then ReduceSum or ReduceMean along constant axes."""


def operands_of(members: Sequence[Node]) -> list[str]:
    """The values that the members read and do not make, in the order of their first use."""
    inside = {"", *(member.outputs[0] for member in members)}
    read = (name for member in members for name in member.inputs)
    return list(dict.fromkeys(name for name in read if name not in inside))


def joined_op_types(members: Sequence[Node]) -> str:
    names = [member.op_type for member in members]
    return "+".join(names if len(names) <= 4 else [*names[:2], "...", names[-1]])
