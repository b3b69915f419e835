import copy
import re
import runpy
from pathlib import Path

import pytest

import dataflow
from nodes import registry

DOCS = Path(__file__).parents[2] / "docs"


def test_the_operator_page_is_current():
    script = runpy.run_path(str(DOCS / "make_operators.py"))
    assert script["PAGE"].read_text() == script["render"](), "run python docs/make_operators.py"


def test_the_custom_operator_example_runs(engine, monkeypatch):
    monkeypatch.setenv("DATAFLOW_ENGINE", engine)
    monkeypatch.setattr(registry, "_classes", copy.deepcopy(registry._classes))
    (code,) = re.findall(r"```python\n(.*?)```", (DOCS / "custom-operators.md").read_text(), re.S)
    names = {"__name__": "__main__"}
    exec(code, names)
    assert names["y"].tolist() == [10, 0]
    with pytest.raises(dataflow.ModelError, match="attribute 'scale' is 'big'"):
        names["ScaledDistance"]("ScaledDistance", ["a", "b"], ["y"], {"scale": "big"})
