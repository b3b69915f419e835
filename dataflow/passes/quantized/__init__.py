"""Passes on quantised networks, which keep values in bytes from layer to layer."""

from dataflow.passes.editor import Pass
from dataflow.passes.quantized.integer_layers import compute_layers_in_integers
from dataflow.passes.quantized.layout import pool_codes_last, skip_transposes_of_codes
from dataflow.passes.quantized.moves import move_codes
from dataflow.passes.quantized.quantization import (
    keep_tables_quantized,
    make_elementwise,
    share_dynamic_quantization,
)
from dataflow.passes.quantized.scaled_products import fuse_scaled_products
from dataflow.passes.quantized.steps import count_in_steps
from dataflow.passes.quantized.tables import tabulate_activations

BEFORE_FOLDING: tuple[Pass, ...] = (keep_tables_quantized, compute_layers_in_integers)
BEFORE_PATTERNS: tuple[Pass, ...] = (share_dynamic_quantization, make_elementwise, move_codes)
BEFORE_LAYOUT: tuple[Pass, ...] = (pool_codes_last,)
BEFORE_EPILOGUES: tuple[Pass, ...] = (
    skip_transposes_of_codes,
    tabulate_activations,
    count_in_steps,
    fuse_scaled_products,
)
