"""What the tests of pageable weights share."""

import tempfile
from pathlib import Path

import numpy as np
import pytest

from tensor_map.memory.allocation import address_of
from tensor_map.memory.paging import Pager, disk_of, is_paged


def temporary_disk():
    with tempfile.TemporaryFile() as file:
        return disk_of(file.fileno())


DISK = temporary_disk()


def can_page():
    with Pager(DISK) as pager:
        return is_paged(pager.keep(np.zeros(5 << 20, np.uint8)))


needs_paging = pytest.mark.skipif(not can_page(), reason="no temporary folder is on a disk")


def resident_bytes(array):
    """Of the whole mapping in which the array lies."""
    is_inside = False
    for line in Path("/proc/self/smaps").read_text().splitlines():
        first, *rest = line.split()
        if not first.endswith(":"):
            start, end = (int(bound, 16) for bound in first.split("-"))
            is_inside = start <= address_of(array) < end
        elif is_inside and first == "Rss:":
            return int(rest[0]) * 1024
    raise AssertionError("the array is in no mapping")
