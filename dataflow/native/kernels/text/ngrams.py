"""TfIdfVectorizer, and CountNgrams for tokens that are runs of one class of characters."""

from __future__ import annotations

import sys
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import INTEGERS
from dataflow.native.codegen.expressions import as_formula
from dataflow.native.codegen.loops import each_index
from dataflow.native.codegen.parameters import In, Int, InTensor, Out, OutTensor, Record
from dataflow.native.codegen.tensors import Tensor
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import require_dtype
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import kernel, python_kernel
from dataflow.native.kernels.elementwise.loops import elementwise_call
from dataflow.native.kernels.ml.keys import Keys, find_key, hashed_keys
from dataflow.native.kernels.ml.lookups import finding_call
from dataflow.native.kernels.objects import (
    MaybeObjectsIn,
    ObjectsIn,
    fail_if_raised,
    object_at,
    release_objects,
    result_of,
)
from dataflow.native.kernels.shapes import grouped
from dataflow.native.kernels.text.strings import case_function
from dataflow.native.kernels.text.tokens import Tokens, each_token, tokens_of
from dataflow.native.kernels.text.vocabulary import Vocabulary, number_of, vocabulary_of
from nodes.fused.ngrams import CountNgrams
from nodes.ml.lookups import KeyIndex
from nodes.text.ngrams import TfIdfVectorizer
from tensor_map.dtypes import FLOAT32, INT32, INT64, STRING, Array
from tensor_map.memory.entries import Entry

_NO_COLUMN = -1
_LONG = 20_000  # code points; on fewer, handing the GIL over costs more than it is worth
_WORK_PER_WORD = 60

Counts: TypeAlias = Annotated[OutTensor, FLOAT32]


class Grams(Record):
    """The counted n-grams as a trie, and how far apart their words may be.

    Its first nodes are the words, of which the last is any unknown one. Node `words + n` continues
    another, and has the code `parent * words + word` that is number `n` in `steps`.
    """

    words: Int
    steps: Keys
    columns: Annotated[In, INT64]  # for each node, and then for none
    longest: Int
    widest_stride: Int


class Trie(NamedTuple):
    words: list[Any]  # texts or integers
    grams: Grams


def _trie_of(vectorizer: TfIdfVectorizer) -> Trie:
    known: dict[Any, int] = {}
    grams: dict[int, Array] = {}
    for length, (pool, _) in vectorizer.grams.items():
        numbers = [known.setdefault(word, len(known)) for word in pool.ravel().tolist()]
        grams[length] = np.array(numbers, INT64).reshape(pool.shape)
    reached = {length: numbers[:, 0] for length, numbers in grams.items()}
    words, steps = len(known) + 1, np.empty(0, INT64)
    for depth in range(1, max(grams, default=0)):
        codes = {n: reached[n] * words + grams[n][:, depth] for n in grams if n > depth}
        # A deeper node has a later parent, so the steps stay in order.
        steps = np.append(steps, np.unique(np.concatenate(list(codes.values()))))
        reached |= {length: words + steps.searchsorted(one) for length, one in codes.items()}
    columns = np.full(words + len(steps) + 1, _NO_COLUMN, INT64)
    for length, (_, their_columns) in vectorizer.grams.items():
        columns[reached[length]] = their_columns
    counted = Grams(
        words=words,
        steps=hashed_keys(steps),
        columns=columns,
        longest=max(grams, default=1),
        widest_stride=min(vectorizer.max_skip_count + 1, sys.maxsize),
    )
    return Trie(list(known), counted)


@kernel
def count_numbered_words(
    k: Builder, words: Annotated[InTensor, INT64], out: Counts, grams: Grams
) -> None:
    """out[row, column] = how often words[row, :] holds that column's n-grams."""
    for (row,) in each_index(k, out.shape[0]):
        _count_grams(k, words.pointer(row), words.shape[1], grams, out, row)


@python_kernel
def count_ngrams(
    k: Builder,
    texts: ObjectsIn,
    out: Counts,
    starts: Annotated[Out, INT64],
    change_case: MaybeObjectsIn,
    tokens: Tokens,
    vocabulary: Vocabulary,
    grams: Grams,
) -> None:
    """out[row, column] = how often texts[row] holds that column's n-grams.

    It needs the GIL only to copy the texts' code points out.
    """
    rows = out.shape[0]
    codes, thread = _code_points(k, texts, starts, rows, change_case), k.variable(0)
    with k.when(starts[rows] >= _LONG):
        thread.value = k.call_python("PyEval_SaveThread")
    with k.loop(rows) as row:
        text, count = codes + starts[row], k.variable(0)
        for first, stop in each_token(k, text, starts[row + 1] - starts[row], tokens):
            # Each word's number is written over code points that have been read.
            text[count.value] = number_of(k, text + first, stop - first, vocabulary).astype(INT32)
            count.value += 1
        _count_grams(k, text, count.value, grams, out, row)
    k.call_python("PyMem_RawFree", codes)
    with k.when(thread.value != 0):
        k.call_python("PyEval_RestoreThread", thread.value)


