import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from dataflow import installation
from dataflow.cache_folder import CacheFolder
from dataflow.machine.symbols import ObjectCode
from dataflow.native.jit.cache import KernelCache, chosen_cache

pytestmark = pytest.mark.unguarded
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="modes and owners")

SYMBOL = "dataflow.kernel.some-0123"
CODE = ObjectCode(["dataflow.c.exp", "dataflow.kernel.other-4567"], b"code\nwith lines" * 50)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "new" / "kernels"


@pytest.fixture
def cache(folder):
    cache = KernelCache(CacheFolder(str(folder)))
    cache.write(SYMBOL, CODE)
    assert cache.read(SYMBOL) == CODE
    return cache


@pytest.fixture
def file(cache, folder):
    (only,) = folder.iterdir()
    return only


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], bytes.upper])
def test_a_damaged_file_is_missed_and_replaced(cache, file, damage):
    file.write_bytes(damage(file.read_bytes()))
    assert cache.read(SYMBOL) is None
    cache.write(SYMBOL, CODE)
    assert cache.read(SYMBOL) == CODE


def test_a_file_under_another_name_is_missed(cache, file):
    file.rename(file.with_name(file.name.replace("0123", "89ab")))
    assert cache.read(SYMBOL.replace("0123", "89ab")) is None


@posix_only
def test_what_is_no_file_is_missed(cache, file):
    for make, remove in ((os.mkfifo, os.unlink), (os.mkdir, os.rmdir)):
        file.unlink(missing_ok=True)
        make(file)
        assert cache.read(SYMBOL) is None
        remove(file)


@posix_only
def test_it_is_private(file, folder):
    assert (folder.stat().st_mode & 0o077, file.stat().st_mode & 0o077) == (0, 0)


@posix_only
@pytest.mark.parametrize("mode", [0o770, 0o707])
def test_what_others_can_write_is_not_used(cache, file, folder, mode, caplog):
    file.chmod(mode)
    assert cache.read(SYMBOL) is None
    file.chmod(0o644)
    assert cache.read(SYMBOL) == CODE
    folder.chmod(mode)
    cache.write(SYMBOL + "4", CODE)
    assert cache.read(SYMBOL) is None
    assert list(folder.iterdir()) == [file]
    assert caplog.text.count("other users can write") == 1


@posix_only
def test_another_users_folder_is_not_used(cache, folder, monkeypatch):
    if os.geteuid() == 0:
        os.chown(folder, 12345, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert cache.read(SYMBOL) is None


@pytest.mark.parametrize(
    "failing", ["dataflow.cache_folder.make_folders", "os.listdir", "os.replace"]
)
def test_a_full_or_read_only_disk_is_still_read(cache, file, folder, monkeypatch, failing):
    def refuse(*arguments, **options):
        raise OSError("no space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(failing, refuse)
        KernelCache(CacheFolder(str(folder))).write(SYMBOL + "4", CODE)
        assert cache.read(SYMBOL) == CODE
    assert list(folder.iterdir()) == [file]


def test_a_folder_that_vanishes_is_made_again(cache, folder):
    shutil.rmtree(folder.parent)
    assert cache.read(SYMBOL) is None
    cache.write(SYMBOL, CODE)
    assert cache.read(SYMBOL) == CODE


def test_a_reader_never_sees_half_of_a_write(cache, file, folder):
    whole = file.read_bytes()

    def write_and_read(_):
        own = KernelCache(CacheFolder(str(folder)))
        own.write(SYMBOL, CODE)
        while True:
            try:
                with own.folder.open(file.name) as opened:
                    return opened.read()
            except PermissionError:  # Windows opens no file while it is being replaced
                if sys.platform != "win32":
                    raise

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(write_and_read, range(40))) == [whole] * 40
    assert cache.read(SYMBOL) == CODE


def test_the_cap_drops_our_files_that_were_used_longest_ago(cache, file, folder):
    (folder / "notes.txt").write_text("the user's own")
    cache = KernelCache(CacheFolder(str(folder)), most_bytes=40_000)
    for number in range(20):
        for path in folder.iterdir():  # two days pass
            os.utime(path, (time.time(), path.stat().st_mtime - 2 * 86400))
        assert cache.read(SYMBOL) == CODE
        cache.write(f"{SYMBOL}{number}", CODE)
    assert 3 < len(list(folder.iterdir())) < 12
    assert cache.read(f"{SYMBOL}0") is None
    assert cache.read(f"{SYMBOL}19") == CODE
    assert (folder / "notes.txt").exists()


def test_nothing_is_written_once_the_source_has_changed(cache, monkeypatch):
    monkeypatch.setattr(installation, "_IMPORTED_AT", 0)
    monkeypatch.setattr(installation, "_checked", set())
    cache.write(SYMBOL + "4", CODE)
    assert cache.read(SYMBOL + "4") is None


def test_the_folder_is_chosen_by_the_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("DATAFLOW_CACHE", str(tmp_path))
    assert chosen_cache().folder.path == str(tmp_path)
    for refusal in ("off", "0", "False", "no", "none"):
        monkeypatch.setenv("DATAFLOW_CACHE", refusal)
        assert chosen_cache() is None
    monkeypatch.delenv("DATAFLOW_CACHE")
    platformdirs = pytest.importorskip("platformdirs")
    assert chosen_cache().folder.path.startswith(platformdirs.user_cache_dir())
