import pickle
from types import SimpleNamespace

import pytest
from threadpoolctl import threadpool_limits

from bench.workloads import WORKLOADS


def pytest_addoption(parser):
    parser.addoption("--threads", type=int, default=1, help="for every runtime")


@pytest.fixture(scope="session")
def threads(request):
    count = request.config.getoption("--threads")
    with threadpool_limits(count):
        yield count


@pytest.fixture(scope="module", params=WORKLOADS)
def workload(request, tmp_path_factory):
    built, folder = WORKLOADS[request.param](), tmp_path_factory.mktemp("model")
    path, feeds_path = folder / "model.onnx", folder / "feeds.pickle"
    path.write_bytes(built.model)
    feeds_path.write_bytes(pickle.dumps(built.pool[0]))
    files = {"path": str(path), "feeds_path": str(feeds_path)}
    yield SimpleNamespace(name=request.param, **files, **built._asdict())
    path.unlink()
