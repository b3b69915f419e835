import pytest

from dataflow.native.kernels.quantized import depthwise, methods


@pytest.fixture(params=["best", "without a dot product"])
def method(request, monkeypatch):
    """The test also runs as on a processor that has no instruction for four products of bytes."""
    if request.param != "best":
        monkeypatch.setattr(methods, "dot_method", lambda target: None)
        monkeypatch.setattr(depthwise, "dot_method", lambda target: None)
        monkeypatch.setattr(methods, "ONE_MULTIPLIER", ())
