"""onnxruntime's words for where memory lies, which here is always the CPU."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass

from dataflow.stand_in.environment import check_device


class OrtAllocatorType(enum.IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str = "Cpu"
    allocator_type: OrtAllocatorType = OrtAllocatorType.ORT_ARENA_ALLOCATOR
    device_id: int = 0
    mem_type: OrtMemType = OrtMemType.DEFAULT

    def __post_init__(self) -> None:
        check_device(self.name)


class OrtArenaCfg:
    """It tunes onnxruntime's allocator, and changes no result. `memory_limit` bounds a session."""

    def __init__(self, *settings: int | Mapping[str, int]) -> None:
        self.settings = settings


class OrtDevice:
    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        check_device(ort_device_name)
        return OrtDevice()

    def device_id(self) -> int:
        return 0

    def device_type(self) -> int:
        """onnxruntime's number for the CPU."""
        return 0


def create_and_register_allocator(memory_info: OrtMemoryInfo, arena: OrtArenaCfg | None) -> None:
    """Sessions share no allocator."""


def create_and_register_allocator_v2(
    provider: str, memory_info: OrtMemoryInfo, options: Mapping[str, str], arena: OrtArenaCfg | None
) -> None:
    """Sessions share no allocator."""
