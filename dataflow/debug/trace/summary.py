"""The range, mean and faults of a value, and values as `dataflow run` prints them."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dataflow.debug.text import BOLD, Page, count_of, printable
from tensor_map.dtypes import STRING, Array, is_float
from tensor_map.sizes.specs import spec_of

_MOST_ELEMENTS, _MOST_ITEMS = 120, 6  # that are printed whole


@dataclass(frozen=True)
class Summary:
    """The range and mean are of the finite numbers, and None where there is none."""

    minimum: float | None = None
    maximum: float | None = None
    mean: float | None = None
    nans: int = 0
    infinities: int = 0

    @property
    def is_finite(self) -> bool:
        return not (self.nans or self.infinities)

    @property
    def faults(self) -> str:
        counts = ((self.nans, "NaN"), (self.infinities, "inf"))
        return ", ".join(f"{count} {word}" for count, word in counts if count)

    def figures(self) -> list[str]:
        return [format_number(one) for one in (self.minimum, self.maximum, self.mean)]


def summarize(value: Any) -> Summary:
    """A sequence or map is taken as all the numbers in it."""
    arrays = [array.ravel() for array in _arrays_in(value) if array.dtype.kind not in "OU"]
    if not arrays:
        return Summary()
    numbers = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
    if numbers.dtype.kind == "c":
        numbers = np.abs(numbers)
    elif numbers.dtype.isbuiltin == 2 or numbers.dtype == bool:
        numbers = numbers.astype(np.float32 if is_float(numbers.dtype) else np.int8)
    finite = np.isfinite(numbers)
    faults = numbers.size - int(np.count_nonzero(finite))
    nans = int(np.count_nonzero(np.isnan(numbers))) if faults else 0
    numbers = numbers[finite] if faults else numbers
    if not numbers.size:
        return Summary(nans=nans, infinities=faults - nans)
    with np.errstate(all="ignore"):
        mean = float(numbers.mean(dtype=np.float64))
    return Summary(numbers.min().item(), numbers.max().item(), mean, nans, faults - nans)


def format_number(number: float | None) -> str:
    if number is None:
        return ""
    return str(number) if isinstance(number, int) and abs(number) < 1e8 else f"{number:.3g}"


def format_values(values: Mapping[str, Any], page: Page) -> str:
    lines = []
    for name, value in values.items():
        summary = summarize(value)
        facts = [str(spec_of(value))]
        if isinstance(value, list):
            facts = [f"sequence of {count_of(len(value), 'item')}"]
        elif summary.mean is not None and np.size(value) > _MOST_ITEMS:
            facts.append("from {} to {}, mean {}".format(*summary.figures()))
        title = f"{page.paint(printable(name), BOLD)}  {'  '.join([*facts, summary.faults])}"
        lines += [title.rstrip(), *(f"  {printable(line)}" for line in _lines(value, page))]
    return "\n".join(lines)


def _lines(value: Any, page: Page) -> Iterator[str]:
    whole = page.width == sys.maxsize
    if isinstance(value, np.ndarray):
        value = value.astype(np.float32) if value.dtype.isbuiltin == 2 else value
        most = sys.maxsize if whole else _MOST_ELEMENTS
        text = np.array2string(value, page.width - 2, precision=5, threshold=most, edgeitems=3)
        yield from filter(None, text.split("\n"))
    elif isinstance(value, list):
        for item in value if whole else value[:_MOST_ITEMS]:
            yield from _lines(item, page)
        if not whole and len(value) > _MOST_ITEMS:
            yield "..."
    elif isinstance(value, dict):
        items = [f"{k!r}: {f'{v:.5g}' if isinstance(v, float) else v}" for k, v in value.items()]
        yield from page._replace(width=page.width - 2).wrap(f"{{{', '.join(items)}}}")
    else:
        yield repr(value)


def _arrays_in(value: Any) -> Iterator[Array]:
    if isinstance(value, list):
        for item in value:
            yield from _arrays_in(item)
    elif isinstance(value, dict):
        yield np.array(list(value.values()))
    elif isinstance(value, np.ndarray) and value.dtype != STRING:
        yield value
