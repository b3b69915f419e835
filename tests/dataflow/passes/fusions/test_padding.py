import pytest

from tests.dataflow.passes.support import fused
from tests.support import node, normal


def padded(widths, outputs="y", value=0.0, mode="constant", **attributes):
    nodes = [node("Pad", "x pads value", "p", mode=mode), node("Conv", "p w", **attributes)]
    weights = normal(5, 3 + widths[1], 3, 2)
    constants = {"pads": widths, "value": value, "w": weights}
    return "Pad" in fused(nodes, constants, outputs, {"x": normal(2, 3, 7, 6)})


@pytest.mark.parametrize("attributes", [{}, {"pads": [1, 0, 2, 1]}, {"strides": [2, 3]}])
@pytest.mark.parametrize("pads", [[0] * 8, [0, 0, 0, 1, 0, 0, 1, 2], [0, 0, 5, 0, 0, 0, 0, 4]])
def test_a_convolution_adds_its_own_zeros(pads, attributes):
    assert not padded(pads, **attributes)


@pytest.mark.parametrize(
    "change",
    [
        {"widths": [0, 1, 1, 1, 0, 0, 1, 1]},
        {"widths": [0, 0, -1, 1, 0, 0, 1, 1]},
        {"value": 1.0},
        {"mode": "edge"},
        {"auto_pad": "SAME_UPPER"},
        {"outputs": "y p"},
    ],
)
def test_other_padding_stays(change):
    assert padded(**{"widths": [0, 0, 1, 1, 0, 0, 1, 1]} | change)
