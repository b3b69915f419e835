"""The processor that kernels are generated for."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from tensor_map.dtypes import DType
from tensor_map.interruptions import reraise_interruption

CACHE_LINE = 64  # bytes


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int

    @property
    def has_many_registers(self) -> bool:
        """32 for vectors, as with AVX-512 and AArch64. Other targets have 16."""
        return self.registers >= 32

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


AARCH64 = Target("aarch64-unknown-linux-gnu", "generic", "+neon", 16, 32)


@cache
def host() -> Target:
    """`DATAFLOW_TARGET` narrows it: `baseline` for no extensions, or the float32 lanes to use."""
    triple, forced = llvm.get_process_triple(), os.environ.get("DATAFLOW_TARGET", "")
    is_x86 = triple.startswith("x86_64")
    if forced == "baseline":
        return Target(triple, "x86-64" if is_x86 else "generic", "", 16, 16 if is_x86 else 32)
    if forced not in ("", "4", "8", "16"):
        raise RuntimeError(f"DATAFLOW_TARGET is {forced!r}; expected baseline, 4, 8 or 16")
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError as error:  # some systems do not tell
        reraise_interruption(error)
        features = ""
    if triple.startswith(("aarch64", "arm64")) and _has_dot_product():
        features = f"{features},+dotprod".lstrip(",")
    present = features.split(",")
    width = 64 if "+avx512f" in present else 32 if "+avx" in present else 16
    registers = 16 if is_x86 and width < 64 else 32
    return Target(
        triple, llvm.get_host_cpu_name(), features, 4 * int(forced or 0) or width, registers
    )


def _has_dot_product() -> bool:
    """On AArch64, where LLVM leaves it out of the host's features."""
    try:
        return "asimddp" in Path("/proc/cpuinfo").read_text().split()
    except OSError as error:
        reraise_interruption(error)
        return sys.platform == "darwin"  # every Apple processor that runs macOS has it
