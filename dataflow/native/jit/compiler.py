"""From a function that writes a kernel to the address of its code, through the cache on disk."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import llvmlite.binding as llvm

from dataflow.failures import CompileError
from dataflow.machine.symbols import ObjectCode, addresses
from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.symbols import is_lasting
from dataflow.native.codegen.target import Target, host
from dataflow.native.jit import linker, mcjit
from dataflow.native.jit.cache import chosen_cache
from dataflow.steady_state import announce
from tensor_map.interruptions import reraise_interruption
from tensor_map.sheltering import sheltered

Writer: TypeAlias = Callable[[Builder], None]

#: How to write each kernel that this process has compiled, or has asked the cache for.
compiled: list[Writer] = []
_failures: dict[str, str] = {}  # by symbol, so that no later plan tries again


def start() -> None:
    """Raises if LLVM cannot make code that runs here."""
    sheltered(mcjit.jit)


def address_of(symbol: str, name: str, write: Writer) -> int:
    """Threads that race may each write the kernel, but it is compiled once."""
    if symbol not in addresses:
        announce("compiling", f"the kernel {name}")
        if symbol in _failures:
            raise CompileError(_failures[symbol])
        with _reported(symbol, name):
            sheltered(lambda: _link_from_cache(symbol))
        if symbol not in addresses:
            _compile(symbol, name, write)
        compiled.append(write)
    return addresses[symbol]


def assembly(write: Writer, target: Target) -> str:
    """A kernel's assembly for any target, without running it."""
    builder = Builder("kernel", target)
    write(builder)

    def translate() -> str:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        machine = mcjit.machine_for(target)
        return str(machine.emit_assembly(_optimized(builder.finish(), machine)))

    return sheltered(translate)


def object_file(text: str) -> bytes:
    """This processor's code for a module of LLVM's. Call it in a `sheltered` job."""
    _, machine = mcjit.jit()
    return bytes(machine.emit_object(_optimized(text, machine)))


def _link_from_cache(symbol: str) -> None:
    if cache := chosen_cache():
        linker.link_from(lambda one: cache.read(one) if is_lasting(one) else None, symbol)


def _compile(symbol: str, name: str, write: Writer) -> None:
    builder = Builder(symbol, host())
    write(builder)
    text = builder.finish()

    def translate() -> None:
        if symbol in addresses:
            return
        code = ObjectCode(builder.imports, object_file(text))
        linker.link(symbol, code)
        if is_lasting(symbol) and (cache := chosen_cache()):
            cache.write(symbol, code)

    with _reported(symbol, name):
        sheltered(translate)


@contextmanager
def _reported(symbol: str, name: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, LookupError, ValueError) as error:
        reraise_interruption(error)
        _failures[symbol] = f"the kernel {name} cannot be compiled ({error})"
        raise CompileError(_failures[symbol]) from error


def _optimized(text: str, machine: Any) -> Any:
    module = llvm.parse_assembly(text)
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
