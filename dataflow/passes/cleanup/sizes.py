"""Replaces each chain from Shape to a tensor of sizes by one node that reads the inputs' shapes."""

from __future__ import annotations

from dataflow.passes.editor import Editor
from nodes.tensor.generators import Sizes
from tensor_map.sizes.dimensions import Symbol, as_symbol, symbols_in
from tensor_map.sizes.specs import TensorSpec


def resolve_sizes(editor: Editor) -> None:
    sources: dict[Symbol, tuple[str, int]] = {}
    for name, declared in editor.inputs.items():
        for axis, size in enumerate(declared.shape if isinstance(declared, TensorSpec) else ()):
            if (one := as_symbol(size)) is not None:
                sources.setdefault(one, (name, axis))
    for node in reversed(editor.nodes):  # the end of a chain first, which makes the rest dead
        editor.remove_dead_nodes()
        if node not in editor:
            continue
        spec = editor.tensor(node.outputs[0]) if len(node.outputs) == 1 else None
        if spec is not None and spec.symbols is not None:
            needed = [one for size in spec.symbols.flat for one in symbols_in(size)]
            if all(one in sources for one in needed):
                sizes = Sizes(node.outputs[0], spec, {one: sources[one] for one in needed})
                editor.replace([node], sizes)
    editor.remove_dead_nodes()
