"""Scaled dot-product attention: Attention and FlexAttention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from nodes.elementwise.arithmetic import require_floats
from nodes.nn.weighted_values import leave_out_hidden_values
from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.axes import require_integers, require_rank
from nodes.support.partial_specs import require_shape
from nodes.support.steps import call, copy, in_float32, in_order
from nodes.support.subgraphs import Subgraph, SubgraphNode
from tensor_map.dtypes import BOOL, FLOAT32, FLOAT64, INT64, Array, DType, dtype_from_code
from tensor_map.errors import ExecutionError, ModelError, ShapeError
from tensor_map.memory.mapping import read
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.dimensions import Shape, Size, is_number
from tensor_map.sizes.specs import Spec, TensorSpec, UnknownSpec, spec_of


@implements("Attention", since=23)
class Attention(Node):
    """Inside, every tensor has the axes [batch, head, position, feature].

    A key that is padding, or out of a query's reach, is no part of that query's result, and nor is
    its value. One that the mask rules out has a weight of zero.
    """

    is_causal: bool = False
    kv_num_heads: int | None = None
    q_num_heads: int | None = None
    left_window_size: int = -1
    right_window_size: int = -1
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0
    scale: float | None = None
    softcap: float = 0.0
    softmax_precision: Literal[1, 10, 11, 16] | None = None

    def prepare(self) -> None:
        if min(self.left_window_size, self.right_window_size) < -1:
            raise ModelError("a window's size must be -1 or more")
        past_key, past_value, lengths = (*self.inputs, "", "", "", "")[4:7]
        if bool(past_key) != bool(past_value):
            raise ModelError("past_key and past_value must be given together")
        if past_key and lengths:
            raise ModelError("nonpad_kv_seqlen cannot be given with past_key")

    def determine_output_shape(
        self,
        q: TensorSpec,
        k: TensorSpec,
        v: TensorSpec,
        mask: TensorSpec | None = None,
        past_key: TensorSpec | None = None,
        past_value: TensorSpec | None = None,
        lengths: TensorSpec | None = None,
    ) -> tuple[TensorSpec, ...]:
        require_rank(q, "Q", 3, 4)
        require_rank(k, "K", q.rank)
        require_rank(v, "V", q.rank)
        keys, values = (_by_head(one, self.kv_num_heads, "kv_num_heads") for one in (k, v))
        batch, heads, queries, total = _scores_shape(
            _by_head(q, self.q_num_heads, "q_num_heads"), keys, values
        )
        if past_key is not None:
            require_rank(past_key, "past_key", 4)
            total += past_key.shape[2]
            for past, new, name in ((past_key, keys, "key"), (past_value, values, "value")):
                shape = (*new.shape[:2], past_key.shape[2], new.shape[3])
                require_shape(past, f"past_{name}", shape)
        if mask is not None:
            self.check_mask(mask.shape, (batch, heads, queries, total))
        if lengths is not None:
            require_shape(lengths, "nonpad_kv_seqlen", (batch,))
            require_integers(lengths, "nonpad_kv_seqlen")
        size = values.shape[3]
        y = (batch, heads, queries, size) if q.rank == 4 else (batch, queries, heads * size)
        present = [one.with_shape((*one.shape[:2], total, one.shape[3])) for one in (keys, values)]
        return (q.with_shape(y), *present, q.with_shape((batch, heads, queries, total)))

    def check_mask(self, mask: Shape, scores: Shape) -> None:
        """The last axis may be short. Symbolic sizes are left to the plan."""

        def are_known(*sizes: Size) -> bool:
            return all(is_number(size) for size in sizes)

        pairs = list(zip(mask[::-1], scores[::-1], strict=False))
        too_long = any(are_known(size, full) and size > max(full, 1) for size, full in pairs[:1])
        unequal = any(are_known(size, full) and size not in (1, full) for size, full in pairs[1:])
        if len(mask) > 4 or too_long or unequal:
            raise ShapeError(f"a mask of shape {list(mask)} does not fit scores of {list(scores)}")

    def last_position(self, queries: int, past: int, total: int) -> int:
        """Where the last query stands among the keys. The others follow the past, in order."""
        return past + queries - 1

    @property
    def reach(self) -> tuple[int | None, int | None]:
        """How many keys before, and after, its own position a query sees; None for all."""
        before, after = self.left_window_size, 0 if self.is_causal else self.right_window_size
        return (None if before < 0 else before, None if after < 0 else after)

    @in_float32
    def bind(
        self,
        q: Array,
        k: Array,
        v: Array,
        mask: Array | None = None,
        past_key: Array | None = None,
        past_value: Array | None = None,
        lengths: Array | None = None,
        *,
        outputs: tuple[Any, ...],
        scratch: Scratch,
    ) -> Step:
        y, present_key, present_value, shown = outputs
        if q.ndim == 3:
            q, y = (_split_heads(one, self.q_num_heads) for one in (q, y))
            k, v = (_split_heads(one, self.kv_num_heads) for one in (k, v))
        steps: list[Step] = []
        k = _after(past_key, k, present_key, scratch, steps)
        v = _after(past_value, v, present_value, scratch, steps)
        scaled, scores = scratch.like(q), scratch((*q.shape[:3], k.shape[2]), q.dtype)
        steps.append(call(np.multiply, q, scale_for(self.scale, q.shape[3]), scaled))
        past = 0 if past_key is None else past_key.shape[2]
        hidden, hiding = self._hide(scores, past, lengths, scratch)
        phases = (
            [_grouped_product(scaled, k.swapaxes(2, 3), scores)],
            [call(_cap, scores, self.softcap)] if self.softcap else [],
            [*([] if mask is None else self._apply_mask(mask, scores, scratch)), *hiding],
            [_softmax(scores, self.softmax_precision, scratch)],
        )
        for mode, phase in enumerate(phases):
            steps += phase
            if shown is not None and mode == self.qk_matmul_output_mode:
                steps.append(copy(scores, shown))
        if y is not None:
            steps.append(_grouped_product(scores, v, y))
            if hidden is not None:
                steps.append(call(_leave_out_hidden, scores, v, hidden, y))
        return in_order(*steps)

    def keys_covered(self, mask: tuple[int, ...], total: int) -> int:
        """Keys past the end of a short mask are ruled out. Opset 23 broadcasts one column."""
        return total if not mask or (mask[-1] == 1 and self.opset < 24) else mask[-1]

    def _apply_mask(self, mask: Array, scores: Array, scratch: Scratch) -> list[Step]:
        near, beyond = np.split(scores, [self.keys_covered(mask.shape, scores.shape[3])], 3)
        if mask.dtype != BOOL:
            return [call(np.add, near, mask, near, casting="unsafe"), _rule_out(beyond)]
        hidden = scratch.like(mask)
        return [call(np.logical_not, mask, hidden), _rule_out(near, hidden), _rule_out(beyond)]

    def _hide(
        self, scores: Array, past: int, lengths: Array | None, scratch: Scratch
    ) -> tuple[Array | None, list[Step]]:
        """Which keys are padding or out of a query's reach, and the steps that rule those out."""
        (before, after), (batch, _, queries, total) = self.reach, scores.shape
        if before is None and after is None and lengths is None:
            return None, []
        rows = 1 if lengths is None else batch
        distance = scratch((rows, 1, queries, total), INT64)
        hidden, passes = scratch(distance.shape, BOOL), scratch(distance.shape, BOOL)
        keys, positions = np.arange(total), np.arange(queries)[:, None] + past
        positions[-1:] = self.last_position(queries, past, total)
        if lengths is not None:  # then they count back from each item's end
            positions -= queries
        tests: list[Any] = [(np.less, distance, -before)] if before is not None else []
        tests += [(np.greater, distance, after)] if after is not None else []
        steps = [call(np.subtract, keys, positions, distance), call(hidden.fill, False)]
        if lengths is not None:
            ends: Any = lengths.reshape(batch, 1, 1, 1)
            steps += [
                call(_check_lengths, lengths, total),
                call(np.subtract, distance, ends, distance),
            ]
            tests.append((np.greater_equal, keys, ends))
        for test, *operands in tests:
            steps += [call(test, *operands, passes), call(np.logical_or, hidden, passes, hidden)]
        return hidden, [*steps, _rule_out(scores, hidden)]


