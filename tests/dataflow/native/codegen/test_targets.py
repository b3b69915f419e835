import os
import subprocess
import sys

import pytest

from dataflow.native.codegen.target import AARCH64
from dataflow.native.jit import compiler
from dataflow.native.kernels.matmul.tiles import multiply
from tensor_map.dtypes import FLOAT32


def test_the_product_uses_vector_multiply_adds_on_aarch64():
    text = compiler.assembly(lambda k: multiply.__wrapped__(k, FLOAT32), AARCH64)
    assert "fmla" in text


@pytest.mark.unguarded
@pytest.mark.parametrize(("forced", "lanes"), [("baseline", 4), ("4", 4), ("16", 16)])
def test_the_target_can_be_forced(forced, lanes):
    program = "from dataflow.native.codegen.target import host; print(host().vector_bytes // 4)"
    environment = {**os.environ, "DATAFLOW_TARGET": forced}
    assert int(subprocess.check_output([sys.executable, "-c", program], env=environment)) == lanes
