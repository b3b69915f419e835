"""The operators that make rows of text, in two parts like those of `counted.py`.

Between the parts each row is a list, held as one element of a tensor of objects.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from nodes.node import Node, Step
from nodes.support.axes import one_size
from nodes.text.strings import StringNormalizer, StringSplit
from nodes.text.tokenizer import Tokenizer
from tensor_map.dtypes import INT64, STRING, Array
from tensor_map.sizes.specs import TensorSpec

RowMaker: TypeAlias = StringNormalizer | StringSplit | Tokenizer


class TextRows(Node):
    """The rows, their lengths, and the greatest of those."""

    def __init__(self, maker: RowMaker, outputs: Sequence[str]) -> None:
        super().__init__("TextRows", maker.inputs, outputs)
        self.maker = maker.copy()

    def determine_output_shape(self, x: TensorSpec) -> tuple[TensorSpec, ...]:
        self.maker.determine_output_shape(x)  # for its checks
        shape = x.shape[:-1] if isinstance(self.maker, StringNormalizer) else x.shape
        return TensorSpec(STRING, shape), TensorSpec(INT64, shape), TensorSpec(INT64, ())

    def bind(self, x: Array, *, outputs: tuple[Array, Array, Array]) -> Step:
        rows, lengths, width = (one.reshape(-1) for one in outputs)

        def step() -> None:
            made = self.maker.rows(x)
            rows[:] = np.fromiter(made, STRING, len(made))
            lengths[:] = counts = list(map(len, made))
            width[0] = max(counts, default=0)

        return step


class PaddedRows(Node):
    """The rows along a new last axis. None is longer than `width`."""

    padding: str

    def determine_output_shape(self, rows: TensorSpec, width: TensorSpec) -> TensorSpec:
        return rows.with_shape((*rows.shape, one_size(width, "the width")))

    def bind(self, rows: Array, width: Array, *, out: Array) -> Step:
        lines = list(out.reshape(rows.size, out.shape[-1]))

        def step() -> None:
            out.fill(self.padding)
            for line, row in zip(lines, rows.flat, strict=True):
                line[: len(row)] = row

        return step
