"""Which symbols stand for the sizes of a graph's inputs while it is simplified."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tensor_map.sizes.dimensions import Expression, Size, Symbol, as_symbol, substitute, symbol
from tensor_map.sizes.specs import Spec, TensorSpec


def assuming_nothing(inputs: Mapping[str, Spec]) -> dict[str, Spec]:
    """The same inputs, with sizes about which no rule takes anything for granted."""
    return {
        name: spec.with_shape(
            [symbol(str(n), from_data=True) if isinstance(n, Expression) else n for n in spec.shape]
        )
        if isinstance(spec, TensorSpec)
        else spec
        for name, spec in inputs.items()
    }


def merged_symbols(equal: Iterable[tuple[Size, Size]]) -> dict[Symbol, Size]:
    """Fusions compare sizes by spelling, so symbols that are taken as equal become the oldest."""
    parents: dict[Symbol, Symbol] = {}

    def oldest(one: Symbol) -> Symbol:
        while (parent := parents.get(one)) is not None:
            parents[one] = parents.get(parent, parent)  # so that long chains grow short
            one = parents[one]
        return one

    def merges() -> dict[Symbol, Size]:
        return {one: Expression({(oldest(one),): 1}) for one in list(parents)}

    open_differences = [left - right for left, right in equal]
    while True:  # `a + b == c + d` says that b is d only once a is known to be c
        merged, count = merges(), len(parents)
        differences, open_differences = open_differences, []
        for difference in differences:
            pair = _two_symbols(substitute(difference, merged))
            if pair is None:
                open_differences.append(difference)
                continue
            older, newer = sorted(map(oldest, pair), key=lambda one: one.serial)
            if older is not newer:
                parents[newer] = older
        if len(parents) == count:
            return merged


def with_symbols_replaced(
    inputs: Mapping[str, Spec], replacements: Mapping[Symbol, Size]
) -> dict[str, Spec]:
    return {
        name: spec.with_shape([substitute(size, replacements) for size in spec.shape])
        if isinstance(spec, TensorSpec) and not spec.is_concrete
        else spec
        for name, spec in inputs.items()
    }


def _two_symbols(difference: Size) -> tuple[Symbol, Symbol] | None:
    """The a and b of `n*a - n*b`."""
    if not isinstance(difference, Expression) or len(difference.terms) != 2:
        return None
    first, second = (as_symbol(Expression({product: 1})) for product in difference.terms)
    if first is None or second is None or sum(difference.terms.values()) != 0:
        return None
    return first, second
