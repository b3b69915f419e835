"""Where Winograd's method may spread an infinity or NaN, as docs/operators.md says that it does."""

import math

import numpy as np
from onnx.helper import get_attribute_value

from dataflow.native.kernels.convolution.winograd import FEWEST_CHANNELS


def spoiled_values(model, oracle, feeds):
    """The names of all that follows from a wide Conv whose input is not finite on these feeds."""
    spoiled = set()
    for one in model.graph.node:
        is_source = one.op_type == "Conv" and _may_spread(one, model, oracle, feeds)
        if is_source or spoiled.intersection(one.input):
            spoiled.update(one.output)
    return spoiled


def _may_spread(conv, model, oracle, feeds):
    shapes = {constant.name: constant.dims for constant in model.graph.initializer}
    source, weights = conv.input[:2]
    if weights not in shapes:
        return False
    filters, channels, *taps = shapes[weights]
    if min(filters, channels) < FEWEST_CHANNELS or math.prod(taps) == 1:
        return False
    attributes = {one.name: get_attribute_value(one) for one in conv.attribute}
    if attributes.get("group", 1) > 1 or min(attributes.get("strides", [1])) > 1:
        return False
    return not np.isfinite(oracle.run([source], feeds)[0]).all()
