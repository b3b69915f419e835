"""Where a node is lowered, and the registry of the functions that lower nodes to kernel calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from dataflow.native.codegen.formulas import Formula
from dataflow.native.declining import decline, decline_empty
from dataflow.native.jit.calls import Call
from dataflow.settings import Settings
from nodes.custom import is_custom
from nodes.node import Node
from tensor_map.dtypes import STRING, Array, DType
from tensor_map.memory.entries import Entry
from tensor_map.memory.weights import WeightStore
from tensor_map.process.families import Families
from tensor_map.sizes.specs import TensorSpec, freeze

Lowered: TypeAlias = Call | list[Call]
Lowering = TypeVar("Lowering", bound=Callable[..., Lowered])

# They are imported on demand. So that the order cannot matter, a class has one lowering, and an
# exception to a lowering `with_subclasses` is in that lowering's module. A test checks that.
families = Families(
    "dataflow.native.kernels", ("elementwise", "fused", "matmul", "tensor", "reduction", "nn")
)

_lowerings: dict[type[Node], Callable[..., Lowered]] = {}
_taking_empty: set[type[Node]] = set()
_taking_objects: set[type[Node]] = set()
_inherited: set[type[Node]] = set()


class Epilogue(NamedTuple):
    """Elementwise work that follows a node: a formula of the node's output, then of `inputs`."""

    formula: Formula = ()
    inputs: Sequence[Entry] = ()


class LoweringContext:
    """`outputs` has an entry for each spec of the shape rule; None where the model omits one."""

    def __init__(
        self, outputs: Sequence[Entry | None], settings: Settings, weights: WeightStore
    ) -> None:
        self.outputs = outputs
        self.settings = settings
        self.threads = settings.threads
        self.weights = weights
        self.temporaries: list[Entry] = []
        self.epilogue = Epilogue()
        #: For `profile`: the columns of its product, and those that filling its panels makes them.
        self.padded_columns: tuple[int, int] | None = None

    @property
    def out(self) -> Entry:
        assert self.outputs[0] is not None
        return self.outputs[0]

    def take_epilogue(self) -> Epilogue:
        """The caller applies it while its output is in cache. Otherwise a separate loop does."""
        taken, self.epilogue = self.epilogue, Epilogue()
        return taken

    def constant(self, value: Array) -> Entry:
        """An entry for elements that the lowering itself has made."""
        return Entry(TensorSpec.of(freeze(value)))

    def scratch(self, shape: Sequence[int], dtype: DType) -> Entry:
        """Bytes of the arena that hold anything at first, and last until the node's last call."""
        self.temporaries.append(Entry(TensorSpec(dtype, tuple(shape))))
        return self.temporaries[-1]

    def lower(self, node: Node, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Call]:
        """The calls for a node, which may be a part of this context's. Or it raises `Declined`."""
        lowering = _lowering_of(type(node))
        if lowering is None and is_custom(type(node)):
            decline("it is a custom operator", "Spell it with standard operators.")
        if lowering is None:
            decline(
                f"there is no kernel for {node.op_type}",
                "Export it as other operators, or do this part outside the model.",
            )
        if type(node) not in _taking_objects:
            for entry in filter(None, (*inputs, *outputs)):
                if entry.dtype == STRING:
                    decline(
                        "its kernel takes no text, sequence or map",
                        "Turn them into numbers before the model.",
                    )
        if type(node) not in _taking_empty:
            for entry in filter(None, inputs):
                if not entry.size and entry.value is None:
                    decline_empty()
        inner = LoweringContext(outputs, self.settings, self.weights)
        inner.temporaries, inner.epilogue = self.temporaries, self.epilogue
        calls = lowering(node, inner, *inputs)
        self.epilogue = inner.epilogue
        self.padded_columns = inner.padded_columns or self.padded_columns
        return [calls] if isinstance(calls, Call) else calls


def _lowering_of(node_class: type[Node]) -> Callable[..., Lowered] | None:
    if is_custom(node_class):
        return _lowerings.get(node_class)
    return families.find(lambda: _registered_for(node_class))


def _registered_for(node_class: type[Node]) -> Callable[..., Lowered] | None:
    if node_class in _lowerings:
        return _lowerings[node_class]
    return next((_lowerings[base] for base in node_class.__mro__ if base in _inherited), None)


def lowers(
    *classes: type[Node],
    takes_empty: bool = False,
    takes_objects: bool = False,
    with_subclasses: bool = False,
) -> Callable[[Lowering], Lowering]:
    """Register `function(node, context, *input_entries)` for these classes.

    It returns the calls that do the node's step, or calls `decline` to leave it to NumPy. Unless it
    `takes_empty`, it meets no empty input but a constant. Unless it `takes_objects`, it meets no
    text and no list or dict, which a kernel gets as PyObject pointers.
    """

    def decorate(function: Lowering) -> Lowering:
        if taken := [one.__name__ for one in classes if one in _lowerings]:
            raise TypeError(f"{', '.join(taken)} already has a lowering")
        _lowerings.update(dict.fromkeys(classes, function))
        _taking_empty.update(classes if takes_empty else ())
        _taking_objects.update(classes if takes_objects else ())
        _inherited.update(classes if with_subclasses else ())
        return function

    return decorate
