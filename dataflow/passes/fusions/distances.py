"""A Scan whose body is `ReduceSumSquare(rows - point)` becomes one node.

skl2onnx writes this for nearest neighbours and Gaussian processes, with a step for each point.
"""

from __future__ import annotations

from dataflow.graph.graph import Graph
from dataflow.passes.builder import NodeBuilder
from dataflow.passes.editor import Editor
from dataflow.passes.matching import AnyValue, Match, Op, Pattern, Search, maybe
from dataflow.passes.patterns import floats
from dataflow.passes.rewriting import rewrites
from nodes.control_flow.scan import Scan
from nodes.fused.distances import SquaredDistances
from nodes.node import Node
from nodes.reduction.reductions import Reduce
from nodes.registry import make


def _copy_of(value: Pattern) -> Pattern:
    return maybe("Identity", maybe("Identity", value))


state = _copy_of(AnyValue("state"))
difference = _copy_of(AnyValue("first")) - _copy_of(AnyValue("second"))
distance = _copy_of(Op("ReduceSumSquare", difference, ..., name="total"))


@rewrites(Op(Scan, AnyValue("rows", where=floats), AnyValue("points")))
def fuse_distances(match: Match) -> list[Node]:
    editor, scan = match.editor, match.root
    assert isinstance(scan, Scan)
    rows, points = match.spec("rows"), match.spec("points")
    match.require(_goes_along_rows(editor, scan), "it does not go along rows, one by one")
    fits = rows.rank == points.rank == 2 and rows.shape[1] == points.shape[1]
    match.require(fits and rows.dtype == points.dtype, "the rows and the points are not alike")
    match.require(_measures_distance(scan.body), "its body does not measure a distance")
    last_state, scanned = scan.outputs
    new = NodeBuilder(editor, scanned)
    distances = new.add(SquaredDistances("SquaredDistances", scan.inputs, [new.name("transposed")]))
    new.make("Transpose", distances, output=scanned, perm=(1, 0))
    new.add(make("Identity", scan.inputs[:1], [last_state]))  # which may have no name
    return new.nodes


def _goes_along_rows(editor: Editor, scan: Scan) -> bool:
    walks = (
        *(scan.scan_input_axes + scan.scan_input_directions),
        *(scan.scan_output_axes + scan.scan_output_directions),
    )
    is_plain = len(scan.outputs) == 2 and scan.num_scan_inputs == 1 and not any(walks)
    return is_plain and editor.is_used(scan.outputs[1])


def _measures_distance(body: object) -> bool:
    assert isinstance(body, Graph)
    if len(body.outputs) != 2:
        return False
    search = Search(Editor(body, body.inputs, body.outputs, memory_limit=0))
    kept = next(search.matches(state, body.outputs[0]))
    found = next(search.matches(distance, body.outputs[1]), None)
    if found is None or kept.value("state") != next(iter(body.inputs)):
        return False
    total = found.node("total", Reduce)
    given = [body.constants.get(name) for name in total.inputs[1:]]
    axes = total.axes if not given else None if given[0] is None else tuple(given[0].flat)
    subtracts_inputs = {found.value("first"), found.value("second")} == set(body.inputs)
    return subtracts_inputs and not total.keepdims and axes in ((1,), (-1,))
