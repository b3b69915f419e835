import onnx
import pytest

from dataflow.cli.main import main
from tests.support import model, node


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
