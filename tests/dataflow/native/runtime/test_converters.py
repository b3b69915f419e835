import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dataflow
from tests.support import model, node, python_calls_in

pytestmark = pytest.mark.unguarded

DTYPES = [np.float32, np.float64, np.int64, np.int32, np.uint8, bool]
EDGES = [0, 1, -1, 255, 256, 2**31 - 1, 2**31, 2**53 + 1, 2**63 - 1, 2**63, 10**400, True, 16777217]
EDGES += [0.5, -0.0, 2.0, 2.0**31, 2.0**63, 3.4028235e38, 3.5e38, 1e-50, np.inf, np.nan, None, "1"]
NESTED = st.recursive(
    st.sampled_from(EDGES),
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner, inner),
    max_leaves=6,
)


def copying(dtype, engine, shape=None):
    proto = model(node("Identity", "x"), {"x": (dtype, shape)})
    return dataflow.InferenceSession(proto, engine=engine)


def outcome(session, value):
    try:
        (y,) = session.run(None, {"x": value})
    except dataflow.FeedError as error:
        return str(error)
    return y.dtype, y.shape, y.tolist() if y.dtype == object else y.tobytes()


@pytest.mark.parametrize("dtype", [*DTYPES, object])
def test_lists_and_scalars_give_the_bits_and_the_refusals_of_python(dtype):
    native, python = copying(dtype, "native"), copying(dtype, "numpy")
    for first in ("a", ["a"], ("a",)) if dtype is object else (1, 1.0, True, [1], (1,)):
        native.run(None, {"x": first})

    @settings(max_examples=200, derandomize=True, deadline=None, database=None)
    @given(NESTED)
    def agree(value):
        assert outcome(native, value) == outcome(python, value)

    agree()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("source", [np.float64, np.float32, np.int64, np.uint8, bool])
def test_arrays_give_the_bits_and_the_refusals_of_python(source, dtype):
    native, python = copying(dtype, "native"), copying(dtype, "numpy")
    block = (np.arange(24).reshape(2, 3, 4) % 3 == 1).astype(source)
    views = [
        block.T,
        block,
        block[::-1, 1:, ::2],
        block[:, :0],
        np.broadcast_to(block[0, 0], (2, 4)),
    ]
    native.run(None, {"x": block.T})
    for view in [*views, source(1) if source is not bool else np.True_]:
        outcome(native, view)  # another rank is another plan
        assert python_calls_in(native.run, None, {"x": view}) == ["run"]
        assert outcome(native, view) == outcome(python, view)
    for number in EDGES[:-2]:
        with np.errstate(all="ignore"):
            edge = np.array([number if number != 10**400 else 7] * 4).astype(source)[::2]
        assert outcome(native, edge) == outcome(python, edge), number


def test_a_request_as_json_gives_it_runs_no_python_and_is_checked():
    session = copying(np.float32, "native", ["n", 2])
    session.run(None, {"x": [[1.0, 2], [3, 4]]})
    assert python_calls_in(session.run, None, {"x": [[0.5, True]]}) == ["run"]
    for wrong, cause in [([[1, 2, 3]], "shape"), ([[1, 2], [3]], "lengths"), ([[1, "2"]], "text")]:
        with pytest.raises(dataflow.FeedError, match=cause):
            session.run(None, {"x": wrong})


def test_text_is_converted_and_not_kept():
    session, word = copying(object, "native"), "".join(["pass", "word"])
    column = np.array([[word, "a"], ["b", word]], object)[:, 0]
    references = sys.getrefcount(word)
    for value in ([[word], ["b"]], column):
        session.run(None, {"x": value})
        assert python_calls_in(session.run, None, {"x": value}) == ["run"]
        assert session.run(None, {"x": value})[0].ravel().tolist() == [word, "b"]
    assert sys.getrefcount(word) == references
