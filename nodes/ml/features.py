"""Operators that prepare numeric features, which lie along the last axis."""

from __future__ import annotations

import itertools
from typing import Literal

import numpy as np

from nodes.ml.checks import attribute_vector, kind_of, one_of, require_numbers, rows_and_features
from nodes.node import Node, Step
from nodes.registry import ML_DOMAIN, implements
from nodes.support.axes import require_integers, require_rank
from nodes.support.steps import call, copy, in_order
from tensor_map.dtypes import BOOL, FLOAT32, FLOAT64, Array, DType, is_float
from tensor_map.errors import ModelError, OutOfRangeError, ShapeError
from tensor_map.memory.scratch import Scratch
from tensor_map.memory.weights import is_constant
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.specs import TensorSpec, freeze


def working_type(dtype: DType) -> DType:
    return FLOAT64 if dtype == FLOAT64 else FLOAT32


def _per_feature(values: Array) -> Array:
    """A single value serves every feature."""
    return values.reshape(()) if values.size == 1 else values


def _check_features(x: TensorSpec, **lists: Array) -> None:
    require_numbers(x)
    for name, values in lists.items():
        if values.ndim:
            features = x.shape[-1] if x.rank else 1
            same_size(features, len(values), f"the feature counts of input X and {name}")


@implements("Scaler", domain=ML_DOMAIN)
class Scaler(Node):
    offset: Array | None = None
    scale: Array | None = None

    def prepare(self) -> None:
        offsets, scales = attribute_vector(self, "offset"), attribute_vector(self, "scale")
        self.offsets = _per_feature(offsets if offsets.size else freeze(np.zeros(1, FLOAT32)))
        self.scales = _per_feature(scales if scales.size else freeze(np.ones(1, FLOAT32)))

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        _check_features(x, offset=self.offsets, scale=self.scales)
        return x.with_dtype(FLOAT32)

    def bind(self, x: Array, *, out: Array, scratch: Scratch) -> Step:
        centred = scratch.like(x) if x.dtype == FLOAT64 else out
        return in_order(
            call(np.subtract, x, self.offsets, centred, dtype=centred.dtype),
            call(np.multiply, centred, self.scales, out),
        )


@implements("Imputer", domain=ML_DOMAIN)
class Imputer(Node):
    imputed_value_floats: Array | None = None
    imputed_value_int64s: Array | None = None
    replaced_value_float: float = 0.0
    replaced_value_int64: int = 0

    def prepare(self) -> None:
        self.source, imputed = one_of(self, "imputed_value_floats", "imputed_value_int64s")
        self.imputed = _per_feature(imputed)
        replaced = (
            self.replaced_value_float if is_float(imputed.dtype) else self.replaced_value_int64
        )
        self.replaced = freeze(np.array(replaced, imputed.dtype))

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        _check_features(x, **{self.source: self.imputed})
        if kind_of(x.dtype) != kind_of(self.imputed.dtype):
            raise ShapeError(f"input X holds {kind_of(x.dtype)}, but the node has {self.source}")
        if not is_float(x.dtype) and (self.imputed.astype(x.dtype) != self.imputed).any():
            raise ShapeError(f"{self.source} do not fit in the type of input X")
        return x.without_value()

    def bind(self, x: Array, *, out: Array, scratch: Scratch) -> Step:
        missing = scratch(x.shape, BOOL)
        return in_order(
            call(np.isnan, x, missing)
            if np.isnan(self.replaced)
            else call(np.equal, x, self.replaced, missing),
            copy(x, out),
            call(np.copyto, out, self.imputed, "unsafe", missing),
        )


@implements("Binarizer", domain=ML_DOMAIN)
class Binarizer(Node):
    threshold: float = 0.0

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        require_numbers(x)
        return x.without_value()

    def bind(self, x: Array, *, out: Array) -> Step:
        return call(np.greater, x, np.float32(self.threshold), out, casting="unsafe")


@implements("Normalizer", domain=ML_DOMAIN)
class Normalizer(Node):
    """A row whose norm is zero stays as it is. MAX is the greatest value, not the greatest size."""

    norm: Literal["MAX", "L1", "L2"] = "MAX"

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        rows_and_features(x)
        return x.with_dtype(FLOAT32)

    def bind(self, x: Array, *, out: Array, scratch: Scratch) -> Step:
        dtype = working_type(x.dtype)
        terms, norms = scratch(x.shape, dtype), scratch((*x.shape[:-1], 1), dtype)
        before = {"MAX": np.positive, "L1": np.absolute, "L2": np.square}[self.norm]
        combine = np.fmax if self.norm == "MAX" else np.add

        def step() -> None:
            combine.reduce(before(x, terms, dtype=dtype), -1, None, norms, keepdims=True)
            if self.norm == "L2":
                np.sqrt(norms, norms)
            norms[norms == 0] = 1
            np.divide(x, norms, out, dtype=dtype)

        return step


@implements("ArrayFeatureExtractor", domain=ML_DOMAIN)
class ArrayFeatureExtractor(Node):
    def determine_output_shape(self, x: TensorSpec, indices: TensorSpec) -> TensorSpec:
        require_integers(indices, "input Y")
        if not x.rank:
            raise ShapeError("input X has rank 0; expected 1 or more")
        return x.with_shape((*(x.shape[:-1] or (1,)), indices.size))

    def bind(self, x: Array, indices: Array, *, out: Array) -> Step:
        size = x.shape[-1]

        def check() -> None:
            for index in (indices.item(),) if indices.size == 1 else (indices.min(), indices.max()):
                if not 0 <= index < size:
                    raise OutOfRangeError(f"index {index} is out of range for {size} features")

        take = call(np.atleast_2d(x).take, indices.reshape(-1), -1, out, "clip")
        if is_constant(indices) and indices.min() >= 0 and indices.max() < size:
            return take
        return in_order(check, take)


@implements("FeatureVectorizer", domain=ML_DOMAIN)
class FeatureVectorizer(Node):
    """Each input is cut, or padded with zeros, to its entry in `inputdimensions`."""

    inputdimensions: tuple[int, ...]

    def prepare(self) -> None:
        if len(self.inputdimensions) != len(self.inputs) or min(self.inputdimensions) < 0:
            raise ModelError(
                f"inputdimensions must give a size to each of {len(self.inputs)} inputs"
            )
        self.starts = (0, *itertools.accumulate(self.inputdimensions))

    def determine_output_shape(self, first: TensorSpec, *others: TensorSpec) -> TensorSpec:
        rows = first.shape[0] if first.rank > 1 else 1
        for name, x in zip(self.inputs, (first, *others), strict=True):
            require_numbers(x)
            require_rank(x, f"input {name!r}", *range(1, 5))
            rows = same_size(rows, x.shape[0] if x.rank > 1 else 1, "the inputs' counts of rows")
        return TensorSpec(FLOAT32, (rows, self.starts[-1]))

    def bind(self, *inputs: Array, out: Array) -> Step:
        steps = [call(out.fill, 0)]
        for x, start, size in zip(inputs, self.starts, self.inputdimensions, strict=False):
            part = x.reshape(len(out), x.size // len(out))[:, :size]
            steps.append(copy(part, out[:, start : start + part.shape[1]]))
        return in_order(*steps)
