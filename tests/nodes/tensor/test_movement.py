import pytest

from tests.nodes.cases import LEAST, MOST, WORDS, case, check_refusal, check_result, ints
from tests.support import check, check_sizes, model, node, normal

RESULTS = [
    case("Concat", normal(4, 0), normal(2, 3), axis=0, want=[normal(2, 3)]),
    case("Tile", WORDS, ints([2, 2])),
    case("Tile", normal(2, 3), ints([0, 2])),
    case("Tile", normal(2, 3), ints([1, 1])),
    case("Slice", normal(4, 5), ints([MOST]), ints([LEAST]), ints([1]), ints([-2])),
    case("Slice", normal(4, 5), ints([1]), ints([MOST]), ints([0]), ints([MOST])),
    case("Slice", normal(4, 5), ints([-1]), ints([MOST]), ints([1]), ints([-1])),
    case("Slice", normal(4, 5), ints([3]), ints([2**31 - 1]), ints([1]), ints([-2])),
    case("Slice", normal(4, 5), ints([3]), ints([MOST - 1]), ints([1]), ints([-1])),
    case("Slice", normal(0, 5), ints([-1]), ints([LEAST]), ints([0]), ints([-1])),
    case("Split", normal(2, 7), axis=-1, num_outputs=3, outputs=3),
    case("Split", WORDS, ints([0, 3]), axis=1, outputs=2),
    case("Concat", normal(2, 0), normal(2, 3), axis=-1),
    case("Concat", normal(0, 0), normal(2, 3), normal(0, 5), axis=0, want=[normal(2, 3)]),
    case("Expand", normal(3, 1), ints([2, 1, 0])),
]

REFUSED = [
    case("Tile", normal(2, 3), ints([2]), want="repeats"),
    case("Tile", normal(0), ints([-2]), want="negative"),
]


@pytest.mark.parametrize(("one", "want"), RESULTS)
def test_results(one, want):
    check_result(one, want)


@pytest.mark.parametrize(("one", "words"), REFUSED)
def test_bad_inputs_are_named(one, words, engine):
    check_refusal(one, words, engine)


def test_pads_that_are_built_from_a_length_are_known_before_the_run():
    """As torch exports F.pad: the pairs are reversed, transposed and flattened."""
    nodes = [
        node("Shape", "x", "length", start=1),
        node("Sub", "length three", "excess"),
        node("Max", "excess zero", "width"),
        node("Concat", "width width zero zero", "flat", axis=0),
        node("Reshape", "flat in_pairs", "pairs"),
        node("Slice", "pairs minus_one least zero minus_one", "reversed"),
        node("Transpose", "reversed", "columns"),
        node("Reshape", "columns minus_one", "pads"),
        node("Pad", "x pads"),
    ]
    numbers = {"three": [3], "zero": [0], "minus_one": [-1], "least": [LEAST], "in_pairs": [-1, 2]}
    proto = model(nodes, {"x": [2, "n"]}, "y", numbers)
    session = check(proto, {"x": normal(2, 2)}, {"x": normal(2, 5)})
    assert str(session.graph.specs["y"]) == "float32[2,n+2*(max(n-3, 0))]"


def test_a_slice_from_minus_a_length_has_that_length():
    nodes = [
        node("Shape", "x", "length"),
        node("Neg", "length", "start"),
        node("Slice", "table start end"),
    ]
    proto = model(nodes, {"x": ["n"]}, "y", {"table": normal(6), "end": [MOST]})
    session = check(proto, *({"x": normal(length)} for length in (2, 6, 9, 0)))
    assert str(session.graph.specs["y"]) == "float32[n]"


def test_a_size_is_known_not_to_be_negative():
    nodes = [
        node("Shape", "x", "length"),
        node("Less", "length zero", "is_negative"),
        node("Where", "is_negative zero length", "size"),
        node("Expand", "one size"),
    ]
    proto = model(nodes, {"x": ["n"]}, "y", {"zero": [0], "one": normal(1)})
    assert str(check(proto, {"x": normal(3)}).graph.specs["y"]) == "float32[n]"


def test_a_shape_that_is_split_and_joined_again_is_known_and_pins_nothing():
    nodes = [
        node("Shape", "x", "shape"),
        node("Split", "shape", "rows columns depth", num_outputs=3),
        node("Min", "rows columns", "side"),
        node("Concat", "columns depth rows", "turned", axis=0),
        node("Reshape", "x turned"),
    ]
    feeds = [{"x": normal(rows, columns, 2)} for rows, columns in ((9, 8), (8, 9), (5, 7), (6, 4))]
    proto = model(nodes, {"x": ["m", "n", 2]}, "y side depth")
    assert str(check_sizes(proto, feeds[:2], feeds[2:]).graph.specs["y"]) == "float32[n,2,m]"
    check_sizes(proto, feeds[:2], feeds[2:], optimize=False)
