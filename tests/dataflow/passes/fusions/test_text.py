import numpy as np
import pytest

from tests.support import check, model, node, op_types

TEXTS = np.array([["a b", "b"], ["a", "b a b"], ["", "c"]], object)


def counter(shape, outputs="y", axis=1, **changes):
    attributes = {"mark": 0, "mincharnum": 1, "pad_value": "#", "tokenexp": "[a-z]+"} | changes
    nodes = [
        node("Tokenizer", "x", "tokens", domain="com.microsoft", **attributes),
        node("Flatten", "tokens", "rows", axis=axis),
        node(
            "TfIdfVectorizer",
            "rows",
            min_gram_length=1,
            max_gram_length=2,
            max_skip_count=1,
            mode="TF",
            ngram_counts=[0, 3],
            ngram_indexes=[0, 1, 2, 3, 4],
            pool_strings=["a", "b", "\x02", "a", "b", "b", "b"],
        ),
    ]
    return model(nodes, {"x": (object, shape)}, outputs, domains={"com.microsoft": 1})


@pytest.mark.parametrize("x", [TEXTS.ravel(), TEXTS.reshape(-1, 1)])
def test_one_text_a_row_is_fused(x):
    assert op_types(check(counter(["n", *x.shape[1:]]), {"x": x}, {"x": x[:1]})) == ["CountNgrams"]


@pytest.mark.parametrize(
    ("x", "changes"),
    [
        (TEXTS, {}),
        (TEXTS.ravel(), {"pad_value": "b"}),
        (TEXTS.ravel(), {"mark": 1}),
        (TEXTS.ravel(), {"axis": 0}),
        (TEXTS.ravel(), {"outputs": "y tokens"}),
        (TEXTS.ravel(), {"outputs": "y rows"}),
    ],
)
def test_near_misses_are_left_alone(x, changes):
    assert "CountNgrams" not in op_types(check(counter(list(x.shape), **changes), {"x": x}))
