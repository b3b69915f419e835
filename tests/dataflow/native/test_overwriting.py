import pytest

from dataflow.native.jit.calls import Call, Inside
from dataflow.native.overwriting import overwritable_inputs
from tensor_map.dtypes import FLOAT32
from tensor_map.memory.entries import Entry
from tensor_map.sizes.specs import TensorSpec
from tests.support import check, model, node, normal, operations

x, other, out = (Entry(TensorSpec(FLOAT32, (8,))) for _ in range(3))


def call(*arguments, overwritable=(0,)):
    return Call(None, arguments, overwritable=overwritable)


def allowed(*calls):
    return overwritable_inputs(calls, [other, x], [out])


def test_an_input_is_written_over_only_where_its_kernel_allows():
    assert allowed(call(x, other, out)) == (1,)
    assert allowed(call(x, other), call(x, out), call(out, other)) == (1,)
    assert allowed(call(x, other, out, overwritable=())) == ()
    assert allowed(call(x, x, out)) == ()


def test_an_input_that_a_later_call_reads_is_kept():
    assert allowed(call(other, out, overwritable=()), call(x, out)) == ()
    assert allowed(call(x, out), call(x, out)) == ()


def test_parts_do_not_lie_exactly_on_each_other():
    assert allowed(call(Inside(x, 1), out)) == ()
    assert allowed(call(x, out.view(TensorSpec(FLOAT32, (4,)), 4))) == ()


@pytest.mark.unguarded
@pytest.mark.parametrize(("updates", "in_place"), [("x", True), ("a", False)])
def test_a_scatter_changes_its_dead_input_in_place(updates, in_place):
    scatter = node("ScatterND", f"a rows {updates}", "b")
    nodes, feeds = [node("Neg", "x", "a"), scatter, node("Softmax", "b")], {"x": normal(3, 5)}
    session = check(model(nodes, feeds, "y", {"rows": [[2], [0], [1]]}), feeds)
    assert (operations(session, feeds)[1].outputs[0].buffer.overwrites is not None) == in_place
