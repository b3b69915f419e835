"""The process's one JIT. It is never freed, because code may be called as long as Python runs."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Concatenate, ParamSpec

import llvmlite.binding as llvm

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.symbols import library_address
from dataflow.native.codegen.target import Target, host
from dataflow.native.jit.calls import CompiledKernel
from dataflow.steady_state import announce

Variant = ParamSpec("Variant")

# LLVM may call these for an intrinsic, and an unresolved symbol would end the process.
_MATH = ("ceil", "cos", "exp", "floor", "log", "pow", "rint", "sin", "sqrt", "tanh", "trunc")
_LIBRARY = ("memcpy", "memmove", "memset", *_MATH, *(f"{name}f" for name in _MATH))

_lock = threading.RLock()
_serials = itertools.count()

#: How to generate each kernel that has been compiled.
compiled: list[Callable[[Builder], None]] = []

if hasattr(os, "register_at_fork"):

    def _renew_lock() -> None:
        global _lock
        _lock = threading.RLock()

    os.register_at_fork(
        before=lambda: _lock.acquire(),
        after_in_parent=lambda: _lock.release(),
        after_in_child=_renew_lock,
    )


def start() -> None:
    """Raises if LLVM cannot make code that runs here."""
    with _lock:
        _jit()


def locked() -> AbstractContextManager[bool]:
    """The lock under which LLVM is used. A fork waits for it."""
    return _lock


def legacy_kernel(
    generate: Callable[Concatenate[Builder, Variant], None],
) -> Callable[Variant, CompiledKernel]:
    """Turns a function that writes a kernel into one that returns it, compiled once per variant.

    Its parameters after the builder choose the variant. They are hashable, and passed by position.
    """
    variants: dict[Any, CompiledKernel] = {}

    @functools.wraps(generate)
    def compiled_variant(*variant: Variant.args, **none: Variant.kwargs) -> CompiledKernel:
        assert not none
        if variant not in variants:
            with _lock:
                if variant not in variants:
                    variants[variant] = CompiledKernel(
                        generate.__name__,
                        compile_kernel(generate.__name__, lambda k: generate(k, *variant, **none)),
                    )
        return variants[variant]

    return compiled_variant


def assembly(generate: Callable[[Builder], None], target: Target) -> str:
    """A kernel's assembly for any target, without running it."""
    with _lock:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        machine = _machine(target)
        return str(machine.emit_assembly(_optimized("kernel", generate, target, machine)))


def compile_kernel(label: str, generate: Callable[[Builder], None]) -> int:
    """The address of the code that `generate` writes. The caller has `locked`."""
    announce("compiling", f"the kernel {label}")
    engine, machine = _jit()
    name = f"{label}_{next(_serials)}"
    engine.add_module(_optimized(name, generate, host(), machine))
    engine.finalize_object()
    compiled.append(generate)
    return int(engine.get_function_address(name))


def _optimized(name: str, generate: Callable[[Builder], None], target: Target, machine: Any) -> Any:
    builder = Builder(name, target)
    generate(builder)
    for symbol in builder.imports:
        if (address := library_address(symbol)) is None:
            raise RuntimeError(f"the kernel {name} needs {symbol}, which cannot be found")
        llvm.add_symbol(symbol, address)
    module = llvm.parse_assembly(builder.finish())
    module.data_layout = str(machine.target_data)
    module.verify()
    # Kernels are vectorised and unrolled as written, so a few passes do what -O2 would, sooner.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def _machine(target: Target) -> Any:
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, jit=True
    )


@functools.cache
def _jit() -> tuple[Any, Any]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.check_jit_execution()
    machine = _machine(host())
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    for kept in (engine, machine):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))
    if missing := [name for name in _LIBRARY if not llvm.address_of_symbol(name)]:
        raise RuntimeError(f"the C library's {', '.join(missing)} cannot be found")
    return engine, machine
