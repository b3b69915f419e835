"""A classifier with text labels gives their positions instead, and a small step names them.

Kernels hold no text, so this is what lets such a classifier run natively.
"""

from __future__ import annotations

import numpy as np

from dataflow.passes.editor import Editor
from nodes.ml.predictor import ClassNames, Predictor
from tensor_map.dtypes import INT64, STRING
from tensor_map.sizes.specs import freeze


def name_classes_last(editor: Editor) -> None:
    for node in editor.each(Predictor):
        label = node.outputs[0]
        spec = editor.tensor(label)
        if node.labels is None or node.labels.dtype != STRING or spec is None:
            continue
        positions = editor.new_value(f"{label} (position)", spec.with_dtype(INT64))
        numbers = freeze(np.arange(len(node.labels), dtype=INT64))
        editor.replace(
            [node],
            node.copy(labels=numbers, outputs=(positions, *node.outputs[1:])),
            ClassNames("ClassNames", [positions], [label], {"names": node.labels}),
        )
