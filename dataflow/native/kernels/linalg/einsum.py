"""Einsum, a pair of operands at a time, by the kernels that copy, sum and multiply."""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Sequence
from typing import NamedTuple

from dataflow.native.codegen.dtypes import FLOATS
from dataflow.native.codegen.expressions import as_formula
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline_empty, require_dtype
from dataflow.native.jit.calls import Call, strides_of
from dataflow.native.kernels.elementwise.loops import elementwise_call
from dataflow.native.kernels.reduction.reductions import reduction_calls
from dataflow.native.kernels.tensor.copies import strided_copy
from nodes.linalg.einsum import Einsum
from nodes.registry import make
from tensor_map.dtypes import INT32, INT64
from tensor_map.memory.entries import Entry
from tensor_map.sizes.dimensions import size_from_data
from tensor_map.sizes.specs import TensorSpec, freeze

_USUAL_SIZE = 256  # of an axis that can vary
_PRODUCT = make("MatMul", ["a", "b"], ["product"])


class Labelled(NamedTuple):
    """Contiguous elements, with a letter for each axis. An axis that is broadcast has none."""

    entry: Entry
    labels: str


@lowers(Einsum)
def lower_einsum(node: Einsum, context: LoweringContext, *inputs: Entry) -> Lowered:
    require_dtype(context.out, FLOATS | {INT32, INT64})
    if not all(x.size for x in inputs):
        decline_empty()
    steps = _Contraction(context, inputs, *node.labels([x.rank for x in inputs]))
    operands = [steps.diagonal(x) for x in steps.operands]
    while len(operands) > 1:
        pairs = itertools.combinations(range(len(operands)), 2)
        first, second = min(pairs, key=lambda pair: steps.usual_size(operands, pair))
        wanted = steps.kept(operands, (first, second))
        b, a = operands.pop(second), operands.pop(first)
        operands.append(steps.product(a, b, wanted, is_last=not operands))
    steps.finish(operands[0])
    return steps.calls


