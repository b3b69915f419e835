"""TfIdfVectorizer."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.axes import require_integers, require_rank
from nodes.support.steps import call, in_order
from nodes.text.strings import require_strings
from tensor_map.dtypes import FLOAT32, INT64, Array
from tensor_map.errors import ModelError
from tensor_map.sizes.specs import TensorSpec


@implements("TfIdfVectorizer", since=9)
class TfIdfVectorizer(Node):
    max_gram_length: int
    max_skip_count: int
    min_gram_length: int
    mode: Literal["TF", "IDF", "TFIDF"]
    ngram_counts: tuple[int, ...]
    ngram_indexes: Array
    pool_int64s: Array | None = None
    pool_strings: Array | None = None
    weights: Array | None = None

    def prepare(self) -> None:
        given = (self.pool_strings, self.pool_int64s)
        pools = [pool for pool in given if pool is not None and pool.size]
        if len(pools) != 1:
            raise ModelError("it needs exactly one of pool_strings and pool_int64s")
        if not 1 <= self.min_gram_length <= self.max_gram_length or self.max_skip_count < 0:
            raise ModelError("its n-gram lengths or its skip count are out of range")
        columns = self.ngram_indexes.astype(INT64)
        if not columns.size or columns.min() < 0:
            raise ModelError("ngram_indexes must not be empty or negative")
        self.takes_strings = pools[0] is self.pool_strings
        self.width = int(columns.max()) + 1
        make_table = _dictionary if self.takes_strings else _sorted_table
        #: For each length that is counted, its n-grams, one a row, and their output columns.
        self.grams = {
            grams.shape[1]: (grams, their_columns)
            for grams, their_columns in self._groups(pools[0], columns)
            if len(grams) and self.min_gram_length <= grams.shape[1] <= self.max_gram_length
        }
        self.tables: dict[int, Any] = {
            length: make_table(*group) for length, group in self.grams.items()
        }
        self.scaling = self._scaling(columns)

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        require_rank(x, "its input", 1, 2)
        if self.takes_strings:
            require_strings(x)
        else:
            require_integers(x, "its input")
        return TensorSpec(FLOAT32, (*x.shape[:-1], self.width))

    def bind(self, x: Array, *, out: Array) -> Step:
        rows, counts = np.atleast_2d(x, out)
        if self.takes_strings:
            return self.bind_rows(rows.tolist, counts)
        return in_order(call(self._count_integers, rows, counts), *self._weighing(counts))

    def bind_rows(self, read_rows: Callable[[], Any], out: Array) -> Step:
        """A step that fills each row of `out` from a list of words that `read_rows` gives."""
        cells: Any = out.reshape(-1).data  # several times quicker to index than an array
        starts, clear = range(0, out.size, self.width), out.fill
        lookups = [(length, table.get) for length, table in self.tables.items()]
        widest = self.max_skip_count + 1

        def count() -> None:
            clear(0)
            for start, words in zip(starts, read_rows()):  # noqa: B905 (a keyword slows zip)
                for length, look_up in lookups:
                    if length == 1:
                        grams = words
                    elif length == 2 and widest == 1:
                        grams = itertools.pairwise(words)
                    else:
                        grams = _grams(words, length, widest)
                    for column in map(look_up, grams):
                        if column is not None:
                            cells[start + column] += 1.0

        return in_order(count, *self._weighing(out))

    def factors(self) -> Array:
        """The weight of each output column."""
        factors = np.ones(self.width, FLOAT32)
        if self.scaling is not None:
            columns, weights = self.scaling
            factors[columns] = weights
        return factors

    def _count_integers(self, rows: Array, out: Array) -> None:
        out.fill(0)
        for length, (known, columns) in self.tables.items():
            for stride in _strides(rows.shape[1], length, self.max_skip_count + 1):
                windows = sliding_window_view(rows, (length - 1) * stride + 1, axis=1)
                keys = _as_keys(windows[..., ::stride])
                places = np.searchsorted(known, keys).clip(max=len(known) - 1)
                found = known[places] == keys
                np.add.at(out, (found.nonzero()[0], columns[places[found]]), 1)

    def _weighing(self, out: Array) -> list[Step]:
        steps = [call(np.minimum, out, 1, out=out)] if self.mode == "IDF" else []
        if self.scaling is not None:
            steps.append(call(np.multiply, out, self.factors(), out))
        return steps

    def _groups(self, pool: Array, columns: Array) -> Iterator[tuple[Array, Array]]:
        """The n-grams of each length, one a row, with their columns."""
        taken = 0
        bounds = itertools.pairwise([*self.ngram_counts, len(pool)])
        for length, (start, end) in enumerate(bounds, 1):
            if not 0 <= start <= end <= len(pool) or (end - start) % length:
                raise ModelError(f"ngram_counts does not cut the pool into whole {length}-grams")
            grams = pool[start:end].reshape(-1, length)
            if taken + len(grams) > len(columns):
                raise ModelError("the pool has more n-grams than ngram_indexes has entries")
            yield grams, columns[taken : taken + len(grams)]
            taken += len(grams)

    def _scaling(self, columns: Array) -> tuple[Array, Array] | None:
        if self.mode == "TF" or self.weights is None or not self.weights.size:
            return None
        if len(self.weights) != len(columns):
            raise ModelError("weights and ngram_indexes differ in length")
        pairs = set(zip(columns.tolist(), self.weights.tolist(), strict=True))
        if len(pairs) != len(np.unique(columns)):
            raise ModelError("n-grams that share an output column differ in weight")
        return columns, self.weights


def _strides(count: int, length: int, widest: int) -> range:
    """The distances between an n-gram's words at which it fits into `count` words."""
    fitting = min(count, 1) if length == 1 else (count - 1) // (length - 1)
    return range(1, min(widest, fitting) + 1)


def _grams(words: list[str], length: int, widest: int) -> Iterator[tuple[str, ...]]:
    return itertools.chain.from_iterable(
        zip(*(words[position * stride :] for position in range(length)), strict=False)
        for stride in _strides(len(words), length, widest)
    )


def _dictionary(grams: Array, columns: Array) -> dict[Any, int]:
    keys = grams[:, 0].tolist() if grams.shape[1] == 1 else map(tuple, grams.tolist())
    table = dict(zip(keys, columns.tolist(), strict=True))
    _require_distinct(len(table), grams)
    return table


def _sorted_table(grams: Array, columns: Array) -> tuple[Array, Array]:
    keys, first = np.unique(_as_keys(grams), return_index=True)
    _require_distinct(len(keys), grams)
    return keys, columns[first]


def _as_keys(grams: Array) -> Array:
    """Each run of integers on the last axis as one opaque element that can be sorted."""
    return np.ascontiguousarray(grams, INT64).view(f"V{8 * grams.shape[-1]}")[..., 0]


def _require_distinct(count: int, grams: Array) -> None:
    if count != len(grams):
        raise ModelError(f"the pool holds a {grams.shape[1]}-gram twice")
