"""Turns a column's cells into an input's element type, or names the cell that does not fit."""

from __future__ import annotations

import json
import math
import numbers
import re
import reprlib
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np

from dataflow.feeds import convert_feeds
from dataflow.scoring.rows import ABSENT, Rows, as_cells
from tensor_map.dtypes import FLOAT64, STRING, Array, DType, dtype_name, is_float
from tensor_map.errors import FeedError
from tensor_map.sizes.specs import UnknownSpec

_MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"})
_TRUTHS = {"true": 1, "false": 0}
_NUMBER = re.compile(r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,4})?|inf|infinity)", re.ASCII)
_NOT_IN_PLAIN_NUMBERS = re.compile(r"[^0-9.eE+\- ]")
_GROUPED = re.compile(r"[+-]?\d{1,3}(?:[,.\s'’]\d{3})+(?:[.,]\d+)?")
_WITH_COMMA = re.compile(r"[+-]?\d*,\d+(?:e[+-]?\d+)?")
_WITH_UNIT = re.compile(r"[(+\-$€£¥\s]*\d[\d.,\s]*[)%$€£¥\s]*")


class _CellError(Exception):
    """Says what is wrong with a cell. The caller knows where that is."""


def converted(rows: Rows, column: str, dtype: DType) -> Array:
    """One element for each row."""
    cells = rows.column(column)
    with suppress(_CellError):
        return _converted(cells, dtype, rows.decimal_comma)
    for row in range(len(cells)):  # only to find the one at fault
        try:
            _converted(cells[row : row + 1], dtype, rows.decimal_comma)
        except _CellError as error:
            raise rows.fault(row, column, str(error)) from None
    raise AssertionError("cells that convert one at a time convert together")


def converted_lists(rows: Rows, column: str, dtype: DType) -> list[Array]:
    """An array for each row, from cells that hold lists. In text, a list is spelled as JSON."""
    arrays = []
    for row, cell in enumerate(rows.column(column)):
        try:
            items = _items(cell)
            arrays.append(_converted(items.ravel(), dtype, False).reshape(items.shape))
        except _CellError as error:
            raise rows.fault(row, column, str(error)) from None
    return arrays


def is_list(cell: Any) -> bool:
    if isinstance(cell, str):
        return cell.lstrip().startswith("[")
    return isinstance(cell, list | tuple | np.ndarray)


def is_missing(cell: Any) -> bool:
    if isinstance(cell, str):
        return cell.strip().casefold() in _MISSING
    if isinstance(cell, float | np.floating):
        return math.isnan(cell)
    return cell is None or type(cell).__name__ == "NAType"  # pandas', which need not be installed


def looks_like_number(cell: Any) -> bool:
    """Whether its writer meant a number, even in a spelling that is refused."""
    if not isinstance(cell, str):
        return isinstance(cell, numbers.Real | Decimal | np.bool_)
    text = _tidied(cell)
    forms = (_NUMBER, _GROUPED, _WITH_COMMA, _WITH_UNIT)
    return text in _TRUTHS or any(form.fullmatch(text) for form in forms)


def is_numeric(cells: Array) -> bool:
    """One number is enough: a column with a slip in it must be refused, not passed over."""
    if cells.dtype.kind in "mM" or cells.ndim > 1:
        return False
    is_blank = True
    for cell in cells:
        if cell is not ABSENT and not is_missing(cell):
            if looks_like_number(cell):
                return True
            is_blank = False
    return is_blank


def _items(cell: Any) -> Array:
    if not is_list(cell):
        raise _CellError(f"expected a list, got {reprlib.repr(cell)}")
    if isinstance(cell, np.ndarray):
        return cell
    try:
        return np.array(json.loads(cell) if isinstance(cell, str) else cell, STRING)
    except (ValueError, RecursionError):
        raise _CellError(f"expected a list such as [1, 2], got {reprlib.repr(cell)}") from None


def _converted(cells: Array, dtype: DType, decimal_comma: bool) -> Array:
    if cells.ndim > 1:
        raise _CellError("expected one value, got a list")
    if dtype == STRING:
        cells = as_cells([_text(cell) for cell in cells])
    elif cells.dtype.kind in "OUT":
        cells = _numbers(cells.tolist(), dtype, decimal_comma)
    try:
        (array,) = convert_feeds({"": UnknownSpec(dtype)}, {"": cells})
    except FeedError as error:
        got = str(error).partition(", got ")[2]
        raise _CellError(f"expected {dtype_name(dtype)}, got {got}") from None
    return np.asarray(array)


def _text(cell: Any) -> Any:
    if cell is ABSENT:
        raise _CellError("the row has no such key")
    if isinstance(cell, numbers.Integral | np.bool_):  # such as a postcode, which has one spelling
        return str(cell)
    return math.nan if type(cell).__name__ == "NAType" else cell


def _numbers(cells: list[Any], dtype: DType, decimal_comma: bool) -> Array:
    if is_float(dtype) and not decimal_comma:
        with suppress(TypeError, ValueError, OverflowError):  # the commonest, so made quick
            kinds = set(map(type, cells))
            if kinds <= {float, int} or not _NOT_IN_PLAIN_NUMBERS.search("".join(cells)):
                plain = np.array(list(map(float, cells)), FLOAT64)
                if not np.isinf(plain).any():
                    return plain
    return as_cells([_number(cell, dtype, decimal_comma) for cell in cells])


def _number(cell: Any, dtype: DType, decimal_comma: bool) -> Any:
    """Text becomes a Decimal, which keeps every digit of a large integer."""
    if cell is ABSENT:
        raise _CellError("the row has no such key")
    if is_missing(cell):
        if not is_float(dtype):
            raise _CellError(f"the value is missing, and {dtype_name(dtype)} has no NaN")
        return math.nan
    if not isinstance(cell, str):
        return cell
    text = _tidied(cell)
    if text in _TRUTHS:
        return _TRUTHS[text]
    if decimal_comma and "." in text:
        raise _CellError(f"{reprlib.repr(cell)} has a point, though --decimal-comma is given")
    plain = text.replace(",", ".") if decimal_comma else text
    if not _NUMBER.fullmatch(plain):
        raise _CellError(_why_no_number(cell))
    number = Decimal(plain)
    if number.is_finite() and math.isinf(number):
        raise _CellError(f"{reprlib.repr(cell)} is more than {dtype_name(dtype)} can hold")
    return number


def _why_no_number(cell: str) -> str:
    text, shown = _tidied(cell), reprlib.repr(cell)
    advice = "for a decimal comma, give --decimal-comma"
    if _WITH_COMMA.fullmatch(text) and _GROUPED.fullmatch(text):
        return f"{shown} has a decimal comma or a thousands separator: {advice}"
    if _WITH_COMMA.fullmatch(text):
        return f"{shown} has a decimal comma: write a point, or give --decimal-comma"
    if _GROUPED.fullmatch(text):
        return f"{shown} has a thousands separator: save the numbers without one"
    if _WITH_UNIT.fullmatch(text):
        return f"{shown} has a sign for a currency, a percentage or the like: save plain numbers"
    return f"expected a number, got {shown}"


def _tidied(text: str) -> str:
    return text.strip().casefold().replace("\N{MINUS SIGN}", "-")
