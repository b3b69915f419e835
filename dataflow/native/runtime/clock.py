"""A kernel that reads the clock. Put between other calls, it times them from inside the walk."""

from __future__ import annotations

import ctypes
import sys
import time
from typing import Annotated

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import Out
from dataflow.native.codegen.values import Value
from dataflow.native.jit.kernel import kernel
from tensor_map.dtypes import INT64


@kernel
def add_clock(k: Builder, total: Annotated[Out, INT64]) -> None:
    """total[0] += the clock's ticks, wrapping around, so that a loop's readings add up.

    total[1] counts the readings.
    """
    total[0] += read_clock(k)
    total[1] += 1


def read_clock(k: Builder) -> Value:
    now = k.local(INT64, 2)
    if sys.platform == "win32":
        k.call_address(k.address_of_c("QueryPerformanceCounter"), now)
        return now[0]
    # macOS rounds CLOCK_MONOTONIC to microseconds.
    clock = getattr(time, "CLOCK_UPTIME_RAW", time.CLOCK_MONOTONIC)
    k.call_address(k.address_of_c("clock_gettime"), clock, now)
    return now[0] * ticks_per_second() + now[1]


def ticks_per_second() -> int:
    frequency = ctypes.c_int64(1_000_000_000)
    if sys.platform == "win32":
        ctypes.windll.kernel32.QueryPerformanceFrequency(ctypes.byref(frequency))
    return frequency.value
