"""`@kernel`: from a function that writes code to something that plans and kernels can call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from dataflow.machine.symbols import addresses
from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.values import Value
from dataflow.native.jit import compiler
from dataflow.native.jit.calls import Call, CompiledKernel
from dataflow.native.jit.naming import exact_key, symbol_for
from dataflow.native.jit.signatures import Signature


class Kernel:
    """Each variant is compiled, or read from the cache on disk, when it is first asked for."""

    def __init__(
        self, generate: Callable[..., None], needs_lock: bool = False, is_divisible: bool = False
    ) -> None:
        self.generate = generate
        self.needs_lock = needs_lock
        self.is_divisible = is_divisible
        self._signature: Signature | None = None
        self._variants: dict[Hashable, CompiledKernel] = {}
        functools.update_wrapper(self, generate)

    @property
    def signature(self) -> Signature:
        if self._signature is None:  # not at import, which it would slow
            self._signature = Signature(self.generate)
        return self._signature

    def __call__(self, *, work: int = 0, **named: Any) -> Call:
        """The call to put in a plan, from the arguments and the variant's keywords, by name."""
        arguments = self.signature.check(named)
        compiled = self._compiled(arguments.variant, arguments.form)
        return Call(compiled, arguments.words, work, arguments.positions, arguments.overwritable)

    def compiled(self, **variant: Hashable) -> CompiledKernel:
        """A variant's code, to give as `Code`. Its arguments must choose no part of the variant."""
        return self._compiled(self.signature.variant_of(variant), ())

    def compile_ahead(self, **variant: Hashable) -> None:
        """For a kernel that these sizes do not need and others will, so that those compile none."""
        self.compiled(**variant)

    def emit_call(self, k: Builder, named: Mapping[str, Any]) -> Value:
        arguments = self.signature.check(named)
        compiled = self._compiled(arguments.variant, arguments.form)
        return k.call_address(k.address_of_kernel(compiled), k.as_words(arguments.words), 0, 1)

    def _compiled(
        self, variant: Mapping[str, Hashable], form: Sequence[Hashable]
    ) -> CompiledKernel:
        choices = (*variant.values(), *form)
        key = exact_key(choices)
        if key not in self._variants:
            name, symbol = self.generate.__name__, symbol_for(self.generate, choices)
            self._variants[key] = CompiledKernel(name, symbol, self.needs_lock, self.is_divisible)
        compiled = self._variants[key]

        def write(k: Builder) -> None:
            if self.is_divisible:
                k.tell_part_from_seat()
            self.generate(k, **self.signature.receive(k, variant, form), **variant)

        if compiled.symbol not in addresses:
            compiler.require(compiled.symbol, compiled.name, write)
        return compiled


def kernel(generate: Callable[..., None]) -> Kernel:
    """Declares a kernel. `codegen/parameters.py` has the words for its parameters."""
    return Kernel(generate)


def divisible_kernel(generate: Callable[..., None]) -> Kernel:
    """Declares a kernel whose work may come in more parts than threads, which take them in turn.

    Its scratch space is for each thread, and is found by `k.seat`.
    """
    return Kernel(generate, is_divisible=True)


def python_kernel(generate: Callable[..., None]) -> Kernel:
    """Declares a kernel that calls CPython. It runs on the caller's thread, holding the GIL."""
    return Kernel(generate, needs_lock=True)
