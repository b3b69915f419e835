"""The processor that kernels are generated for."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from tensor_map.dtypes import DType
from tensor_map.process.interruptions import reraise_interruption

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

    @property
    def first_cache(self) -> int:
        """The bytes of the nearest cache. Like the next two, it is typical and not measured."""
        return 32 << 10

    @property
    def second_cache(self) -> int:
        """Cores with more registers have larger ones."""
        return (1024 if self.has_many_registers else 512) << 10

    @property
    def near_bytes(self) -> int:
        """What may still be in the second cache when the next step reads it, on any core."""
        return 512 << 10

    @property
    def gains_from_streams(self) -> bool:
        """Whether far memory comes sooner as several runs side by side, each fetched ahead.

        Zen 5 reads one plain run at least as fast, from every level. AMD's other cores are taken
        to do the same, and have not been measured.
        """
        return not self.cpu.startswith("znver")

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


AARCH64 = Target("aarch64-unknown-linux-gnu", "generic", "+neon", 16, 32)

_X86 = "x86_64-unknown-linux-gnu"
_AVX2 = "+sse2,+ssse3,+sse4.1,+sse4.2,+avx,+avx2,+fma,+f16c,+bmi2"
_AVX512 = "+avx512f,+avx512bw,+avx512dq,+avx512vl,+avx512vbmi,+avx512vnni"

#: The kinds of processor that kernels tell apart, each with no more than its own instructions.
NAMED_TARGETS = {
    "sse2": Target(_X86, "x86-64", "+sse2", 16, 16),
    "avx2": Target(_X86, "x86-64-v3", _AVX2, 32, 16),
    "avx2-vnni": Target(_X86, "x86-64-v3", f"{_AVX2},+avxvnni", 32, 16),
    "avx512": Target(_X86, "x86-64-v4", f"{_AVX2},{_AVX512}", 64, 32),
    "neon": AARCH64,
    "neon-dot": replace(AARCH64, features="+neon,+dotprod"),
}


@cache
def host() -> Target:
    """This processor, unless `DATAFLOW_TARGET` names a target or a number of float32 lanes."""
    forced = os.environ.get("DATAFLOW_TARGET", "")
    if not forced:
        return processor()
    if forced in ("4", "8", "16"):
        return replace(processor(), vector_bytes=4 * int(forced))
    if forced == "baseline":  # what every processor of this architecture has
        forced = "sse2" if processor().triple.startswith("x86_64") else "neon"
    if forced not in NAMED_TARGETS:
        names = ", ".join(NAMED_TARGETS)
        raise RuntimeError(f"DATAFLOW_TARGET is {forced!r}; expected {names}, baseline, 4, 8 or 16")
    if lacking := missing_features(NAMED_TARGETS[forced]):
        raise RuntimeError(
            f"DATAFLOW_TARGET is {forced!r}, but this processor lacks {', '.join(lacking)}"
        )
    return replace(NAMED_TARGETS[forced], triple=processor().triple)


def missing_features(target: Target) -> list[str]:
    """What code for a named target may use and this processor does not have."""
    features = [feature.removeprefix("+") for feature in target.features.split(",")]
    return [feature for feature in features if not processor().has(feature)]


@cache
def processor() -> Target:
    """What this process runs on, with every extension that it has."""
    triple = llvm.get_process_triple()
    is_x86 = triple.startswith("x86_64")
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError as error:  # some systems do not tell
        reraise_interruption(error)
        features = ""
    if triple.startswith(("aarch64", "arm64")):
        features = f"{features},+neon{',+dotprod' if _has_dot_product() else ''}".lstrip(",")
    present = features.split(",")
    width = 64 if "+avx512f" in present else 32 if "+avx" in present else 16
    registers = 16 if is_x86 and width < 64 else 32
    return Target(triple, llvm.get_host_cpu_name(), features, width, registers)


def _has_dot_product() -> bool:
    """On AArch64, where LLVM leaves it out of the host's features."""
    try:
        return "asimddp" in Path("/proc/cpuinfo").read_text().split()
    except OSError as error:
        reraise_interruption(error)
        return sys.platform == "darwin"  # every Apple processor that runs macOS has it
