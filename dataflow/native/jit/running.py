"""Runs a kernel while planning, as packing weights does."""

from __future__ import annotations

import numpy as np

from dataflow.machine.symbols import as_function, kernel_address
from dataflow.native.jit.calls import Argument, Call, CompiledKernel
from tensor_map.dtypes import INT64
from tensor_map.memory.allocation import address_of


def run_now(call: Call) -> bool:
    """On this thread, and says whether it succeeded. Its arguments are no entries or floats."""
    words = np.array([_word(argument) for argument in call.arguments], INT64)
    return not as_function(call.kernel.symbol)(address_of(words), 0, 1)


def _word(argument: Argument) -> object:
    if isinstance(argument, np.ndarray):
        return address_of(argument)
    if isinstance(argument, CompiledKernel):
        return kernel_address(argument.symbol)
    return 0 if argument is None else argument
