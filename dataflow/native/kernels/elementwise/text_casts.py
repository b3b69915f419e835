"""Cast between text and numbers, as `nodes/elementwise/conversion.py` has it."""

from __future__ import annotations

import math

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import NUMBERS
from dataflow.native.codegen.parameters import AnyIn, AnyOut, Int
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.declining import require_dtype
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import python_kernel
from dataflow.native.kernels.objects import (
    ObjectsIn,
    ObjectsOut,
    as_objects,
    call_with_floats,
    fail_if_raised,
    new_reference,
    object_at,
    put_object,
    release_objects,
)
from nodes.elementwise.conversion import SIGNIFICANT_DIGITS, SPECIAL_TEXT
from tensor_map.dtypes import BOOL, FLOAT64, INT32, INT64, STRING, UINT8
from tensor_map.memory.entries import Entry

_UNSIGNED = np.dtype(np.uint64)
_LONGEST_INTEGER = 21  # characters, with room for a sign
_EXACT_DIGITS = 15  # any so many are an exact float64
_SPECIALS = as_objects(*(SPECIAL_TEXT[name] for name in ("nan", "inf", "-inf")))


def _text_of_integer(k: Builder, number: Value) -> Value:
    """Python's own `str` looks for signals."""
    digits, first = k.local(UINT8, _LONGEST_INTEGER), k.variable(_LONGEST_INTEGER)
    wide = number.astype(_UNSIGNED)
    rest = k.variable((number < 0).where(-wide, wide))
    with k.while_(lambda: (rest.value != 0) | (first.value == _LONGEST_INTEGER)):
        first.value -= 1
        digits[first.value] = (rest.value % 10 + ord("0")).astype(UINT8)
        rest.value //= 10
    digits[first.value - 1] = ord("-")
    start = first.value - (number < 0).astype(INT64)
    return k.call_python("PyUnicode_FromStringAndSize", digits + start, _LONGEST_INTEGER - start)


def _text_of_float(k: Builder, number: Value, specials: Pointer) -> Value:
    text = k.variable(0)
    for is_finite in k.either(abs(number) < math.inf):
        if is_finite:
            form = (ord("g"), SIGNIFICANT_DIGITS, 0, 0)
            characters = call_with_floats(k, "PyOS_double_to_string", number, *form)
            fail_if_raised(k, characters == 0)
            text.value = k.call_python("PyUnicode_FromString", characters)
            k.call_python("PyMem_Free", characters)
        else:
            which = (number > 0).where(1, (number < 0).where(2, 0))
            text.value = new_reference(k, object_at(specials, which))
    return text.value


@python_kernel
def format_numbers(k: Builder, x: AnyIn, out: ObjectsOut, count: Int, specials: ObjectsIn) -> None:
    """`specials` are the texts of NaN, infinity and its negative."""
    with k.loop(count) as index:
        number = x[index]
        is_float = x.dtype.kind == "f"
        text = _text_of_float(k, number, specials) if is_float else _text_of_integer(k, number)
        put_object(k, out, index, text)


def _short_decimal(k: Builder, characters: Pointer, length: Value) -> tuple[Value, Value]:
    """Whether the text is a few digits with at most a minus and a point, and if so its number.

    The digits and the power of ten are then exact floats, so their quotient is rightly rounded.
    """
    is_negative = characters[0] == ord("-")
    whole, scale = (k.variable(k.constant(first, FLOAT64)) for first in (0, 1))
    digits, points, first = k.variable(0), k.variable(0), is_negative.astype(INT64)
    with k.loop(first, length.at_most(_EXACT_DIGITS)) as position:
        digit = characters[position] - ord("0")
        with k.when(digit < 10):
            whole.value = whole.value * 10 + digit.astype(FLOAT64)
            scale.value = (points.value > 0).where(scale.value * 10, scale.value)
            digits.value += 1
        points.value += (characters[position] == ord(".")).astype(INT64)
    is_short = (first + digits.value + points.value.at_most(1) == length) & (digits.value > 0)
    return is_short, is_negative.where(-whole.value, whole.value) / scale.value


def _float_in(k: Builder, text: Value) -> Value:
    length = k.local(INT64, 1)
    characters = k.call_python("PyUnicode_AsUTF8AndSize", text, length)
    fail_if_raised(k, characters == 0)
    is_short, short = _short_decimal(k, Pointer.at(characters, UINT8), length[0])
    number = k.variable(short)
    with k.when(~is_short):
        parsed = k.call_python("PyFloat_FromString", text)
        fail_if_raised(k, parsed == 0)
        number.value = call_with_floats(k, "PyFloat_AsDouble", parsed, gives=FLOAT64)
        release_objects(k, parsed)
    return number.value


def _integer_in(k: Builder, text: Value) -> Value:
    """Its low 64 bits. Every integer's text is a float's too, and a small one's is exact."""
    near = _float_in(k, text)
    number, overflow = k.variable(near.astype(INT64)), k.local(INT32, 1)
    with k.when(~(abs(near) < 2.0**53)):
        whole = k.variable(k.call_python("PyNumber_Long", text))
        with k.when(whole.value == 0):
            k.call_python("PyErr_Clear")
            whole.value = call_with_floats(k, "PyLong_FromDouble", near)
        fail_if_raised(k, whole.value == 0)
        number.value = k.call_python("PyLong_AsLongLongAndOverflow", whole.value, overflow)
        with k.when(overflow[0] != 0):
            number.value = k.call_python("PyLong_AsUnsignedLongLong", whole.value)
        release_objects(k, whole.value)
        fail_if_raised(k, k.call_python("PyErr_Occurred") != 0)
    return number.value


@python_kernel
def parse_numbers(k: Builder, x: ObjectsIn, out: AnyOut, count: Int) -> None:
    parse = _integer_in if out.dtype.kind in "iu" else _float_in
    with k.loop(count) as index:
        out[index] = parse(k, object_at(x, index)).astype(out.dtype)


def text_cast_call(x: Entry, out: Entry) -> Call:
    """One of the two holds text."""
    require_dtype(out if x.dtype == STRING else x, NUMBERS | {BOOL})
    if x.dtype == STRING:
        return parse_numbers(x=x, out=out, count=x.size)
    return format_numbers(x=x, out=out, count=x.size, specials=_SPECIALS)
