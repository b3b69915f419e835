"""Passes that find attention, and what surrounds it in a decoder."""

from dataflow.passes.attention import spelled_out
from dataflow.passes.editor import Pass

PASSES: tuple[Pass, ...] = (spelled_out.fuse,)
