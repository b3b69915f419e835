"""onnxruntime's Tokenizer, which skl2onnx writes for scikit-learn's text vectorisers."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nodes.node import Node
from nodes.registry import implements
from nodes.support.axes import require_rank
from nodes.text.patterns import CharacterRuns, Matches, Pieces
from nodes.text.strings import MICROSOFT_DOMAIN, padded_rows, require_strings
from tensor_map.dtypes import Array
from tensor_map.errors import ModelError
from tensor_map.sizes.dimensions import size_from_data
from tensor_map.sizes.specs import TensorSpec

_START_OF_TEXT, _END_OF_TEXT = "\x02", "\x03"


@implements("Tokenizer", domain=MICROSOFT_DOMAIN)
class Tokenizer(Node):
    mark: bool
    mincharnum: int
    pad_value: str
    separators: tuple[str, ...] = ()
    tokenexp: str = ""

    def prepare(self) -> None:
        if bool(self.separators) == bool(self.tokenexp):
            raise ModelError("it needs exactly one of separators and tokenexp")
        if self.mincharnum < 1:
            raise ModelError("mincharnum must be positive")
        self.tokens: Callable[[str], list[str]]
        if self.tokenexp == "." or self.separators == ("",):
            if self.mincharnum > 1:
                raise ModelError("mincharnum must be 1 where each character is a token")
            self.tokens = list
        elif self.tokenexp:
            self.tokens = Matches(self.tokenexp, self.mincharnum)
        else:
            self.tokens = Pieces(self.separators, self.mincharnum)

    def character_runs(self) -> CharacterRuns | None:
        """None if its tokens have no such simple form."""
        if isinstance(self.tokens, Matches | Pieces):
            return self.tokens.character_runs()
        return CharacterRuns(np.ones(1, bool), longest=1)

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        require_strings(x)
        require_rank(x, "its input", 1, 2)
        return x.with_shape((*x.shape, size_from_data() if x.size != 0 else 0))

    def rows(self, x: Array) -> list[list[str]]:
        """The tokens of each text."""
        rows = list(map(self.tokens, x.flat))
        if self.mark and any(rows):
            rows = [[_START_OF_TEXT, *row, _END_OF_TEXT] for row in rows]
        return rows

    def compute(self, x: Array) -> Array:
        return padded_rows(self.rows(x), x.shape, self.pad_value)
