"""Passes that keep weights narrow in memory, and compute in float32."""

from dataflow.passes.editor import Pass
from dataflow.passes.precision.bias import fuse_bias_of_narrow_product
from dataflow.passes.precision.cast_weights import keep_cast_weights_narrow
from dataflow.passes.precision.float32_arithmetic import compute_in_float32
from dataflow.passes.precision.quantized_weights import keep_product_weights_quantized

BEFORE_FOLDING: tuple[Pass, ...] = (keep_cast_weights_narrow, keep_product_weights_quantized)
BEFORE_PATTERNS: tuple[Pass, ...] = (compute_in_float32,)
BEFORE_EPILOGUES: tuple[Pass, ...] = (fuse_bias_of_narrow_product,)
