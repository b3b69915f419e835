import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_readmes_example_runs(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)
    exec(example, {})
    printed = capsys.readouterr().out
    assert printed.startswith("1\n")  # it draws an upright stroke
    assert "Softmax" in printed


def test_links_between_pages_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
