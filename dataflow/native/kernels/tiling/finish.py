"""The part of an epilogue that is done on sums in registers: a residual sum, and then a clamp.

That is most epilogues. They are arguments, and so need no variant of any kernel.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from dataflow.native.codegen.builder import Builder, Variable
from dataflow.native.codegen.parameters import Float, MaybeIn, Record
from dataflow.native.codegen.values import Value
from dataflow.native.context import Epilogue
from tensor_map.memory.entries import Entry
from tensor_map.sizes.recording import allows_shortcut


class Bounds(Record):
    """Those of a clamp, through which NaN stays NaN."""

    low: Float
    high: Float

    def clamp(self, value: Value) -> Value:
        return value.at_least(self.low).at_most(self.high)

    def apply(self, k: Builder, sums: Sequence[Variable]) -> None:
        """Like `clamp`, for so many sums that it pays to skip an infinite bound."""
        lanes = sums[0].value.lanes
        with k.when(self.low > -math.inf):
            low = self.low.splat(lanes)
            for total in sums:
                total.value = total.value.at_least(low)
        with k.when(self.high < math.inf):
            high = self.high.splat(lanes)
            for total in sums:
                total.value = total.value.at_most(high)

    def only_if(self, condition: Value) -> Bounds:
        low, high = condition.where(self.low, -math.inf), condition.where(self.high, math.inf)
        return Bounds(low=low, high=high)


UNBOUNDED = Bounds(low=-math.inf, high=math.inf)


class Finish(Record):
    """sum = clamp(sum + addend). An addend is laid out like the output."""

    addend: MaybeIn
    bounds: Bounds

    def apply(self, k: Builder, sums: Sequence[Variable], offsets: Sequence[Value]) -> None:
        """`offsets` are where the sums go in the output."""
        lanes = sums[0].value.lanes
        with k.when(self.addend.is_given):
            for total, offset in zip(sums, offsets, strict=True):
                total.value += (self.addend + offset).load(lanes)
        self.bounds.apply(k, sums)


NO_FINISH = Finish(addend=None, bounds=UNBOUNDED)


def split_finish(epilogue: Epilogue, out: Entry, takes_addend: bool) -> tuple[Finish, Epilogue]:
    """An epilogue's first terms as a `Finish`, and the rest."""
    addend = _addend(epilogue, out) if takes_addend else None
    if addend is not None:
        epilogue = _after_first_term(epilogue)
    if (bounds := _bounds(epilogue)) is not None:
        epilogue = _after_first_term(epilogue)
    return Finish(addend=addend, bounds=bounds or UNBOUNDED), epilogue


def _addend(epilogue: Epilogue, out: Entry) -> Entry | None:
    if not _stands_alone(epilogue, "Add"):
        return None
    others = [source for source in epilogue.formula[0].sources if source]
    if len(others) != 1:
        return None
    entry = epilogue.inputs[others[0] - 1]
    is_alike = entry.varies == out.varies and allows_shortcut(entry.shape, out.shape)
    return entry if is_alike else None


def _bounds(epilogue: Epilogue) -> Bounds | None:
    if _stands_alone(epilogue, "Relu"):
        return Bounds(low=0.0, high=math.inf)
    if not _stands_alone(epilogue, "Clip"):
        return None
    _, (_, *sources), settings = epilogue.formula[0]
    bounds = []
    for source, fixed, widest in zip(sources, settings, (-math.inf, math.inf), strict=True):
        if source is None:
            bounds.append(widest if fixed is None else float(fixed))
            continue
        value = epilogue.inputs[source - 1].value if source else None
        if value is None or value.size != 1 or fixed is not None or math.isnan(value.item()):
            return None
        bounds.append(float(value.item()))
    return Bounds(low=bounds[0], high=bounds[1])


def _stands_alone(epilogue: Epilogue, op_type: str) -> bool:
    """Whether the first term is this operator, and the only one that reads the sums."""
    if not epilogue.formula:
        return False
    first, *others = epilogue.formula
    return first.op_type == op_type and not any(0 in term.sources for term in others)


def _after_first_term(epilogue: Epilogue) -> Epilogue:
    """The other terms, as a formula of the first one's result and the inputs that they read."""
    (_, *terms), count = epilogue.formula, len(epilogue.inputs)
    read = [at for at in range(1, count + 1) if any(at in term.sources for term in terms)]
    order = [count + 1, *read, *range(count + 2, count + 2 + len(terms))]
    formula = tuple(
        term._replace(sources=tuple(None if at is None else order.index(at) for at in term.sources))
        for term in terms
    )
    return Epilogue(formula, [epilogue.inputs[at - 1] for at in read])
