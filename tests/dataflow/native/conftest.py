import os

import pytest

from dataflow import installation
from dataflow.native.codegen.target import AARCH64
from dataflow.native.jit import compiler, kernel, naming

_checked = set()


@pytest.fixture(autouse=True)
def cross_compile():
    """With CROSS_COMPILE=1, every kernel that a test needed must also compile for AArch64."""
    yield
    for generate in compiler.compiled if os.environ.get("CROSS_COMPILE") else ():
        if generate not in _checked:
            _checked.add(generate)
            assert ".text" in compiler.assembly(generate, AARCH64)


@pytest.fixture(autouse=True)
def can_be_cached(monkeypatch):
    """A kernel of ours whose variant has no lasting spelling would be compiled by every process."""

    def checked(generate, variant):
        symbol = naming.symbol_for(generate, variant)
        if installation.own_path(generate.__code__.co_filename) and installation.source_digest():
            assert naming.is_lasting(symbol), f"{generate.__name__}{variant} cannot be cached"
        return symbol

    monkeypatch.setattr(kernel, "symbol_for", checked)
