"""A Scan whose body is `ReduceSumSquare(rows - point)` becomes one node.

skl2onnx writes this for nearest neighbours and Gaussian processes, with a step for each point.
"""

from __future__ import annotations

from dataflow.graph.graph import Graph
from dataflow.passes.editor import Editor
from nodes.control_flow.scan import Scan
from nodes.fused.distances import SquaredDistances
from nodes.reduction.reductions import Reduce
from nodes.registry import make
from tensor_map.dtypes import FLOAT32, FLOAT64
from tensor_map.specs import TensorSpec


def fuse(editor: Editor) -> None:
    for scan in editor.each(Scan):
        if not (_goes_along_matching_rows(editor, scan) and _measures_distance(scan.body)):
            continue
        state, scanned = scan.outputs
        distances = editor.new_name(f"{scanned} (transposed)")
        rows, points = map(editor.tensor, scan.inputs)
        assert rows is not None and points is not None
        editor.specs[distances] = rows.with_shape((rows.shape[0], points.shape[0]))
        editor.replace(
            [scan],
            SquaredDistances("SquaredDistances", scan.inputs, [distances]),
            make("Transpose", [distances], [scanned], perm=(1, 0)),
            *([make("Identity", scan.inputs[:1], [state])] if editor.is_used(state) else []),
        )


def _goes_along_matching_rows(editor: Editor, scan: Scan) -> bool:
    walks = (
        *(scan.scan_input_axes + scan.scan_input_directions),
        *(scan.scan_output_axes + scan.scan_output_directions),
    )
    if (len(scan.inputs), len(scan.outputs), scan.num_scan_inputs) != (2, 2, 1) or any(walks):
        return False
    rows, points = map(editor.tensor, scan.inputs)
    return (
        rows is not None
        and points is not None
        and rows.rank == points.rank == 2
        and rows.shape[1] == points.shape[1]
        and rows.dtype == points.dtype
        and rows.dtype in (FLOAT32, FLOAT64)
        and editor.is_used(scan.outputs[1])
    )


def _measures_distance(body: object) -> bool:
    assert isinstance(body, Graph)
    if len(body.outputs) != 2:
        return False
    (rows, point), (state, scanned) = body.inputs, (_source(body, name) for name in body.outputs)
    total = body.producers.get(scanned)
    if state != rows or not isinstance(total, Reduce) or total.op_type != "ReduceSumSquare":
        return False
    if total.keepdims or not all(name in body.constants for name in total.inputs[1:]):
        return False
    axes = [TensorSpec.of(body.constants[name]) for name in total.inputs[1:]]
    chosen = axes[0].integers() if axes else total.axes
    difference = body.producers.get(total.inputs[0])
    return (
        chosen in ((1,), (-1,))
        and difference is not None
        and (difference.domain, difference.op_type) == ("", "Sub")
        and {_source(body, name) for name in difference.inputs} == {rows, point}
    )


def _source(body: Graph, name: str) -> str:
    while (node := body.producers.get(name)) and (node.domain, node.op_type) == ("", "Identity"):
        name = node.inputs[0]
    return name
