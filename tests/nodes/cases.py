"""One operator at its edges. Each case runs with its inputs fed, then with them constant."""

import numpy as np
import pytest

import dataflow
from tests.support import check, model, node

INF, NAN, LEAST, MOST = np.inf, np.nan, -(2**63), 2**63 - 1
WORDS = np.array([["b", "a", "b"], ["", "é", ""]], object)


def ints(values, dtype=np.int64):
    return np.array(values, dtype)


def floats(values, dtype=np.float32):
    return np.array(values, dtype)


def texts(values):
    return np.array(values, object)


def case(op_type, *inputs, want=None, outputs=1, opset=21, **attributes):
    """`want` is the outputs (by default onnxruntime's), or words of the error."""
    return pytest.param((op_type, inputs, outputs, opset, attributes), want, id=op_type)


def check_result(one, want):
    for proto, feeds in _models(*one):
        check(proto, feeds, want=want)


def check_refusal(one, words, engine):
    for proto, feeds in _models(*one):
        with pytest.raises(dataflow.DataflowError, match=f"{one[0]}.*({words})"):
            dataflow.InferenceSession(proto, engine=engine).run(None, feeds)


def _models(op_type, inputs, outputs, opset, attributes):
    """None, the first and all of the inputs are feeds with symbolic sizes; others are constants."""
    names = ["-" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    given = [(name, value) for name, value in zip(names, inputs, strict=True) if value is not None]
    made = " ".join(f"y{index}" for index in range(outputs))
    one = node(op_type, " ".join(names), made, **attributes)
    for fed in sorted({0, 1, len(inputs)}):
        feeds = dict(given[:fed])
        declared = {name: (value.dtype, [None] * value.ndim) for name, value in feeds.items()}
        yield model(one, declared, made, dict(given[fed:]), opset), feeds
