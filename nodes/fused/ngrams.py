"""TfIdfVectorizer, fused with the nodes that tokenise its text."""

from __future__ import annotations

from collections.abc import Sequence

from nodes.fused.members import Fused
from nodes.node import Node, Step
from nodes.text.ngrams import TfIdfVectorizer
from nodes.text.strings import StringNormalizer
from nodes.text.tokenizer import Tokenizer
from tensor_map.dtypes import FLOAT32, Array
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.specs import TensorSpec


class CountNgrams(Fused):
    """From texts to their rows of n-gram counts, with no tensor of tokens in between."""

    def __init__(self, members: Sequence[Node]) -> None:
        super().__init__("CountNgrams", members)
        self.normalizer = next((m for m in self.members if isinstance(m, StringNormalizer)), None)
        self.tokenizer = next(m for m in self.members if isinstance(m, Tokenizer))
        self.vectorizer = next(m for m in self.members if isinstance(m, TfIdfVectorizer))

    def determine_output_shape(self, texts: TensorSpec) -> TensorSpec:  # type: ignore[override]
        return TensorSpec(FLOAT32, (texts.shape[0], self.vectorizer.width))

    def bind(self, *inputs: Array, out: Array, scratch: Scratch) -> Step:
        texts, tokens = inputs[0].reshape(-1).tolist, self.tokenizer.tokens
        change_case = str if self.normalizer is None else self.normalizer.change_case
        return self.vectorizer.bind_rows(lambda: map(tokens, map(change_case, texts())), out)
