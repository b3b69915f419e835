import numpy as np
import pytest
from onnx import TensorProto, helper

import dataflow
from tests.support import assert_same, model, node, normal

ML = {"ai.onnx.ml": 3}


def session_of(*arguments, **options):
    return dataflow.InferenceSession(model(*arguments, **options), engine="numpy")


def matrix(shape=("n", 2), dtype=np.float32):
    return session_of(node("Identity", "X"), {"X": (dtype, list(shape))})


def named():
    nodes = [
        node("Sub", "income age_in_years_", "gap"),
        node("OneHotEncoder", "city", "hot", domain="ai.onnx.ml", cats_strings=["Zürich", "A B"]),
        node("Flatten", "hot", "flat"),
        node("ZipMap", "flat", "chance", domain="ai.onnx.ml", classlabels_strings=["no", "yes"]),
    ]
    inputs = {"income": ["n", 1], "age_in_years_": ["n", 1], "city": (object, ["n", 1])}
    return session_of(nodes, inputs, "gap chance", domains=ML)


def lists(scores):
    return {name: column.tolist() for name, column in scores.items()}


COLUMNS = {"City": ["A B", "Zürich", "Oslo"], "age in(years)": [1, 2, 3], "income": [5.0, 7, 9]}
RECORDS = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]
SCORES = {"gap": [4, 5, 6], "chance_no": [0, 1, 0], "chance_yes": [1, 0, 0]}


@pytest.mark.parametrize("batch_size", [None, 1, 2])
def test_each_kind_of_table_is_matched_by_name(batch_size):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(COLUMNS, index=[7, 3, 5])
    for table in (COLUMNS, RECORDS, iter(RECORDS), frame, frame.convert_dtypes()):
        assert lists(named().score(table, batch_size=batch_size)) == SCORES


def test_a_category_is_known_whatever_its_spaces_and_accents_are_made_of():
    table = COLUMNS | {"City": [" A\u00a0B", "Zu\u0308rich", "zürich"]}
    assert lists(named().score(table)) == SCORES


def test_free_text_reaches_the_model_as_written():
    texts = [" a  b", "[1]", "", "NA"]
    assert lists(matrix(["n", 1], object).score({"review": texts})) == {"y": texts}


def test_one_matrix_takes_the_numeric_columns_in_order_or_those_chosen():
    table = {"b": [1, 2], "name": ["p", "q"], "x": [True, False]}
    assert lists(matrix().score(table)) == {"y_0": [1, 2], "y_1": [1, 0]}
    assert lists(matrix().score(table, columns=["X", "b"])) == {"y_0": [1, 0], "y_1": [1, 2]}


def test_a_missing_float_is_nan():
    pandas = pytest.importorskip("pandas")
    table = {"a": [None, "", " n/a", 1], "b": pandas.Series([None, 2, None, 1], dtype="Int64")}
    scores = matrix().score(table)
    assert_same(scores["y_0"], np.float32([np.nan, np.nan, np.nan, 1]))
    assert_same(scores["y_1"], np.float32([np.nan, 2, np.nan, 1]))


def test_large_integers_keep_every_digit():
    big = 2**62 + 1
    assert lists(matrix(["n"], np.int64).score({"id": [big, str(big), "3.0"]})) == {
        "y": [big, big, 3]
    }


@pytest.mark.parametrize(
    ("table", "options", "words"),
    [
        ({"a": [1], "b": [2], "c": [3]}, {}, "takes 2 columns, but the table has 3 numeric"),
        ({"a": [1], "b": ["x"], "c": ["y"]}, {}, "has 1 numeric column"),
        ({"a": [1, "oops"], "b": [2, 3], "c": [3, 4]}, {}, "3 numeric"),
        ({"a": [1], "b": [2]}, {"columns": ["a"]}, "takes 2 columns, but 1 are chosen"),
        ({"age": [1], "b": [2]}, {"columns": ["agee", "b"]}, "did you mean 'age'"),
        ({"a": [1, 2], "b": [2, "two"]}, {"batch_size": 1}, "row 1, column 'b': .* got 'two'"),
        ({"a": [1, 1e60], "b": [2, 3]}, {}, "row 1, column 'a': .*float32 cannot hold"),
        ({"a": ["1e999"], "b": [2]}, {}, "row 0, column 'a': .* more than float32"),
        ({"a": ["1_0"], "b": [2]}, {}, "row 0, column 'a'"),
        ({"a": [[1]], "b": [2]}, {}, "row 0, column 'a'"),
        ([{"a": 1, "b": 2}, {"a": 1}], {}, "row 1, column 'b': the row has no such key"),
        ([{"a": 1, "b": 2}, {"a": 1}], {"batch_size": 1}, "row 1, column 'b': the row has no"),
        ([[1, 2]], {}, "row 0: expected values by name, got list"),
        ({"a": [1], "b": [1, 2]}, {}, "'b' has 2 rows, but 'a' has 1"),
        ({"a": 1, "b": 2}, {}, "put the dict in a list"),
        (np.zeros((1, 2)), {}, "a DataFrame, a list of dicts or a dict of columns"),
        ({"a": [1], "b": [2]}, {"batch_size": 0}, "above 0"),
    ],
)
def test_what_does_not_fit_is_named(table, options, words):
    with pytest.raises(dataflow.FeedError, match=words):
        matrix().score(table, **options)


