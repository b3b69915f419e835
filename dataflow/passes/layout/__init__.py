"""Passes that choose the order of axes, so that fewer elements move."""

from dataflow.passes.editor import Pass
from dataflow.passes.layout import channels_last, transposes

BEFORE_PATTERNS: tuple[Pass, ...] = (transposes.fuse,)
PASSES: tuple[Pass, ...] = (channels_last.fuse,)
AFTER_EPILOGUES: tuple[Pass, ...] = ()
