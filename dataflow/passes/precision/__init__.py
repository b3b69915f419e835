"""Passes that keep weights narrow in memory, and compute in float32."""

from dataflow.passes.editor import Pass

BEFORE_FOLDING: tuple[Pass, ...] = ()
BEFORE_EPILOGUES: tuple[Pass, ...] = ()
