"""Data sets as people save them, and the rows that are refused."""

import gzip
import json

import pytest

import qitos
from qitos.core.errors import UsageError

ROWS = [
    {"id": "a", "input": "Café, 1; 2?", "target": "3"},
    {"id": "b", "input": 'Say "x"\nnow', "target": "1,234"},
]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
BODY = 'a|"Café, 1; 2?"|3\nb|"Say ""x""\nnow"|"1,234"\n'


@pytest.fixture
def read(tmp_path):
    def tasks(name, content, scorer="exact", **columns):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        named = {f"{role}_column": name for role, name in columns.items()}
        found = qitos.evaluate(path, scorer=scorer, preview=True, limit=100, **named)["tasks"]
        return [{field: one[field] for field in ("id", "input", "target")} for one in found]

    return tasks


SAVED = {
    "plain.jsonl": LINES,
    "marked.jsonl": "\ufeff\n" + LINES.replace("\n", "\r\n\r\n"),
    "packed.JSONL.GZ": gzip.compress(LINES.encode()),
    "list.json": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"name": "sums", "data": ROWS}),
    "lines.json": LINES,
    "list.jsonl": json.dumps(ROWS),
    "comma.csv": "ID,Question,Answer\n" + BODY.replace("|", ","),
    "spaced.csv": "id, problem, expected\n" + BODY.replace("|", ", "),
    "excel.csv": ("\ufeffsep=;\nTask ID;PROMPT;Target;;\n;;\n" + BODY.replace("|", ";")).replace(
        "\n", "\r\n"
    ),
    "titled.tsv": "Question\n\ntask_id\ttask \tanswer\n" + BODY.replace("|", "\t") + "\t\t\n",
    "packed.csv.gz": gzip.compress(f"id|input|target\n{BODY}".encode()),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_form_gives_the_same_tasks(read, name):
    assert read(name, SAVED[name]) == ROWS


def test_flags_name_columns_and_settle_ambiguity(read):
    content = "question,prompt,Gold\nq,p,g\n"
    found = read("a.csv", content, input="prompt", target="gold")
    assert found == [{"id": "1", "input": "p", "target": "g"}]


def test_a_worked_solution_gives_its_last_line(read):
    row = {"question": "q", "answer": "2 + 2 = <<2+2=4>>4\nSo 1,080.\n#### 1,080"}
    assert read("a.jsonl", json.dumps(row), "number")[0]["target"] == "1,080"


def test_zero_and_false_are_targets(read):
    rows = [{"id": 0, "input": "q", "target": 0}, {"id": 1, "input": "q", "target": False}]
    assert read("a.json", json.dumps(rows)) == rows


def test_choices_are_shown_with_letters(read):
    row = {"question": "Which?", "choices": ["tin", "lead"], "answer": "lead"}
    (task,) = read("a.jsonl", json.dumps(row), "choice")
    assert (task["input"], task["target"]) == ("Which?\n\nA) tin\nB) lead", "B")


def with_files(files):
    return json.dumps({"input": "q", "target": "t", "files": files})


@pytest.mark.parametrize(
    ("name", "content", "scorer", "message"),
    [
        ("a.jsonl", LINES + "\n{oops}\n", "exact", "line 4 is not valid JSON"),
        ("a.jsonl", LINES + LINES, "exact", "line 3: The id 'a' is a duplicate"),
        ("a.jsonl", LINES + "[1]\n", "exact", "line 3: A row must be an object"),
        ("a.jsonl", LINES + '{"input": "q", "target": 1}', "exact", "line 3: There is no id"),
        ("a.jsonl", '{"input": "q", "target": NaN}', "exact", r"target \(target\) is empty"),
        ("a.jsonl", '{"input": "q", "input": "r"}', "exact", "'input' is given twice"),
        ("a.json", json.dumps([*ROWS, ROWS[0]], indent=1), "exact", "line 12: The id"),
        ("a.json", '[\n{"input": 1,\n', "exact", "line 3 is not valid JSON"),
        ("a.csv", "question,prompt,answer\nq,p,a\n", "exact", "line 2.*ambiguous.*--input-column"),
        ("a.csv", "input,answer,answer\nq,p,a\n", "exact", "line 1 has two columns"),
        ("a.csv", "My tasks\ntext;gold\nq;a\n", "exact", "no input column.*'text', 'gold'"),
        ("a.csv", 'input,target\n"q\nq",a\n,a\n', "exact", r"line 4: The input \(input\) is empty"),
        ("a.csv", "input,target\nq,1,234\n", "exact", "line 2 has more cells"),
        ("a.csv", 'input,target\n"q,a\nr,b\n', "exact", "line 2 has a stray quote"),
        ("a.csv", "input;target\nq;3,5\n", "number", "line 2.*'3,5' is not one number"),
        ("a.csv", "input,target\nq,(3)\n", "number", "not one number"),
        ("a.csv", "input,target\nq,3-\n", "number", "not one number"),
        ("a.csv", "input,target\nq,#DIV/0!\n", "exact", "line 2.*spreadsheet error"),
        ("a.csv", "input,target\nq,2\n", "choice", "not a letter"),
        ("a.csv", "input,test\nq,def check(f): assert f()\n", "code", "never call check"),
        ("a.csv", "input,test\nq,42\n", "code", "check nothing"),
        ("a.csv", "input,target\ncafé,1\n".encode("cp1252"), "exact", "not UTF-8"),
        ("a.csv", "input,target\n", "exact", "no rows"),
        ("a.jsonl.gz", gzip.compress(LINES.encode())[:-9], "exact", "Cannot read"),
        ("a.ods", "", "exact", "Give a .jsonl"),
        ("a.xlsx", "id,input", "exact", "Cannot read .* as a workbook"),
        ("a.parquet", "id,input", "exact", "Cannot read .* as Parquet"),
        ("a.jsonl", with_files("absent.txt"), "exact", "line 1: There is no file"),
        ("a.jsonl", with_files("../other"), "exact", "is outside"),
        ("a.jsonl", with_files("."), "exact", "holds the targets"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "bytes",
)
def test_a_bad_row_is_named(read, name, content, scorer, message):
    with pytest.raises(UsageError, match=message):
        read(name, content, scorer)
