"""Nodes on float16 and bfloat16 compute in float32, and hand float32 to each other.

A value is rounded to 16 bits only where the model casts to them, where it is an output, and where a
node needs the type itself, as one with a subgraph does. Weights of products and tables stay narrow.
"""

from __future__ import annotations

from dataflow.passes.editor import Editor
from dataflow.passes.patterns import is_standard
from dataflow.passes.precision.products import as_product
from nodes.custom import is_custom
from nodes.fused.narrow_product import NarrowProduct
from nodes.node import Node
from nodes.registry import make
from nodes.support.evaluation import output_specs
from nodes.support.subgraphs import SubgraphNode
from tensor_map.dtypes import FLOAT32, DType, dtype_code
from tensor_map.errors import DataflowError
from tensor_map.narrow_dtypes import HALVES
from tensor_map.specs import SMALL, Spec, TensorSpec

#: Their result is the same at any width, so they take whichever form their inputs already have.
_INDIFFERENT = (
    *("Cast", "Shape", "Size", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"),
    *("Transpose", "Concat", "Split", "Slice", "Gather", "GatherElements", "GatherND"),
)
#: Their meaning depends on the type of an input.
_TYPED = ("BitCast", "CastLike", "QuantizeLinear")


def compute_in_float32(editor: Editor) -> None:
    if any(isinstance(one, TensorSpec) and one.dtype in HALVES for one in editor.specs.values()):
        widening = _Widening(editor)
        for node in editor.nodes:
            widening.widen(node)


class _Widening:
    """Gives values of 16 bits float32 twins. The value itself stays, for what still reads it."""

    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self.twins: dict[str, str] = {}
        self.computed: set[str] = set()  # the values that are made from their twin

    def widen(self, node: Node) -> None:
        editor, narrow = self.editor, [name for name in node.inputs if self._half(name) is not None]
        if not narrow or is_standard(node, *_TYPED) or isinstance(node, NarrowProduct):
            return
        if is_standard(node, *_INDIFFERENT) and self.computed.isdisjoint(narrow):
            return
        if is_standard(node, "Cast"):  # what it makes keeps its type, and so is rounded
            editor.rewire(node, [self.twins[node.inputs[0]]])
            return
        if not self._follows_its_inputs(node):
            return
        wide, kept = node, None
        if (product := as_product(editor, node)) and product.weights in editor.constants:
            wide, kept = product.with_narrow(product.weights), 1
        before: list[Node] = []
        inputs = tuple(
            self._read(name, before) if name in narrow and position != kept else name
            for position, name in enumerate(wide.inputs)
        )
        results = {name: dtype for name in node.outputs if (dtype := self._half(name)) is not None}
        after = [_cast(self._new_twin(name), name, dtype) for name, dtype in results.items()]
        self.computed.update(results)
        outputs = tuple(self.twins.get(name, name) for name in node.outputs)
        editor.replace([node], *before, wide.copy(inputs=inputs, outputs=outputs), *after)

    def _half(self, name: str) -> DType | None:
        spec = self.editor.tensor(name)
        return spec.dtype if spec is not None and spec.dtype in HALVES else None

    def _follows_its_inputs(self, node: Node) -> bool:
        """Whether float32 inputs make it give float32 for 16 bits, and change no other output."""
        if isinstance(node, SubgraphNode) or is_custom(type(node)):
            return False
        try:
            made = output_specs(node, [_widened(one) for one in self.editor.input_specs(node)])
        except DataflowError:
            return False
        for name, spec in zip(node.outputs, made, strict=False):
            wanted = _widened(self.editor.specs.get(name))
            if isinstance(spec, TensorSpec) and isinstance(wanted, TensorSpec):
                if spec.dtype != wanted.dtype:
                    return False
            elif name:
                return False
        return True

    def _read(self, name: str, casts: list[Node]) -> str:
        """The value's twin. If that takes a new node, it is added to `casts`."""
        if name not in self.twins:
            twin = self._new_twin(name)
            if name in self.editor.constants:
                self.editor.set_constant(twin, self.editor.constants[name].astype(FLOAT32))
            else:
                casts.append(_cast(name, twin, FLOAT32))
        return self.twins[name]

    def _new_twin(self, name: str) -> str:
        spec, twin = self.editor.tensor(name), self.editor.new_name(f"{name}_float32")
        assert spec is not None
        self.twins[name], self.editor.specs[twin] = twin, spec.with_dtype(FLOAT32)
        return twin


def _widened(spec: Spec | None) -> Spec | None:
    if not isinstance(spec, TensorSpec) or spec.dtype not in HALVES:
        return spec
    if spec.value is not None and spec.value.size <= SMALL:  # a shape rule may read it
        return TensorSpec.of(spec.value.astype(FLOAT32))
    return spec.with_dtype(FLOAT32)


def _cast(source: str, result: str, dtype: DType) -> Node:
    return make("Cast", [source], [result], to=dtype_code(dtype))
