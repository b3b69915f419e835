"""What a node that holds graphs needs from them, without knowing how graphs are built."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

from nodes.node import Node
from tensor_map.errors import ModelError
from tensor_map.sizes.specs import Spec, UnknownSpec

#: Runs a subgraph on its inputs, and returns its outputs in new memory.
Runner: TypeAlias = Callable[[Sequence[Any]], list[Any]]


class Subgraph(ABC):
    """Its inputs are its own, then the outer values that its node captures."""

    inputs: dict[str, Spec]
    outputs: tuple[str, ...]
    #: The outputs' specs as the file declares them: only the kind and dtype can be trusted.
    declared_outputs: tuple[Spec, ...]

    @abstractmethod
    def determine_output_shapes(self, inputs: Sequence[Spec]) -> list[Spec]: ...


class SubgraphNode(Node):
    """Its last `captured` inputs are the outer values that its subgraphs read."""

    accepts_unknown: ClassVar[bool] = True
    deterministic: ClassVar[bool] = False  # a subgraph may draw random numbers

    _captured: int = 0
    _make_runner: Callable[[Subgraph], Runner] | None = None
    _memory_limit: int = sys.maxsize

    @property
    def captured(self) -> int:
        return self._captured

    @property
    def subgraphs(self) -> dict[str, Subgraph]:
        return {name: one for name, one in self.attributes.items() if isinstance(one, Subgraph)}

    def capturing(self, names: Sequence[str]) -> SubgraphNode:
        node = self.copy(inputs=(*self.inputs, *names), _captured=len(names))
        try:
            node.check_subgraphs(self.inputs)
        except ModelError as error:
            raise ModelError(f"{self}: {error}") from error
        return node

    def check_subgraphs(self, inputs: Sequence[str]) -> None:
        """Check at load that the subgraphs fit the node's own inputs and outputs."""

    def require_counts(self, name: str, inputs: int, outputs: int) -> None:
        subgraph = self.subgraphs[name]
        own = len(subgraph.inputs) - self._captured
        if own != inputs:
            raise ModelError(f"its {name} has {own} inputs; expected {inputs}")
        if len(subgraph.outputs) != outputs:
            raise ModelError(f"its {name} has {len(subgraph.outputs)} outputs; expected {outputs}")

    def running_with(
        self, make_runner: Callable[[Subgraph], Runner], memory_limit: int = sys.maxsize
    ) -> SubgraphNode:
        return self.copy(_make_runner=make_runner, _memory_limit=memory_limit)

    def runner(self, subgraph: Subgraph) -> Runner:
        assert self._make_runner is not None
        return self._make_runner(subgraph)

    def split_captures(self, inputs: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The node's own inputs, and the captured ones."""
        own = len(inputs) - self._captured
        return list(inputs[:own]), list(inputs[own:])

    def subgraph_inputs(self, subgraph: Subgraph, inputs: Sequence[Spec | None]) -> list[Spec]:
        """Specs that hold for the subgraph's inputs every time that it runs."""
        own = len(subgraph.inputs) - self._captured
        return [UnknownSpec()] * own + self.split_captures(inputs)[1]

    def inlined_graph(self, inputs: Sequence[Any]) -> tuple[Subgraph, list[int]] | None:
        """A graph to inline in this node's place, given these specs, and the inputs it takes."""
        return None
