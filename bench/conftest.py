from types import SimpleNamespace

import pytest
from threadpoolctl import threadpool_limits

from bench.workloads import WORKLOADS
from dataflow.pytest_plugin import dataflow_bench  # noqa: F401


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
    path = folder / "model.onnx"
    path.write_bytes(built.model)
    yield SimpleNamespace(name=request.param, path=str(path), **built._asdict())
    path.unlink()
