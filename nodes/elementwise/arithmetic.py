"""Operators that compute each output element from the broadcast inputs' elements in its place."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, ClassVar, Literal

import numpy as np

from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.axes import require_integers
from nodes.support.steps import call, copy, in_float32, in_order
from tensor_map.dtypes import BOOL, FLOAT64, Array, is_float, is_integer
from tensor_map.errors import ExecutionError, ModelError, ShapeError
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.assumptions import assume_at_least, assume_fits, broadcast_shapes
from tensor_map.sizes.dimensions import Expression, Size, is_number, maximum, minimum
from tensor_map.sizes.specs import TensorSpec

UNARY: dict[str, np.ufunc] = {
    "Abs": np.absolute,
    "BitwiseNot": np.invert,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Sign": np.sign,
}
UNARY_ON_FLOATS: dict[str, np.ufunc] = {
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Floor": np.floor,
    "Log": np.log,
    "Log1p": np.log1p,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Sqrt": np.sqrt,
    "Tan": np.tan,
    "Tanh": np.tanh,
}
BINARY: dict[str, np.ufunc] = {
    "Add": np.add,
    "And": np.logical_and,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Mul": np.multiply,
    "Or": np.logical_or,
    "Sub": np.subtract,
    "Xor": np.logical_xor,
}
COMPARISONS: dict[str, np.ufunc] = {
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
}
VARIADIC: dict[str, np.ufunc] = {
    "Max": np.maximum,
    "Mean": np.add,
    "Min": np.minimum,
    "Sum": np.add,
}

#: NumPy's broadcasting came with this opset. `nodes/legacy/first_forms.py` has what went before.
BROADCASTING_OPSET = 7

_ON_SIZES: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Max": maximum,
    "Min": minimum,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Sub": operator.sub,
    "Sum": operator.add,
}


class Elementwise(Node):
    """Its step must be right where `out` is one of the inputs."""

    overwritable: ClassVar[tuple[int, ...]] = (0, 1, 2)

    def prepare(self) -> None:
        for name, value in self.attributes.items():
            if isinstance(value, float) and math.isnan(value):
                raise ModelError(f"attribute {name!r} is NaN")

    def result(self, *inputs: TensorSpec | None) -> TensorSpec:
        """The broadcast shape, with the first input's dtype."""
        given = [spec for spec in inputs if spec is not None]
        return TensorSpec(given[0].dtype, broadcast_shapes(*[spec.shape for spec in given]))


class Pairwise(Elementwise):
    def determine_output_shape(self, a: TensorSpec, b: TensorSpec) -> TensorSpec:
        return self.result(a, b)


def require_floats(x: TensorSpec) -> None:
    if not is_float(x.dtype):
        raise ShapeError("its input must be floating point")


def _on_sizes(function: Callable[..., Any], *inputs: TensorSpec) -> Array:
    apply = np.frompyfunc(function, len(inputs), 1)
    return np.asarray(apply(*[spec.elements for spec in inputs]), object)


def _without_overflow(function: Callable[..., Any], *inputs: TensorSpec) -> Array | None:
    """Sizes are unbounded and elements wrap round, so an overflow is left to the run."""
    sizes = _on_sizes(function, *inputs)
    return sizes if all(assume_fits(size, inputs[0].dtype) for size in sizes.flat) else None


@implements(*UNARY, *UNARY_ON_FLOATS)
class Unary(Elementwise):
    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        if self.op_type in UNARY_ON_FLOATS:
            require_floats(x)
        return x.without_value()

    def symbolic_value(self, x: TensorSpec) -> Array | None:
        function = _ON_SIZES.get(self.op_type)
        return None if function is None else _without_overflow(function, x)

    @in_float32
    def bind(self, x: Array, *, out: Array) -> Step:
        return call(UNARY.get(self.op_type) or UNARY_ON_FLOATS[self.op_type], x, out)


@implements("BitwiseAnd", "BitwiseOr", "BitwiseXor")
@implements(*BINARY, since=BROADCASTING_OPSET)
class Binary(Pairwise):
    def symbolic_value(self, a: TensorSpec, b: TensorSpec) -> Array | None:
        function = _ON_SIZES.get(self.op_type)
        return None if function is None else _without_overflow(function, a, b)

    def bind(self, a: Array, b: Array, *, out: Array) -> Step:
        return call(BINARY[self.op_type], a, b, out)


@implements("GreaterOrEqual", "LessOrEqual")
@implements(*COMPARISONS, since=BROADCASTING_OPSET)
class Relation(Pairwise):
    def determine_output_shape(self, a: TensorSpec, b: TensorSpec) -> TensorSpec:
        return super().determine_output_shape(a, b).with_dtype(BOOL)

    def symbolic_value(self, a: TensorSpec, b: TensorSpec) -> Array | None:
        if self.op_type == "Equal":
            return _on_sizes(_equal_sizes, a, b)
        lower, higher = (a, b) if self.op_type.startswith("Less") else (b, a)
        least_gap = 0 if self.op_type.endswith("OrEqual") else 1
        return _on_sizes(lambda low, high: _is_natural(high - low - least_gap), lower, higher)

    def bind(self, a: Array, b: Array, *, out: Array) -> Step:
        return call(COMPARISONS[self.op_type], a, b, out)


def _equal_sizes(left: Size, right: Size) -> bool:
    for size, other in ((left, right), (right, left)):
        if is_number(other) and other < 0 and assume_at_least(size, 0):
            return False
    return not left - right  # undecided unless the difference is a number


def _is_natural(size: Size) -> bool:
    """Whether `size >= 0`. It is undecided unless its terms all have one sign."""
    if isinstance(size, Expression):
        if min(size.terms.values()) > 0:
            return assume_at_least(size, 0)
        if max(size.terms.values()) < 0:
            return not assume_at_least(-size, 1)
    return size >= 0


