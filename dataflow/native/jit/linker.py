"""Gives a kernel's object code an address. It imports LLVM only where `elf.py` cannot do that.

Everything here must be called in a job of `run_uninterrupted`.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable

from dataflow.machine.symbols import ObjectCode, addresses, object_codes
from dataflow.native.codegen.symbols import c_symbol, is_kernel, library_address
from dataflow.native.jit import elf


def link(symbol: str, code: ObjectCode) -> None:
    """Raises LookupError, and links nothing, if this process lacks one of the code's imports."""
    imports = {needed: _address_of(needed) for needed in code.imports}
    address = None
    if sys.platform == "linux":
        address = elf.load(code.object_file, symbol, _address_of)
    if address is None:
        mcjit = importlib.import_module("dataflow.native.jit.mcjit")
        address = mcjit.load(code.object_file, symbol, imports)
    object_codes[symbol], addresses[symbol] = code, address


def link_from(find: Callable[[str], ObjectCode | None], symbol: str) -> bool:
    """Links a kernel and those that it calls, if `find` has them all."""
    if symbol in addresses:
        return True
    code = find(symbol)
    if code is None or not all(link_from(find, one) for one in filter(is_kernel, code.imports)):
        return False
    try:
        link(symbol, code)
    except LookupError:
        return False
    return True


def _address_of(symbol: str) -> int:
    """LLVM may call the C library for an intrinsic, under the function's own name."""
    address = addresses.get(symbol) or library_address(symbol) or library_address(c_symbol(symbol))
    if not address:
        raise LookupError(f"{symbol} cannot be found")
    return address
