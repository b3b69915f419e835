import csv
import io
import json
import sys
import tracemalloc
from pathlib import Path

import onnx
import pytest

from tests.support import model, node

CLEAN = 'age,city,income\n1.5,Zürich,-2\n,"A, B",3e3\n'
SCORES = 'y_0,y_1,place\n1.5,-2.0,Zürich\nnan,3000.0,"A, B"\n'
MATRIX_SCORES = "y_0,y_1\n1.5,-2.0\nnan,3000.0\n"


@pytest.fixture
def score(command):
    """Scores a file of this text or these bytes, by `named` inputs or by one `matrix`."""
    nodes = [node("Concat", "age income", axis=1), node("Identity", "city", "place")]
    inputs = {"age": ["n", 1], "income": ["n", 1], "city": (object, ["n"])}
    onnx.save(model(nodes, inputs, "y place"), "named.onnx")
    onnx.save(model(node("Identity", "X"), {"X": ["n", 2]}), "matrix.onnx")
    onnx.save(model(node("Identity", "X"), {"X": ["n", 1]}), "single.onnx")

    def run(content, *arguments, kind="named", file="rows.csv"):
        Path(file).write_bytes(content.encode() if isinstance(content, str) else content)
        return command("run", file, "--engine", "numpy", *arguments, path=f"{kind}.onnx")

    return run


