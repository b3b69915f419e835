"""LLVM's linker, and its machine for this processor. Neither is freed: code may run until exit.

MCJIT crashes on a damaged object file and accepts a symbol that it cannot resolve. So it is given
only whole objects, whose imports it has. Call all of this through `run_uninterrupted`.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Mapping
from typing import Any

import llvmlite.binding as llvm

from dataflow.native.codegen.target import Target, host

# LLVM may call these for an intrinsic, though no kernel names them.
_MATH = ("ceil", "cos", "exp", "floor", "fmod", "log", "pow", "rint", "sin", "sqrt", "trunc")
_LIBRARY = ("memcpy", "memmove", "memset", *_MATH, *(f"{name}f" for name in _MATH))


def load(object_file: bytes, symbol: str, imports: Mapping[str, int]) -> int:
    """The symbol's address. `imports` has that of everything that the code names."""
    engine, _ = jit()
    for needed, address in imports.items():
        llvm.add_symbol(needed, address)
    engine.add_object_file(llvm.ObjectFileRef.from_data(object_file))
    engine.finalize_object()
    if not (found := engine.get_function_address(symbol)):
        raise LookupError(f"{symbol} is not in its object file")
    return int(found)


def machine_for(target: Target) -> Any:
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, jit=True
    )


@functools.cache
def jit() -> tuple[Any, Any]:
    """The engine, and the machine that makes code for it. Raises if that code cannot run here."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.check_jit_execution()
    machine = machine_for(host())
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    for kept in (engine, machine):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))
    if missing := [name for name in _LIBRARY if not llvm.address_of_symbol(name)]:
        raise RuntimeError(f"the C library's {', '.join(missing)} cannot be found")
    return engine, machine
