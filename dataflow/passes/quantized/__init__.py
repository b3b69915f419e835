"""Passes on quantised networks."""

from dataflow.passes.editor import Pass
from dataflow.passes.quantized import quantization, scaled_products

BEFORE_FOLDING: tuple[Pass, ...] = (quantization.keep_tables_quantized,)
BEFORE_PATTERNS: tuple[Pass, ...] = (quantization.fuse,)
BEFORE_LAYOUT: tuple[Pass, ...] = ()
BEFORE_EPILOGUES: tuple[Pass, ...] = (scaled_products.fuse,)
