"""x / sqrt(mean(x²) + epsilon) * scale, over the last axes, also as x times the reciprocal."""

from __future__ import annotations

import numpy as np

from dataflow.passes.editor import Editor
from dataflow.passes.fusions.layer_normalization import root_mean_square, take_parameter
from dataflow.passes.patterns import is_closed
from nodes.reduction.reductions import Reduce
from nodes.registry import make
from tensor_map.dtypes import dtype_code


def fuse(editor: Editor) -> None:
    for mean in editor.each(Reduce, "ReduceMean"):
        found = root_mean_square(editor, mean)
        if found is None:
            continue
        x, spec, axis, epsilon, members = found
        if not is_closed(editor, members):
            continue
        shape = spec.concrete_shape[axis:]
        scale = take_parameter(editor, members, "Mul", shape)
        inputs = [x, scale or editor.new_constant("ones", np.ones(shape, spec.dtype))]
        attributes = {"axis": axis, "epsilon": epsilon, "stash_type": dtype_code(spec.dtype)}
        editor.replace(members, make("RMSNormalization", inputs, members[-1].outputs, **attributes))
