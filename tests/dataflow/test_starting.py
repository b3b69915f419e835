"""What a new process loads and compiles."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from dataflow.native import context
from nodes import registry

ROOT = Path(__file__).parents[2]
PROGRAM = """
import json, sys
import dataflow
from dataflow.native.jit import compiler

compiled, real = [], compiler._compile
compiler._compile = lambda *arguments: (compiled.append(arguments[0]), real(*arguments))
session = dataflow.InferenceSession(dataflow.__path__[0] + "/demo/digits.onnx", engine="native")
results = session.run(None, session.random_feeds())
print(json.dumps([compiled, results[0].tolist()]))
"""


def launch(cache, root=ROOT, **variables):
    environment = {**os.environ, "DATAFLOW_CACHE": str(cache), **variables}
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", PROGRAM]
    return subprocess.Popen(command, cwd=root, env=environment, stdout=subprocess.PIPE)


def finish(process):
    """The symbols that it compiled, and its result."""
    printed, _ = process.communicate()
    assert process.returncode == 0
    return json.loads(printed)


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache") / "kernels"
    together = [launch(folder), launch(folder)]
    (some, result), (others, other_result) = map(finish, together)
    assert result == other_result
    return folder, {*some, *others}, result


def test_a_second_process_compiles_nothing(first_run):
    folder, compiled, result = first_run
    assert compiled == {file.stem for file in folder.glob("*.kernel")} != set()
    assert finish(launch(folder)) == [[], result]


def test_damaged_and_missing_kernels_are_compiled_again(first_run, tmp_path):
    folder, _, result = first_run
    files = sorted(shutil.copytree(folder, tmp_path / "kernels").glob("*.kernel"))
    for file in files[::3]:
        file.write_bytes(file.read_bytes()[:200])
    for file in files[1::3]:
        file.unlink()
    compiled, again = finish(launch(tmp_path / "kernels"))
    assert again == result
    assert set(compiled) >= {file.stem for file in files[::3] + files[1::3]}


def test_other_source_shares_no_kernel(first_run, tmp_path):
    folder, before, result = first_run
    for package in ("dataflow", "nodes", "tensor_map"):
        shutil.copytree(ROOT / package, tmp_path / package)
    with open(tmp_path / "dataflow/native/codegen/values.py", "a") as source:
        source.write("# another release\n")
    compiled, again = finish(launch(shutil.copytree(folder, tmp_path / "kernels"), tmp_path))
    assert again == result
    assert compiled and before.isdisjoint(compiled)


def printed_by(code):
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_only_what_is_used_is_imported():
    printed = printed_by("""
import gc, sys, dataflow
print(*sys.modules)
session = dataflow.InferenceSession(dataflow.__path__[0] + "/demo/digits.onnx", engine="native")
print(*sys.modules)
assert gc.isenabled() and dataflow.bert.BertModel and dataflow.generation.Decoder
""")
    at_import, after_loading = (set(line.split()) for line in printed.splitlines())
    assert "llvmlite" in after_loading - at_import
    unused = {"dataflow.bert", "dataflow.generation", "dataflow.debug.tools", "nodes.ml.trees"}
    assert after_loading.isdisjoint({*unused, "dataflow.native.kernels.ml"})


def test_the_order_of_imports_cannot_choose_an_operators_class():
    for key, versions in registry.registered().items():
        modules = [versions[since].__module__ for since in sorted(versions)]
        while modules and modules[0].startswith("nodes.legacy."):
            modules.pop(0)
        assert len({name for name in modules if name.startswith("nodes.")}) <= 1, key


def test_the_order_of_imports_cannot_choose_a_lowering():
    context.families.import_all()
    for node_class, lowering in context._lowerings.items():
        for base in context._inherited.intersection(node_class.__mro__):
            assert lowering.__module__ == context._lowerings[base].__module__, node_class
    with pytest.raises(TypeError, match="Softmax already has a lowering"):
        context.lowers(registry.find("", "Softmax", 21))(lambda node, context, x: None)


@pytest.mark.parametrize("failing", ["builtin_run", "softmax"])
def test_a_kernel_that_does_not_compile_leaves_its_work_to_numpy(failing):
    printed = printed_by(f"""
import os, warnings
os.environ["DATAFLOW_CACHE"] = "off"
import llvmlite.binding as llvm, numpy as np, dataflow
from tests.support import model, node
parse = llvm.parse_assembly
llvm.parse_assembly = lambda text: parse("no code" if {failing!r} in text else text)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always", RuntimeWarning)
    for size in (2, 4):
        proto = model(node("Softmax", "x"), dict(x=[size]))
        session = dataflow.InferenceSession(proto, engine="native")
        assert session.run(None, dict(x=np.ones(size, np.float32)))[0].tolist() == [1 / size] * size
print(len(caught), caught[0].message)
""")
    assert printed.startswith("1 ") and "cannot be compiled" in printed and "NumPy" in printed
