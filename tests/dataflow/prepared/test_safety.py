"""What is stored, and that nothing stored gives a wrong answer."""

import gc
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import dataflow
from dataflow import cache_folder
from dataflow.prepared import keeping
from dataflow.prepared.archive import HEADER
from tests.restarts import is_resumed
from tests.support import assert_same, normal

ROW = {"x": normal(1, 64)}


def use(source):
    """As a process does from its start to its exit. Gives whether it resumed, and its result."""
    session = dataflow.InferenceSession(source, engine="native")
    found = is_resumed(session), session.run(None, ROW)
    for keeper in keeping._keepers:
        keeper.try_to_write(is_in_background=False)
    keeping._watching.clear()
    keeping._keepers.clear()
    return found


def stored(path):
    assert [use(path)[0] for _ in range(3)] == [False, False, True]
    return path


def models_in(cache):
    return sorted(cache.glob("*.model"))


def expected(seed=0):
    return [np.tanh(ROW["x"] @ (normal(64, 64, seed=seed) / 8))]


def test_a_model_is_stored_when_seen_again_for_its_owner_alone(save, storing):
    path = save()
    use(path)
    assert models_in(storing) == []
    use(path)
    (file,) = models_in(storing)
    assert sys.platform == "win32" or file.stat().st_mode & 0o077 == 0


def test_a_model_from_memory_is_never_stored(save, storing):
    contents = save().read_bytes()
    assert [use(contents)[0] for _ in range(3)] == [False] * 3
    assert models_in(storing) == []
    with pytest.raises(dataflow.ExecutionError, match="loaded from its path"):
        dataflow.InferenceSession(contents).prepare()


def test_a_temporary_model_is_stored_only_on_request(save, storing, monkeypatch):
    monkeypatch.setattr(cache_folder.chosen_folder(), "is_chosen", False)
    monkeypatch.setattr("tempfile.tempdir", str(storing.parent))
    path = save()
    assert [use(path)[0] for _ in range(3)] == [False] * 3
    assert not list(storing.glob("*.seen")) + models_in(storing)
    session = dataflow.InferenceSession(path, engine="native")
    session.warm_up(ROW)
    assert [Path(session.prepare())] == models_in(storing)
    assert use(path)[0]


@pytest.mark.parametrize("changed", ["model.onnx", "weights"])
def test_a_change_that_keeps_size_and_time_is_seen(save, tmp_path, changed):
    external = (
        {"save_as_external_data": True, "location": "weights"} if changed == "weights" else {}
    )
    path = stored(save(**external))
    file = tmp_path / changed
    before = file.stat()
    old, new = ((normal(64, 64, seed=seed) / 8).tobytes() for seed in (0, 1))
    with open(file, "r+b") as opened:
        opened.seek(opened.read().index(old))
        opened.write(new)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    was_resumed, result = use(path)
    assert not was_resumed
    assert_same(result, expected(seed=1))


def test_damage_anywhere_costs_only_time(save, storing):
    path = stored(save())
    (file,) = models_in(storing)
    whole = file.read_bytes()
    damaged = [whole[:size] for size in (0, 10, 5000, len(whole) - 1)]
    for at in [*range(0, HEADER.size, 7), *range(4096, len(whole), len(whole) // 23)]:
        damaged.append(whole[:at] + bytes([whole[at] ^ 16]) + whole[at + 1 :])
    for contents in damaged:
        gc.collect()  # Windows deletes no file that is still mapped
        cache_folder.chosen_folder().delete(file.name)
        with cache_folder.chosen_folder().create(file.name) as opened:
            opened.write(contents)
        was_resumed, result = use(path)
        assert not was_resumed
        assert_same(result, expected())


@pytest.mark.skipif(sys.platform == "win32", reason="its access lists do not show in a mode")
def test_a_file_that_others_can_write_is_not_run(save, storing):
    path = stored(save())
    models_in(storing)[0].chmod(0o666)
    assert not use(path)[0]


def test_a_disk_that_is_nearly_full_is_left_alone(save, storing, monkeypatch):
    usage = shutil.disk_usage(storing.parent)._replace(free=1 << 29)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    path = save()
    for _ in range(3):
        assert_same(use(path)[1], expected())
    assert models_in(storing) == []


def test_the_model_used_longest_ago_makes_room(save, storing, monkeypatch):
    first = stored(save("first.onnx"))
    (old,) = models_in(storing)
    monkeypatch.setenv("DATAFLOW_CACHE_GIB", f"{2.6 * old.stat().st_size / 2**30:.9f}")
    second = stored(save("second.onnx"))
    os.utime(old, (0, 0))
    third = stored(save("third.onnx"))
    assert not old.exists()
    assert [use(path)[0] for path in (second, third, first)] == [True, True, False]


def test_of_two_sessions_that_add_to_a_file_one_gives_way(save):
    path = stored(save())
    one, other = (dataflow.InferenceSession(path, engine="native") for _ in range(2))
    wanted = one.run(["product"], ROW)
    other.run(["y", "product"], ROW)
    one.prepare()
    with pytest.raises(dataflow.ExecutionError, match="another process"):
        other.prepare()
    assert_same(dataflow.InferenceSession(path, engine="native").run(["product"], ROW), wanted, 0)
    assert_same(other.run(None, ROW), expected())
