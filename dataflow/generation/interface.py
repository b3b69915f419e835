"""Matches a language model's inputs and outputs by the names that exporters give them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dataflow.generation.padding import takes_padded_mask
from dataflow.graph.graph import Graph
from tensor_map.dtypes import Array
from tensor_map.errors import ModelError
from tensor_map.sizes.dimensions import Size, is_number, round_up
from tensor_map.sizes.specs import TensorSpec

IDS, MASK, LOGITS = "input_ids", "attention_mask", "logits"
_POSITIONS, _BRANCH = "position_ids", "use_cache_branch"
_MASK_UNIT = 64

#: Each other input that can be matched, from the count of tokens seen before a call and after it.
_MAKERS: dict[str, Callable[[int, int], Any]] = {
    MASK: lambda seen, total: np.ones((1, total), np.int64),
    _POSITIONS: lambda seen, total: np.arange(seen, total)[None],
    "cache_position": np.arange,
    _BRANCH: lambda seen, total: np.array([seen > 0]),
    "num_logits_to_keep": lambda seen, total: np.array(1),
}


class DecoderInterface:
    """`carry` maps each present output to its past input; `empty_state` holds those at first.

    A state either grows along one of its `token_axes`, or is among the `fixed_states`, as those of
    convolutions and recurrences are.
    """

    def __init__(self, graph: Graph) -> None:
        if IDS not in graph.inputs or LOGITS not in graph.outputs:
            raise ModelError(
                f"a decoder takes {IDS!r} and gives {LOGITS!r}; "
                f"this model takes {list(graph.inputs)[:5]} and gives {list(graph.outputs)[:5]}"
            )
        self.carry: dict[str, str] = {}
        self._makers = {name: make for name, make in _MAKERS.items() if name in graph.inputs}
        for name in graph.inputs:
            if name != IDS and name not in self._makers:
                self.carry[_present_for(graph, name)] = name
        self.empty_state = {past: _empty(graph, past, new) for new, past in self.carry.items()}
        shapes = {name: state.shape for name, state in self.empty_state.items()}
        self.token_axes = {name: shape.index(0) for name, shape in shapes.items() if 0 in shape}
        self.fixed_states = [name for name in shapes if name not in self.token_axes]
        #: Whether several tokens may follow a state. A merged decoder's arm is traced for one.
        self.reads_on = _BRANCH not in graph.inputs
        positions = graph.inputs.get(_POSITIONS)
        if isinstance(positions, TensorSpec) and positions.rank == 3:
            self._makers[_POSITIONS] = _positions_in_three_sections
        growing = {new: past for new, past in self.carry.items() if past in self.token_axes}
        self._pads_mask = takes_padded_mask(graph, MASK, growing)
        logits = graph.specs.get(LOGITS)
        vocabulary = logits.shape[-1] if isinstance(logits, TensorSpec) and logits.rank else None
        self.vocabulary = vocabulary if isinstance(vocabulary, int) else None

    def feeds(self, ids: list[int], seen: int, capacity: int) -> dict[str, Array]:
        """For the tokens that follow `seen` others."""
        total = seen + len(ids)
        feeds = {name: make(seen, total) for name, make in self._makers.items()}
        if self._pads_mask and seen:  # so that most tokens repeat a shape, which costs the least
            feeds[MASK] = np.zeros((1, min(round_up(total, _MASK_UNIT), capacity)), np.int64)
            feeds[MASK][0, :total] = 1
        return {IDS: np.array([ids]), **feeds}


def _positions_in_three_sections(seen: int, total: int) -> Array:
    """Text has the same position in time, height and width."""
    return np.tile(np.arange(seen, total), (3, 1, 1))


def _present_for(graph: Graph, past: str) -> str:
    for stem in ("past_key_values", "past"):
        if past.startswith(stem) and (name := "present" + past[len(stem) :]) in graph.outputs:
            return name
    raise ModelError(
        f"cannot match input {past!r}: a decoder-only model takes {IDS}, {', '.join(_MAKERS)}, "
        "and past inputs for which it has present outputs"
    )


def _empty(graph: Graph, past: str, present: str) -> Array:
    """One item, with no position. The present may tell a size that the past leaves open."""
    spec, made = graph.inputs[past], graph.specs.get(present)
    if not isinstance(spec, TensorSpec):
        raise ModelError(f"cannot match input {past!r}: its rank is not declared")
    shape: list[Size] = list(spec.shape)
    if isinstance(made, TensorSpec) and made.rank == spec.rank:
        shape = [new if is_number(new) else old for old, new in zip(shape, made.shape, strict=True)]
    open_axes = [axis for axis, size in enumerate(shape) if not is_number(size)]
    if len(open_axes) > 2:
        raise ModelError(f"cannot match input {past!r}, {spec}: which axis counts the tokens?")
    first_sizes = dict(zip(open_axes, (1, 0), strict=False))
    if len(open_axes) == 1 and 1 in shape[:2]:  # the batch is fixed
        first_sizes = {open_axes[0]: 0 if open_axes[0] else 1}
    return np.zeros([int(first_sizes.get(*pair)) for pair in enumerate(shape)], spec.dtype)
