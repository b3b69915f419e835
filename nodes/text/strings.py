"""StringConcat, StringSplit, RegexFullMatch and StringNormalizer."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.axes import require_rank
from nodes.support.steps import call
from nodes.text.patterns import compile_re2
from tensor_map.dtypes import BOOL, INT64, STRING, Array
from tensor_map.errors import ShapeError
from tensor_map.sizes.assumptions import broadcast_shapes, same_size
from tensor_map.sizes.dimensions import size_from_data
from tensor_map.sizes.specs import TensorSpec

MICROSOFT_DOMAIN = "com.microsoft"


def require_strings(*specs: TensorSpec) -> None:
    if any(spec.dtype != STRING for spec in specs):
        raise ShapeError("it needs strings")


def padded_rows(rows: Sequence[list[str]], shape: tuple[int, ...], padding: str) -> Array:
    """A tensor of `shape` and one more axis, along which lie the rows."""
    width = max(map(len, rows), default=0)
    full = [row + [padding] * (width - len(row)) for row in rows]
    return np.array(full, STRING).reshape(*shape, width)


@implements("StringConcat", since=20)
class StringConcat(Node):
    def determine_output_shape(self, x: TensorSpec, y: TensorSpec) -> TensorSpec:
        require_strings(x, y)
        return x.with_shape(broadcast_shapes(x.shape, y.shape))

    def bind(self, x: Array, y: Array, *, out: Array) -> Step:
        return call(np.add, x, y, out)


@implements("StringSplit", since=20)
class StringSplit(Node):
    delimiter: str = ""
    maxsplit: int = -1

    def determine_output_shape(self, x: TensorSpec) -> tuple[TensorSpec, TensorSpec]:
        require_strings(x)
        return x.with_shape((*x.shape, size_from_data() if x.size != 0 else 0)), x.with_dtype(INT64)

    def rows(self, x: Array) -> list[list[str]]:
        """The pieces of each text."""
        if self.delimiter:
            return [text.split(self.delimiter, self.maxsplit) if text else [] for text in x.flat]
        return [text.strip().split(None, self.maxsplit) for text in x.flat]

    def compute(self, x: Array) -> tuple[Array, Array]:
        rows = self.rows(x)
        lengths = np.array(list(map(len, rows)), INT64).reshape(x.shape)
        return padded_rows(rows, x.shape, ""), lengths


@implements("RegexFullMatch", since=20)
class RegexFullMatch(Node):
    pattern: str = ""

    def prepare(self) -> None:
        self.compiled = compile_re2(self.pattern)

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        require_strings(x)
        return x.with_dtype(BOOL)

    def bind(self, x: Array, *, out: Array) -> Step:
        match, flat = self.compiled.fullmatch, out.reshape(-1)

        def step() -> None:
            flat[:] = [match(text.encode()) is not None for text in x.flat]

        return step


@implements("StringNormalizer", since=10)
class StringNormalizer(Node):
    """Case follows Unicode, as in scikit-learn, so no system locale has to be installed."""

    case_change_action: Literal["LOWER", "UPPER", "NONE"] = "NONE"
    is_case_sensitive: bool = False
    locale: str = ""
    stopwords: tuple[str, ...] = ()

    def prepare(self) -> None:
        turkic = re.match(r"(tr|az)(?![a-z])", self.locale)
        lower, upper = (_turkic_lower, _turkic_upper) if turkic else (str.lower, str.upper)
        changes: dict[str, Callable[[str], str]] = {"LOWER": lower, "UPPER": upper, "NONE": str}
        self.change_case = changes[self.case_change_action]
        self.comparable = changes["NONE" if self.is_case_sensitive else "LOWER"]
        self.dropped = frozenset(map(self.comparable, self.stopwords))

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        require_strings(x)
        require_rank(x, "its input", 1, 2)
        if x.rank == 2:
            same_size(x.shape[0], 1, "the number of rows and the one that it takes")
        may_shrink = self.dropped and x.shape[-1] not in (0, 1)
        return x.with_shape((*x.shape[:-1], size_from_data() if may_shrink else x.shape[-1]))

    def rows(self, x: Array) -> list[list[str]]:
        """Its one row, of the texts that are kept."""
        texts = x.ravel().tolist()
        if self.dropped and texts:
            texts = [text for text in texts if self.comparable(text) not in self.dropped] or [""]
        return [list(map(self.change_case, texts))]

    def compute(self, x: Array) -> Array:
        self.determine_output_shape(TensorSpec(x.dtype, x.shape))
        return padded_rows(self.rows(x), x.shape[:-1], "")


@implements("StringNormalizer", domain=MICROSOFT_DOMAIN)
class EarlyStringNormalizer(StringNormalizer):
    """What skl2onnx writes for opset 9."""

    casechangeaction: Literal["LOWER", "UPPER", "NONE"] = "NONE"

    def prepare(self) -> None:
        if self.casechangeaction != "NONE":
            self.case_change_action = self.casechangeaction
        super().prepare()


def _turkic_lower(text: str) -> str:
    return text.replace("I", "\N{LATIN SMALL LETTER DOTLESS I}").replace("İ", "i").lower()


def _turkic_upper(text: str) -> str:
    return text.replace("i", "İ").upper()
