"""Tokens that are the longest runs of one class of characters."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated

from dataflow.native.codegen.builder import Builder, Span
from dataflow.native.codegen.parameters import In, Int, Record
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.context import LoweringContext
from dataflow.native.declining import decline
from nodes.text.tokenizer import Tokenizer
from tensor_map.dtypes import BOOL, INT64


class Tokens(Record):
    """A `CharacterRuns`."""

    members: Annotated[In, BOOL]
    last_member: Int
    shortest: Int
    longest: Int


def tokens_of(tokenizer: Tokenizer, context: LoweringContext) -> Tokens:
    runs = context.weights.derived(tokenizer, "runs", tokenizer.character_runs)
    if runs is None:
        decline("its tokens are not plain runs of characters")
    if tokenizer.mark:
        decline("it marks the ends of each text")
    return Tokens(**runs._asdict(), last_member=len(runs.members) - 1)


def each_token(k: Builder, codes: Pointer, length: Value, tokens: Tokens) -> Iterator[Span]:
    """Where each lies among a text's code points, of which one more than `length` is read."""
    position = k.variable(0)
    with k.while_(lambda: position.value < length):
        start = position.value
        limit = start + tokens.longest.at_most(length - start)

        def goes_on() -> Value:
            code = codes[position.value].astype(INT64)
            return tokens.members[code.at_most(tokens.last_member)] & (position.value < limit)

        with k.while_(goes_on):
            position.value += 1
        with k.when(position.value - start >= tokens.shortest):
            yield Span(start, position.value)
        position.value = position.value.at_least(start + 1)
