"""From a function that writes a kernel to the address of its code, through the cache on disk."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

import llvmlite.binding as llvm

from dataflow.failures import CompileError
from dataflow.machine.symbols import ObjectCode, addresses, promises
from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.symbols import is_lasting
from dataflow.native.codegen.target import Target, host
from dataflow.native.jit import linker, mcjit
from dataflow.native.jit.background import Background
from dataflow.native.jit.cache import chosen_cache
from dataflow.steady_state import announce
from tensor_map.process.interruptions import reraise_interruption
from tensor_map.process.uninterrupted import run_uninterrupted

Writer: TypeAlias = Callable[[Builder], None]


class _Written(NamedTuple):
    name: str
    imports: list[str]
    text: str


class _Overlap(NamedTuple):
    """The kernels that the code inside `overlapping` has asked for, and not waited for."""

    symbols: list[str]
    background: Background


#: The symbol of each kernel that this process has compiled, or has asked the cache for.
compiled: list[str] = []
#: By symbol, in the order that they are translated: a kernel comes after those that it calls.
_waiting: dict[str, _Written] = {}
_failures: dict[str, str] = {}  # by symbol, so that no later plan tries again
_overlap: ContextVar[_Overlap | None] = ContextVar("overlap", default=None)


def start() -> None:
    """Raises if LLVM cannot make code that runs here."""
    run_uninterrupted(mcjit.jit)


def require(symbol: str, name: str, write: Writer) -> None:
    """Links a kernel, or raises CompileError. Inside `overlapping`, either may wait for its end.

    Threads that race may each write the kernel, but it is translated once.
    """
    if not any(symbol in known for known in (_waiting, addresses, _failures)):
        announce("compiling", f"the kernel {name}")
        if not _link_from_cache(symbol, name):
            _compile(symbol, name, write)
        compiled.append(symbol)
    overlap = _overlap.get()
    if overlap is not None and symbol in _waiting:
        promises[symbol] = _wait_for
        overlap.symbols.append(symbol)
        overlap.background.wake()
    else:
        _wait_for(symbol)


def _wait_for(symbol: str) -> int:
    """The address of a kernel that has been required."""
    while symbol in _waiting:
        _translate_next(symbol)
    if symbol not in addresses:
        raise CompileError(_failures[symbol])
    return addresses[symbol]


@contextmanager
def overlapping() -> Iterator[None]:
    """Another thread translates the kernels that are required inside. All are linked at its end."""
    overlap = _Overlap([], Background(_translate_next))
    outer = _overlap.get()
    try:
        _overlap.set(overlap)
        yield
        for symbol in overlap.symbols:
            _wait_for(symbol)
    finally:
        _overlap.set(outer)
        overlap.background.close()


def assembly(write: Writer, target: Target) -> str:
    """A kernel's assembly for any target, without running it."""
    builder = Builder("kernel", target)
    write(builder)

    def translate() -> str:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        machine = mcjit.machine_for(target)
        return str(machine.emit_assembly(_optimized(builder.finish(), machine)))

    return run_uninterrupted(translate)


def object_file(text: str) -> bytes:
    """This processor's code for a module of LLVM's. Call it in a job of `run_uninterrupted`."""
    _, machine = mcjit.jit()
    return bytes(machine.emit_object(_optimized(text, machine)))


def _link_from_cache(symbol: str, name: str) -> bool:
    """A kernel that the cache lacks does not wait for the job that is under way."""
    cache = chosen_cache()
    if cache is None or not is_lasting(symbol) or (code := cache.read(symbol)) is None:
        return False

    def find(wanted: str) -> ObjectCode | None:
        return code if wanted == symbol else cache.read(wanted)

    with _noting_failure(symbol, name):
        return run_uninterrupted(lambda: linker.link_from(find, symbol))
    return True


def _compile(symbol: str, name: str, write: Writer) -> None:
    builder = Builder(symbol, host())
    write(builder)
    _waiting.setdefault(symbol, _Written(name, builder.imports, builder.finish()))


def _translate_next(wanted: str | None = None) -> bool:
    """Whether a kernel was waiting. It stops waiting only once it is linked, or has failed.

    It takes the oldest, or else the first that the `wanted` one needs.
    """

    def translate() -> bool:
        symbol = wanted or next(iter(list(_waiting)), None)
        if symbol is None or symbol not in _waiting:
            return False
        while callees := [one for one in _waiting[symbol].imports if one in _waiting]:
            symbol = callees[0]
        _translate(symbol, _waiting[symbol])
        del _waiting[symbol]
        return True

    return run_uninterrupted(translate)


def _translate(symbol: str, written: _Written) -> None:
    if symbol in addresses:
        return
    with _noting_failure(symbol, written.name):
        code = ObjectCode(written.imports, object_file(written.text))
        linker.link(symbol, code)
        if is_lasting(symbol) and (cache := chosen_cache()):
            cache.write(symbol, code)


@contextmanager
def _noting_failure(symbol: str, name: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, LookupError, ValueError) as error:
        reraise_interruption(error)
        _failures[symbol] = f"the kernel {name} cannot be compiled ({error})"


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
