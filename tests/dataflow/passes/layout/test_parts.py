import numpy as np
import pytest

from tests.support import check, model, node, normal, op_types

FEEDS = {"x": normal(2, 3, 9, 40)}
CONSTANTS = {
    "w": normal(32, 3, 1, 1),
    "split": np.int64([12, 20]),
    **{name: np.int64([value]) for name, value in {"one": 1, "two": 2, "end": 32}.items()},
}


def operators(nodes, channels, taps):
    """`nodes` make `b` from `a`."""
    nodes = [node("Conv", "x w", "a"), *nodes, node("Conv", "b v", pads=[taps // 2] * 4)]
    constants = CONSTANTS | {"v": normal(16, channels, taps, taps) / 64}
    return op_types(
        check(model(nodes, {"x": ["n", 3, "h", "w"]}, "y", constants), FEEDS, native=True)
    )


@pytest.mark.parametrize("taps", [1, 3])
@pytest.mark.parametrize(
    ("nodes", "channels"),
    [
        ([node("Neg", "a", "n"), node("Concat", "n a n", "b", axis=1)], 96),
        ([node("Slice", "a two end one", "b")], 30),
        ([node("Split", "a split", "p q", axis=1), node("Concat", "q a p", "b", axis=-3)], 64),
    ],
)
def test_no_copy_is_made(nodes, channels, taps):
    assert not {"Concat", "Slice", "Split"} & set(operators(nodes, channels, taps))


@pytest.mark.parametrize(
    ("one", "channels"),
    [
        (node("Concat", "a a", "b", axis=2), 32),
        (node("Concat", "a a a a a", "b", axis=1), 160),
        (node("Slice", "a one end two", "b"), 32),
        (node("Slice", "a two end one two", "b"), 15),
    ],
)
def test_other_copies_stay(one, channels):
    assert one.op_type in operators([one], channels, 1)
