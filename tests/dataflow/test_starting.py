"""What a new process loads and compiles."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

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
    assert compiled == {file.stem for file in folder.iterdir()} != set()
    assert finish(launch(folder)) == [[], result]


def test_damaged_and_missing_kernels_are_compiled_again(first_run, tmp_path):
    folder, _, result = first_run
    files = sorted(shutil.copytree(folder, tmp_path / "kernels").iterdir())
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
    assert len(compiled) == len(before) and before.isdisjoint(compiled)
