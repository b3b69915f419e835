"""Passes that choose the order of axes and arrange convolutions, so that fewer elements move."""

from dataflow.passes.editor import Pass
from dataflow.passes.layout.channel_constants import fold_channel_constants
from dataflow.passes.layout.channels_last import keep_channels_last
from dataflow.passes.layout.enlargements import convolve_before_enlarging, skip_idle_resizes
from dataflow.passes.layout.parts import read_parts_in_place
from dataflow.passes.layout.transposes import fuse_transposed_weights, fuse_transposes

BEFORE_PATTERNS: tuple[Pass, ...] = (fuse_transposes, fuse_transposed_weights)
PASSES: tuple[Pass, ...] = (
    fold_channel_constants,
    skip_idle_resizes,
    convolve_before_enlarging,
    keep_channels_last,
    read_parts_in_place,
)
AFTER_EPILOGUES: tuple[Pass, ...] = ()
