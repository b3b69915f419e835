"""CountNgrams, for tokens that are runs of one class of characters."""

from __future__ import annotations

import sys
from typing import Annotated, NamedTuple

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.expressions import as_formula
from dataflow.native.codegen.parameters import In, Int, MaybeIn, Out, Record
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline
from dataflow.native.jit.kernel import python_kernel
from dataflow.native.kernels.elementwise.loops import elementwise_call
from dataflow.native.kernels.ml.lookups import Keys, find_key, keys_of
from dataflow.native.kernels.objects import (
    ObjectsIn,
    as_objects,
    fail_if_raised,
    object_at,
    release_objects,
)
from dataflow.native.kernels.text.vocabulary import (
    UNKNOWN,
    Vocabulary,
    WordTable,
    number_of,
    vocabulary_of,
    word_table,
)
from nodes.fused.ngrams import CountNgrams
from nodes.ml.lookups import KeyIndex
from nodes.text.ngrams import TfIdfVectorizer
from tensor_map.dtypes import BOOL, FLOAT32, INT32, INT64, STRING, Array
from tensor_map.memory.entries import Entry

_NONE = UNKNOWN  # for a word, a node of the trie, or a column
_LONG = 20_000  # code points; on fewer, handing the GIL over costs more than it is worth


class Trie(NamedTuple):
    """The counted n-grams. Its first nodes are the words, and the others their continuations.

    Node `len(words) + n` has the key `parent * len(words) + word` that is number `n` in `steps`.
    """

    words: WordTable
    steps: KeyIndex
    columns: Array  # for each node, and then for none


def _trie_of(vectorizer: TfIdfVectorizer) -> Trie:
    words: dict[str, int] = {}
    grams = {
        length: np.array(
            [
                words.setdefault(word, len(words))
                for gram in table
                for word in ((gram,) if length == 1 else gram)
            ],
            INT64,
        ).reshape(-1, length)
        for length, table in vectorizer.tables.items()
    }
    reached = {length: numbers[:, 0] for length, numbers in grams.items()}
    steps = np.empty(0, INT64)
    for depth in range(1, max(grams, default=0)):
        keys = {n: reached[n] * len(words) + grams[n][:, depth] for n in grams if n > depth}
        # A deeper node has a later parent, so the steps stay in order.
        steps = np.append(steps, np.unique(np.concatenate(list(keys.values()))))
        reached |= {length: len(words) + steps.searchsorted(one) for length, one in keys.items()}
    columns = np.full(len(words) + len(steps) + 1, _NONE, INT64)
    for length, table in vectorizer.tables.items():
        columns[reached[length]] = list(table.values())
    return Trie(word_table(words), KeyIndex(steps), columns)


class Tokens(Record):
    """A `CharacterRuns`."""

    members: Annotated[In, BOOL]
    last_member: Int
    shortest: Int
    longest: Int


class Grams(Record):
    """A `Trie`, and how far apart an n-gram's words may be."""

    words: Vocabulary
    word_count: Int
    steps: Keys
    columns: Annotated[In, INT64]
    longest: Int
    widest_stride: Int


@python_kernel
def count_ngrams(
    k: Builder,
    texts: ObjectsIn,
    out: Annotated[Out, FLOAT32],
    starts: Annotated[Out, INT64],
    rows: Int,
    width: Int,
    change_case: Annotated[MaybeIn, STRING],
    tokens: Tokens,
    grams: Grams,
) -> None:
    """out[row, column] = how often texts[row] holds that column's n-grams.

    It needs the GIL only to copy the texts' code points out.
    """
    codes, thread = _code_points(k, texts, starts, rows, change_case), k.variable(0)
    with k.when(starts[rows] >= _LONG):
        thread.value = k.call_python("PyEval_SaveThread")
    with k.loop(rows) as row:
        counts, text = out + row * width, codes + starts[row]
        for chunk in k.chunks(width, k.target.lanes(FLOAT32)):
            chunk.store(counts, k.constant(0, FLOAT32))
        count = _number_words(k, text, starts[row + 1] - starts[row], tokens, grams.words)
        _count_grams(k, text, count, grams, counts)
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
        changed = k.variable(0)
        with k.when(change_case.address != 0):
            function, given = object_at(change_case), object_at(texts, row)
            changed.value = k.call_python("PyObject_CallOneArg", function, given)
            fail_if(changed.value == 0, changed.value)
        text = (changed.value != 0).where(changed.value, object_at(texts, row))
        length = k.call_python("PyUnicode_GetLength", text)
        fail_if(length < 0, changed.value)
        stop = starts[row + 1] = starts[row] + length
        with k.when(stop >= capacity.value):
            capacity.value = (stop + 1).at_least(2 * capacity.value)
            grown = k.call_python("PyMem_RawRealloc", block.value, capacity.value * INT32.itemsize)
            fail_if(grown == 0, changed.value)
            block.value = grown
        place = Pointer.at(block.value, INT32) + starts[row]
        k.call_python("PyUnicode_AsUCS4", text, place, length + 1, 1)
        release_objects(k, changed.value)
    return Pointer.at(block.value, INT32)


