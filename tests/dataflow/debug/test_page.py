import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

import dataflow
from tests.support import graph, model, node, normal

HOSTILE = '"></title></script><img src=x onerror="document.title=1">\x1b&amp;'
BROWSER = shutil.which("chromium") or shutil.which("google-chrome")

#: It uses the page in a frame as a person would, and prints what is then in view.
VISITOR = """<!doctype html><pre id=seen></pre><iframe src=page.html width=1200></iframe><script>
onload = () => {
  const page = frames[0].document, seen = {};
  const look = () => [...page.querySelectorAll(".node")].filter((n) => n.checkVisibility()).length;
  const type = (text) => {
    page.getElementById("search").value = text;
    page.getElementById("search").dispatchEvent(new Event("input"));
  };
  seen.first = look();
  page.getElementById("unfold").click();
  seen.unfolded = look();
  type("LAYERS.17/ soft");
  seen.searched = look();
  type("");
  seen.cleared = look();
  page.querySelector("rect[data-node=n40]").dispatchEvent(new Event("click"));
  seen.clicked = page.querySelector("#n40 > dl").checkVisibility();
  seen.images = page.images.length;
  seen.title = page.title;
  document.getElementById("seen").textContent = JSON.stringify(seen);
};
</script>"""


def page():
    nodes = [node("Neg", HOSTILE.replace(" ", "_"), "h0", name=HOSTILE)]
    for n in range(30):
        nodes.append(node("Softmax", f"h{n}", f"s{n}", name=f"/layers.{n}/Softmax"))
        nodes.append(node("Transpose", f"s{n}", f"h{n + 1}", name=f"/layers.{n}/Transpose"))
    feeds = {nodes[0].input[0]: np.float32([[1, 2], [3, 4]])}
    session = dataflow.InferenceSession(model(nodes, feeds, "h30"), engine="numpy", optimize=False)
    return session.to_html(feeds, title=HOSTILE)


def test_a_node_has_its_time_range_and_memory_and_names_stay_text():
    text = page()
    first = text[text.index('id="n0"') : text.index('id="n1"')]
    assert ">-4 to -1<" in first and ">16 B<" in first and re.search(r">[\d.]+ [um]s<", first)
    assert "<img" not in text and "\x1b" not in text and text.count("</script>") == 1
    assert not re.search(r"<[a-z]+[^<>]* (src|href)=\"", text)


def test_without_feeds_it_has_the_chain_with_its_subgraphs():
    then, otherwise = (graph(node(op, "x", op), outputs=op) for op in ("Sin", "Cos"))
    choice = node("If", "c", then_branch=then, else_branch=otherwise)
    session = dataflow.InferenceSession(model(choice, {"x": ["n"], "c": (bool, [])}))
    assert ">Cos<" in session.to_html() and "<svg" not in session.to_html()
    assert ">Cos<" in session.to_html({"x": normal(3), "c": np.array(True)})


@pytest.mark.skipif(BROWSER is None, reason="needs Chromium")
def test_it_folds_and_searches_in_a_browser(tmp_path):
    (tmp_path / "page.html").write_text(page(), "utf-8")
    (tmp_path / "visitor.html").write_text(VISITOR, "utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = [BROWSER, *(f"--{flag}" for flag in flags.split())]
    command += [f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "visitor.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True).stdout
    seen = json.loads(html.unescape(re.search('"seen">(.*?)</pre>', shown)[1]))
    assert seen.pop("title") == HOSTILE.replace("\x1b", r"\x1b")
    assert seen == {
        **{"first": 3, "unfolded": 61, "searched": 1, "cleared": 3},
        **{"clicked": True, "images": 0},
    }
