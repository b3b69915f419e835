import numpy as np
import pytest

from tests.support import check, model, node, normal, op_types

FEEDS = {"small": normal(2, 32, 3, 4), "large": normal(2, 16, 6, 12)}
CONSTANTS = {
    "b": normal(16),
    "scales": np.float32([1, 1, 2, 3]),
    "sizes": np.int64([2, 32, 6, 12]),
    "same": np.int64([2, 16, 6, 12]),
    "two": np.int64([6, 12]),
}


def operators(resize, parts, taps=1, outputs="y"):
    channels = sum(16 if name == "large" else 32 for name in parts.split())
    nodes = [resize, node("Concat", parts, "c", axis=1), node("Conv", "c w b")]
    if parts == "r":
        nodes = [resize, node("Conv", "r w b")]
    constants = CONSTANTS | {"w": normal(16, channels, taps, taps) / 8}
    return op_types(check(model(nodes, FEEDS, outputs, constants), FEEDS))


@pytest.mark.parametrize("parts", ["r", "r large", "large r"])
@pytest.mark.parametrize(
    "resize",
    [
        node("Resize", "small - scales", "r"),
        node("Resize", "small - - sizes", "r", mode="linear"),
        node("Resize", "small - - two", "r", mode="linear", axes=[-2, -1]),
    ],
)
def test_the_conv_comes_first(resize, parts):
    types = operators(resize, parts)
    assert types[0] == "ChannelsLastConv" and "Concat" not in types


def test_a_wider_filter_or_another_reader_keeps_the_order():
    resize = node("Resize", "small - scales", "r")
    assert operators(resize, "r large", taps=3)[0] == "Resize"
    assert operators(resize, "r large", outputs="y r")[0] == "Resize"


def test_a_resize_to_the_same_size_is_skipped():
    nodes = [node("Resize", "large - - same", "r", mode="linear"), node("Neg", "r")]
    assert op_types(check(model(nodes, FEEDS, "y", CONSTANTS), FEEDS)) == ["Neg"]
