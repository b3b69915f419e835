import json
import sys

import numpy as np
import onnx
import pytest

from dataflow.cli.main import main
from tests.support import model, node, normal

X = "x=[[1, -1]]"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs the command where model.onnx is, and gives its exit code, output and notes."""
    monkeypatch.chdir(tmp_path)
    nodes = [node("Neg", "x", "file", name="negate"), node("Sqrt", "file", name="root")]
    onnx.save(model(nodes, {"x": ["rows", 2]}), "model.onnx")

    def run(name, *arguments, path="model.onnx"):
        try:
            status = main([name, path, *arguments])
        except SystemExit as leaving:
            status = leaving.code
        return status, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["show"], "[rows,2]"),
        (["show", "--raw"], "root"),
        (["show", "--dim", "rows=3", "--engine", "numpy"], "numpy, "),
        (["show", X], "[1,2]"),
        (["show", "--dot"], "digraph"),
        (["run", "--threads", "1", X], "[[nan  1.]]"),
        (["run", X, "--fetch", "file"], "[[-1.  1.]]"),
        (["trace", X], "Sqrt node 'root'"),
        (["profile", "--runs", "2", "--no-optimize"], "2 steps"),
        (["compare", X, "--against", "onnxruntime"], "No difference from onnxruntime"),
    ],
)
def test_a_command_prints_plain_text(command, arguments, words):
    status, output, _ = command(*arguments)
    assert status == 0 and words in output and "\x1b" not in output


@pytest.mark.parametrize(
    ("name", "path", "value"),
    [
        ("show", ["nodes", 0, "replaces", 1, "name"], "root"),
        ("run", ["y"], [["NaN", 1]]),
        ("trace", ["first_non_finite", "name"], "root"),
        ("profile", ["nodes", 0, "name"], "negate"),
        ("compare", ["first"], None),
    ],
)
def test_json_is_strict_and_alone_on_the_output(command, name, path, value):
    data = json.loads(command(name, X, "--json")[1], parse_constant=pytest.fail)
    for key in path:
        data = data[key]
    assert data == value


@pytest.mark.parametrize("suffix", ["npy", "npz", "pb", "json"])
def test_saved_results_can_be_fed_again(command, suffix):
    assert command("run", X, "--fetch", "file", "-o", f"out.{suffix}")[0] == 0
    output = command("run", f"x=out.{suffix}", "--fetch", "x", "--json")[1]
    assert json.loads(output) == {"x": [[-1, 1]]}


def test_files_are_written_on_request(command, tmp_path):
    command("trace", X, "-o", "all.npz")
    command("profile", "--runs", "1", "--chrome-trace", "time.json")
    command("show", "--dot", "chain.dot")
    assert list(np.load("all.npz")) == ["x", "file", "y"]
    assert json.loads((tmp_path / "time.json").read_text())["traceEvents"]
    assert (tmp_path / "chain.dot").read_text().startswith("digraph")


def test_random_feeds_are_announced_and_seeded(command):
    first = command("run", "--dim", "rows=3")
    assert "random feeds: x f32[3,2]" in first[2]
    assert first == command("run", "--dim", "rows=3") != command("run", "--dim=rows=3", "--seed=1")


def test_colour_is_for_terminals(command, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", "")
    assert "\x1b[" in command("show")[1]
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[" not in command("show")[1]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "missing.npy"], "cannot read 'missing.npy'"),
        (["run", "x=[1, 2, 3]"], "input 'x'"),
        (["run", "z=1"], "no input 'z'"),
        (["run", X, X], "given twice"),
        (["run", X, "--fetch", "fil"], "did you mean 'file'"),
        (["run", X, "--dim", "rows=2"], "--random"),
        (["run", X, "-o", "nowhere/out.npz"], "nowhere"),
        (["run", X, "-o", "out.txt"], ".npz"),
        (["run", "--dim", f"rows={10**15}"], "memory limit"),
        (["show", "--dim", "rows"], "NAME=SIZE"),
        (["show", "--dot", "feeds.npz"], "would write over"),
        (["show", "--colour\x1b"], r"--colour\x1b"),
        (["profile", X, "--runs", "0"], "at least 1"),
        (["compare", X, "--rtol", "-1"], "below zero"),
        (["draw"], "invalid choice"),
    ],
)
def test_an_error_is_a_line_or_two(command, arguments, words):
    status, output, notes = command(*arguments)
    assert status != 0 and not output
    assert words in notes and len(notes.splitlines()) <= 2 and "internal" not in notes


def test_a_model_that_cannot_run_can_still_be_shown_raw(command):
    onnx.save(model(node("MatMul", "x w"), {"x": [1, 2]}, "y", {"w": normal(3, 3)}), "bad.onnx")
    assert command("show", path="bad.onnx")[0] == 1
    status, output, _ = command("show", "--raw", path="bad.onnx")
    assert status == 0 and "w float32[3,3]" in output


def test_a_trace_prints_what_came_before_a_failure(command):
    lookup = model(node("Gather", "w x"), {"x": (np.int64, [1])}, "y", {"w": normal(3)})
    onnx.save(lookup, "lookup.onnx")
    status, output, notes = command("trace", "x=[77]", path="lookup.onnx")
    assert status == 1 and "77" in output and "Gather" in notes