AS_PEOPLE_SAVE_IT = {
    "clean": CLEAN,
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons": "age;city;income\n1.5;Zürich;-2\n;A, B;3e3\n",
    "tabs": "age\tcity\tincome\n1.5\tZürich\t-2\n\tA, B\t3e3",
    "declared": "sep=|\nage|city|income\n1.5|Zürich|-2\n|A, B|3e3\n",
    "letter case": CLEAN.replace("age,city,income", "AGE,City,Income"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "Customers, by age\nExported 2024-05-01\n\n" + CLEAN,
    "spreadsheet title": "Customers,,\n,,\n" + CLEAN,
    "spaces": 'age, city, income\n1.5, Zürich , -2\n, "A, B", 3e3\n',
    "last separator": CLEAN.replace("\n", ",\n"),
    "index": ',age,city,income\n0,1.5,Zürich,-2\n1,NA,"A, B",3e3\n',
    "joined": CLEAN.replace("-2\n", "-2\nage,city,income\n"),
}


@pytest.mark.parametrize("form", AS_PEOPLE_SAVE_IT)
def test_a_file_as_people_save_it_gives_the_clean_result(score, form):
    status, output, notes = score(AS_PEOPLE_SAVE_IT[form])
    assert (status, output) == (0, SCORES)
    assert "of title" in notes if "title" in form else not notes
    status, output, notes = score(AS_PEOPLE_SAVE_IT[form], kind="matrix")
    assert (status, output) == (0, MATRIX_SCORES) and "input 'X' takes" in notes


@pytest.mark.parametrize(
    ("content", "arguments"),
    [
        (CLEAN.encode("cp1252"), ["--encoding", "cp1252"]),
        (CLEAN.encode("utf-16"), ["--encoding", "utf-16"]),
        ("a;b\n1,5;-2\n;3000\n", ["--decimal-comma"]),
        ("1.5,-2\n,3e3\n", ["--no-header"]),
        ("400,410\n1.5,-2\n,3e3\n", ["--header"]),
        ("0,1\n1.5,-2\n,3e3\n", []),
        ("id,b,a\n7,-2,1.5\n8,3e3,\n", ["--columns", "A, b"]),
        ('{"a": 1.5, "b": -2}\n\n{"b": 3e3, "a": null}\n', []),
    ],
)
def test_an_option_settles_what_is_in_doubt(score, content, arguments):
    assert score(content, *arguments, kind="matrix")[:2] == (0, MATRIX_SCORES)


def test_an_empty_cell_of_one_column_is_a_row(score):
    assert score('a\n1\n""\n\n2\n', kind="single")[1] == "y\n1.0\nnan\n2.0\n"


@pytest.mark.parametrize(
    ("content", "kind", "words"),
    [
        ("a;b\n1,5;2,5\n", "matrix", "row 1 (line 2), column 'a': '1,5' has a decimal comma"),
        ("a;b;c\n1,5;x;2,5\n", "matrix", "'1,5' has a decimal comma"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "matrix", "decimal comma"),
        ("a\n1,5\n2,5\n", "single", "decimal comma"),
        ('a,b\n"1,234",2\n', "matrix", "a decimal comma or a thousands separator"),
        ("a,b\n\n1,2\n5%,2\n", "matrix", "row 2 (line 4), column 'a': '5%' has a sign"),
        ("1,2\n3,4\n", "matrix", "--no-header"),
        (",2\n3,4\n5,6\n", "matrix", "line 1 should name the columns"),
        ("x,1,2\ny,3,4\n", "matrix", "--no-header"),
        ("a,a\n1,2\n", "matrix", "2 columns called 'a'"),
        ("a,b\n1,2\n3\n4,5\n", "matrix", "row 2 (line 3) has 1 cell"),
        ('a,b\n1,"2\n3,4\n', "matrix", "line 2 has a quote"),
        ("", "matrix", "is empty"),
        (CLEAN.encode("cp1252"), "named", "--encoding"),
        (CLEAN.encode("utf-16"), "named", "--encoding"),
        ("a,b\n1,2\n".encode("utf-16-le"), "matrix", "--encoding utf-16-le"),
        ("age,income\n1,2\n", "named", "no column for the input 'city'"),
        ('{"a": 1, "b": 2}\n{"a": 1,}\n', "matrix", "row 2 (line 2) is not JSON"),
        ('{"a": 1, "b": 2}\n{"a": 1, "b": "x"}\n', "matrix", "row 2 (line 2), column 'b'"),
        ('[{"a": 1, "b": 2}]', "matrix", "expected JSON Lines"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(score, content, kind, words):
    status, output, notes = score(content, kind=kind)
    assert (status, output) == (1, "") and words in notes and "'rows.csv'" in notes


def test_a_row_of_totals_is_pointed_out(score):
    assert (
        "row 2 (line 3) begins with 'Total'" in score("k,a,b\nx,1,2\nTotal,1,2", kind="matrix")[2]
    )


def test_rows_go_from_a_pipe_to_json_lines(score, command, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    output = command("run", "--json", "-", "--keep", "income", path="named.onnx")[1]
    assert [json.loads(line) for line in output.splitlines()] == [
        {"income": "-2", "y_0": 1.5, "y_1": -2, "place": "Zürich"},
        {"income": "3e3", "y_0": "NaN", "y_1": 3000, "place": "A, B"},
    ]


def test_text_cannot_become_a_formula(score):
    texts = ["=1+1", "+a", "-a", "@a", " =a", "\t=a", "a\r=b", "-1.5", "a=b"]
    rows = [{"age": 1, "income": 2, "city": text, "=id": text} for text in texts]
    score("\n".join(map(json.dumps, rows)), "--keep", "=id", "-o", "out.csv", file="rows.jsonl")
    with open("out.csv", newline="") as file:
        header, *written = csv.reader(file)
    safe = [f"'{text}" for text in texts[:6]] + texts[6:]
    assert (
        header[0] == "'=id" and [row[0] for row in written] == [row[3] for row in written] == safe
    )


def test_a_terminal_gets_no_control_character_and_a_progress_bar(score, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    content = "age,income,city\n1,2,\x1b[31m\n"
    assert r"\x1b[31m" in score(content)[1]
    assert "%|" in score(content, "-o", "out.csv")[2]


def test_a_failure_loses_no_file(score, tmp_path):
    assert score(CLEAN, "-o", "out.csv") == (0, "", "dataflow: saved 2 rows to out.csv\n")
    before = set(tmp_path.iterdir())
    assert score(CLEAN + "x,y,z\n", "-o", "out.csv", "--batch-size", "1")[0] == 1
    assert "written over the rows" in score(CLEAN, "-o", "rows.csv")[2]
    assert Path("out.csv").read_text("utf-8") == SCORES and set(tmp_path.iterdir()) == before


def test_memory_does_not_grow_with_the_file(score):
    def peak(rows):
        content = b"age,city,income\n" + b"1.5,Oslo,2\n" * rows
        tracemalloc.start()
        try:
            assert score(content, "-o", "out.csv", "--batch-size", "100")[0] == 0
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    # A row takes hundreds of bytes to hold. The interpreter's own free lists take a few at first.
    assert (peak(10_000) - peak(1_000)) / 9_000 < 30


def test_a_json_lines_file_is_never_taken_for_csv(score):
    notes = score('// rows\n{"a": 1, "b": 2}\n', kind="matrix", file="rows.jsonl")[2]
    assert "row 1 (line 1) is not JSON: a comment" in notes
