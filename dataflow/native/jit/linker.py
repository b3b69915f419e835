"""The process's one JIT. It is never freed, because code may be called as long as Python runs.

MCJIT crashes on a damaged object file and accepts a symbol that it cannot resolve. So it is given
only whole objects, whose imports it has. Everything here must be called in a `sheltered` job.
"""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import llvmlite.binding as llvm

from dataflow.machine.symbols import addresses
from dataflow.native.codegen.symbols import library_address
from dataflow.native.codegen.target import Target, host
from dataflow.native.jit.cache import KernelCache, ObjectCode
from dataflow.native.jit.naming import is_kernel, is_lasting

# LLVM may call these for an intrinsic, though no kernel names them.
_MATH = ("ceil", "cos", "exp", "floor", "fmod", "log", "pow", "rint", "sin", "sqrt", "trunc")
_LIBRARY = ("memcpy", "memmove", "memset", *_MATH, *(f"{name}f" for name in _MATH))


def link(symbol: str, code: ObjectCode) -> None:
    """Raises LookupError, and links nothing, if this process lacks one of the code's imports."""
    engine, _ = jit()
    for needed in code.imports:
        if address := library_address(needed):
            llvm.add_symbol(needed, address)
        elif needed not in addresses:
            raise LookupError(f"{needed} cannot be found")
    engine.add_object_file(llvm.ObjectFileRef.from_data(code.object_file))
    engine.finalize_object()
    if not (address := engine.get_function_address(symbol)):
        raise LookupError(f"{symbol} is not in its object file")
    addresses[symbol] = address


def link_from(cache: KernelCache, symbol: str) -> bool:
    """Links a kernel and those that it calls, if the cache has them all."""
    if symbol in addresses:
        return True
    code = cache.read(symbol) if is_lasting(symbol) else None
    if code is None:
        return False
    if not all(
        is_lasting(one) and link_from(cache, one) for one in filter(is_kernel, code.imports)
    ):
        return False
    try:
        link(symbol, code)
    except LookupError:
        return False
    return True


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