def _number_words(
    k: Builder, codes: Pointer, length: Value, tokens: Tokens, words: Vocabulary
) -> Value:
    """Writes each token's number over the code points that it has read. Returns their count."""
    position, count = k.variable(0), k.variable(0)
    with k.while_(lambda: position.value < length):
        start = position.value
        limit = start + tokens.longest.at_most(length - start)

        def goes_on() -> Value:
            code = codes[position.value].astype(INT64)
            return tokens.members[code.at_most(tokens.last_member)] & (position.value < limit)

        with k.while_(goes_on):
            position.value += 1
        with k.when(position.value - start >= tokens.shortest):
            number = number_of(k, codes + start, position.value - start, words)
            codes[count.value] = number.astype(INT32)
            count.value += 1
        position.value = position.value.at_least(start + 1)
    return count.value


def _count_grams(k: Builder, words: Pointer, count: Value, grams: Grams, counts: Pointer) -> None:
    def tally(node: Value) -> None:
        column = grams.columns[node]
        with k.when(column != _NONE):
            counts[column] += 1

    no_node = grams.word_count + grams.steps.count - 1
    with k.loop(count) as first, k.when(words[first] != _NONE):
        tally(words[first].astype(INT64))
        with k.loop(grams.widest_stride.at_most(count - first - 1)) as skipped:
            stride = skipped + 1
            node, place = k.variable(words[first].astype(INT64)), k.variable(first + stride)
            stop = (first + grams.longest * stride).at_most(count)
            with k.while_(lambda: (place.value < stop) & (node.value != no_node)):
                word = words[place.value].astype(INT64)
                key = (word == _NONE).where(_NONE, node.value * grams.word_count + word)
                node.value = grams.word_count + find_key(k, key, grams.steps)
                tally(node.value)
                place.value += stride


@lowers(CountNgrams, takes_objects=True)
def lower_count_ngrams(node: CountNgrams, context: LoweringContext, texts: Entry) -> Lowered:
    vectorizer, out = node.vectorizer, context.out
    change_case = str if node.normalizer is None else node.normalizer.change_case
    runs = context.weights.derived(node.tokenizer, "runs", node.tokenizer.character_runs)
    if runs is None:
        decline("its tokens are not plain runs of characters")
    if change_case not in (str, str.lower, str.upper):  # a kernel runs no bytecode
        decline("its change of case follows a locale")
    trie = context.weights.derived(vectorizer, "trie", lambda: _trie_of(vectorizer))
    counting = count_ngrams(
        texts=texts,
        out=out,
        starts=context.scratch((texts.size + 1,), INT64),
        rows=texts.size,
        width=vectorizer.width,
        change_case=None if change_case is str else as_objects(change_case),
        tokens=Tokens(
            members=runs.members,
            last_member=len(runs.members) - 1,
            shortest=runs.shortest,
            longest=runs.longest,
        ),
        grams=Grams(
            words=vocabulary_of(trie.words),
            word_count=len(trie.words.starts) - 1,
            steps=keys_of(trie.steps),
            columns=trie.columns,
            longest=max(vectorizer.tables, default=1),
            widest_stride=min(vectorizer.max_skip_count + 1, sys.maxsize),
        ),
    )
    calls = [counting]
    if vectorizer.mode == "IDF":
        one = context.constant(np.ones((), FLOAT32))
        calls.append(
            elementwise_call(
                as_formula(lambda count, one: count.apply("Min", one)), [out, one], out
            )
        )
    if vectorizer.scaling is not None:
        factors = context.weights.derived(vectorizer, "factors", vectorizer.factors)
        calls.append(
            elementwise_call(
                as_formula(lambda count, factor: count * factor),
                [out, context.constant(factors)],
                out,
            )
        )
    return calls
