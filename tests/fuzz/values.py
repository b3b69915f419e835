"""Whether two engines' results for a mutated model agree, where its numbers allow a verdict.

A mutation can make any model ill-conditioned. So a difference counts only if it is large beside
the numbers on the way, and if nudging the model's float inputs (or its constants, if it has none)
does not move the oracle as far. A model that asks for 8-bit activations must agree without them,
and stay near with them.
"""

import functools
import re

import ml_dtypes
import numpy as np
import onnx

import dataflow
from tensor_map.dtypes import is_float

_DRAWS_NUMBERS = re.compile(rb"Random|Bernoulli|Multinomial|Dropout")
_LEAST_TOLERANCE = 1e-3  # of the largest number on the way
_ROUNDINGS = 16  # that a narrow float may suffer
_NUDGES = 6


def assert_same_values(data, feeds, got, want, memory_limit):
    """`got` is the native engine's outputs, and `want` the NumPy engine's."""
    if _DRAWS_NUMBERS.search(data) or _difference(got, want, 0) is None:
        return
    open_oracle = functools.partial(
        dataflow.InferenceSession, engine="numpy", optimize=False, memory_limit=memory_limit
    )
    oracle = open_oracle(data)
    try:
        on_the_way = _floats_on_the_way(oracle, feeds)
    except dataflow.DataflowError:  # a value that no output needs cannot be computed
        return
    if not all(np.isfinite(array).all() for array in on_the_way):
        return  # the order of operations then decides between NaN and an infinity
    if _casts_out_of_range(oracle, feeds):
        return
    precision = max((_epsilon(array.dtype) for array in on_the_way), default=0)
    largest = max((float(np.abs(array).max(initial=1)) for array in on_the_way), default=1)
    tolerance = largest * max(_LEAST_TOLERANCE, _ROUNDINGS * precision)
    difference = _difference(got, want, tolerance)
    if difference is not None and (exact := _without_byte_activations(data)) is not None:
        unrounded = dataflow.InferenceSession(exact, memory_limit=memory_limit).run(None, feeds)
        difference = _difference(unrounded, want, tolerance) or _difference(got, want, largest / 16)
    if any(map(_is_float_array, feeds.values())):
        run_nudged = functools.partial(_run_on_nudged_feeds, oracle, feeds)
    else:
        run_nudged = functools.partial(_run_on_nudged_constants, open_oracle, data, feeds)
    if difference is not None and _is_steady(run_nudged, want, tolerance):
        operators = " ".join(sorted({one.op_type for one in oracle.raw_graph}))
        raise AssertionError(f"the engines differ on {operators}: {difference}")


def _difference(got, want, tolerance):
    """In words, or None if there is none."""
    if isinstance(want, dict):
        if list(got) != list(want):
            return f"keys {list(got)}, not {list(want)}"
        got, want = list(got.values()), list(want.values())
    if isinstance(want, list):
        if len(got) != len(want):
            return f"{len(got)} items, not {len(want)}"
        differences = (_difference(*pair, tolerance) for pair in zip(got, want, strict=True))
        return next(filter(None, differences), None)
    got, want = np.asarray(got), np.asarray(want)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    if is_float(want.dtype):
        with np.errstate(all="ignore"):
            is_same = np.isclose(got.astype(float), want.astype(float), 0, tolerance, True)
    else:
        is_same = np.asarray(got == want)
    return None if is_same.all() else f"{got[~is_same][:3]}, not {want[~is_same][:3]}"


def _without_byte_activations(data):
    """The model at full accuracy, if it lets kernels round to 8 bits. NumPy steps never do."""
    proto = onnx.load_from_string(data)
    attributes = (attribute for one in proto.graph.node for attribute in one.attribute)
    levels = [one for one in attributes if (one.name, one.i) == ("accuracy_level", 4)]
    for level in levels:
        level.i = 0
    return proto if levels else None


def _floats_on_the_way(oracle, feeds):
    graph = oracle.raw_graph
    values = [*feeds.values(), *graph.constants.values(), *oracle.run(list(graph.producers), feeds)]
    for one in graph:
        values += [np.float32(x) for x in one.attributes.values() if isinstance(x, float)]
        values += one.attributes.values()
    arrays = (np.asarray(value) for value in values if isinstance(value, np.ndarray | np.generic))
    return [array for array in arrays if is_float(array.dtype)]


def _epsilon(dtype):
    return float(ml_dtypes.finfo(dtype).eps)


def _casts_out_of_range(oracle, feeds):
    """ONNX does not define the integer that a float becomes where it does not fit."""
    for one in oracle.raw_graph:
        if one.op_type not in ("Cast", "CastLike"):
            continue
        source, result = oracle.run([one.inputs[0], one.outputs[0]], feeds)
        if is_float(source.dtype) and result.dtype.kind in "iu":
            limits, whole = np.iinfo(result.dtype), np.trunc(source.astype(float))
            if ((whole < limits.min) | (whole >= float(limits.max + 1))).any():
                return True
    return False


def _is_steady(run_nudged, want, tolerance):
    draws = np.random.default_rng(0)
    for _ in range(_NUDGES):
        try:
            moved = run_nudged(draws)
        except dataflow.DataflowError:
            return False
        if _difference(moved, want, tolerance / 4) is not None:
            return False
    return True


def _run_on_nudged_feeds(oracle, feeds, draws):
    return oracle.run(None, {name: _nudged(value, draws) for name, value in feeds.items()})


def _run_on_nudged_constants(open_oracle, data, feeds, draws):
    """A model that is fed codes meets its ties in rounding through its scales."""
    proto = onnx.load_from_string(data)
    for constant in proto.graph.initializer:
        if constant.data_type == onnx.TensorProto.FLOAT:
            moved = _nudged(onnx.numpy_helper.to_array(constant), draws)
            constant.ClearField("float_data")
            constant.raw_data = moved.tobytes()
    return open_oracle(proto).run(None, feeds)


def _is_float_array(value):
    return isinstance(value, np.ndarray) and is_float(value.dtype)


def _nudged(value, draws):
    if not _is_float_array(value):
        return value
    step = _ROUNDINGS * _epsilon(value.dtype)
    with np.errstate(all="ignore"):
        return np.asarray(value * draws.uniform(1 - step, 1 + step, value.shape), value.dtype)
