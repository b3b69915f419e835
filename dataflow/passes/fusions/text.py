"""[StringNormalizer] -> Tokenizer -> [Flatten] -> TfIdfVectorizer becomes CountNgrams.

The number of tokens depends on the text, so the Tokenizer would end a stage on every call. The
counts do not depend on it, provided that each row is one text and the padding is never counted.
"""

from __future__ import annotations

from dataflow.passes.matching import AnyValue, Match, Op
from dataflow.passes.rewriting import rewrites
from nodes.fused.ngrams import CountNgrams
from nodes.node import Node
from nodes.text.ngrams import TfIdfVectorizer
from nodes.text.strings import StringNormalizer
from nodes.text.tokenizer import Tokenizer
from tensor_map.dtypes import STRING

texts = (Op(StringNormalizer, AnyValue(), name="normalized") | AnyValue()).named("texts")
tokens = Op(Tokenizer, texts, name="tokens")


@rewrites(Op(TfIdfVectorizer, Op("Flatten", tokens, name="rows") | tokens, name="counts"))
def fuse_ngram_counts(match: Match) -> Node:
    tokenizer, counter = match.node("tokens", Tokenizer), match.node("counts", TfIdfVectorizer)
    spec = match.spec("texts")
    match.require(spec.dtype == STRING and spec.rank, "the input is not a list of texts")
    if match.has("rows"):
        keeps_rows = match.node("rows").attributes.get("axis", 1) == 1
        match.require(keeps_rows and spec.shape[1:] in ((), (1,)), "a row is not one text")
    else:
        match.require(spec.rank == 1, "a row is not one text")
    if match.has("normalized"):
        has_stopwords = bool(match.node("normalized", StringNormalizer).stopwords)
        match.require(spec.rank == 1 and not has_stopwords, "normalizing may drop texts")
    pool = counter.pool_strings
    match.require(counter.takes_strings and pool is not None, "it does not count strings")
    counts_padding = pool is not None and tokenizer.pad_value in pool.tolist()
    match.require(not tokenizer.mark and not counts_padding, "it counts marks or padding")
    return CountNgrams(match.members)
