"""The order of the passes."""

from dataflow.passes import attention, layout, precision, quantized, vendor
from dataflow.passes.cleanup import (
    captures,
    cast_like,
    class_names,
    dropout,
    duplicates,
    einsum_products,
    identities,
    sequences,
)
from dataflow.passes.editor import Pass
from dataflow.passes.fusions import (
    batch_normalization,
    bias,
    distances,
    elementwise,
    epilogues,
    flattened_products,
    gelu,
    layer_normalization,
    padding,
    rms_normalization,
    softmax,
    text,
)

BEFORE_FOLDING: tuple[Pass, ...] = (
    *vendor.BEFORE_FOLDING,
    *quantized.BEFORE_FOLDING,
    *precision.BEFORE_FOLDING,
)

AFTER_FOLDING: tuple[Pass, ...] = (
    sequences.fuse,
    captures.fuse,
    cast_like.fuse,
    distances.fuse,  # before the transpose that it leaves can cancel the model's own
    dropout.fuse,
    identities.fuse,
    duplicates.fuse,
    *layout.BEFORE_PATTERNS,
    padding.fuse,
    *quantized.BEFORE_PATTERNS,
    text.fuse,
    layer_normalization.fuse,
    gelu.fuse,
    softmax.fuse,
    rms_normalization.fuse,  # after LayerNormalization, which contains this pattern
    einsum_products.fuse,
    *attention.PASSES,
    flattened_products.fuse,
    bias.fuse,
    batch_normalization.fuse,
    class_names.fuse,
    *quantized.BEFORE_LAYOUT,
    *layout.PASSES,
    *quantized.BEFORE_EPILOGUES,
    *precision.BEFORE_EPILOGUES,
    epilogues.fuse,  # these two come late, because they hide elementwise nodes from the others
    elementwise.fuse,
    *layout.AFTER_EPILOGUES,
)
