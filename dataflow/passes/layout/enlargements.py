"""Runs a pointwise Conv before the Resize that enlarges its input, where it has fewer pixels.

Both are linear, and one mixes only channels and the other only pixels, so they commute. Where the
Conv reads a Concat, it becomes a sum, with a term for each enlarged part and one for the others.
"""

from __future__ import annotations

import itertools
import math

import numpy as np

from dataflow.passes.builder import NodeBuilder
from dataflow.passes.editor import Editor
from nodes.nn.convolution import Conv
from nodes.node import Node
from nodes.tensor.movement import Concat
from nodes.vision.resize import Resize
from tensor_map.dtypes import FLOAT32, FLOAT64, INT64, Array
from tensor_map.sizes.dimensions import Size, is_number, substitute, symbols_in
from tensor_map.sizes.specs import TensorSpec

_FEWEST_CHANNELS = 32  # of a part; with fewer, one more sum costs what is saved
_LEAST_GROWTH = 2
_TYPICAL_SIZE = 1024


def skip_idle_resizes(editor: Editor) -> None:
    """Exporters write one wherever a layer brings several images to the size of the first."""
    for node in editor.each(Resize):
        x, out = editor.tensor(node.inputs[0]), editor.tensor(node.outputs[0])
        is_aligned = not node.coordinate_transformation_mode.startswith("tf_")
        has_sizes = any(node.inputs[3:]) and node.keep_aspect_ratio_policy == "stretch"
        if x and out and x.shape == out.shape and is_aligned and has_sizes:
            editor.redirect(node.outputs[0], node.inputs[0])


def convolve_before_enlarging(editor: Editor) -> None:
    for conv in editor.each(Conv) if editor.has(Resize) else ():
        if not _is_pointwise(editor, conv):
            continue
        parts, reader = [conv.inputs[0]], _private_producer(editor, conv.inputs[0], conv)
        concat = reader if type(reader) is Concat else None
        if concat is not None:
            parts = list(concat.inputs)
        specs = [
            spec for name in parts if (spec := editor.tensor(name)) and is_number(spec.shape[1])
        ]
        if len(specs) < len(parts) or (concat and concat.axis % specs[0].rank != 1):
            continue
        resizes = [_enlargement(editor, name, concat or conv) for name in parts]
        if any(resizes) and len(set(parts)) == len(parts):
            _Sum(editor, conv, parts, resizes).replace(concat)


def _is_pointwise(editor: Editor, conv: Conv) -> bool:
    weights, x = editor.constants.get(conv.inputs[1]), editor.tensor(conv.inputs[0])
    if weights is None or x is None or editor.tensor(conv.outputs[0]) is None:
        return False
    return x.dtype in (FLOAT32, FLOAT64) and conv.group == 1 and conv.is_pointwise(weights.shape)


def _private_producer(editor: Editor, name: str, reader: Node) -> Node | None:
    return editor.producer(name) if editor.only_reader(name) is reader else None


def _enlargement(editor: Editor, name: str, reader: Node) -> Resize | None:
    """The Resize that makes the value, if it only adds pixels, and enough of them."""
    node = _private_producer(editor, name, reader)
    if not isinstance(node, Resize) or node.coordinate_transformation_mode.startswith("tf_"):
        return None
    x, out = editor.tensor(node.inputs[0]), editor.tensor(name)
    if x is None or out is None or x.shape[:2] != out.shape[:2]:
        return None
    if node.keep_aspect_ratio_policy != "stretch" or int(x.shape[1]) < _FEWEST_CHANNELS:
        return None
    if not node.keeps_axes((0, 1), x, *map(editor.tensor, node.inputs[1:])):
        return None
    before, after = (math.prod(map(_typical, spec.shape[2:])) for spec in (x, out))
    return node if after >= _LEAST_GROWTH * before else None


def _typical(size: Size) -> int:
    return int(substitute(size, dict.fromkeys(symbols_in(size), _TYPICAL_SIZE)))


class _Sum:
    def __init__(
        self, editor: Editor, conv: Conv, parts: list[str], resizes: list[Resize | None]
    ) -> None:
        self.editor, self.conv, self.parts, self.resizes = editor, conv, parts, resizes
        self.out = self._spec(conv.outputs[0])
        self.new = NodeBuilder(editor, conv.outputs[0])

    def replace(self, concat: Concat | None) -> None:
        ends = list(itertools.accumulate(int(self._spec(name).shape[1]) for name in self.parts))
        shares = np.split(self.editor.constants[self.conv.inputs[1]], ends[:-1], axis=1)
        biases, terms = self.conv.inputs[2:], list[str]()
        plain = [at for at, resize in enumerate(self.resizes) if resize is None]
        for resize, weights in zip(self.resizes, shares, strict=True):
            if resize is not None:
                takes_bias = not plain and not terms  # a Resize keeps a constant as it is
                terms.append(self._enlarged(resize, weights, *biases[:takes_bias]))
        if plain:
            weights = np.concatenate([shares[at] for at in plain], 1)
            x, names = self.parts[plain[0]], [self.parts[at] for at in plain]
            if len(plain) > 1:
                x = self.new.make("Concat", *names, axis=1)
            terms.insert(0, self.new.make("Conv", x, weights, *biases))
        total = terms[0]
        for term in terms[1:]:
            total = self.new.make("Add", total, term, output=self._like_out())
        old = [node for node in (*self.resizes, concat, self.conv) if node is not None]
        self.editor.replace(old, *self.new.ending_in(self.conv.outputs[0]))

    def _enlarged(self, resize: Resize, weights: Array, *biases: str) -> str:
        x, *others = resize.inputs
        small = self.new.make("Conv", x, weights.copy(), *biases)
        axes = [axis % self.out.rank for axis in resize.axes or range(self.out.rank)]
        if any(others[2:]) and 1 in axes:  # the sizes name the channels, whose number has changed
            kept = np.array([at for at, axis in enumerate(axes) if axis != 1], INT64)
            axes.remove(1)
            others[2] = self.new.make("Gather", others[2], kept)
            resize = resize.copy(axes=tuple(axes))
        inputs, outputs = (small, *others), (self._like_out(),)
        return self.new.add(resize.copy(inputs=inputs, outputs=outputs, originals=()))

    def _like_out(self) -> str:
        """Shape rules would give each term its own symbols for sizes that the Concat made equal."""
        return self.editor.new_value(f"{self.conv.outputs[0]}.term", self.out)

    def _spec(self, name: str) -> TensorSpec:
        spec = self.editor.tensor(name)
        assert spec is not None
        return spec
