"""A small language in which to declare a shape of nodes, and the search for it.

A pattern describes a value by how it is made. This one is SiLU, with its factors in either order:

    x = Value("x")
    silu = x * Op("Sigmoid", x)

`+ - * /` stand for Add, Sub, Mul and Div, and a Python number for a constant that holds just it.
`first | second` is either, the first preferred. Wherever one name occurs, it is the same value.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from types import EllipsisType
from typing import NamedTuple, Self, TypeAlias, TypeVar, overload

from dataflow.passes.editor import Editor
from dataflow.passes.patterns import constant_number
from nodes.node import Node
from tensor_map.dtypes import Array
from tensor_map.sizes.specs import TensorSpec

Kind = TypeVar("Kind", bound=Node)

#: A question about a value, such as `patterns.floats`. Its name appears in explanations.
Condition: TypeAlias = Callable[[Editor, str], object]
Operand: TypeAlias = "Pattern | float"

_COMMUTATIVE = frozenset({"Add", "Mul", "And", "Or", "Xor", "Equal", "Min", "Max"})
_FLOAT32_ROUNDING = 2e-7


class MismatchError(Exception):
    """A match is not what it seemed. The search goes on to the next."""


class Match(NamedTuple):
    """One way in which a pattern fits. `nodes` are those that it covers, the last one first."""

    editor: Editor
    values: dict[str, str]
    nodes: tuple[Node, ...]

    @property
    def root(self) -> Node:
        """The node that makes the value which the whole pattern describes."""
        return self.nodes[0]

    @property
    def output(self) -> str:
        return self.root.outputs[0]

    @property
    def members(self) -> list[Node]:
        """The covered nodes, in the order of the chain."""
        return sorted(self.nodes, key=self.editor.place)

    def has(self, name: str) -> bool:
        """Whether the alternatives that matched include this name."""
        return name in self.values

    def value(self, name: str) -> str:
        """What the graph calls the value, or "" if it is in an alternative that did not match."""
        return self.values.get(name, "")

    @overload
    def node(self, name: str) -> Node: ...
    @overload
    def node(self, name: str, kind: type[Kind]) -> Kind: ...
    def node(self, name: str, kind: type[Node] = Node) -> Node:
        """The node that makes the value."""
        node = self.editor.producer(self.values[name])
        if not isinstance(node, kind):
            raise MismatchError(f"{name} is not made by {kind.__name__}")
        return node

    def spec(self, name: str) -> TensorSpec:
        spec = self.editor.tensor(self.values[name])
        if spec is None:
            raise MismatchError(f"{name} is not a tensor of known rank")
        return spec

    def constant(self, name: str) -> Array:
        return self.editor.constants[self.values[name]]

    def number(self, name: str) -> float:
        return float(self.constant(name).item())

    def require(self, condition: object, otherwise: str) -> None:
        """Give this match up, for the reason `otherwise`, unless the condition holds."""
        if not condition:
            raise MismatchError(otherwise)

    def require_output_like(self, name: str) -> None:
        """Broadcasting must not have changed the shape between that value and the output."""
        same = self.spec(name) == self.editor.tensor(self.output)
        self.require(same, f"the output's shape or dtype is not that of {name}")


class Search:
    """Looks for a pattern at one value, and keeps the failure that came closest."""

    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self.most_nodes = -1  # that were matched before a failure
        self.closest: tuple[Node, ...] = ()  # those nodes
        self._failure: tuple[str, Pattern | str] = ("", "")

    def matches(self, pattern: Pattern, value: str) -> Iterator[Match]:
        return pattern.extend(self, Match(self.editor, {}, ()), value)

    def fail(self, match: Match, value: str, wanted: Pattern | str) -> None:
        """Note that `value` is not as `wanted`, or with no value, that `wanted` is the reason."""
        is_whole = not value  # the whole pattern fitted, so nothing has come closer
        if len(match.nodes) + is_whole > self.most_nodes:
            self.most_nodes, self._failure = len(match.nodes) + is_whole, (value, wanted)
            self.closest = match.nodes

    @property
    def reason(self) -> str:
        value, wanted = self._failure
        return f"{value!r} is not {wanted}" if value else str(wanted)


class Pattern:
    """Describes a value. A subclass says in `_extend` how it is made."""

    def __init__(self, name: str = "", where: Condition | None = None) -> None:
        self.name = name
        self.where = where

    def named(self, name: str) -> Self:
        pattern = copy.copy(self)
        pattern.name = name
        return pattern

    def extend(self, search: Search, match: Match, value: str) -> Iterator[Match]:
        """Every way to add to `match` that `value` fits this pattern."""
        if self.name in match.values:
            if match.values[self.name] == value:
                yield match
            else:
                search.fail(match, value, f"{self.name}, which is {match.values[self.name]!r}")
        elif self.where is not None and not self.where(search.editor, value):
            search.fail(match, value, f"accepted by {self.where.__name__}")
        else:
            if self.name:
                match = Match(match.editor, {**match.values, self.name: value}, match.nodes)
            yield from self._extend(search, match, value)

    def _extend(self, search: Search, match: Match, value: str) -> Iterator[Match]:
        raise NotImplementedError

    def may_occur(self, editor: Editor) -> bool:
        """False if the graph lacks an operator that the pattern needs."""
        return True

    def roots(self, editor: Editor) -> set[Node]:
        """The nodes at whose output the pattern is worth looking for."""
        raise TypeError(f"a pattern must end in an operator, not in {self}")

    def __or__(self, other: Pattern) -> Pattern:
        return Either(self, other)

    def __add__(self, other: Operand) -> Op:
        return Op("Add", self, other)

    def __sub__(self, other: Operand) -> Op:
        return Op("Sub", self, other)

    def __mul__(self, other: Operand) -> Op:
        return Op("Mul", self, other)

    def __truediv__(self, other: Operand) -> Op:
        return Op("Div", self, other)

    def __rsub__(self, other: float) -> Op:
        return Op("Sub", other, self)

    def __rtruediv__(self, other: float) -> Op:
        return Op("Div", other, self)

    __radd__ = __add__
    __rmul__ = __mul__


class AnyValue(Pattern):
    """Any value, however it is made."""

    def _extend(self, search: Search, match: Match, value: str) -> Iterator[Match]:
        yield match

    def __str__(self) -> str:
        return "a value"


class AnyConstant(Pattern):
    """A value whose elements are known at load."""

    def _extend(self, search: Search, match: Match, value: str) -> Iterator[Match]:
        if self._accepts(search.editor, value):
            yield match
        else:
            search.fail(match, value, self)

    def _accepts(self, editor: Editor, value: str) -> bool:
        return value in editor.constants

    def __str__(self) -> str:
        return "a constant"


class Number(AnyConstant):
    """A constant of one element and any rank: any such, or one within `tolerance` of `equal_to`."""

    def __init__(
        self, name: str = "", *, equal_to: float | None = None, tolerance: float = 0
    ) -> None:
        super().__init__(name)
        self.equal_to = equal_to
        self.tolerance = tolerance

    def _accepts(self, editor: Editor, value: str) -> bool:
        number = constant_number(editor, value)
        if number is None or self.equal_to is None:
            return number is not None
        return math.isclose(number, self.equal_to, rel_tol=self.tolerance)

    def __str__(self) -> str:
        return "a constant number" if self.equal_to is None else f"the number {self.equal_to:.7g}"


class Op(Pattern):
    """The first output of a node: a standard operator by its name, or an instance of a class.

    The node has just these inputs, or more if the last is `...`; an omitted one matches nothing.
    A node that is `kept` is only looked at: others may read it, and a rewrite leaves it there.
    """

    def __init__(
        self,
        operator: str | type[Node],
        *inputs: Operand | EllipsisType,
        name: str = "",
        where: Condition | None = None,
        kept: bool = False,
    ) -> None:
        super().__init__(name, where)
        self.operator = operator
        self.inputs = [_as_pattern(one) for one in inputs if not isinstance(one, EllipsisType)]
        self.takes_more = ... in inputs
        self.kept = kept

    def _extend(self, search: Search, match: Match, value: str) -> Iterator[Match]:
        node = search.editor.producer(value)
        if node is None or not self._accepts(node) or node.outputs[0] != value:
            search.fail(match, value, self)
            return
        count = len(self.inputs)
        given = node.inputs[:count] if self.takes_more else node.inputs
        if len(given) != count or "" in given:
            search.fail(match, value, f"made from {count} inputs")
            return
        if not self.kept and node not in match.nodes:
            match = Match(match.editor, match.values, (*match.nodes, node))
        yield from _extend_all(search, match, self.inputs, given)
        if self.operator in _COMMUTATIVE and len(node.inputs) == 2 and len(set(node.inputs)) == 2:
            yield from _extend_all(search, match, self.inputs, node.inputs[::-1])

    def _accepts(self, node: Node) -> bool:
        if isinstance(self.operator, str):
            return node.op_type == self.operator and not node.domain
        return isinstance(node, self.operator)

    def may_occur(self, editor: Editor) -> bool:
        return editor.has(self.operator) and all(one.may_occur(editor) for one in self.inputs)

    def roots(self, editor: Editor) -> set[Node]:
        if not self.may_occur(editor):
            return set()
        if isinstance(self.operator, str):
            return set(editor.each(Node, self.operator))
        return set(editor.each(self.operator))

    def __str__(self) -> str:
        operator = self.operator if isinstance(self.operator, str) else self.operator.__name__
        return f"made by {operator}"


class Either(Pattern):
    """Any of the alternatives, the earlier preferred."""

    def __init__(self, *alternatives: Pattern) -> None:
        super().__init__()
        self.alternatives = alternatives

    def _extend(self, search: Search, match: Match, value: str) -> Iterator[Match]:
        for one in self.alternatives:
            yield from one.extend(search, match, value)

    def may_occur(self, editor: Editor) -> bool:
        return any(one.may_occur(editor) for one in self.alternatives)

    def roots(self, editor: Editor) -> set[Node]:
        return {node for one in self.alternatives for node in one.roots(editor)}


def maybe(operator: str | type[Node], first: Pattern, *rest: Operand | EllipsisType) -> Pattern:
    """The operator applied to `first`, or else `first` alone."""
    return Op(operator, first, *rest) | first


def scaled(value: Pattern, factor: float) -> Pattern:
    """The value times a factor or divided by its reciprocal, as exactly as float32 can say it."""
    times, over = (Number(equal_to=n, tolerance=_FLOAT32_ROUNDING) for n in (factor, 1 / factor))
    return value * times | value / over


def squared(value: Pattern) -> Pattern:
    """`value` needs a name, so that both factors are the same."""
    return Op("Pow", value, 2) | value * value


def _as_pattern(operand: Operand) -> Pattern:
    return operand if isinstance(operand, Pattern) else Number(equal_to=operand)


def _extend_all(
    search: Search, match: Match, patterns: Sequence[Pattern], values: Sequence[str]
) -> Iterator[Match]:
    if not patterns:
        yield match
        return
    for longer in patterns[0].extend(search, match, values[0]):
        yield from _extend_all(search, longer, patterns[1:], values[1:])
