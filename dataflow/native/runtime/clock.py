"""A kernel that reads the clock. Put between other calls, it times them from inside the walk."""

from __future__ import annotations

import ctypes
import sys
import time

from dataflow.native.codegen.builder import Builder
from dataflow.native.jit.compiler import legacy_kernel
from tensor_map.dtypes import INT64

if sys.platform == "win32":

    @legacy_kernel
    def read_clock(k: Builder) -> None:
        counter = ctypes.windll.kernel32.QueryPerformanceCounter
        k.call_address(ctypes.cast(counter, ctypes.c_void_p).value or 0, k.pointer(INT64))

    def ticks_per_second() -> int:
        frequency = ctypes.c_int64()
        ctypes.windll.kernel32.QueryPerformanceFrequency(ctypes.byref(frequency))
        return frequency.value

else:

    @legacy_kernel
    def read_clock(k: Builder) -> None:
        function = ctypes.cast(ctypes.CDLL(None).clock_gettime, ctypes.c_void_p).value or 0
        # macOS rounds CLOCK_MONOTONIC to microseconds.
        clock = getattr(time, "CLOCK_UPTIME_RAW", time.CLOCK_MONOTONIC)
        now = k.local(INT64, 2)
        k.call_address(function, clock, now)
        k.pointer(INT64)[0] = now[0] * ticks_per_second() + now[1]

    def ticks_per_second() -> int:
        return 1_000_000_000
