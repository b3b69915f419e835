import onnx
import pytest

from tests.conformance import suite
from tests.restarts import restart

DRAWING = {"Bernoulli", "Dropout", "Multinomial", "RandomUniformLike", "RandomNormalLike"}


@pytest.mark.parametrize("index", range(suite.SLICES))
def test_a_new_process_gives_the_same_bits_from_stored_plans(index, tmp_path, storing):
    cases = {}
    for case in suite.node_tests()[index :: suite.SLICES]:
        if DRAWING.isdisjoint(node.op_type for node in case.model.graph.node):
            path = tmp_path / f"{case.name}.onnx"
            onnx.save(case.model, path)
            names = [one.name for one in case.model.graph.input]
            given = (inputs for inputs, _ in suite.data_sets(case))
            cases[path] = [dict(zip(names, inputs, strict=False)) for inputs in given]
    differing, planned_again = restart(cases)
    assert differing == []
    assert len(planned_again) < len(cases) // 10, [path.stem for path in planned_again]
