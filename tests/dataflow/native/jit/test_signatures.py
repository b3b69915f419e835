"""A call is checked against its kernel's parameters when it is planned."""

from typing import Annotated

import numpy as np
import pytest

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import (
    AnyIn,
    In,
    Int,
    InTensor,
    MaybeIn,
    MaybeTensor,
    Out,
    Record,
    Strides,
)
from dataflow.native.jit.calls import Strided
from dataflow.native.jit.signatures import Signature
from tensor_map.dtypes import FLOAT32, INT64


class Rows(Record):
    start: In
    stride: Int


def example(
    k: Builder,
    rows: Rows,
    indices: Annotated[In, INT64],
    bias: MaybeIn,
    extras: list[AnyIn],
    out: Out,
    *,
    dtype,
):
    """Only its parameters matter."""


def arguments(**changes):
    floats = np.zeros(4, np.float32)
    named = {
        "rows": Rows(start=floats, stride=2),
        "indices": np.zeros(2, np.int64),
        "bias": None,
        "extras": [np.zeros(1, np.uint8), floats],
        "out": floats,
        "dtype": FLOAT32,
    }
    return {name: value for name, value in (named | changes).items() if value is not ...}


def test_each_argument_is_a_word_and_open_dtypes_choose_the_variant():
    checked = Signature(example).check(arguments())
    assert len(checked.words) == 7
    assert checked.form == [2, np.uint8, np.float32]
    assert checked.variant == {"dtype": FLOAT32}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dtype": ...}, "lacks dtype"),
        ({"out": ...}, "lacks out"),
        ({"spare": 1}, "takes no spare"),
        ({"rows": (1, 2)}, "rows is a Rows; got tuple"),
        ({"rows": Rows(start=np.zeros(1, np.float32))}, "lacks rows.stride"),
        ({"rows": Rows(start=np.zeros(1, np.float32), stride=0.5)}, "rows.stride is an integer"),
        ({"indices": np.zeros(2, np.int32)}, "indices holds int64; got int32"),
        ({"indices": None}, "indices is elements to read; got NoneType"),
        ({"out": np.zeros(4)}, "out holds float32; got float64"),
        ({"out": np.zeros(4, np.float32)[::2]}, "out is not contiguous"),
        ({"out": np.frombuffer(bytes(4), np.float32)}, "out is written; got a constant"),
    ],
)
def test_a_wrong_call_names_the_kernel_and_the_argument(changes, message):
    with pytest.raises(TypeError, match=f"kernel example.*{message}"):
        Signature(example).check(arguments(**changes))


def with_strides(
    k: Builder,
    x: Annotated[InTensor, FLOAT32, Strides(2)],
    rows: Annotated[MaybeTensor, FLOAT32, Strides(2, is_adjacent=True)],
):
    """Only its parameters matter."""


def test_sizes_and_strides_are_words_and_choose_no_variant():
    floats, signature = np.zeros(6, np.float32), Signature(with_strides)
    turned = Strided(floats, (2, 3), (3, 1)).transposed((1, 0))
    checked = signature.check({"x": turned, "rows": floats})
    assert (checked.words[1:5], checked.words[6:], checked.form) == ([3, 2, 1, 3], [1, 6, 0], [])
    assert signature.check({"x": floats, "rows": None}).words[5:] == [None, 1, 1, 0]
    with pytest.raises(TypeError, match="x is a tensor with strides, of at most 2 axes"):
        signature.check({"x": floats.reshape(1, 2, 3), "rows": None})
