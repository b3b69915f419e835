"""A session's executors from its model alone. Importing this imports all that loading needs."""

from __future__ import annotations

from dataflow.engines import make_engine
from dataflow.execution.executor import Executor
from dataflow.execution.simplifier import Simplifier
from dataflow.execution.variants import ExecutorVariants
from dataflow.loading.model import Model, load_model
from dataflow.loading.outline import filled_in
from dataflow.planning.planner import Planner
from dataflow.settings import Settings
from nodes.support.input_types import InputTypeError
from tensor_map.errors import ModelError
from tensor_map.process.deferred import Deferred
from tensor_map.process.uninterrupted import import_numpys_lazy_parts

__all__ = ["Planner", "Simplifier", "executors_for", "filled_in", "load_model", "make_engine"]


def executors_for(model: Model, settings: Settings) -> ExecutorVariants:
    import_numpys_lazy_parts()
    simplifier = Simplifier(model, make_engine(settings))
    try:
        request = simplifier.request(model.graph.inputs, model.graph.outputs)
    except InputTypeError as error:
        raise ModelError(str(error)) from None
    interface = simplifier.interface(request.graph)
    return ExecutorVariants(interface, Deferred.of(simplifier), Executor(request))
