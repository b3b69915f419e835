"""Where a model rounds coarsely, so that two runtimes that are both right may differ."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

import numpy as np

from dataflow.debug.compare.differences import signal_to_noise
from dataflow.graph.graph import Graph
from dataflow.graph.shapes import determine_specs
from nodes.node import Node
from nodes.support.subgraphs import SubgraphNode
from tensor_map.dtypes import DType, is_integer, is_narrow_float
from tensor_map.sizes.assumptions import Assumptions

#: In dB. One node's rounding to 8 or 16 bits stays well above it.
LEAST_SNR_OF_A_NODE = 30.0
#: In dB. Rounding adds up through a model, and below this little is left of the signal.
LEAST_SNR_OF_A_MODEL = 10.0

_QUANTIZES = re.compile(r"Quantize|DynamicQuantize|QLinear|QGemm|QAttention")
_BYTE_ACTIVATIONS = 4  # MatMulNBits' `accuracy_level`


class RoundingNodes:
    """The nodes of a graph that quantise, or compute in 16 bits or fewer."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        narrow = {name for name, dtype in dtypes_in(graph).items() if is_narrow_float(dtype)}
        self._nodes = {
            node
            for node in graph.nodes
            if _quantizes(node) or not narrow.isdisjoint((*node.inputs, *node.outputs))
        }

    def __bool__(self) -> bool:
        return bool(self._nodes)

    def reaches(self, exact: Collection[str] = ()) -> set[str]:
        """The values that rounding affects, if those that are `exact` are read as given."""
        reached: set[str] = set()
        for node in self._graph.nodes:
            if node in self._nodes or any(n in reached and n not in exact for n in node.inputs):
                reached.update(node.outputs)
        return reached


def dtypes_in(graph: Graph) -> dict[str, DType]:
    """Of each value whose type is known before a run."""
    with Assumptions().recording():
        specs = determine_specs(graph.nodes, graph.inputs, graph.constants, lenient=True)
    dtypes = {name: getattr(spec, "dtype", None) for name, spec in specs.items()}
    return {name: dtype for name, dtype in dtypes.items() if dtype is not None}


def is_within_rounding(got: Any, wanted: Any) -> bool:
    """For the results of one node that rounds, from the same inputs."""
    if isinstance(got, np.ndarray) and is_integer(got.dtype) and got.dtype.itemsize <= 2:
        same_shape = got.shape == np.shape(wanted)
        if same_shape and np.abs(got.astype(int) - wanted.astype(int)).max(initial=0) <= 1:
            return bool(np.mean(got != wanted) <= 0.25 or got.size < 64)  # not a shift of them all
    snr = signal_to_noise(got, wanted)
    return snr is not None and snr >= LEAST_SNR_OF_A_NODE


def _quantizes(node: Node) -> bool:
    if isinstance(node, SubgraphNode):
        return any(isinstance(one, Graph) and RoundingNodes(one) for one in node.subgraphs.values())
    rounds_activations = getattr(node, "accuracy_level", 0) == _BYTE_ACTIVATIONS
    return rounds_activations or bool(_QUANTIZES.match(node.op_type))
