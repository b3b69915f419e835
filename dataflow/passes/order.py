"""The order of the passes."""

from dataflow.passes import attention, layout, precision, quantized, vendor
from dataflow.passes.cleanup.captures import drop_unread_captures
from dataflow.passes.cleanup.cast_like import replace_cast_like
from dataflow.passes.cleanup.class_names import name_classes_last
from dataflow.passes.cleanup.collected_sequences import collect_in_scan_outputs
from dataflow.passes.cleanup.counts import split_at_counts
from dataflow.passes.cleanup.dropout import skip_dropout
from dataflow.passes.cleanup.duplicates import merge_duplicates
from dataflow.passes.cleanup.einsum_products import spell_out_einsum_products
from dataflow.passes.cleanup.empty_padding import skip_empty_padding
from dataflow.passes.cleanup.identities import skip_identities
from dataflow.passes.cleanup.sequences import unroll_sequences
from dataflow.passes.editor import Pass
from dataflow.passes.fusions.batch_normalization import fold_batch_normalization
from dataflow.passes.fusions.bias import fuse_bias
from dataflow.passes.fusions.distances import fuse_distances
from dataflow.passes.fusions.elementwise import fuse_elementwise
from dataflow.passes.fusions.epilogues import fuse_epilogues
from dataflow.passes.fusions.flattened_products import fuse_flattened_products
from dataflow.passes.fusions.gelu import fuse_gelu
from dataflow.passes.fusions.normalizations import fuse_layer_normalization, fuse_rms_normalization
from dataflow.passes.fusions.padding import fuse_padding
from dataflow.passes.fusions.softmax import fuse_softmax
from dataflow.passes.fusions.text import fuse_ngram_counts

BEFORE_FOLDING: tuple[Pass, ...] = (
    *vendor.BEFORE_FOLDING,
    *quantized.BEFORE_FOLDING,
    *precision.BEFORE_FOLDING,
)

AFTER_FOLDING: tuple[Pass, ...] = (
    collect_in_scan_outputs,
    unroll_sequences,
    drop_unread_captures,
    replace_cast_like,
    *precision.BEFORE_PATTERNS,
    fuse_distances,  # before the transpose that it leaves can cancel the model's own
    skip_dropout,
    skip_identities,
    merge_duplicates,
    *layout.BEFORE_PATTERNS,
    skip_empty_padding,
    fuse_padding,
    *quantized.BEFORE_PATTERNS,
    fuse_ngram_counts,
    fuse_layer_normalization,
    fuse_gelu,
    fuse_softmax,
    fuse_rms_normalization,  # after LayerNormalization, which contains this pattern
    spell_out_einsum_products,
    *attention.PASSES,
    fuse_flattened_products,
    fuse_bias,
    fold_batch_normalization,
    name_classes_last,
    *quantized.BEFORE_LAYOUT,
    *layout.PASSES,
    *quantized.BEFORE_EPILOGUES,
    *precision.BEFORE_EPILOGUES,
    fuse_epilogues,  # these two come late, because they hide elementwise nodes from the others
    fuse_elementwise,
    *layout.AFTER_EPILOGUES,
    split_at_counts,
)
