"""Recognises a MatMul or Gemm that does no more than `left @ weights + bias`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from dataflow.passes.editor import Editor
from dataflow.passes.patterns import made_by
from nodes.fused.narrow_product import NarrowProduct
from nodes.linalg.products import Gemm, MatMul
from nodes.node import Node
from tensor_map.dtypes import Array

#: Fewer weights than this take little memory even as float32, which is the quicker to read.
LEAST_NARROW = 4096


class Product(NamedTuple):
    """`weights` names a matrix, looking through a Transpose. `bias` is "" or one row."""

    node: Node
    left: str
    weights: str
    transposed: bool
    bias: str

    def with_narrow(self, weights: str) -> NarrowProduct:
        inputs, attributes = [self.left, weights, self.bias], {"transposed": self.transposed}
        return NarrowProduct("NarrowProduct", inputs, self.node.outputs, attributes)


def known_value(editor: Editor, name: str) -> Array | None:
    """It also sees the Constant nodes that folding has yet to remove."""
    spec = editor.tensor(name)
    return None if spec is None else spec.value


def as_product(editor: Editor, node: Node) -> Product | None:
    """None also where the weights are too few to be worth keeping narrow."""
    if type(node) not in (MatMul, Gemm) or editor.tensor(node.outputs[0]) is None:
        return None
    left, weights, bias = (*node.inputs, "")[:3]
    matrix, transposed = editor.tensor(weights), isinstance(node, Gemm) and node.transB
    if matrix is None or matrix.rank != 2 or not matrix.is_concrete or matrix.size < LEAST_NARROW:
        return None
    if isinstance(node, Gemm) and (node.transA or node.alpha != 1 or (bias and node.beta != 1)):
        return None
    row = editor.tensor(bias)
    if bias and (row is None or row.shape != (matrix.shape[0 if transposed else 1],)):
        return None
    turn = made_by(editor, weights, "Transpose")
    if turn is not None and turn.attributes.get("perm", (1, 0)) == (1, 0):
        weights, transposed = turn.inputs[0], not transposed
    return Product(node, left, weights, transposed, bias)


def each_product(editor: Editor) -> Iterator[Product]:
    for node in editor.each(Node, "MatMul", "Gemm"):
        if product := as_product(editor, node):
            yield product
