"""Whether a stage can take a frame's values. The native engine asks this of a table by itself."""

from __future__ import annotations

from numpy import dtype, ndarray

from dataflow.planning.stage import Frame, Stage
from tensor_map.sizes.recording import Guard, Replayed
from tensor_map.sizes.specs import TensorSpec, spec_of


def given_sizes(stage: Stage, frame: Frame) -> dict[int, int] | None:
    """What its inputs put in its registers; None if some value is of another kind or rank.

    A tensor's spec will do for the tensor, unless its elements are read.
    """
    given: dict[int, int] = {}
    for slot, kind, shape, elements in stage.inputs:
        value = frame[slot]
        if not isinstance(value, ndarray | TensorSpec):
            if type(spec := spec_of(value)) is not type(kind) or spec != kind:
                return None
            continue
        if not isinstance(kind, dtype) or value.dtype != kind or len(value.shape) != len(shape):
            return None
        given.update(zip(shape, map(int, value.shape), strict=True))
        if elements:
            if isinstance(value, TensorSpec) or value.size != len(elements):
                return None
            given.update(zip(elements, map(int, value.ravel().tolist()), strict=True))
    return given


def replay(stage: Stage, frame: Frame) -> Replayed | Guard | None:
    """Its sizes for these values, or the guard that they fail; None if they are of other kinds."""
    given = given_sizes(stage, frame)
    return None if given is None else stage.recording.replay(given)
