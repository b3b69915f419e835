"""What a model declares of its inputs, for native code to check and convert feeds by."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from dataflow.machine import kinds
from dataflow.machine.symbols import kernel_address
from dataflow.machine.words import FeedWord
from tensor_map.dtypes import INT64, STRING
from tensor_map.memory.allocation import address_of
from tensor_map.sizes.specs import MapSpec, Spec, TensorSpec, UnknownSpec

PYTHON_TYPES = (list, tuple, float, int, bool, str)
_MOST_CONVERTERS = 6  # for an input; each is tried in turn


class FeedTable:
    """All of an executor's workspaces share it."""

    def __init__(self, inputs: Mapping[str, Spec]) -> None:
        self.inputs = dict(inputs)
        self.words = np.zeros((len(inputs), FeedWord.LENGTH), INT64)
        self._converters = np.zeros((len(inputs), _MOST_CONVERTERS + 1, 2), INT64)
        #: For each input, the symbol of the converter for each type of value; None if it has none.
        self.converters: list[dict[type, str | None]] = [{} for _ in inputs]
        self._shapes = []
        for position, (name, spec) in enumerate(self.inputs.items()):
            words = self.words[position]
            words[FeedWord.NAME], words[FeedWord.RANK] = id(name), -1
            words[FeedWord.CONVERTERS] = address_of(self._converters[position])
            if isinstance(spec, TensorSpec | UnknownSpec) and spec.dtype is not None:
                words[FeedWord.KIND] = kinds.word_for(spec.dtype)
                words[FeedWord.DTYPE] = id(kinds.usual(spec.dtype))
                words[FeedWord.IS_TEXT] = spec.dtype == STRING
            if isinstance(spec, MapSpec):
                words[FeedWord.KIND] = kinds.word_for(MapSpec())  # as `spec_of` has any dict
            if isinstance(spec, TensorSpec):
                sizes = [size if type(size) is int else -1 for size in spec.shape]
                self._shapes.append(np.array(sizes, INT64))
                words[FeedWord.RANK], words[FeedWord.SHAPE] = (
                    spec.rank,
                    address_of(self._shapes[-1]),
                )

    def is_new(self, position: int, taken: type) -> bool:
        """Whether it may have a converter, there is room for one, and none has been sought."""
        known, is_plain = (
            self.converters[position],
            taken in (*PYTHON_TYPES, dict) or issubclass(taken, np.generic),
        )
        return is_plain and taken not in known and len(known) < _MOST_CONVERTERS

    def add_converter(self, position: int, taken: type, symbol: str | None) -> None:
        """`taken` is the type of a Python value, or the scalar type of an array.

        A pair's place follows from its type's in the dict, so racing threads write the same words.
        """
        known = self.converters[position]
        symbol = known.setdefault(taken, symbol)
        natively = [one for one, found in known.copy().items() if found is not None]
        if symbol is not None and (index := natively.index(taken)) < _MOST_CONVERTERS:
            self._converters[position, index, 1] = id(taken)
            self._converters[position, index, 0] = kernel_address(symbol)
