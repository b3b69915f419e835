import pytest

from dataflow import installation
from dataflow.native.codegen.symbols import is_lasting
from dataflow.native.jit import kernel, naming


@pytest.fixture(autouse=True)
def can_be_cached(monkeypatch):
    """A kernel of ours whose variant has no lasting spelling would be compiled by every process."""

    def checked(generate, variant):
        symbol = naming.symbol_for(generate, variant)
        if installation.own_path(generate.__code__.co_filename) and installation.source_digest():
            assert is_lasting(symbol), f"{generate.__name__}{variant} cannot be cached"
        return symbol

    monkeypatch.setattr(kernel, "symbol_for", checked)


@pytest.fixture(autouse=True)
def finest_parts(monkeypatch):
    """So that scratch space which is found by the part, and not the seat, meets a guard page."""
    monkeypatch.setattr("dataflow.native.runtime.threads._WORK_PER_FINE_PART", 1)
