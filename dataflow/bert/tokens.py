"""From lists of token ids to the feeds that a model declares."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from dataflow.interface import NodeArg
from tensor_map.dtypes import INT64, Array, DType, dtype_from_code
from tensor_map.errors import FeedError, ModelError

IDS, MASK, TYPES = ROLES = ("input_ids", "attention_mask", "token_type_ids")


def match_inputs(inputs: Sequence[NodeArg]) -> dict[str, NodeArg]:
    """The input that plays each role: the one with its name, or else the one that contains it."""
    matched = {one.name: one for one in inputs if one.name in ROLES}
    for role in ROLES:
        candidates = [one for one in inputs if role in one.name and one not in matched.values()]
        if role not in matched and len(candidates) == 1:
            matched[role] = candidates[0]
    unmatched = [one.name for one in inputs if one not in matched.values()]
    if unmatched:
        raise ModelError(
            f"cannot match the model's input {' or '.join(map(repr, unmatched))}: "
            f"BertModel feeds one each of {', '.join(ROLES)}"
        )
    if IDS not in matched:
        raise ModelError(f"the model has no input with {IDS} in its name")
    for one in matched.values():
        if len(one.shape) not in (0, 2) or _dtype_of(one) is None:
            raise ModelError(
                f"input {one.name!r} is {one.type} {one.shape}; expected numbers [batch, length]"
            )
    return matched


def fixed_size(inputs: Sequence[NodeArg], axis: int) -> int | None:
    sizes = (one.shape[axis] for one in inputs if one.shape)
    return next((size for size in sizes if isinstance(size, int)), None)


def read_rows(ids: Any, attention_mask: Any, token_type_ids: Any) -> dict[str, list[Array]]:
    """A vector for each role and sequence, with the defaults filled in."""
    rows = {IDS: _rows(ids, "ids")}
    lengths = list(map(len, rows[IDS]))
    if 0 in lengths:
        raise FeedError(f"sequence {lengths.index(0)} has no tokens")
    for role, given, default in ((MASK, attention_mask, 1), (TYPES, token_type_ids, 0)):
        if given is None:
            rows[role] = [np.full(length, default) for length in lengths]
            continue
        rows[role] = _rows(given, role)
        if len(rows[role]) != len(lengths):
            raise FeedError(
                f"ids and {role} differ in their number of sequences: "
                f"{len(lengths)} and {len(rows[role])}"
            )
        for position, (length, row) in enumerate(zip(lengths, rows[role], strict=True)):
            if len(row) != length:
                raise FeedError(
                    f"ids and {role} differ in length for sequence {position}: "
                    f"{length} and {len(row)}"
                )
    return rows


def padded_tokens(rows: Sequence[Array], length: int, target: NodeArg) -> Array:
    batch = np.zeros((len(rows), length), INT64)
    for place, row in zip(batch, rows, strict=True):
        place[: len(row)] = row
    converted = batch.astype(_dtype_of(target), copy=False)
    if converted is not batch and (converted != batch).any():
        value = batch[converted != batch][0]
        raise FeedError(f"{value} does not fit input {target.name!r}, which is {target.type}")
    return converted


def joined(name: str, parts: Sequence[Array], members: Sequence[list[int]]) -> Array:
    """One output for a batch, from those of the parts that held these of its sequences.

    Zeros follow where a part's is the shorter.
    """
    if any(part.shape[:1] != (len(some),) for part, some in zip(parts, members, strict=True)):
        raise ModelError(f"output {name!r} has no batch axis: run sequences of one length")
    shape = np.max([part.shape for part in parts], 0)[1:]
    whole = np.zeros((sum(map(len, members)), *shape), parts[0].dtype)
    for part, some in zip(parts, members, strict=True):
        place: tuple[Any, ...] = (some, *map(slice, part.shape[1:]))
        whole[place] = part
    return whole


def _rows(given: Any, what: str) -> list[Array]:
    try:
        is_batch = len(given) > 0 and np.ndim(given[0]) > 0
        rows = [np.asarray(row) for row in (given if is_batch else [given])]
        if all(row.ndim == 1 and (row.dtype.kind in "iub" or not row.size) for row in rows):
            return rows
    except (TypeError, ValueError, LookupError):
        pass
    raise FeedError(f"{what} must be a list of integers, or a list of such lists")


def _dtype_of(declared: NodeArg) -> DType | None:
    name = declared.type.removeprefix("tensor(").removesuffix(")").upper()
    if name == "STRING" or name not in TensorProto.DataType.keys():  # noqa: SIM118
        return None
    return dtype_from_code(TensorProto.DataType.Value(name))
