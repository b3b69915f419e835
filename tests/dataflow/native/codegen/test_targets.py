import os
import subprocess
import sys

import pytest

from dataflow.native.codegen.target import AARCH64
from dataflow.native.jit import compiler
from dataflow.native.kernels.matmul.multiply import multiply_tiles
from tensor_map.dtypes import FLOAT32


def test_the_product_uses_vector_multiply_adds_on_aarch64():
    def write(k):
        variant = {"dtype": FLOAT32, "blocks": None}
        arguments = multiply_tiles.signature.receive(k, variant, [FLOAT32])
        multiply_tiles.generate(k, **arguments, **variant)

    assert "fmla" in compiler.assembly(write, AARCH64)


@pytest.mark.unguarded
@pytest.mark.parametrize(("forced", "lanes"), [("baseline", 4), ("4", 4), ("16", 16)])
def test_the_target_can_be_forced(forced, lanes):
    program = "from dataflow.native.codegen.target import host; print(host().vector_bytes // 4)"
    environment = {**os.environ, "DATAFLOW_TARGET": forced}
    assert int(subprocess.check_output([sys.executable, "-c", program], env=environment)) == lanes