def _check_divisor(divisor: Array) -> None:
    if not divisor.all():
        raise ExecutionError("an integer is divided by zero")


def _on_natural_sizes(function: Callable[[Any, Any], Any], *inputs: TensorSpec) -> Array | None:
    """For operators whose rounding differs from Python's on negative numbers."""
    a, b = (spec.sizes() or () for spec in inputs)
    natural = all(assume_at_least(size, 0) for size in a) and all(
        assume_at_least(size, 1) for size in b
    )
    return _on_sizes(function, *inputs) if natural else None


@implements("Div", since=BROADCASTING_OPSET)
class Div(Pairwise):
    def symbolic_value(self, a: TensorSpec, b: TensorSpec) -> Array | None:
        return _on_natural_sizes(operator.floordiv, a, b)

    def bind(self, a: Array, b: Array, *, out: Array, scratch: Scratch) -> Step:
        if not is_integer(out.dtype):
            return call(np.divide, a, b, out)
        multiple = scratch.like(out)
        return in_order(
            call(_check_divisor, b),
            call(np.fmod, a, b, multiple),
            call(np.subtract, a, multiple, multiple),
            call(np.floor_divide, multiple, b, out),
        )


@implements("Mod")
class Mod(Pairwise):
    fmod: bool = False

    def symbolic_value(self, a: TensorSpec, b: TensorSpec) -> Array | None:
        return _on_natural_sizes(operator.mod, a, b)

    @in_float32
    def bind(self, a: Array, b: Array, *, out: Array) -> Step:
        step = call(np.fmod if self.fmod else np.mod, a, b, out)
        return in_order(call(_check_divisor, b), step) if is_integer(out.dtype) else step


@implements("Pow", since=BROADCASTING_OPSET)
class Pow(Pairwise):
    @in_float32
    def bind(self, base: Array, exponent: Array, *, out: Array, scratch: Scratch) -> Step:
        if is_integer(base.dtype) and is_integer(exponent.dtype):
            return call(_integer_power, base, exponent, out)
        if base.dtype == exponent.dtype:
            return call(np.power, base, exponent, out)
        wide = scratch(out.shape, FLOAT64)
        return in_order(call(np.power, base, exponent, wide, dtype=FLOAT64), copy(wide, out))


def _integer_power(base: Array, exponent: Array, out: Array) -> None:
    negative = exponent < 0
    natural = np.where(negative, exponent & 1, exponent).astype(np.uint64)
    powers = np.power(base.astype(np.uint64), natural)  # modulo 2**64, which is right for any sign
    out[...] = np.where(negative & (np.abs(base) != 1), 0, powers.astype(out.dtype))


@implements(*VARIADIC)
class Variadic(Elementwise):
    def determine_output_shape(self, first: TensorSpec, *others: TensorSpec) -> TensorSpec:
        return self.result(first, *others)

    def symbolic_value(self, *inputs: TensorSpec) -> Array | None:
        function = _ON_SIZES.get(self.op_type)
        if function is None:
            return None
        return _without_overflow(lambda *sizes: functools.reduce(function, sizes), *inputs)

    @in_float32
    def bind(self, first: Array, *others: Array, out: Array, scratch: Scratch) -> Step:
        combine = functools.partial(call, VARIADIC[self.op_type])
        steps, so_far = [], first
        total = scratch.like(out) if len(others) > 1 else out
        for other in others[:-1]:
            steps.append(combine(so_far, other, out=total))
            so_far = total
        steps.append(combine(so_far, others[-1], out=out) if others else copy(first, out))
        if self.op_type == "Mean":
            steps.append(call(np.divide, out, 1 + len(others), out))
        return in_order(*steps)


@implements("Where")
class Where(Elementwise):
    def determine_output_shape(self, mask: TensorSpec, x: TensorSpec, y: TensorSpec) -> TensorSpec:
        if mask.dtype != BOOL:
            raise ShapeError("the condition must be a bool")
        return self.result(x, y, mask)

    def symbolic_value(self, mask: TensorSpec, x: TensorSpec, y: TensorSpec) -> Array | None:
        return _on_sizes(lambda chosen, a, b: a if chosen else b, mask, x, y)

    def bind(self, mask: Array, x: Array, y: Array, *, out: Array, scratch: Scratch) -> Step:
        chosen = scratch.like(out)
        return in_order(copy(y, chosen), call(np.copyto, chosen, x, "no", mask), copy(chosen, out))


@implements("IsNaN")
class IsNaN(Elementwise):
    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        return x.with_dtype(BOOL)

    @in_float32
    def bind(self, x: Array, *, out: Array) -> Step:
        return call(np.isnan, x, out)


@implements("IsInf")
class IsInf(Elementwise):
    detect_negative: bool = True
    detect_positive: bool = True

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        require_floats(x)
        return x.with_dtype(BOOL)

    @in_float32
    def bind(self, x: Array, *, out: Array) -> Step:
        if self.detect_negative != self.detect_positive:
            return call(np.equal, x, np.inf if self.detect_positive else -np.inf, out)
        return call(np.isinf, x, out) if self.detect_positive else copy(False, out)


@implements("BitShift")
class BitShift(Elementwise):
    """NumPy agrees with the standard on shifts that are negative or wider than the type."""

    direction: Literal["LEFT", "RIGHT"]

    def determine_output_shape(self, x: TensorSpec, amount: TensorSpec) -> TensorSpec:
        require_integers(x, "its inputs")
        return self.result(x, amount)

    def bind(self, x: Array, amount: Array, *, out: Array) -> Step:
        return call(np.left_shift if self.direction == "LEFT" else np.right_shift, x, amount, out)
