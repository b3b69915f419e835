"""Calls a variant that is an argument, so that its caller needs no variants of its own."""

from __future__ import annotations

from typing import Any

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.values import Pointer
from dataflow.native.jit.kernel import Kernel


def words_for(k: Builder, kernel: Kernel, **named: Any) -> Pointer:
    """The checked arguments for any variant of `kernel`, to give to `k.call_address`."""
    unknown = dict.fromkeys(kernel.signature.variant_defaults)
    return k.as_words(kernel.signature.check(unknown | named).words)
