"""The order of the passes. `pipeline.py` folds constants between the two lists."""

from dataflow.passes.attention.heads import fuse_head_transposes, fuse_repeats, skip_repeats
from dataflow.passes.attention.rotary import (
    fuse_rotated_halves,
    fuse_turned_pairs,
    skip_empty_rest,
    take_in_transposes,
)
from dataflow.passes.attention.spelled_out import fuse_attention
from dataflow.passes.cleanup.captures import drop_unread_captures
from dataflow.passes.cleanup.cast_like import replace_cast_like
from dataflow.passes.cleanup.class_names import name_classes_last
from dataflow.passes.cleanup.collected_sequences import collect_in_scan_outputs
from dataflow.passes.cleanup.composites import expand_composites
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
from dataflow.passes.fusions.narrow_sums import fuse_narrow_sums
from dataflow.passes.fusions.normalizations import fuse_layer_normalization, fuse_rms_normalization
from dataflow.passes.fusions.padding import fuse_padding
from dataflow.passes.fusions.softmax import fuse_softmax
from dataflow.passes.fusions.text import fuse_ngram_counts
from dataflow.passes.layout.channel_constants import fold_channel_constants
from dataflow.passes.layout.channels_last import keep_channels_last, keep_lone_products_planar
from dataflow.passes.layout.enlargements import convolve_before_enlarging, skip_idle_resizes
from dataflow.passes.layout.parts import read_parts_in_place
from dataflow.passes.layout.pooled import fuse_pools
from dataflow.passes.layout.transposes import (
    fuse_transposed_factors,
    fuse_transposed_weights,
    fuse_transposes,
)
from dataflow.passes.precision.bias import fuse_bias_of_narrow_product
from dataflow.passes.precision.cast_weights import keep_cast_weights_narrow
from dataflow.passes.precision.float32_arithmetic import compute_in_float32
from dataflow.passes.precision.quantized_weights import keep_product_weights_quantized
from dataflow.passes.quantized.integer_layers import compute_layers_in_integers
from dataflow.passes.quantized.layout import skip_transposes_of_codes
from dataflow.passes.quantized.moves import move_codes
from dataflow.passes.quantized.quantization import (
    keep_tables_quantized,
    make_elementwise,
    share_dynamic_quantization,
)
from dataflow.passes.quantized.scaled_products import fuse_scaled_products
from dataflow.passes.quantized.steps import count_in_steps
from dataflow.passes.quantized.tables import tabulate_activations

#: These must see the weights before folding widens them.
BEFORE_FOLDING: tuple[Pass, ...] = (
    expand_composites,
    keep_tables_quantized,
    compute_layers_in_integers,
    keep_cast_weights_narrow,
    keep_product_weights_quantized,
)

AFTER_FOLDING: tuple[Pass, ...] = (
    collect_in_scan_outputs,
    unroll_sequences,
    drop_unread_captures,
    replace_cast_like,
    compute_in_float32,
    fuse_distances,  # before the transpose that it leaves can cancel the model's own
    skip_dropout,
    skip_identities,
    merge_duplicates,
    fuse_transposes,
    fuse_transposed_weights,
    skip_empty_padding,
    fuse_padding,
    share_dynamic_quantization,
    make_elementwise,
    move_codes,
    fuse_ngram_counts,
    fuse_layer_normalization,
    fuse_gelu,
    fuse_softmax,
    fuse_rms_normalization,  # after LayerNormalization, which contains this pattern
    spell_out_einsum_products,
    fuse_rotated_halves,
    fuse_turned_pairs,
    skip_empty_rest,
    take_in_transposes,
    fuse_repeats,
    skip_repeats,
    fuse_head_transposes,
    fuse_attention,
    fuse_flattened_products,
    fuse_bias,
    fold_batch_normalization,
    name_classes_last,
    fold_channel_constants,
    skip_idle_resizes,
    convolve_before_enlarging,
    keep_channels_last,
    keep_lone_products_planar,
    read_parts_in_place,
    skip_transposes_of_codes,
    tabulate_activations,
    count_in_steps,
    fuse_scaled_products,
    fuse_bias_of_narrow_product,
    fuse_narrow_sums,
    fuse_transposed_factors,
    fuse_pools,  # these three come late, because they hide elementwise nodes from the others
    fuse_epilogues,
    fuse_elementwise,
    split_at_counts,
)
