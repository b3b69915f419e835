"""Without running a model, the shape pass gives each output's spec or says what it cannot know."""

import sys

import numpy as np
import pytest

from dataflow.loading.model import load_model
from tensor_map.dtypes import is_float
from tensor_map.sizes.assumptions import Assumptions
from tensor_map.sizes.dimensions import as_symbol, depends_on_data, substitute, symbol
from tensor_map.sizes.specs import OptionalSpec, SequenceSpec, TensorSpec, UnknownSpec
from tests.conformance import suite

# These can give sizes that only their run tells, even where every input is a known tensor.
SIZED_BY_RUNNING = {
    "ConcatFromSequence",
    "If",
    "ImageDecoder",
    "Loop",
    "NonMaxSuppression",
    "NonZero",
    "OptionalGetElement",
    "SequenceAt",
    "StringNormalizer",
    "StringSplit",
    "Unique",
}
# These can take sizes from floats. All others take them from integers or bools.
SIZED_BY_FLOATS = {"OneHot", "Range", "Resize", "Upsample"}


def predict(graph, inputs, describe):
    """The outputs' specs, where `describe` gives the spec of each input that is a tensor."""
    specs = [
        describe(value) if isinstance(declared, TensorSpec) else declared
        for declared, value in zip(graph.inputs.values(), inputs, strict=True)
    ]
    return graph.determine_output_shapes(specs)


def assert_agrees(spec, value, sizes, exact):
    """Unless `exact`, the spec may leave things open, but it must never be wrong."""
    if isinstance(spec, OptionalSpec):
        if value is not None:
            assert_agrees(spec.element, value, sizes, False)
    elif isinstance(spec, SequenceSpec):
        assert isinstance(value, list)
        for item in value:
            assert_agrees(spec.element, item, sizes, False)
    elif isinstance(spec, UnknownSpec):
        assert not exact, f"{spec} says too little"
        assert spec.dtype is None or spec.dtype == value.dtype
    else:
        assert isinstance(value, np.ndarray)
        assert (spec.dtype, spec.rank) == (value.dtype, value.ndim), spec
        for size, actual in zip(spec.shape, value.shape, strict=True):
            if depends_on_data(size):
                assert not exact, f"{spec} says too little"
            else:
                assert substitute(size, sizes) == actual, f"{spec} is not {value.shape}"


def check_known_values(case):
    graph = load_model(case.model, sys.maxsize).graph
    exact = SIZED_BY_RUNNING.isdisjoint(node.op_type for node in graph)
    for inputs, outputs in suite.data_sets(case):
        for spec, value in zip(predict(graph, inputs, TensorSpec.of), outputs, strict=True):
            assert_agrees(spec, value, {}, exact)


def check_known_shapes(case):
    graph = load_model(case.model, sys.maxsize).graph
    follows = (SIZED_BY_RUNNING | SIZED_BY_FLOATS).isdisjoint(node.op_type for node in graph)
    for inputs, outputs in suite.data_sets(case):
        exact = follows and all(isinstance(x, np.ndarray) and is_float(x.dtype) for x in inputs)
        specs = predict(graph, inputs, lambda value: TensorSpec(value.dtype, value.shape))
        for spec, value in zip(specs, outputs, strict=True):
            assert_agrees(spec, value, {}, exact)


def check_symbolic_shapes(case):
    """Every size is a symbol, but for small integer inputs, which models keep as constants."""
    graph = load_model(case.model, sys.maxsize).graph
    sizes = {}

    def describe(value):
        if value.dtype.kind == "i" and value.ndim <= 1:
            return TensorSpec.of(value)
        shape = tuple(symbol("n") if size else 0 for size in value.shape)
        sizes.update(zip(map(as_symbol, shape), value.shape, strict=True))
        return TensorSpec(value.dtype, shape)

    for inputs, outputs in suite.data_sets(case):
        with Assumptions().recording() as assumptions:
            specs = predict(graph, inputs, describe)
        if not assumptions.hold(sizes):  # a plan would then use rules that assume nothing
            specs = predict(graph, inputs, describe)
        for spec, value in zip(specs, outputs, strict=True):
            assert_agrees(spec, value, sizes, False)


@pytest.mark.parametrize("check", [check_known_values, check_known_shapes, check_symbolic_shapes])
@pytest.mark.parametrize("index", range(suite.SLICES))
def test_the_shape_pass_is_right(check, index):
    assert suite.failures_in(index, check) == {}
