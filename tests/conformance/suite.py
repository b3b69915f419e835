"""The node tests that the installed `onnx` generates, and which of them are known to fail."""

import functools
import tomllib
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

FAILURES = tomllib.loads(Path(__file__).with_name("known_failures.toml").read_text())["failures"]
KNOWN_TO_FAIL = {name for group in FAILURES for name in group["tests"]}
RANDOM = {name for group in FAILURES if group.get("random") for name in group["tests"]}

# Generating the cases takes seconds, so collection sees only slices of them.
SLICES = 16


@functools.cache
def node_tests():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the generators overflow on purpose
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def data_sets(case):
    """Pairs of inputs and expected outputs, as the values that sessions take and give."""
    return [(_plain(list(inputs)), _plain(list(outputs))) for inputs, outputs in case.data_sets]


def _plain(value):
    if value is None or isinstance(value, list):
        return value and [_plain(item) for item in value]
    array = onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
    array = np.asarray(array)
    return array.astype(object) if array.dtype.kind == "U" else array


def failures_in(index, check):
    """Each case of a slice that `check` raises on, with the error."""
    failures = {}
    for case in node_tests()[index::SLICES]:
        try:
            check(case)
        except Exception as error:
            failures[case.name] = f"{type(error).__name__}: {error}"
    return failures
