"""The limits that a container or a service manager sets on this process, on Linux."""

from __future__ import annotations

from pathlib import Path

from tensor_map.dimensions import ceiling_divide
from tensor_map.interruptions import reraise_interruption, suppress_own

_ROOT = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def memory_limits() -> list[int]:
    """In bytes."""
    paths = [group / "memory.max" for group in _groups()]
    paths.append(_ROOT / "memory" / "memory.limit_in_bytes")  # the older interface
    return [limit for path in paths for limit in _numbers_in(path)]


def core_limits() -> list[int]:
    """A quota is of time in each period. Part of a core counts as one."""
    pairs = [_numbers_in(group / "cpu.max") for group in _groups()]
    older = _ROOT / "cpu"
    pairs.append(_numbers_in(older / "cpu.cfs_quota_us") + _numbers_in(older / "cpu.cfs_period_us"))
    return [ceiling_divide(*pair) for pair in pairs if len(pair) == 2 and min(pair) > 0]


def _groups() -> list[Path]:
    """A container sees its own group as the root; a service's is further down."""
    with suppress_own(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            if line.startswith("0::/"):
                group = Path(line.removeprefix("0::/"))
                return [_ROOT / one for one in (group, *group.parents)]
    return [_ROOT]


def _numbers_in(path: Path) -> list[int]:
    """None where the file is absent, or says "max"."""
    try:
        return [int(word) for word in path.read_text().split()]
    except (OSError, ValueError) as error:
        reraise_interruption(error)
        return []
