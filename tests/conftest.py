import gc
import os
import sys
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["DATAFLOW_CACHE"] = str(Path(__file__).parents[1] / ".pytest_cache" / "kernels")
os.environ["DATAFLOW_CACHE_GIB"] = "0"  # no test finds a model that another has prepared
pytest.register_assert_rewrite("tests.support")

if sys.platform == "win32" and "WINEPREFIX" in os.environ:
    import _winapi

    vars(_winapi).pop("CopyFile2", None)  # shutil would call it, and that ends a process in Wine 8

TESTS = Path(__file__).parent
KERNEL_TESTS, OPERATOR_TESTS = TESTS / "dataflow" / "native", TESTS / "nodes"


def pytest_addoption(parser):
    parser.addoption("--target", help="generate kernels for a named target, such as avx512")


def pytest_configure(config):
    config.addinivalue_line("markers", "unguarded: needs the arena's real layout")
    if name := config.getoption("target"):
        from tests import targets

        targets.choose(name)  # before any test module asks for the host


def pytest_collection_finish():
    """Or every full collection would visit thousands of tests, and all that they import."""
    gc.freeze()


def pytest_terminal_summary(terminalreporter, config):
    if name := config.getoption("target"):
        from tests import targets

        terminalreporter.write_line(targets.describe(name))


def is_guarded(test, folder):
    return test.path.is_relative_to(folder) and not test.get_closest_marker("unguarded")


def pytest_generate_tests(metafunc):
    if is_guarded(metafunc.definition, KERNEL_TESTS):
        metafunc.parametrize("hostile_memory", ["start", "end"], indirect=True)


@pytest.fixture(autouse=True)
def hostile_memory(request):
    """Every arena is poisoned. Kernel tests run against each guard page; operator tests, one."""
    from tests import guards

    side = "end" if is_guarded(request.node, OPERATOR_TESTS) else getattr(request, "param", None)
    with pytest.MonkeyPatch.context() as patch:
        guards.poison_arenas(patch)
        if side:
            guards.guard_buffers(patch, side)
        yield


@pytest.fixture(params=["native", "numpy"])
def engine(request):
    return request.param


@pytest.fixture
def storing(tmp_path, monkeypatch):
    """An empty cache, which takes models. Subprocesses use it too."""
    monkeypatch.setenv("DATAFLOW_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("DATAFLOW_CACHE_GIB")
    monkeypatch.setattr("nodes.custom._custom_classes", set())  # those of other tests
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def minilm():
    from tests.support import download

    return download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


@pytest.fixture(scope="session", autouse=True)
def objects_by_generated_code():
    from tests import object_cache

    folder = os.environ.get("DATAFLOW_TEST_OBJECTS") or TESTS.parent / ".pytest_cache" / "objects"
    with pytest.MonkeyPatch.context() as patch:
        object_cache.install(patch, Path(folder))
        yield
