import json
import sys

import numpy as np
import onnx
import pytest

from tests.support import model, node, normal

X = "x=[[1, -1]]"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["show"], "[rows,2]"),
        (["show", "--raw"], "root"),
        (["show", "--dim", "rows=3", "--engine", "numpy"], "numpy, "),
        (["show", X], "[1,2]"),
        (["show", "--dot"], "digraph"),
        (["show", "--raw", "--match", "Sq"], "1 shown"),
        (["show", "--around", "root", "--all"], "1 shown"),
        (["show", "--node", "0"], "Sqrt root"),
        (["show", "--html", "-"], "<!doctype html>"),
        (["run", X, "--fetch", "#0"], "[[nan  1.]]"),
        (["profile", "--runs", "2", "--by", "module"], "(no module)"),
        (["explain", "--engine", "numpy"], "Every step runs on NumPy"),
        (["compare", X, "--against", "model.onnx"], "exact"),
        (["bench", X, "--seconds", "0.01"], "The answers agree"),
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
        ("explain", ["operators", 0, "op_type"], "Neg+Sqrt"),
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
        (["show", "--match", "("], "no regular expression"),
        (["show", "--around", "rooot"], "did you mean 'root'"),
        (["show", "--node", "1"], "no #1"),
        (["show", "--html", "feeds.npz"], "would write over"),
        (["run", X, "--fetch", "#0.1"], "no output 1"),
        (["run", X, "--columns", "a"], "for a table"),
        (["compare", X, "--against", "onxruntime"], "expected 'numpy', 'onnxruntime'"),
        (["compare", X, "--against", "missing.npz"], "cannot read 'missing.npz'"),
        (["bench", "--dim", "rows=1,x"], "batch=1,8,64"),
        (["bench", "--against", "none", "--min-lead", "2"], "needs a rival"),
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


def test_a_trace_fails_on_a_nan_only_if_asked(command):
    assert [command("trace", X, *flag)[0] for flag in ([], ["--fail-on-nan"])] == [0, 1]
    assert command("trace", "x=[[-1, -4]]", "--fail-on-nan")[0] == 0


def test_a_saved_trace_brings_its_own_feeds_to_a_comparison(command):
    command("trace", "x=[[-1, -4]]", "-o", "all.npz")
    status, output, notes = command("compare", "--against", "all.npz")
    assert (status, notes) == (0, "") and "No difference from all.npz in 2 values" in output
    assert "another value of the input 'x'" in command("compare", X, "--against", "all.npz")[2]


def test_a_benchmark_has_a_row_for_each_size_and_fails_below_the_least_lead(command):
    arguments = ["bench", "--dim", "rows=8,64", "--seconds", "0.01", "--json", "--min-lead"]
    status, output, notes = command(*arguments, "1e9")
    rows = json.loads(output, parse_constant=pytest.fail)["rows"]
    assert [row["feeds"] for row in rows] == [{"x": "f32[8,2]"}, {"x": "f32[64,2]"}]
    assert all(row["spread"][0] <= row["lead"] <= row["spread"][1] for row in rows)
    assert status == 1 and "the lead at rows=64 is" in notes
    assert command(*arguments, "1e-9")[0] == 0


def test_explain_knows_the_type_that_a_feed_was_saved_in(command):
    np.save("x.npy", np.zeros((1, 2)))
    assert "'x' is float64, not float32" in command("explain", "x.npy")[1]
    assert "converts" not in command("explain", X)[1]


def test_a_folder_in_place_of_a_model_gets_advice(command, tmp_path):
    assert "such as 'model.onnx'" in command("show", path=".")[2]
    (tmp_path / "checkpoint").mkdir()
    assert "export the model to ONNX" in command("show", path="checkpoint")[2]
    (tmp_path / "checkpoint" / "model.safetensors").touch()
    assert "optimum-cli export onnx" in command("show", path="checkpoint")[2]


def test_a_trace_saves_its_tensors_and_names_what_an_npz_cannot_hold(command):
    onnx.save(model(node("SequenceConstruct", "x"), {"x": [1, 2]}), "listing.onnx")
    status, _, notes = command("trace", X, "-o", "all.npz", path="listing.onnx")
    assert status == 0 and "tensors: 'y'" in notes and list(np.load("all.npz")) == ["x"]
