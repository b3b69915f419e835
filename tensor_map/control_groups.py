"""The limits that a container or a service manager sets on this process, on Linux."""

from __future__ import annotations

from pathlib import Path

from tensor_map.dimensions import ceiling_divide
from tensor_map.interruptions import reraise_interruption, suppress_own

_ROOT = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def memory_limits() -> list[int]:
    """In bytes."""
    paths = [group / "memory.max" for group in _groups("")]
    paths += [group / "memory.limit_in_bytes" for group in _groups("memory")]
    return [limit for path in paths for limit in _numbers_in(path)]


def core_limits() -> list[int]:
    """A quota is of time in each period. Part of a core counts as one."""
    pairs = [_numbers_in(group / "cpu.max") for group in _groups("")]
    pairs += [
        _numbers_in(group / "cpu.cfs_quota_us") + _numbers_in(group / "cpu.cfs_period_us")
        for group in _groups("cpu")
    ]
    return [ceiling_divide(*pair) for pair in pairs if len(pair) == 2 and min(pair) > 0]


def _groups(controller: str) -> list[Path]:
    """The folders of this process's group and its parents. Version 2 has one controller, "".

    A service's group is nested below the root. A container's own is mounted as the root, though
    version 1 still gives the path that the host knows, so every tail of that path is tried.
    """
    mount = _ROOT / controller
    with suppress_own(OSError, ValueError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                parts = Path(path).parts[1:]
                tails = (Path(*parts[start:]) for start in range(len(parts)))
                group = next((tail for tail in tails if (mount / tail).is_dir()), Path())
                return [mount / one for one in (group, *group.parents)]
    return [mount]


def _numbers_in(path: Path) -> list[int]:
    """None where the file is absent, or says "max"."""
    try:
        return [int(word) for word in path.read_text().split()]
    except (OSError, ValueError) as error:
        reraise_interruption(error)
        return []
