"""StringNormalizer, StringSplit and Tokenizer. Each of their rows is first made as a list."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Annotated

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import Int, Out, Record
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline
from dataflow.native.jit.kernel import python_kernel
from dataflow.native.kernels.objects import (
    MaybeObjectsIn,
    ObjectsIn,
    ObjectsOut,
    as_objects,
    fail_if_raised,
    new_reference,
    object_at,
    put_object,
    release_objects,
    result_of,
)
from dataflow.native.kernels.text.tokens import Tokens, each_token, tokens_of
from nodes.fused.text_rows import PaddedRows, TextRows
from nodes.text.strings import EarlyStringNormalizer, StringNormalizer, StringSplit
from nodes.text.tokenizer import Tokenizer
from tensor_map.dtypes import INT32, INT64, Array
from tensor_map.memory.entries import Entry


def case_function(change: Callable[[str], str]) -> Array | None:
    """As `result_of` takes it."""
    if change not in (str, str.lower, str.upper):
        decline("its change of case follows a locale")
    return None if change is str else as_objects(change)


@python_kernel
def change_cases(
    k: Builder, x: ObjectsIn, out: ObjectsOut, count: Int, change_case: MaybeObjectsIn
) -> None:
    with k.loop(count) as index:
        put_object(k, out, index, result_of(k, change_case, object_at(x, index)))


@lowers(StringNormalizer, EarlyStringNormalizer, takes_objects=True)
def lower_string_normalizer(node: StringNormalizer, context: LoweringContext, x: Entry) -> Lowered:
    if node.dropped:
        decline("it looks for stop words in a single text")
    change_case = case_function(node.change_case)
    return change_cases(x=x, out=context.out, count=x.size, change_case=change_case)


class RowOutputs(Record):
    """The outputs of `TextRows`."""

    lists: ObjectsOut
    lengths: Annotated[Out, INT64]
    width: Annotated[Out, INT64]
    count: Int


def _each_row(k: Builder, rows: RowOutputs) -> Iterator[Value]:
    """The body puts a list in `rows.lists` at the index, which is then measured."""
    rows.width[0] = 0
    with k.loop(rows.count) as index:
        yield index
        rows.lengths[index] = k.call_python("PyList_Size", object_at(rows.lists, index))
        rows.width[0] = rows.width[0].at_least(rows.lengths[index])


def _new_row(k: Builder, rows: RowOutputs, index: Value) -> Value:
    """A borrowed reference to an empty list."""
    put_object(k, rows.lists, index, k.call_python("PyList_New", 0))
    return object_at(rows.lists, index)


def _append(k: Builder, row: Value, new: Value) -> Value:
    """Gives the reference up. Returns whether that raised, as it does for a null one."""
    status = k.call_python("PyList_Append", row, new).astype(INT32)
    release_objects(k, new)
    return status != 0


@python_kernel
def split_texts(
    k: Builder,
    x: ObjectsIn,
    rows: RowOutputs,
    strip: MaybeObjectsIn,
    delimiter: MaybeObjectsIn,
    maxsplit: Int,
) -> None:
    """Each row is `strip(text).split(delimiter, maxsplit)`, but an empty text has no pieces."""
    separator = k.variable(0)
    with k.when(delimiter.is_given):
        separator.value = object_at(delimiter)
    for index in _each_row(k, rows):
        text = result_of(k, strip, object_at(x, index))
        fail_if_raised(k, text == 0)
        length = k.call_python("PyUnicode_GetLength", text)
        fail_if_raised(k, length < 0, text)
        own_separator = (length == 0).where(0, separator.value)
        pieces = k.call_python("PyUnicode_Split", text, own_separator, maxsplit)
        release_objects(k, text)
        put_object(k, rows.lists, index, pieces)


@python_kernel
def tokenize(k: Builder, x: ObjectsIn, rows: RowOutputs, tokens: Tokens) -> None:
    for index in _each_row(k, rows):
        row, text = _new_row(k, rows, index), object_at(x, index)
        codes = k.call_python("PyUnicode_AsUCS4Copy", text)
        fail_if_raised(k, codes == 0)
        length = k.call_python("PyUnicode_GetLength", text)
        for span in each_token(k, Pointer.at(codes, INT32), length, tokens):
            has_raised = _append(k, row, k.call_python("PyUnicode_Substring", text, *span))
            with k.when(has_raised):
                k.call_python("PyMem_Free", codes)
            fail_if_raised(k, has_raised)
        k.call_python("PyMem_Free", codes)


@python_kernel
def drop_stop_words(
    k: Builder,
    x: ObjectsIn,
    count: Int,
    rows: RowOutputs,
    dropped: ObjectsIn,
    comparable: MaybeObjectsIn,
    change_case: MaybeObjectsIn,
) -> None:
    """The one row has each text that is not in the set `dropped`, or else the empty text."""
    for only in _each_row(k, rows):
        row = _new_row(k, rows, only)
        with k.loop(count) as index:
            word = result_of(k, comparable, object_at(x, index))
            fail_if_raised(k, word == 0)
            found = k.call_python("PySet_Contains", object_at(dropped), word).astype(INT32)
            release_objects(k, word)
            fail_if_raised(k, found < 0)
            with k.when(found == 0):
                fail_if_raised(k, _append(k, row, result_of(k, change_case, object_at(x, index))))
        with k.when(k.call_python("PyList_Size", row) == 0):
            fail_if_raised(k, _append(k, row, k.call_python("PyUnicode_New", 0, 0)))


@lowers(TextRows, takes_objects=True)
def lower_text_rows(node: TextRows, context: LoweringContext, x: Entry) -> Lowered:
    maker, (lists, lengths, width) = node.maker, context.outputs
    rows = RowOutputs(lists=lists, lengths=lengths, width=width, count=context.out.size)
    if isinstance(maker, Tokenizer):
        return tokenize(x=x, rows=rows, tokens=tokens_of(maker, context))
    if isinstance(maker, StringSplit):
        return split_texts(
            x=x,
            rows=rows,
            strip=None if maker.delimiter else as_objects(str.strip),
            delimiter=as_objects(maker.delimiter) if maker.delimiter else None,
            maxsplit=maker.maxsplit,
        )
    return drop_stop_words(
        x=x,
        count=x.size,
        rows=rows,
        dropped=as_objects(maker.dropped),
        comparable=case_function(maker.comparable),
        change_case=case_function(maker.change_case),
    )


@python_kernel
def pad_rows(
    k: Builder, lists: ObjectsIn, out: ObjectsOut, count: Int, width: Int, padding: ObjectsIn
) -> None:
    """out[row, :] = lists[row], and then the padding."""
    with k.loop(count) as row:
        length = k.call_python("PyList_Size", object_at(lists, row))
        fail_if_raised(k, length < 0)
        with k.loop(width) as column:
            text = k.variable(object_at(padding))
            with k.when(column < length):
                text.value = k.call_python("PyList_GetItem", object_at(lists, row), column)
            put_object(k, out, row * width + column, new_reference(k, text.value))


@lowers(PaddedRows, takes_objects=True)
def lower_padded_rows(
    node: PaddedRows, context: LoweringContext, rows: Entry, width: Entry
) -> Lowered:
    out, padding = context.out, as_objects(node.padding)
    return pad_rows(lists=rows, out=out, count=rows.size, width=out.shape[-1], padding=padding)
