"""Makes a planner for each set of names that a session is asked for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from dataflow.execution.executor import Executor
from dataflow.failures import reported_as
from dataflow.graph.graph import Graph
from dataflow.interface import Interface, NodeArg
from dataflow.loading.model import Model
from dataflow.passes.pipeline import assuming_nothing, simplify
from dataflow.planning.engine import Engine
from dataflow.planning.request import Request
from tensor_map.dtypes import onnx_name
from tensor_map.errors import ModelError
from tensor_map.memory.constant_pool import ConstantPool
from tensor_map.process.deferred import Deferred
from tensor_map.sizes.specs import Spec, TensorSpec


class Simplifier:
    """All of a session's graphs come from it, and share the constants that they fold."""

    def __init__(self, model: Model, engine: Engine) -> None:
        self.model = model
        self.engine = engine
        self._pool = ConstantPool(model.disk)

    def request(
        self,
        inputs: Mapping[str, Spec],
        outputs: Sequence[str],
        graph: Graph | None = None,
        fallback: Deferred[Graph] | None = None,
    ) -> Request:
        """`graph` and `fallback` are those that an earlier process made for these names."""
        return _request(self.model.graph, inputs, outputs, self.engine, self._pool, graph, fallback)

    def interface(self, main: Graph) -> Interface:
        model = self.model
        outputs = [_completed(one, main.specs.get(one.name)) for one in model.outputs]
        specs = (model.graph.inputs, model.overridable_specs)
        return Interface(model.inputs, outputs, model.overridable, *specs, model.metadata)


def make_executor(
    raw: Graph, inputs: Mapping[str, Spec], outputs: Sequence[str], engine: Engine
) -> Executor:
    """One that is no part of a session."""
    return Executor(_request(raw, inputs, outputs, engine))


def _request(
    raw: Graph,
    inputs: Mapping[str, Spec],
    outputs: Sequence[str],
    engine: Engine,
    pool: ConstantPool | None = None,
    graph: Graph | None = None,
    fallback: Deferred[Graph] | None = None,
) -> Request:
    settings = engine.settings

    @reported_as(ModelError, "simplifying the model")
    def graph_for(specs: Mapping[str, Spec]) -> Graph:
        return simplify(raw, specs, outputs, settings.memory_limit, settings.optimize, pool)

    if fallback is None and settings.optimize:
        fallback = Deferred(lambda: graph_for(assuming_nothing(inputs)))
    return Request(graph_for(inputs) if graph is None else graph, engine, fallback)


def _completed(declared: NodeArg, spec: Spec | None) -> NodeArg:
    """An output for which the file gives no shape has the type and fixed sizes that follow."""
    if declared.shape or not isinstance(spec, TensorSpec):
        return declared
    sizes: list[int | str | None] = [n if isinstance(n, int) else None for n in spec.shape]
    return NodeArg(declared.name, f"tensor({onnx_name(spec.dtype)})", sizes)
