import gc
import io
import os
import sys
from pathlib import Path

import numpy as np
import pytest

from tensor_map.memory import paging
from tensor_map.memory.paging import Pager, is_paged, release
from tensor_map.memory.weights import WeightStore
from tests.paging import DISK, needs_paging, resident_bytes

MEGABYTE = 1 << 20


def numbers(megabytes, first=0):
    return np.arange(first, first + megabytes * MEGABYTE // 4, dtype=np.int32).reshape(-1, 512)


@needs_paging
def test_released_arrays_take_no_memory_and_keep_their_elements():
    originals = [numbers(7, first) for first in range(4)]  # more than one file holds
    with Pager(DISK) as pager:
        kept = [pager.keep(one) for one in originals]
    for _ in range(2):
        np.testing.assert_array_equal(kept, originals, strict=True)
        assert all(resident_bytes(one) for one in kept)
        release([kept[0][5:]])
        assert not any(resident_bytes(one) for one in kept)
    assert not kept[0].flags.writeable


@needs_paging
def test_packing_a_weight_releases_it():
    with Pager(DISK) as pager:
        weights = pager.keep(numbers(5))
    store = WeightStore()
    packed = store.derived(weights, "transposed", weights.T.copy)
    assert resident_bytes(weights) == 0
    assert store.nbytes == packed.nbytes
    np.testing.assert_array_equal(
        store.derived(weights, "doubled", lambda: weights * 2).T, packed * 2
    )


def test_small_models_are_not_paged():
    with Pager(DISK) as pager:
        array = numbers(1)
        assert pager.keep(array) is array


@pytest.mark.parametrize("folder", ["off", "/no/such/folder", "/dev/shm"])
def test_without_a_disk_constants_stay_in_memory(folder, monkeypatch):
    if folder == "/dev/shm" and sys.platform == "linux":
        mounts = Path("/proc/self/mounts").read_text()
        if " /dev/shm tmpfs " not in mounts:
            pytest.skip("/dev/shm is not in memory")
    monkeypatch.setenv("DATAFLOW_WEIGHTS_FOLDER", folder)
    array = numbers(5)
    with Pager(DISK) as pager:
        read = pager.read(io.BytesIO(array.tobytes()), array.nbytes)
        assert pager.keep(array) is array
    assert not is_paged(read)
    assert read.tobytes() == array.tobytes()


@needs_paging
@pytest.mark.parametrize("writes", [0, 2, 4])
def test_a_disk_that_fills_up_loses_nothing(writes, monkeypatch):
    allowed, write = iter(range(writes)), paging._write

    def write_while_there_is_room(file, data):
        if next(allowed, None) is None:
            raise OSError("No space left on device")
        write(file, data)

    monkeypatch.setattr(paging, "_write", write_while_there_is_room)
    data = numbers(5).tobytes()
    with Pager(DISK) as pager:
        source = io.BytesIO(data * 2)
        assert [pager.read(source, len(data)).tobytes() for _ in range(2)] == [data, data]


@needs_paging
def test_paged_arrays_hold_no_descriptor_and_take_their_file_with_them():
    def unnamed_files():
        return Path("/proc/self/maps").read_text().count("(deleted)")

    gc.collect()
    descriptors, files = os.listdir("/proc/self/fd"), unnamed_files()
    with Pager(DISK) as pager:
        row = pager.keep(numbers(5))[7]
    del pager
    assert (os.listdir("/proc/self/fd"), unnamed_files()) == (descriptors, files + 1)
    assert row[0] == 7 * 512
    del row
    assert unnamed_files() == files


@needs_paging
def test_weights_go_to_another_disk_only_if_a_folder_is_named(tmp_path, monkeypatch):
    with Pager(DISK + 1) as pager:
        assert not is_paged(pager.keep(numbers(5)))
    monkeypatch.setenv("DATAFLOW_WEIGHTS_FOLDER", str(tmp_path))
    with Pager(DISK + 1) as pager:
        assert is_paged(pager.keep(numbers(5)))
    with Pager(None) as pager:
        assert not is_paged(pager.keep(numbers(5)))
