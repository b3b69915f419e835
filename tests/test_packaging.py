import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def run(*arguments, folder, path):
    environment = {**os.environ, "PYTHONPATH": str(path)}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_an_installed_wheel_runs_the_demo_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info"))
    installed = run(
        "-m", "pip", "install", "--no-deps", "-t", site, source, folder=tmp_path, path=""
    )
    assert installed.returncode == 0, installed.stderr
    assert {marker.parent.name for marker in site.glob("*/py.typed")} == {
        "dataflow",
        "nodes",
        "tensor_map",
    }
    where = run("-c", "import dataflow; print(dataflow.__file__)", folder=tmp_path, path=site)
    assert where.stdout.startswith(str(site))
    demo = run(site / "bin" / "dataflow", "demo", folder=tmp_path, path=site)
    assert (site / "dataflow" / "debug" / "page" / "page.js").exists()
    assert "Softmax" in demo.stdout
    assert "Time per call" in demo.stdout
    assert int(demo.stdout.split("Right on ")[1].split()[0]) > 340


@pytest.mark.parametrize("name", ["nodes", "tensor_map"])
def test_a_module_that_shadows_ours_is_named(tmp_path, name):
    (tmp_path / f"{name}.py").write_text("")
    error = run("-c", "import dataflow", folder=tmp_path, path=ROOT).stderr
    assert f"{name}.py shadows it" in error


@pytest.mark.parametrize(
    ("package", "above"), [("tensor_map", {"nodes", "dataflow"}), ("nodes", {"dataflow"})]
)
def test_imports_point_one_way(package, above):
    for file in (ROOT / package).rglob("*.py"):
        for statement in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(statement, ast.ImportFrom):
                assert statement.module.split(".")[0] not in above, file
            elif isinstance(statement, ast.Import):
                assert not {one.name.split(".")[0] for one in statement.names} & above, file
