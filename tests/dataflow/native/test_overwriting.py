from dataflow.native.jit.calls import Call, Inside
from dataflow.native.overwriting import overwritable_inputs
from tensor_map.dtypes import FLOAT32
from tensor_map.entries import Entry
from tensor_map.specs import TensorSpec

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
