"""The words through which the process's native workers share a step."""

from __future__ import annotations

import ctypes
import os

from tensor_map.dtypes import INT64
from tensor_map.memory.allocation import aligned_zeros

MOST_THREADS = 256
WORKERS, WORKER_WORDS = 24, 8  # where the workers' own words start, and how many each has

pool = aligned_zeros((WORKERS + MOST_THREADS * WORKER_WORDS,), INT64)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(pool))  # workers read it until the process ends

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: pool.fill(0))