@implements("FlexAttention", domain="ai.onnx.preview")
class FlexAttention(SubgraphNode):
    scale: float | None = None
    softmax_precision: Literal[1, 10, 11, 16] | None = None
    score_mod: Subgraph | None = None
    prob_mod: Subgraph | None = None

    def check_subgraphs(self, inputs: Sequence[str]) -> None:
        if len(inputs) != 3:
            raise ModelError(f"it has {len(inputs)} inputs; expected Q, K and V")
        for name in self.subgraphs:
            self.require_counts(name, 1, 1)

    def determine_output_shape(self, q: Any, k: Any, v: Any, *captures: Spec) -> Spec:
        if UnknownSpec in map(type, (q, k, v)):
            return UnknownSpec(q.dtype)
        for spec, name in zip((q, k, v), "QKV", strict=True):
            require_rank(spec, name, 4)
        return TensorSpec(q.dtype, (*_scores_shape(q, k, v)[:3], v.shape[3]))

    @in_float32
    def bind(
        self, q: Array, k: Array, v: Array, *captures: Any, out: Array, scratch: Scratch
    ) -> Step:
        dtype: DType = FLOAT64 if q.dtype == FLOAT64 else FLOAT32
        if self.softmax_precision is not None:
            dtype = dtype_from_code(self.softmax_precision)
        scores = scratch((*q.shape[:3], k.shape[2]), q.dtype)
        seen = scores if dtype == q.dtype else scratch(scores.shape, dtype)

        def modify(name: str) -> None:
            np.copyto(seen, scores, "unsafe")
            (changed,) = self.runner(self.subgraphs[name])([seen, *map(read, captures)])
            if spec_of(changed) != spec_of(seen):
                raise ExecutionError(f"its {name} turns {spec_of(seen)} into {spec_of(changed)}")
            np.copyto(scores, changed, "unsafe")

        return in_order(
            _grouped_product(q, k.swapaxes(2, 3), scores),
            call(np.multiply, scores, scale_for(self.scale, q.shape[3]), scores),
            *[] if self.score_mod is None else [call(modify, "score_mod")],
            _softmax(scores, self.softmax_precision, scratch),
            *[] if self.prob_mod is None else [call(modify, "prob_mod")],
            _grouped_product(scores, v, out),
        )


