import os

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
pytest.register_assert_rewrite("tests.support")


@pytest.fixture(params=["native", "numpy"])
def engine(request):
    return request.param


@pytest.fixture(scope="session")
def minilm():
    from tests.support import download

    return download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
