"""Keeps images with their channels last, from a Conv on through every node that can work so.

Each such node is rewritten to make a channels-last twin of its output, and a Transpose makes the
original from that. Only the Transposes that something still reads outlive the pass.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dataflow.passes.builder import NodeBuilder
from dataflow.passes.editor import Editor
from dataflow.passes.layout.transposes import order_of
from nodes.elementwise.arithmetic import Elementwise
from nodes.fused.channels_last import (
    NEEDS,
    ChannelsLast,
    ChannelsLastView,
    channels_first,
    channels_last,
    suits_channels_last,
)
from nodes.fused.planes import is_one_product, prefers_planes
from nodes.fused.quantized import ChannelsLastCodes
from nodes.nn.pooling import GlobalAveragePool, GlobalMaxPool, Pool
from nodes.node import Node
from nodes.reduction.reductions import Reduce
from nodes.registry import make
from nodes.support.input_types import BYTES
from nodes.tensor.generators import ShapeOf
from nodes.tensor.movement import Concat, Slice, Split, Transpose
from nodes.tensor.padding import Pad
from nodes.tensor.views import View
from nodes.vision.resize import Resize
from tensor_map.dtypes import INT64
from tensor_map.sizes.specs import TensorSpec

_GLOBAL_POOLS: dict[type[Node], str] = {GlobalAveragePool: "ReduceMean", GlobalMaxPool: "ReduceMax"}


def keep_channels_last(editor: Editor) -> None:
    if not any(map(editor.has, NEEDS)):
        return
    rewriter = _Rewriter(editor)
    for output in [next(filter(None, node.outputs), "") for node in editor.nodes]:
        node = editor.producer(output)  # a rewrite may have given it other inputs
        if node and all(map(editor.tensor, filter(None, (*node.inputs, *node.outputs)))):
            rewriter.visit(node)


def keep_lone_products_planar(editor: Editor) -> None:
    """Undoes `keep_channels_last` for a layer between planes that would not repay transposing."""
    for node in editor.each(ChannelsLast):
        after, specs = editor.only_reader(node.outputs[0]), map(editor.tensor, node.inputs)
        x, weights, *_ = [*specs, None]
        if type(node) is not ChannelsLast or not (node.reads_planes and after and x and weights):
            continue
        restores_planes = order_of(editor, after) == channels_first(range(x.rank))
        if restores_planes and is_one_product(node.planar, x, weights.shape):
            planar = node.planar.copy(inputs=node.inputs, outputs=after.outputs)
            editor.replace([node, after], planar)


class _Rewriter:
    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self.twins: dict[str, str] = {}
        self.new = NodeBuilder(editor, "")  # what replaces the node being visited

    def visit(self, node: Node) -> None:
        self.new = NodeBuilder(self.editor, node.outputs[0])
        if type(node) in NEEDS:
            self._window(node)
        elif type(node) is Transpose:
            self._transpose(node)
        elif not any(name in self.twins for name in node.inputs):
            return
        elif isinstance(node, Elementwise):
            self._elementwise(node)
        elif type(node) is Concat:
            inputs = [self._twin(name) for name in node.inputs]
            self._rewrite(node, node.copy(inputs=tuple(inputs), axis=self._axis(node, node.axis)))
        elif node.inputs[0] in self.twins:
            self._on_first_input(node, self.twins[node.inputs[0]])

    def _window(self, node: Any) -> None:
        name, x = node.inputs[0], self._spec(node.inputs[0])
        has_constant_weights = all(one in self.editor.constants for one in node.inputs[1:2])
        if not suits_channels_last(node, x, has_constant_weights):
            return
        if not node.outputs[0] or any(node.outputs[1:]):
            return
        weights = self._spec(node.inputs[1]).shape if node.inputs[1:] else ()
        if prefers_planes(node, x, weights, is_planar=name not in self.twins):
            return
        if x.dtype in BYTES:  # `skip_transposes_of_codes` later says which of these read planes
            inputs = (self._twin(name), *node.inputs[1:])
            self._rewrite(node, ChannelsLastCodes(node).copy(inputs=inputs))
        elif name in self.twins or not isinstance(node, Pool):  # a pool is not worth a Transpose
            twin = self.twins.get(name)
            self._rewrite(node, ChannelsLast(node, twin or name, node.outputs[0], twin is None))

    def _transpose(self, node: Transpose) -> None:
        """It reads its input's twin, and its output gets a twin if that moves no element."""
        source, output, order = node.inputs[0], node.outputs[0], order_of(self.editor, node)
        if order is None or len(order) < 3:
            return
        if source in self.twins:
            source, order = self.twins[source], tuple(self._axis(node, axis) for axis in order)
        shape = self._spec(source).shape
        moved = [axis for axis in channels_last(order) if shape[axis] != 1]
        if list(order) == sorted(order):
            self.editor.replace([node], make("Identity", [source], [output]))
            self.editor.redirect(output, source)
        elif channels_last(order) == tuple(sorted(order)):
            self.twins[output] = source
            self.editor.replace([node], _transpose(source, output, order))
        elif moved == sorted(moved):
            self._rewrite(node, _transpose(source, output, channels_last(order)))
        elif source != node.inputs[0]:
            self.editor.replace([node], _transpose(source, output, order))

    def _elementwise(self, node: Node) -> None:
        rank = self._spec(node.outputs[0]).rank
        inputs = [(name, self._spec(name)) for name in node.inputs if name]
        if not any(name in self.twins and spec.rank == rank for name, spec in inputs):
            return
        for name, spec in inputs:
            if spec.rank != rank and spec.size != 1 and name not in self.editor.constants:
                return
        names = [name and self._operand(name, rank) for name in node.inputs]
        self._rewrite(node, node.copy(inputs=tuple(names)))

    def _on_first_input(self, node: Node, twin: str) -> None:
        x, *others = self.editor.input_specs(node)
        assert isinstance(x, TensorSpec)
        inputs, axes = (twin, *node.inputs[1:]), range(x.rank)
        if type(node) is Split:
            self._rewrite(node, node.copy(inputs=inputs, axis=self._axis(node, node.axis)))
        elif type(node) is Slice:
            self._with_axes(node, twin, 3, self._spec(node.inputs[1]).size if others else None)
        elif type(node) is Pad:
            self._with_axes(node, twin, 3, x.rank)
        elif isinstance(node, Resize):
            moved = tuple(self._axis(node, axis) for axis in node.axes or axes)
            self._rewrite(node, node.copy(inputs=inputs, axes=moved))
        elif type(node) is Reduce:
            given = self.editor.tensor(node.inputs[1]) if others else None
            if node.reduced_axes(x.rank, given) == tuple(axes[2:]):
                self._over_pixels(node, node.op_type, twin, node.keepdims)
        elif type(node) in _GLOBAL_POOLS:
            self._over_pixels(node, _GLOBAL_POOLS[type(node)], twin, True)
        elif isinstance(node, View):
            made = self._spec(node.outputs[0])
            if made.rank >= 3 and made.shape[:2] == x.shape[:2]:
                self._rewrite(node, ChannelsLastView(node).copy(inputs=inputs))
        elif type(node) is ShapeOf:
            self._shape(node, twin, x.rank)

    def _with_axes(self, node: Any, twin: str, position: int, count: Any) -> None:
        """For a node whose input at `position` lists axes: by default, the first `count`."""
        inputs = [twin, *node.inputs[1:], *[""] * (position + 1 - len(node.inputs))]
        axes: Sequence[int] | None
        axes = self._spec(inputs[position]).integers() if inputs[position] else None
        if count is None:  # an old Slice, with attributes
            axes = node.axes or range(len(node.starts))
        elif not inputs[position] and isinstance(count, int):
            axes = range(count)
        if axes is not None:
            moved = np.array([self._axis(node, axis) for axis in axes], INT64)
            inputs[position] = self.new.operand(moved)
            self._rewrite(node, node.copy(inputs=tuple(inputs)))

    def _over_pixels(self, node: Node, op_type: str, twin: str, keepdims: bool) -> None:
        axes = tuple(range(1, self._spec(twin).rank - 1))
        reduce = make(op_type, [twin], node.outputs, axes=axes, keepdims=keepdims)
        if keepdims:
            self._rewrite(node, reduce)
        else:
            self.editor.replace([node], reduce)

    def _shape(self, node: ShapeOf, twin: str, rank: int) -> None:
        picks = np.array(channels_first(range(rank))[node.start : node.end], INT64)
        self.new.make("Gather", self.new.make("Shape", twin), picks, output=node.outputs[0])
        self.editor.replace([node], *self.new.nodes)

    def _rewrite(self, old: Node, new: Node) -> None:
        """`new` still has `old`'s names for its outputs, and gets those of their twins."""
        outputs = old.outputs[: len(new.outputs)]  # any others are omitted ones
        twins = tuple(name and self._new_twin(name) for name in outputs)
        restoring = [
            _transpose(twin, name, channels_first(range(self._spec(name).rank)))
            for twin, name in zip(twins, outputs, strict=True)
            if name
        ]
        self.editor.replace([old], *self.new.nodes, new.copy(outputs=twins), *restoring)

    def _operand(self, name: str, rank: int) -> str:
        spec = self._spec(name)
        if spec.rank == rank:
            return self._twin(name)
        if spec.size == 1:
            return name
        value = self.editor.constants[name].reshape((1,) * (rank - spec.rank) + spec.concrete_shape)
        return self.editor.new_constant(f"{name}.last", np.moveaxis(value, 1, -1))

    def _twin(self, name: str) -> str:
        if name in self.twins:
            return self.twins[name]
        twin = self._new_twin(name)
        if name in self.editor.constants:
            self.editor.set_constant(twin, np.moveaxis(self.editor.constants[name], 1, -1))
        else:
            self.new.add(_transpose(name, twin, channels_last(range(self._spec(name).rank))))
        return twin

    def _new_twin(self, name: str) -> str:
        spec = self._spec(name)
        moved = spec.with_shape(channels_last(spec.shape))
        self.twins[name] = self.editor.new_value(f"{name}.last", moved)
        return self.twins[name]

    def _axis(self, node: Node, axis: int) -> int:
        """Where an axis of the node's first input lies in its twin."""
        return channels_first(range(self._spec(node.inputs[0]).rank))[axis]

    def _spec(self, name: str) -> TensorSpec:
        spec = self.editor.tensor(name)
        assert spec is not None
        return spec


def _transpose(source: str, target: str, perm: Sequence[int]) -> Node:
    return make("Transpose", [source], [target], perm=tuple(perm))
