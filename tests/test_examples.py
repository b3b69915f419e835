import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def output_of(example, *arguments):
    command = [sys.executable, ROOT / "examples" / example, *arguments]
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "PYTHONUTF8": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("example", "pattern"),
    [
        ("control_loop.py", r"position after 10 s: 1\.000"),
        ("streaming.py", r"cut short  \.{10}#{5}\nwhole      \.{10}#{12}\.{8}\n"),
        ("row_scoring.py", "100 of 100 scores agree"),
        ("hunting_a_nan.py", r"(?s)Exp node 'exponentiate'.*'normalise'.*overflows on 95"),
        ("dask_cluster.py", r"right on 3[45]\d of 360"),
    ],
)
def test_an_example_prints_its_result(example, pattern):
    assert re.search(pattern, output_of(example))


def test_training_writes_the_demo(tmp_path):
    assert re.search(r"accuracy: 9[5-9]", output_of("train_digits.py", tmp_path))
    assert {file.name for file in tmp_path.iterdir()} == {"digits.onnx", "digits.npz"}
