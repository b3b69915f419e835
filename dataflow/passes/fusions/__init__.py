"""Passes that put faster nodes in place of a pattern, in the order in which they run."""

from dataflow.passes.cleanup import (
    captures,
    cast_like,
    class_names,
    dropout,
    duplicates,
    einsum_products,
    flattened_products,
    identities,
    quantization,
    sequences,
)
from dataflow.passes.fusions import (
    attention,
    batch_normalization,
    bias,
    distances,
    elementwise,
    epilogues,
    gelu,
    layer_normalization,
    padding,
    rms_normalization,
    scaled_products,
    softmax,
    text,
)
from dataflow.passes.layout import channels_last, transposes

FUSIONS = (
    sequences.fuse,
    captures.fuse,
    cast_like.fuse,
    distances.fuse,  # before the transpose that it leaves can cancel the model's own
    dropout.fuse,
    identities.fuse,
    duplicates.fuse,
    transposes.fuse,
    padding.fuse,
    quantization.fuse,
    text.fuse,
    layer_normalization.fuse,
    gelu.fuse,
    softmax.fuse,
    rms_normalization.fuse,  # after LayerNormalization, which contains this pattern
    einsum_products.fuse,
    attention.fuse,
    flattened_products.fuse,
    bias.fuse,
    batch_normalization.fuse,
    class_names.fuse,
    channels_last.fuse,
    scaled_products.fuse,
    epilogues.fuse,  # these two come last, because they hide elementwise nodes from the others
    elementwise.fuse,
)
