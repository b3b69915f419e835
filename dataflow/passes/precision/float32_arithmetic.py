"""Nodes on float16 and bfloat16 compute in float32, and hand float32 to each other.

`rounding.py` says which values are still rounded. Weights of products and tables stay narrow.
"""

from __future__ import annotations

from dataflow.passes.builder import NodeBuilder
from dataflow.passes.editor import Editor
from dataflow.passes.patterns import is_standard
from dataflow.passes.precision.products import as_product
from dataflow.passes.precision.rounding import (
    MOVES,
    Rounding,
    changes_type,
    is_half,
    passes_numbers_on,
    roundings,
)
from nodes.custom import is_custom
from nodes.fused.narrow_product import NarrowProduct
from nodes.node import Node
from nodes.registry import make
from nodes.support.evaluation import output_specs
from nodes.support.subgraphs import SubgraphNode
from tensor_map.dtypes import FLOAT32, DType, dtype_code
from tensor_map.errors import DataflowError
from tensor_map.narrow_dtypes import HALVES
from tensor_map.sizes.specs import SMALL, Spec, TensorSpec

#: Their result is the same at any width, so they take whichever form their inputs already have.
_INDIFFERENT = ("Cast", "Shape", "Size", *MOVES)
#: Their meaning depends on the type of an input.
_TYPED = ("BitCast", "CastLike", "QuantizeLinear")


def compute_in_float32(editor: Editor) -> None:
    if any(isinstance(one, TensorSpec) and one.dtype in HALVES for one in editor.specs.values()):
        widening = _Widening(editor)
        for node in editor.nodes:
            widening.widen(node)


class _Widening:
    """Gives values of 16 bits float32 twins. The value itself stays, for what still reads it.

    Where both are read they hold the same numbers, since such a value is asked to be fully rounded.
    """

    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self.kept_narrow = {node for node in editor.nodes if _needs_16_bits(editor, node)}
        self.roundings = roundings(editor, self.kept_narrow)
        self.twins: dict[str, str] = {}
        self.computed: set[str] = set()  # the values that are made in float32

    def widen(self, node: Node) -> None:
        editor = self.editor
        narrow = [name for name in node.inputs if is_half(editor, name)]
        moves_16_bits = is_standard(node, *_INDIFFERENT) and self.computed.isdisjoint(narrow)
        is_left_alone = moves_16_bits or node in self.kept_narrow
        if changes_type(editor, node) and is_half(editor, node.outputs[0]):
            self._widen_cast(node)
        elif not narrow or is_left_alone:
            return
        elif changes_type(editor, node):
            editor.rewire(node, [self.twins[node.inputs[0]]])
        else:
            self._widen_operands(node, narrow)

    def _widen_cast(self, cast: Node) -> None:
        """For a Cast to 16 bits from another type."""
        (source,), (name,) = cast.inputs, cast.outputs
        source = self.twins[source] if source in self.computed else source
        unrounded = self._new_float32(name)
        rounding = self._round(name, unrounded, self.roundings[name], cast_from=source)
        self.editor.replace([cast], _cast(source, unrounded, FLOAT32), *rounding)

    def _widen_operands(self, node: Node, narrow: list[str]) -> None:
        editor, wide, kept = self.editor, node, None
        if (product := as_product(editor, node)) and product.weights in editor.constants:
            wide, kept = product.with_narrow(product.weights), 1
        elif is_standard(node, "Cast"):
            wide = make("Identity", node.inputs, node.outputs)
        before: list[Node] = []
        inputs = tuple(
            self._read(name, before) if name in narrow and position != kept else name
            for position, name in enumerate(wide.inputs)
        )
        results = {name: self._new_float32(name) for name in node.outputs if is_half(editor, name)}
        makes_numbers = not passes_numbers_on(editor, node)
        after: list[Node] = []
        for name, unrounded in results.items():
            rounding = self.roundings[name] if makes_numbers else Rounding.NONE
            after += self._round(name, unrounded, rounding, cast_from=unrounded)
        outputs = tuple(results.get(name, name) for name in node.outputs)
        editor.replace([node], *before, wide.copy(inputs=inputs, outputs=outputs), *after)

    def _round(self, name: str, unrounded: str, rounding: Rounding, cast_from: str) -> list[Node]:
        """The nodes that make a value and its twin. Those that nothing reads are dropped later."""
        new, twin = NodeBuilder(self.editor, name), unrounded
        new.add(_cast(cast_from, name, self._spec(name).dtype))
        if rounding is not Rounding.NONE:
            twin = new.add(_cast(name, self._new_float32(name), FLOAT32))
        if rounding is Rounding.WITHOUT_OVERFLOW:
            is_infinite = new.make("IsInf", twin)
            twin = new.make("Where", is_infinite, unrounded, twin, output=self._new_float32(name))
        self.twins[name] = twin
        self.computed.add(name)
        return new.nodes

    def _read(self, name: str, casts: list[Node]) -> str:
        """The value's twin. If that takes a new node, it is added to `casts`."""
        if name not in self.twins:
            twin = self.twins[name] = self._new_float32(name)
            if name in self.editor.constants:
                self.editor.set_constant(twin, self.editor.constants[name].astype(FLOAT32))
            else:
                casts.append(_cast(name, twin, FLOAT32))
        return self.twins[name]

    def _new_float32(self, like: str) -> str:
        return self.editor.new_value(f"{like}_float32", self._spec(like).with_dtype(FLOAT32))

    def _spec(self, name: str) -> TensorSpec:
        spec = self.editor.tensor(name)
        assert spec is not None
        return spec


def _needs_16_bits(editor: Editor, node: Node) -> bool:
    if is_standard(node, "Cast") or not any(is_half(editor, name) for name in node.inputs):
        return False
    if is_standard(node, *_TYPED) or isinstance(node, NarrowProduct | SubgraphNode):
        return True
    return is_custom(type(node)) or not _follows_its_inputs(editor, node)


def _follows_its_inputs(editor: Editor, node: Node) -> bool:
    """Whether float32 inputs make it give float32 for 16 bits, and change no other output."""
    try:
        made = output_specs(node, [_widened(one) for one in editor.input_specs(node)])
    except DataflowError:
        return False
    for name, spec in zip(node.outputs, made, strict=False):
        wanted = _widened(editor.specs.get(name))
        if isinstance(spec, TensorSpec) and isinstance(wanted, TensorSpec):
            if spec.dtype != wanted.dtype:
                return False
        elif name:
            return False
    return True


def _widened(spec: Spec | None) -> Spec | None:
    if not isinstance(spec, TensorSpec) or spec.dtype not in HALVES:
        return spec
    if spec.value is not None and spec.value.size <= SMALL:  # a shape rule may read it
        return TensorSpec.of(spec.value.astype(FLOAT32))
    return spec.with_dtype(FLOAT32)


def _cast(source: str, result: str, dtype: DType) -> Node:
    return make("Cast", [source], [result], to=dtype_code(dtype))
