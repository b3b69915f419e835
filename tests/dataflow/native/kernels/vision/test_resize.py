import numpy as np
import pytest

from tests.support import check, model, node, normal


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("scales", [(2, 2), (0.5, 1.5), (1, 3), (1, 1)])
@pytest.mark.parametrize("filters", [0, 3, 20])
def test_resize(mode, scales, filters):
    """After a Conv, the channels come last."""
    feeds = {"x": normal(2, 3, 6, 10)}
    nodes = [node("Conv", "x w", "c")] if filters else [node("Identity", "x", "c")]
    nodes.append(node("Resize", "c - s", mode=mode))
    constants = {"w": normal(filters, 3, 1, 1), "s": np.float32([1, 1, *scales])}
    check(model(nodes, feeds, "y", constants), feeds, native=True)


def test_upsample_of_integers():
    feeds = {"x": np.arange(24, dtype=np.uint8).reshape(1, 2, 3, 4)}
    constants = {"s": np.float32([1, 1, 2, 9])}
    check(model(node("Upsample", "x s"), feeds, "y", constants, opset=9), feeds, native=True)
