"""The limits that a container or a service manager sets on this process, on Linux."""

from __future__ import annotations

import functools
import math
import os
from pathlib import Path

from tensor_map.process.interruptions import reraise_interruption

_ROOT = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def memory_limits() -> list[int]:
    """In bytes."""
    paths = [f"{group}/memory.max" for group in _groups("")]
    paths += [f"{group}/memory.limit_in_bytes" for group in _groups("memory")]
    return [limit for path in paths for limit in _numbers_in(path)]


def core_limits() -> list[int]:
    """A quota is of time in each period. Part of a core counts as one."""
    pairs = [_numbers_in(f"{group}/cpu.max") for group in _groups("")]
    pairs += [
        _numbers_in(f"{group}/cpu.cfs_quota_us") + _numbers_in(f"{group}/cpu.cfs_period_us")
        for group in _groups("cpu")
    ]
    return [math.ceil(pair[0] / pair[1]) for pair in pairs if len(pair) == 2 and min(pair) > 0]


def _groups(controller: str) -> list[str]:
    """The folders of this process's group and its parents. Version 2 has one controller, ""."""
    return _folders(_ROOT, controller, _text_of(_MEMBERSHIP))


@functools.lru_cache
def _folders(root: Path, controller: str, membership: str) -> list[str]:
    """A service's group is nested below the root, and a container's own is mounted as the root.

    Version 1 then still gives the path that the host knows, so every tail of that path is tried.
    """
    mount = root / controller
    for line in membership.splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if controller in controllers.split(","):
            parts = Path(path).parts[1:]
            tails = (Path(*parts[start:]) for start in range(len(parts)))
            group = next((tail for tail in tails if _is_folder(mount / tail)), Path())
            return [str(mount / one) for one in (group, *group.parents)]
    return [str(mount)]


def _is_folder(path: Path) -> bool:
    return os.access(path, os.X_OK)  # unlike `isdir`, it catches no error, and so no time-out


def _numbers_in(path: str) -> list[int]:
    """None where the file is absent, says "max", or holds -1."""
    words = _text_of(path).split()
    return [int(word) for word in words] if all(map(str.isdecimal, words)) else []


def _text_of(path: str | Path) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except OSError as error:
        reraise_interruption(error)
        return ""
