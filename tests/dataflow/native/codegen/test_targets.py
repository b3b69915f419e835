import pytest

from dataflow.native.codegen.target import AARCH64, NAMED_TARGETS, host, missing_features, processor
from dataflow.native.jit import compiler
from dataflow.native.kernels.matmul.multiply import multiply_tiles
from tensor_map.dtypes import FLOAT32


def test_the_product_uses_vector_multiply_adds_on_aarch64():
    def write(k):
        variant = {"dtype": FLOAT32, "stored": FLOAT32, "blocks": None}
        arguments = multiply_tiles.signature.receive(k, variant, ())
        multiply_tiles.generate(k, **arguments, **variant)

    assert "fmla" in compiler.assembly(write, AARCH64)


@pytest.fixture
def forced(monkeypatch):
    def target_for(setting):
        monkeypatch.setenv("DATAFLOW_TARGET", setting)
        return host.__wrapped__()

    return target_for


@pytest.mark.unguarded
@pytest.mark.parametrize("lanes", [4, 8, 16])
def test_the_lanes_can_be_forced(forced, lanes):
    assert forced(str(lanes)).lanes(FLOAT32) == lanes
    assert forced(str(lanes)).features == processor().features


@pytest.mark.unguarded
@pytest.mark.parametrize("name", NAMED_TARGETS)
def test_a_named_target_has_its_own_features_or_is_refused(forced, name):
    if lacking := missing_features(NAMED_TARGETS[name]):
        with pytest.raises(RuntimeError, match=f"this processor lacks {lacking[0]}"):
            forced(name)
    else:
        assert forced(name).features == NAMED_TARGETS[name].features


@pytest.mark.unguarded
def test_an_unknown_target_is_refused(forced):
    with pytest.raises(RuntimeError, match="'avx3'; expected sse2, avx2, "):
        forced("avx3")
