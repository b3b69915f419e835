"""What elementwise nodes compute, as hashable formulas that any kernel can emit on its vectors."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from dataflow.native.codegen import elementary, halves, quantization, vector_math
from dataflow.native.codegen.dtypes import FLOATS, INTEGERS, NUMBERS
from dataflow.native.codegen.target import Target
from dataflow.native.codegen.values import Value
from dataflow.native.codegen.vector_math import multiply_add, sigmoid
from nodes.elementwise.arithmetic import Elementwise
from nodes.node import Node
from tensor_map.dtypes import BOOL, FLOAT32, FLOAT64, INT32, DType
from tensor_map.narrow_dtypes import HALVES
from tensor_map.sizes.specs import TensorSpec


class Rule(NamedTuple):
    emit: Callable[..., Value]  # takes the inputs' values, then the settings
    dtypes: frozenset[DType] = FLOATS  # of the inputs
    attributes: tuple[str, ...] = ()
    work: int = 1


class Term(NamedTuple):
    op_type: str
    sources: tuple[int | None, ...]  # positions among the operands, followed by earlier terms
    settings: tuple[Any, ...] = ()


Formula = tuple[Term, ...]


def _gelu(x: Value, approximate: str) -> Value:
    if approximate == "tanh":
        scale = math.sqrt(2 / math.pi)
        curve = vector_math.tanh(x * multiply_add(x * x, 0.044715 * scale, scale))
    else:
        curve = vector_math.erf(x * math.sqrt(0.5))
    return x * multiply_add(curve, 0.5, 0.5)


def _clip(x: Value, low: Value | None, high: Value | None, *fixed: float | None) -> Value:
    x = x if fixed[0] is None else x.at_least(fixed[0])
    x = x if fixed[1] is None else x.at_most(fixed[1])
    x = x if low is None else vector_math.maximum(low, x)
    return x if high is None else vector_math.minimum(high, x)


def _power(x: Value, exponent: Value, known: float | None) -> Value:
    if known in _WHOLE_EXPONENTS:
        return (x**2) ** 2 if known == 4 else x ** int(known)
    if known is not None:
        return x.apply("sqrt") if known == 0.5 else 1 / x
    return elementary.power(x, exponent.astype(x.dtype))


def _known_exponent(exponent: TensorSpec | None) -> float | None:
    """A constant one, if it has a quicker way than logarithms."""
    value = None if exponent is None else exponent.value
    is_special = (
        value is not None and value.size == 1 and value.item() in (-1, 0.5, *_WHOLE_EXPONENTS)
    )
    return value.item() if value is not None and is_special else None


def _shrink(x: Value, bias: float, limit: float) -> Value:
    return (x < -limit).where(x + bias, (x > limit).where(x - bias, 0))


def _divide(a: Value, b: Value) -> Value:
    if a.dtype.kind == "f":
        return a / b
    quotient = _quotient(a, _safe_divisor(b))
    return (b == -1).where(-a, quotient) if a.dtype.kind == "i" else quotient


def _remainder(a: Value, b: Value, has_sign_of_dividend: bool) -> Value:
    if a.dtype.kind == "f":
        rest = elementary.remainder(a, b)
        floored = ((rest < 0) != (b < 0)).where(rest + b, rest)
        zero = rest.apply("copysign", b)
        return rest if has_sign_of_dividend else (rest == 0).where(zero, floored)
    divisor = _safe_divisor(b)
    rest = a - _quotient(a, divisor) * divisor
    if has_sign_of_dividend or a.dtype.kind == "u":
        return rest
    return ((rest != 0) & ((rest ^ b) < 0)).where(rest + b, rest)


def _quotient(a: Value, b: Value) -> Value:
    """No processor divides vectors of integers. A float twice as wide has the same whole part."""
    if a.dtype.itemsize > 2 and a.dtype != INT32:
        return a // b
    real = FLOAT64 if a.dtype == INT32 else FLOAT32
    return (a.astype(real) / b.astype(real)).astype(a.dtype)


def _safe_divisor(b: Value) -> Value:
    """The processor traps on zero, which masked lanes hold, and on the least integer over -1."""
    return ((b == 0) | (b == -1) if b.dtype.kind == "i" else b == 0).where(1, b)


def _shift(x: Value, amount: Value, direction: str) -> Value:
    bits = 8 * x.dtype.itemsize
    is_within = (amount >= 0) & (amount < bits)
    amount = is_within.where(amount, bits - 1)
    if direction == "LEFT":
        return is_within.where(x << amount, 0)
    return x >> amount if x.dtype.kind == "i" else is_within.where(x >> amount, 0)


def _hard_sigmoid(x: Value, alpha: float, beta: float) -> Value:
    return multiply_add(x, alpha, beta).at_least(0).at_most(1)


def _elu(x: Value, alpha: float) -> Value:
    return (x > 0).where(x, vector_math.exp_minus_one(x.at_most(0)) * alpha)


def _celu(x: Value, alpha: float) -> Value:
    below = _elu(x / alpha, 1) if alpha > 0 else vector_math.exp(x / alpha) - 1
    return (x > 0).where(x, below * alpha)


def _softplus(x: Value) -> Value:
    return x.at_least(0) + vector_math.log_of_one_plus_fraction(vector_math.exp(-abs(x)))


def _is_infinite(x: Value, negative: bool, positive: bool) -> Value:
    return (x == -math.inf) & negative | (x == math.inf) & positive


def _applying(name: str, work: int = 1) -> Rule:
    return Rule(lambda x: x.apply(name), work=work)


def _folding(combine: Callable[[Value, Value], Value]) -> Rule:
    return Rule(lambda *values: functools.reduce(combine, values), _ARITHMETIC)


_ARITHMETIC = FLOATS | INTEGERS
_LOGIC = frozenset({BOOL})
_WHOLE_EXPONENTS = (1, 2, 3, 4)

RULES: dict[str, Rule] = {
    "Abs": Rule(abs, _ARITHMETIC),
    "Acos": Rule(elementary.acos, work=36),
    "Acosh": Rule(elementary.acosh, work=40),
    "Add": Rule(operator.add, _ARITHMETIC),
    "And": Rule(operator.and_, _LOGIC),
    "Asin": Rule(elementary.asin, work=36),
    "Asinh": Rule(elementary.asinh, work=44),
    "Atan": Rule(elementary.atan, work=26),
    "Atanh": Rule(elementary.atanh, work=36),
    "BitShift": Rule(_shift, INTEGERS, ("direction",)),
    "BitwiseAnd": Rule(operator.and_, INTEGERS),
    "BitwiseNot": Rule(operator.invert, INTEGERS),
    "BitwiseOr": Rule(operator.or_, INTEGERS),
    "BitwiseXor": Rule(operator.xor, INTEGERS),
    "Cast": Rule(halves.convert, NUMBERS | HALVES, ("dtype",)),
    "Ceil": _applying("ceil"),
    "Celu": Rule(_celu, FLOATS, ("alpha",), 24),
    "Clip": Rule(_clip, _ARITHMETIC, ("min", "max")),
    "Cos": Rule(lambda x: vector_math.sine(x, "cos"), work=24),
    "Cosh": Rule(elementary.cosh, work=22),
    "Dequantize": Rule(quantization.dequantize, NUMBERS, work=2),
    "Div": Rule(_divide, _ARITHMETIC, work=4),
    "Elu": Rule(_elu, FLOATS, ("alpha",), 20),
    "Encode": Rule(quantization.encode, NUMBERS, work=4),
    "Equal": Rule(operator.eq, NUMBERS),
    "Erf": Rule(vector_math.erf, work=16),
    "Exp": Rule(vector_math.exp, work=14),
    "Expm1": Rule(elementary.exp_minus_one_anywhere, work=30),
    "Floor": _applying("floor"),
    "Gelu": Rule(_gelu, FLOATS, ("approximate",), 20),
    "Greater": Rule(operator.gt, _ARITHMETIC),
    "GreaterOrEqual": Rule(operator.ge, _ARITHMETIC),
    "HardSigmoid": Rule(_hard_sigmoid, FLOATS, ("alpha", "beta")),
    "HardSwish": Rule(lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5)),
    "IsInf": Rule(_is_infinite, FLOATS, ("detect_negative", "detect_positive")),
    "IsNaN": Rule(lambda x: x != x),
    "LeakyRelu": Rule(lambda x, alpha: (x < 0).where(x * alpha, x), FLOATS, ("alpha",)),
    "Less": Rule(operator.lt, _ARITHMETIC),
    "LessOrEqual": Rule(operator.le, _ARITHMETIC),
    "Log": Rule(vector_math.log, work=20),
    "Log1p": Rule(vector_math.log_of_one_plus, work=28),
    "Max": _folding(vector_math.maximum),
    "Mean": Rule(lambda *values: functools.reduce(operator.add, values) / len(values)),
    "Min": _folding(vector_math.minimum),
    "Mish": Rule(lambda x: x * vector_math.tanh(_softplus(x)), work=50),
    "Mod": Rule(_remainder, _ARITHMETIC, ("fmod",), 8),
    "Mul": Rule(operator.mul, _ARITHMETIC),
    "MultiplyAdd": Rule(multiply_add),
    "Neg": Rule(operator.neg, _ARITHMETIC),
    "Not": Rule(operator.invert, _LOGIC),
    "Or": Rule(operator.or_, _LOGIC),
    "PRelu": Rule(lambda x, slope: (x < 0).where(x * slope, x), _ARITHMETIC),
    "Pow": Rule(_power, NUMBERS, work=4),
    "Quantize": Rule(quantization.quantize, NUMBERS, work=8),
    "Reciprocal": Rule(lambda x: 1 / x, work=4),
    "Relu": Rule(lambda x: x.at_least(0), _ARITHMETIC),
    "Round": _applying("rint"),
    "RoundSteps": Rule(quantization.round_steps, NUMBERS, work=4),
    "Selu": Rule(lambda x, alpha, gamma: _elu(x, alpha) * gamma, FLOATS, ("alpha", "gamma"), 20),
    "Shrink": Rule(_shrink, FLOATS, ("bias", "lambd")),
    "Sigmoid": Rule(sigmoid, work=18),
    "Sign": Rule(lambda x: (x > 0).where(1, (x < 0).where(-1, x)), _ARITHMETIC),
    "Sin": Rule(vector_math.sine, work=24),
    "Sinh": Rule(elementary.sinh, work=32),
    "Softplus": Rule(_softplus, work=36),
    "Softsign": Rule(lambda x: x / (abs(x) + 1), work=4),
    "Sqrt": _applying("sqrt", 4),
    "Sub": Rule(operator.sub, _ARITHMETIC),
    "Sum": _folding(operator.add),
    "Swish": Rule(lambda x, alpha: x * sigmoid(x * alpha), FLOATS, ("alpha",), 20),
    "Tan": Rule(elementary.tan, work=50),
    "Tanh": Rule(vector_math.tanh, work=14),
    "Where": Rule(Value.where, NUMBERS),
    "Xor": Rule(operator.xor, _LOGIC),
}
MOST_OPERANDS = 32
_WORK_OF_POWER = 100


def may_divide_by_zero(node: Node, inputs: Sequence[TensorSpec | None]) -> bool:
    """A formula cannot fail, so such a node is in none: its lowering checks the divisor first."""
    divisor = inputs[1] if node.op_type in ("Div", "Mod") and len(inputs) == 2 else None
    if divisor is None or divisor.dtype not in INTEGERS:
        return False
    return divisor.value is None or not divisor.value.all()


def has_rule(node: Node, inputs: Sequence[TensorSpec | None], output: TensorSpec) -> bool:
    rule = RULES.get(node.op_type)
    return (
        rule is not None
        and not may_divide_by_zero(node, inputs)
        and isinstance(node, Elementwise)
        and not node.domain
        and len(inputs) <= MOST_OPERANDS
        and output.dtype in (NUMBERS | HALVES if node.op_type == "Cast" else NUMBERS)
        and (node.op_type != "Pow" or output.dtype in FLOATS or _is_whole_power(inputs[1]))
        and all(spec is None or spec.dtype in rule.dtypes for spec in inputs)
    )


def _is_whole_power(exponent: TensorSpec | None) -> bool:
    is_integer = exponent is not None and exponent.dtype in INTEGERS
    return is_integer and _known_exponent(exponent) in _WHOLE_EXPONENTS


def settings_of(node: Node) -> tuple[Any, ...]:
    return tuple(getattr(node, name) for name in RULES[node.op_type].attributes)


def formula_of(
    nodes: Sequence[Node], operands: Sequence[str], specs: Mapping[str, Any]
) -> Formula | None:
    """What a run of nodes computes from the named operands; None if a node has no rule."""
    positions = {name: position for position, name in enumerate(operands)}
    terms: list[Term] = []
    for node in nodes:
        inputs = [specs[name] if name else None for name in node.inputs]
        if not has_rule(node, inputs, specs[node.outputs[0]]):
            return None
        sources = [positions[name] if name else None for name in node.inputs]
        settings = settings_of(node)
        if node.op_type == "Clip":
            sources += [None] * (3 - len(sources))
        elif node.op_type == "Pow":
            settings = (_known_exponent(inputs[1]),)
        positions[node.outputs[0]] = len(operands) + len(terms)
        terms.append(Term(node.op_type, tuple(sources), settings))
    return tuple(terms)


def emit_formula(formula: Formula, operands: Sequence[Value]) -> Value:
    return _emit_terms(formula, operands)[-1] if formula else operands[0]


def emit_on_several(target: Target, formula: Formula, operands: Sequence[Value]) -> Value:
    """For operands of several vectors, or scalars. Codes that it ends in are packed together."""
    if not ends_in_codes(formula):
        return emit_formula(formula, operands)
    values = _emit_terms(formula[:-1], operands)
    x, *scale, zero_point = (values[source or 0] for source in formula[-1].sources)
    return quantization.encode_vectors(target, x / scale[0] if scale else x, zero_point)


def ends_in_codes(formula: Formula) -> bool:
    return bool(formula) and formula[-1].op_type in ("Encode", "Quantize")


def _emit_terms(formula: Formula, operands: Sequence[Value]) -> list[Value]:
    values = list(operands)
    for op_type, sources, settings in formula:
        inputs = [None if source is None else values[source] for source in sources]
        values.append(RULES[op_type].emit(*inputs, *settings))
    return values


def work_of(formula: Formula) -> int:
    """For each element."""
    return 4 + sum(map(_work_of_term, formula))


def _work_of_term(term: Term) -> int:
    is_general_power = term.op_type == "Pow" and term.settings == (None,)
    return _WORK_OF_POWER if is_general_power else RULES[term.op_type].work