class _Contraction:
    """Collects the calls. The step that `is_last` writes the output, if its axes are in order."""

    def __init__(
        self, context: LoweringContext, inputs: Sequence[Entry], terms: Sequence[str], result: str
    ) -> None:
        self.context, self.calls = context, list[Call]()
        self.sizes: dict[str, int] = {}
        self.fixed: set[str] = set()
        axes = [
            [
                (label, size, varies)
                for label, size, varies in zip(term, x.shape, x.varies, strict=True)
                if varies or size != 1
            ]
            for term, x in zip(terms, inputs, strict=True)
        ]
        for label, size, varies in itertools.chain(*axes):
            if not varies:
                self.sizes[label] = int(size)
                self.fixed.add(label)
            elif self.sizes.setdefault(label, size) != size and size != 1:
                self.sizes[label] = size
        self.operands = [
            Labelled(x, "".join(label for label, size, _ in own if size == self.sizes[label]))
            for x, own in zip(inputs, axes, strict=True)
        ]
        self.result = _among(result, self.sizes)

    def kept(self, operands: Sequence[Labelled], pair: Sequence[int]) -> str:
        """The labels of a pair that the result or another operand has, in the result's order."""
        others = "".join(x.labels for at, x in enumerate(operands) if at not in pair)
        return _among(self.result + others, "".join(operands[at].labels for at in pair))

    def usual_size(self, operands: Sequence[Labelled], pair: Sequence[int]) -> int:
        """Of their product. The order of products changes bits, so only fixed sizes choose it."""
        labels = self.kept(operands, pair)
        return math.prod(self.sizes[one] if one in self.fixed else _USUAL_SIZE for one in labels)

    def diagonal(self, x: Labelled) -> Labelled:
        labels = _among(x.labels, x.labels)
        if labels == x.labels:
            return x
        strides = dict.fromkeys(labels, 0)
        for label, stride in zip(x.labels, strides_of(self._shape(x.labels)), strict=True):
            strides[label] += stride
        out = self._place(labels)
        self.calls.append(strided_copy(out.dtype, out.shape, x.entry, [*strides.values()], out))
        return Labelled(out, labels)

    def product(self, a: Labelled, b: Labelled, wanted: str, is_last: bool) -> Labelled:
        a, b = self._summed(a, wanted + b.labels), self._summed(b, wanted + a.labels)
        batch = _among(_among(wanted, a.labels), b.labels)
        rows, columns = _without(wanted, b.labels), _without(wanted, a.labels)
        terms = _without(a.labels, wanted)
        if not terms or not rows + columns:
            labels = a.labels if terms else wanted
            factors = [self._arranged(x, [_among(one, x.labels) for one in labels]) for x in (a, b)]
            out = self._place(labels, is_last)
            self.calls.append(elementwise_call(as_formula(lambda x, y: x * y), factors, out))
            return self._summed(Labelled(out, labels), wanted, is_last)
        if batch + columns + rows == wanted and rows and columns and b.entry.value is None:
            a, b, rows, columns = b, a, columns, rows
        outer, labels = [batch] if batch else [], batch + rows + columns
        left = self._arranged(a, [*outer, rows, terms])
        right = self._arranged(b, [*outer, terms, columns])
        out = self._place(labels, is_last)
        matrices = self._view(out, [*outer, rows, columns])
        self.calls += self.context.lower(_PRODUCT, [left, right], [matrices])
        return Labelled(out, labels)

    def finish(self, x: Labelled) -> None:
        x = self._summed(x, self.result, is_last=True)
        if x.entry.buffer is not self.context.out.buffer:
            self._transpose(x, self.result, self._place(self.result, is_last=True))

    def _summed(self, x: Labelled, wanted: str, is_last: bool = False) -> Labelled:
        """Over the axes that are not wanted."""
        axes = [axis for axis, label in enumerate(x.labels) if label not in wanted]
        if not axes:
            return x
        labels, source = _among(x.labels, wanted), self._view(x.entry, x.labels)
        out = self._place(labels, is_last)
        self.calls += reduction_calls("ReduceSum", self.context, source, axes, out)
        return Labelled(out, labels)

    def _arranged(self, x: Labelled, groups: Sequence[str]) -> Entry:
        """With an axis for each group of its labels."""
        labels, shape = "".join(groups), self._shape(groups)
        if (value := x.entry.value) is not None:
            own, order = self._shape(x.labels), tuple(map(x.labels.index, labels))
            turned = self.context.weights.derived(
                value,
                (own, order, shape),
                lambda: freeze(value.reshape(own).transpose(order).reshape(shape).copy()),
            )
            return Entry(TensorSpec.of(turned))
        if labels == x.labels:
            return self._view(x.entry, groups)
        out = self._place(labels)
        self._transpose(x, labels, out)
        return self._view(out, groups)

    def _transpose(self, x: Labelled, labels: str, out: Entry) -> None:
        node = make("Transpose", ["x"], ["y"], perm=tuple(map(x.labels.index, labels)))
        self.calls += self.context.lower(node, [self._view(x.entry, x.labels)], [out])

    def _place(self, labels: str, is_last: bool = False) -> Entry:
        out = self.context.out
        if not is_last or labels != self.result:
            out = self.context.scratch(self._shape(labels), out.dtype)
        return self._view(out, labels)

    def _view(self, entry: Entry, groups: Sequence[str]) -> Entry:
        """It knows which of its sizes are fixed, since kernels are chosen by those."""
        shape = self._shape(groups)
        symbolic = tuple(
            size if self.fixed.issuperset(group) else size_from_data()
            for group, size in zip(groups, shape, strict=True)
        )
        return entry.view(TensorSpec(entry.dtype, shape), 0, TensorSpec(entry.dtype, symbolic))

    def _shape(self, groups: Sequence[str]) -> tuple[int, ...]:
        return tuple(math.prod(self.sizes[label] for label in group) for group in groups)


def _among(labels: str, others: Container[str]) -> str:
    """Each once, in their own order."""
    return "".join(label for label in dict.fromkeys(labels) if label in others)


def _without(labels: str, others: str) -> str:
    return "".join(label for label in labels if label not in others)