def test_an_integer_cannot_be_missing():
    with pytest.raises(dataflow.FeedError, match=r"row 1, column 'X': .*int64 has no NaN"):
        matrix(["n"], np.int64).score({"X": [1, None]})


def test_a_missing_or_doubtful_column_is_named():
    with pytest.raises(dataflow.FeedError, match=r"input 'city'.*did you mean 'cty'"):
        named().score({"income": [1], "age_in_years_": [1], "cty": ["x"]})
    with pytest.raises(dataflow.FeedError, match="could be 'City' or 'CITY'"):
        named().score(COLUMNS | {"CITY": COLUMNS["City"]})


def test_the_row_that_a_node_fails_on_is_named():
    lookup = session_of(node("Gather", "w i"), {"i": (np.int64, ["n"])}, "y", {"w": normal(3)})
    with pytest.raises(dataflow.ExecutionError, match="row 2: Gather"):
        lookup.score({"i": [0, 1, 9, 2]})


def test_lists_of_different_lengths_are_not_padded():
    nodes = [node("ReduceMean", "x axes", "mean"), node("Neg", "x")]
    session = session_of(nodes, {"x": ["n", "length"]}, "mean y", {"axes": [1]})
    scores = session.score([{"x": [1, 3]}, {"x": "[2, 4]"}, {"x": np.float32([9])}])
    assert scores["mean"].tolist() == [2, 3, 9]
    assert [one.tolist() for one in scores["y"]] == [[-1, -3], [-2, -4], [-9]]


def test_a_model_for_one_row_is_called_for_each_with_the_shared_feeds():
    session = session_of(node("Mul", "x k"), {"x": [1, 2, 2], "k": []})
    table = {f"x_{n}": [n, 10 * n] for n in range(4)}
    scores = session.score(table, given={"k": 2})
    assert lists(scores) == {"y_0_0": [0, 0], "y_0_1": [2, 20], "y_1_0": [4, 40], "y_1_1": [6, 60]}


def test_a_decoder_starts_each_row_without_a_past():
    inputs = {"past": ["n", "past_length"], "x": ["n", "length"]}
    scores = session_of(node("Concat", "past x", axis=1), inputs).score({"x": [[1, 2]]})
    assert scores["y"][0].tolist() == [1, 2]


def test_a_score_does_not_depend_on_its_neighbours_through_quantising():
    nodes = [node("DynamicQuantizeLinear", "X", "q s z"), node("DequantizeLinear", "q s z")]
    session = session_of(nodes, {"X": ["n", 1]})
    assert session.score({"X": [0.01, 1000]})["y"] == pytest.approx([0.01, 1000], 1e-5)


def test_an_output_that_is_not_by_row_is_refused():
    total = session_of(node("ReduceSum", "X", keepdims=0), {"X": ["n"]})
    with pytest.raises(dataflow.FeedError, match=r"'y' has shape .* batch size of 1"):
        total.score({"X": [1, 2]})
    assert lists(total.score({"X": [1, 2]}, batch_size=1)) == {"y": [1, 2]}


def test_a_map_input_takes_numbers_by_name_and_text_as_categories():
    words = ["age", "city=Oslo", "city=Rome"]
    proto = model(
        node("DictVectorizer", "x", domain="ai.onnx.ml", string_vocabulary=words), domains=ML
    )
    values = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    kind = helper.make_map_type_proto(TensorProto.STRING, values)
    proto.graph.input.append(helper.make_value_info("x", kind))
    rows = [{"Age": "3", "city": "Rome", "id": 9}, {"city": "Oslo"}]
    scores = dataflow.InferenceSession(proto, engine="numpy").score(rows)
    assert lists(scores) == {"y_0": [3, 0], "y_1": [0, 1], "y_2": [1, 0]}


def test_no_rows_give_empty_columns():
    assert lists(matrix().score([])) == {"y": []}
