from tests.dataflow.passes.support import fused
from tests.support import node


def test_duplicates_merge_only_when_their_attributes_do():
    def both(alpha):
        nodes = [node("Elu", "x", "a", alpha=1.0), node("Elu", "x", "b", alpha=alpha)]
        return fused([*nodes, node("Concat", "a b", axis=0)], {})

    assert both(1.0) == ["Elu", "Concat"]
    assert both(2.0) == ["Elu", "Elu", "Concat"]
