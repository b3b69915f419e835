"""Passes that find attention, and what surrounds it in a decoder."""

from dataflow.passes.attention import heads, rotary, spelled_out
from dataflow.passes.editor import Pass

PASSES: tuple[Pass, ...] = (
    rotary.fuse_rotated_halves,
    rotary.fuse_turned_pairs,
    rotary.skip_empty_rest,
    rotary.take_in_transposes,
    heads.fuse_repeats,
    heads.skip_repeats,
    heads.fuse_transposes,
    spelled_out.fuse,
)