def _code_points(
    k: Builder, texts: Pointer, starts: Pointer, rows: Value, change_case: Pointer
) -> Pointer:
    """Of all the texts, end to end, in memory that the caller frees. One more may be read."""
    block, capacity = k.variable(0), k.variable(0)

    def fail_if(has_failed: Value, owned: Value) -> None:
        with k.when(has_failed):
            k.call_python("PyMem_RawFree", block.value)
        fail_if_raised(k, has_failed, owned)

    starts[0] = 0
    with k.loop(rows) as row:
        text = result_of(k, change_case, object_at(texts, row))
        fail_if(text == 0, text)
        length = k.call_python("PyUnicode_GetLength", text)
        fail_if(length < 0, text)
        stop = starts[row + 1] = starts[row] + length
        with k.when(stop >= capacity.value):
            capacity.value = (stop + 1).at_least(2 * capacity.value)
            grown = k.call_python("PyMem_RawRealloc", block.value, capacity.value * INT32.itemsize)
            fail_if(grown == 0, text)
            block.value = grown
        place = Pointer.at(block.value, INT32) + starts[row]
        k.call_python("PyUnicode_AsUCS4", text, place, length + 1, 1)
        release_objects(k, text)
    return Pointer.at(block.value, INT32)


def _count_grams(
    k: Builder, words: Pointer, count: Value, grams: Grams, out: Tensor, row: Value
) -> None:
    def tally(node: Value) -> None:
        column = grams.columns[node]
        with k.when(column != _NO_COLUMN):
            out[row, column] += 1

    for chunk in out.chunks():
        out[row, chunk] = 0
    unknown, no_node = grams.words - 1, grams.words + grams.steps.count
    with k.loop(count) as first, k.when(words[first].astype(INT64) != unknown):
        tally(words[first].astype(INT64))
        with k.loop(grams.widest_stride.at_most(count - first - 1)) as skipped:
            stride = skipped + 1
            node, place = k.variable(words[first].astype(INT64)), k.variable(first + stride)
            stop = (first + grams.longest * stride).at_most(count)
            with k.while_(lambda: (place.value < stop) & (node.value != no_node)):
                code = node.value * grams.words + words[place.value].astype(INT64)
                node.value = grams.words + find_key(k, code, grams.steps)
                tally(node.value)
                place.value += stride


def _weighing_calls(vectorizer: TfIdfVectorizer, context: LoweringContext) -> list[Call]:
    out, calls = context.out, []
    if vectorizer.mode == "IDF":
        least = as_formula(lambda count, one: count.apply("Min", one))
        calls.append(elementwise_call(least, [out, context.constant(np.ones((), FLOAT32))], out))
    if vectorizer.scaling is not None:
        factors = context.weights.derived(vectorizer, "factors", vectorizer.factors)
        product = as_formula(lambda count, factor: count * factor)
        calls.append(elementwise_call(product, [out, context.constant(factors)], out))
    return calls


@lowers(TfIdfVectorizer, takes_objects=True)
def lower_tf_idf(node: TfIdfVectorizer, context: LoweringContext, x: Entry) -> Lowered:
    require_dtype(x, INTEGERS | {STRING})
    words, grams = context.weights.derived(node, "trie", lambda: _trie_of(node))
    dtype = STRING if node.takes_strings else INT64
    index = context.weights.derived(node, "index", lambda: KeyIndex(np.array(words, dtype)))
    numbers = context.scratch(x.shape, INT64)
    counting = count_numbered_words(
        words=grouped(numbers, -1),
        out=grouped(context.out, -1),
        grams=grams,
        work=context.out.size + x.size * max(node.grams, default=1) * _WORK_PER_WORD,
    )
    return [finding_call(index, context, x, numbers), counting, *_weighing_calls(node, context)]


@lowers(CountNgrams, takes_objects=True)
def lower_count_ngrams(node: CountNgrams, context: LoweringContext, texts: Entry) -> Lowered:
    vectorizer, tokens = node.vectorizer, tokens_of(node.tokenizer, context)
    change_case = case_function(str if node.normalizer is None else node.normalizer.change_case)
    words, grams = context.weights.derived(vectorizer, "trie", lambda: _trie_of(vectorizer))
    counting = count_ngrams(
        texts=texts,
        out=context.out,
        starts=context.scratch((texts.size + 1,), INT64),
        change_case=change_case,
        tokens=tokens,
        vocabulary=context.weights.derived(vectorizer, "words", lambda: vocabulary_of(words)),
        grams=grams,
    )
    return [counting, *_weighing_calls(vectorizer, context)]
