"""The kernels that this process has linked. None is ever unlinked."""

from __future__ import annotations

from typing import NamedTuple


class ObjectCode(NamedTuple):
    imports: list[str]
    object_file: bytes


#: Both by the kernel's symbol.
addresses: dict[str, int] = {}
object_codes: dict[str, ObjectCode] = {}
