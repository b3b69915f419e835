"""`pytest --target NAME` runs the tests on the kernels of one of `NAMED_TARGETS`.

`python -m tests.targets` prints the one that a plain `pytest` tests on this processor.
"""

import os
from unittest import mock

from dataflow.native.codegen import target
from dataflow.native.codegen.target import NAMED_TARGETS, host, missing_features
from dataflow.native.jit import compiler
from tests import emulation


def choose(name):
    """For the rest of this process. Its children use the target too, unless it is emulated."""
    host.cache_clear()
    if not missing_features(NAMED_TARGETS[name]):
        os.environ["DATAFLOW_TARGET"] = name
        return
    os.environ["DATAFLOW_CACHE"] = "off"  # nothing emulated may reach another process
    compiler.start()  # the JIT is the real processor's
    host.cache_clear()
    with (
        mock.patch.dict(os.environ, DATAFLOW_TARGET=name),
        mock.patch.object(target, "processor", lambda: NAMED_TARGETS[name]),
    ):
        host()
    compiler.object_file = emulation.object_file


def describe(name):
    if lacking := missing_features(NAMED_TARGETS[name]):
        return f"target {name}: compiled, then emulated, for lack of {', '.join(lacking)}"
    return f"target {name}: run on this processor"


def own_kind():
    """The most capable of the named targets that this processor runs."""
    return [name for name, one in NAMED_TARGETS.items() if not missing_features(one)][-1]


if __name__ == "__main__":
    print(own_kind())
