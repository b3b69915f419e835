import os

import pytest

from dataflow.native.codegen.target import AARCH64
from dataflow.native.jit import compiler

_checked = set()


@pytest.fixture(autouse=True)
def cross_compile():
    """With CROSS_COMPILE=1, every kernel that a test needed must also compile for AArch64."""
    yield
    for generate in compiler.compiled if os.environ.get("CROSS_COMPILE") else ():
        if generate not in _checked:
            _checked.add(generate)
            assert ".text" in compiler.assembly(generate, AARCH64)