def scale_for(given: float | None, head_size: int) -> float:
    return 1 / math.sqrt(max(head_size, 1)) if given is None else given


def _by_head(x: TensorSpec, heads: int | None, name: str) -> TensorSpec:
    if x.rank == 4:
        if heads is not None:
            same_size(x.shape[1], heads, f"the number of heads and {name}")
        return x
    if heads is None or heads < 1:
        raise ShapeError(f"inputs of rank 3 need a positive {name}")
    batch, length, features = x.shape
    if is_number(features) and features % heads:
        raise ShapeError(f"{features} features cannot be shared among {heads} heads")
    return x.with_shape((batch, heads, length, features // heads))


def _scores_shape(q: TensorSpec, k: TensorSpec, v: TensorSpec) -> Shape:
    require_floats(q)
    require_floats(v)
    heads, shared = q.shape[1], k.shape[1]
    if is_number(shared) and (not shared or (is_number(heads) and heads % shared)):
        raise ShapeError(f"{heads} query heads cannot share {shared} key heads")
    batch = same_size(q.shape[0], k.shape[0], "the batch sizes of Q and K")
    same_size(q.shape[3], k.shape[3], "the head sizes of Q and K")
    require_shape(v, "V, by head,", (*k.shape[:3], v.shape[3]))
    return (batch, heads, q.shape[2], k.shape[2])


def _split_heads(x: Any, heads: Any) -> Any:
    if x is None:
        return None
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def _after(
    past: Array | None, new: Array, present: Array | None, scratch: Scratch, steps: list[Step]
) -> Array:
    """The past keys or values followed by the new ones."""
    if past is not None and present is None:
        present = scratch((*new.shape[:2], past.shape[2] + new.shape[2], new.shape[3]), new.dtype)
    if present is None:
        return new
    steps.append(call(np.concatenate, [new] if past is None else [past, new], 2, present))
    return present


def _grouped_product(left: Array, shared: Array, out: Array) -> Step:
    """Each of `shared`'s heads serves a run of `left`'s."""
    groups = (len(left), shared.shape[1], left.shape[1] // shared.shape[1])
    left, out = (one.reshape(groups + one.shape[2:]) for one in (left, out))  # always views
    return call(np.matmul, left, shared[:, :, None], out)


def _leave_out_hidden(weights: Array, values: Array, hidden: Array, mixed: Array) -> None:
    if not math.isfinite(mixed.sum()):
        for item, rows in enumerate(mixed):
            leave_out_hidden_values(
                weights[item], values[item], hidden[item % len(hidden), 0], rows
            )


def _cap(scores: Array, cap: float) -> None:
    np.multiply(np.tanh(np.divide(scores, cap, scores), scores), cap, scores)


def _rule_out(scores: Array, where: Array | bool = True) -> Step:
    return call(np.copyto, scores, -np.inf, where=where)


def _softmax(scores: Array, precision: int | None, scratch: Scratch) -> Step:
    """In place. A row in which every key is ruled out becomes zeros."""
    dtype = scores.dtype if precision is None else dtype_from_code(precision)
    work = scratch(scores.shape, dtype) if dtype.itemsize > scores.itemsize else scores
    row = scratch((*scores.shape[:3], 1), work.dtype)
    lowest = np.finfo(work.dtype).min

    def normalize() -> None:
        np.subtract(work, np.max(work, 3, row, True, lowest), work)
        np.sum(np.exp(work, work), 3, None, row, True)
        np.divide(work, np.maximum(row, 1, out=row), work)  # only such a row's sum is under 1

    if dtype == scores.dtype:
        return normalize
    if work is not scores:
        return in_order(copy(scores, work), normalize, copy(work, scores))
    narrow = scratch(scores.shape, dtype)
    rounding = in_order(copy(scores, narrow), copy(narrow, scores))
    return in_order(rounding, normalize, rounding)


def _check_lengths(lengths: Array, total: int) -> None:
    if lengths.min() < 0 or lengths.max() > total:
        raise ExecutionError(f"nonpad_kv_seqlen must lie between 0 and {total}")
