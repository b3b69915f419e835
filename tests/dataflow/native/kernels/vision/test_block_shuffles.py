import pytest

from tests.support import check_node, normal


@pytest.mark.parametrize("op_type", ["DepthToSpace", "SpaceToDepth"])
@pytest.mark.parametrize("shape", [(1, 9, 3, 3), (2, 18, 6, 21)])
def test_block_shuffles(op_type, shape):
    check_node(op_type, {"x": normal(*shape)}, native=True, blocksize=3)
    check_node("DepthToSpace", {"x": normal(*shape)}, native=True, blocksize=3, mode="CRD")
