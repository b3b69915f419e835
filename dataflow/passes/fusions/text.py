"""[StringNormalizer] -> Tokenizer -> [Flatten] -> TfIdfVectorizer becomes CountNgrams.

The number of tokens depends on the text, so the Tokenizer would end a stage on every call. The
counts do not depend on it, provided that each row is one text and the padding is never counted.
"""

from __future__ import annotations

from dataflow.passes.editor import Editor
from nodes.node import Node
from nodes.text.ngrams import CountNgrams, TfIdfVectorizer
from nodes.text.strings import StringNormalizer
from nodes.text.tokenizer import Tokenizer
from tensor_map.dtypes import STRING


def fuse(editor: Editor) -> None:
    for tokenizer in editor.each(Tokenizer):
        members = _match(editor, tokenizer)
        if members:
            editor.replace(members, CountNgrams(members))


def _match(editor: Editor, tokenizer: Tokenizer) -> list[Node] | None:
    texts = editor.tensor(tokenizer.inputs[0])
    if texts is None or texts.dtype != STRING or texts.rank == 0 or tokenizer.mark:
        return None
    members: list[Node] = [tokenizer]
    reader = editor.only_reader(tokenizer.outputs[0])
    if reader is not None and _keeps_rows(reader) and texts.shape[1:] in ((), (1,)):
        members.append(reader)
        reader = editor.only_reader(reader.outputs[0])
    elif texts.rank != 1:
        return None
    if not isinstance(reader, TfIdfVectorizer) or not reader.takes_strings:
        return None
    if reader.pool_strings is None or tokenizer.pad_value in reader.pool_strings.tolist():
        return None
    before = editor.producer(tokenizer.inputs[0])
    if (
        isinstance(before, StringNormalizer)
        and not before.stopwords
        and texts.rank == 1
        and editor.only_reader(before.outputs[0]) is tokenizer
    ):
        members.insert(0, before)
    return [*members, reader]


def _keeps_rows(node: Node) -> bool:
    return (node.domain, node.op_type) == ("", "Flatten") and node.attributes.get("axis", 1) == 1
