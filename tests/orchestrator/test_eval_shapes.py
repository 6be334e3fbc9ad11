"""Rows in the shapes of published sets, as `--preview` shows them."""

import base64
import datetime
import io
import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

import qitos
from qitos.core.errors import UsageError
from support.cli import invoke
from support.native import picture

METALS = ["tin", "lead", "zinc"]
LETTERED = "Which?\n\nA) tin\nB) lead\nC) zinc"


def preview(data, scorer="choice", **options):
    return qitos.evaluate(data, scorer=scorer, preview=True, **options)


def first(row, scorer="choice", **options):
    task = preview([row], scorer, **options)["tasks"][0]
    return task["input"], task["target"]


@pytest.mark.parametrize(
    "fields",
    [
        {"A": "tin", "B": "lead", "C": "zinc", "D": "", "Answer": "b"},
        {"option_a": "tin", "option_b": "lead", "option_c": "zinc", "answer": "(B)"},
        {"choice0": "tin", "choice1": "lead", "choice2": "zinc", "answer": "lead"},
        {"options": ["A)tin", "B)lead", "C)zinc"], "correct": "B"},
        {"options": str(METALS), "answer": "B", "answer_index": 1},
        {"choices": json.dumps(METALS), "answer": "B"},
        {"choices": {"B": "lead", "A": "tin", "C": "zinc"}, "answer": "B"},
        {"choices": {"text": METALS, "label": ["1", "2", "3"]}, "answerKey": "2"},
        {
            "question": {
                "stem": "Which?",
                "choices": [{"label": a, "text": b} for a, b in zip("ABC", METALS, strict=True)],
            },
            "answerKey": "B",
        },
    ],
)
def test_choices_are_lettered(fields):
    assert first({"question": "Which?"} | fields) == (LETTERED, "B")


def test_nested_choices_that_cannot_be_read_are_not_dropped():
    with pytest.raises(UsageError, match="needs a `text`"):
        first({"question": {"stem": "Which?", "choices": [{"label": "A"}]}, "answer": "A"})


def indexed(*targets, choices=METALS):
    return [{"question": "Which?", "choices": choices, "answer": one} for one in targets]


@pytest.mark.parametrize(
    ("rows", "options", "letter"),
    [
        (indexed(1, 2, 0), {}, "B"),
        (indexed("1.0", "2E+00", "3"), {}, "A"),
        (indexed(2, 0, choices=["8", "2", "24"]), {}, "C"),
        (indexed(2, 24, choices=["8", "2", "24"]), {}, "B"),
        (indexed(1, 2), {"targets_are": "from-1"}, "A"),
        (indexed(1, 0), {"scorer": "exact"}, "lead"),
        (indexed("A", "AB", choices=["O", "A", "B", "AB"]), {}, "B"),
        (indexed("A", "D", choices=["O", "A", "B", "AB"]), {}, "A"),
        (indexed("B. lead", choices=["A. tin", "B. lead"]), {}, "B"),
        (indexed(3, choices=[3, 4, 1, 2]), {"scorer": "number"}, "3"),
        (indexed("kind 40", choices=[f"kind {n}" for n in range(77)]), {"scorer": "f1"}, "kind 40"),
        (indexed(1, 0), {"scorer": "judge"}, "B) lead"),
        (indexed(1, 0), {"scorer": lambda *given: 1}, 1),
        ([*indexed(1, 0), "no row"], {}, "B"),
    ],
)
def test_later_rows_tell_how_indexes_count(rows, options, letter):
    assert preview(iter(rows), limit=1, **options)["tasks"][0]["target"] == letter


def test_ambiguous_indexes_are_asked_about_or_said():
    with pytest.raises(UsageError, match=r"from 0 or from 1\. Add --targets-are from-0 or"):
        preview(indexed(1, 2))
    with pytest.raises(UsageError, match="or be their texts"):
        preview(indexed(2, choices=["8", "2", "24"]))
    with pytest.raises(UsageError, match="row 2: The target 3 names none of the 3 choices"):
        preview(indexed(0, 3), targets_are="from-0")
    assert "taken as the texts" in preview(indexed("2", choices=["8", "2", "24"]))["notes"][1]
    assert "from 0" in preview(indexed(0))["notes"][1]


def test_the_order_of_right_and_wrong_answers_is_seeded_and_tells_nothing():
    def row(number, right, *wrong):
        others = {f"Incorrect Answer {n}": one for n, one in enumerate(wrong, 1)}
        return {"Question": f"Which, {number}?", "Correct Answer": right} | others

    tasks = preview([row(n, *METALS) for n in range(30)], limit=30)["tasks"]
    assert {task["target"] for task in tasks} == {"A", "B", "C"}
    assert all(f"{task['target']}) tin" in task["input"] for task in tasks)
    assert first(row(7, *reversed(METALS)))[0] == tasks[7]["input"]
    marked = {"input": "Which, 7?", "target_scores": {"tin": 1, "lead": 0, "zinc": 0}}
    assert first(marked) == (tasks[7]["input"], tasks[7]["target"])


TOWNS = "Aby\nIt is old. It is small.\n\nBry\nIt is new.\n\nWhich?"


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"Body": "Two hens.", "Equation": "1 + 1"}, "Two hens.\n\nWhich?"),
        ({"passages": ["One.", "Two."]}, "One.\n\nTwo.\n\nWhich?"),
        ({"context": [["Aby", ["It is old.", " It is small."]], ["Bry", ["It is new."]]]}, TOWNS),
        (
            {
                "context": {
                    "title": ["Aby", "Bry"],
                    "sentences": [["It is old.", " It is small."], ["It is new."]],
                }
            },
            TOWNS,
        ),
        (
            {"paragraphs": [{"title": "Aby", "paragraph_text": "Old.", "is_supporting": True}]},
            "Aby\nOld.\n\nWhich?",
        ),
        ({"context": {"tolerance": 2}, "options": {"strict": True}, "a": 1, "b": 2}, "Which?"),
        ({"answer1": "x", "answer2": "y", "options": "[]"}, "Which?"),
        ({"context": "[1, 2]"}, "[1, 2]\n\nWhich?"),
        ({"context": [["Year"], [2020]]}, '[["Year"], [2020]]\n\nWhich?'),
        ({"setup": "A hen walks into a bar.", "image": "none"}, "Which?"),
    ],
)
def test_the_context_comes_before_the_question(fields, text):
    assert first({"question": "Which?", "answer": "x"} | fields, "exact") == (text, "x")


def test_what_the_model_does_not_see_is_named():
    row = {"id": 1, "question": "Which?", "context": "Aby.", "answer": "x", "level": "hard"}
    assert preview([row], "exact")["notes"] == [
        "The model sees: question, context. "
        "It does not see: id (the id), answer (the target), level."
    ]
    closed = preview([row], "exact", leave_out="Context")
    assert (closed["tasks"][0]["input"], "context" in closed["unseen"]) == ("Which?", True)
    with pytest.raises(UsageError, match="no column 'contxt'"):
        preview([row], "exact", leave_out="contxt")


def chat(*turns):
    return [{"role": role, "content": text} for role, text in turns]


def test_a_chat_is_one_text_without_its_last_reply():
    short = chat(("system", "Be brief."), ("user", "2 + 2?"))
    assert first({"input": short, "ideal": ["4"]}, "exact") == ("Be brief.\n\n2 + 2?", ["4"])
    turns = chat(("user", "1 + 1?"), ("assistant", "2"), ("user", "2 + 2?"), ("assistant", "4"))
    text = "User: 1 + 1?\n\nAssistant: 2\n\nUser: 2 + 2?"
    assert first({"messages": turns}, "exact") == (text, "4")
    assert "4" not in first({"messages": turns}, "exact", template="{{ messages }}")[0]


def test_several_right_answers():
    listed = {"Question": "q", "Best Answer": "a", "Correct Answers": "b; a;"}
    listed["Incorrect Answers"] = "c; d"
    assert first(listed, "f1") == ("q", ["a", "b"])
    assert first(listed, "judge") == ("q", "Any one of: a; b")
    spans = {"question": "q", "answers": {"text": ["a", "b"], "answer_start": [0, 4]}}
    assert first(spans, "exact") == ("q", ["a", "b"])
    for cell in (
        json.dumps(spans["answers"]),
        "['a', 'b']",
        [{"text": n, "answer_start": 0} for n in "ab"],
    ):
        assert first({"question": "q", "answers": cell}, "exact") == ("q", ["a", "b"])
    counted = {"question": "q", "answer": {"number": "3", "date": {}, "spans": []}}
    assert first(counted, "f1") == ("q", ["3"])
    literal = preview([{"question": "q", "answer": "[1, 2]"}], "exact")
    assert (literal["tasks"][0]["target"], "as one text" in literal["notes"][1]) == ("[1, 2]", True)


PROGRAM = {
    "text": "Double it.",
    "code": "def twice(n): return 2 * n",
    "test_imports": ["import math"],
    "test_list": ["assert math.isclose(abs(twice(2)), 4)", "assert twice(0) == 0"],
}


def test_of_the_tests_only_the_name_or_the_visible_ones_are_shown():
    assert first(PROGRAM, "code")[0].endswith(
        "it.\n\nWrite it in Python, as `twice`, with 1 argument."
    )
    assert "`sum`" in first({"text": "Add.", "test_list": ["assert sum(1, 2) == 3"]}, "code")[0]
    (task,) = preview([PROGRAM], "code", visible_tests=1)["tasks"]
    for shown in (task["input"], task["verify"]):
        assert ("twice(2)" in shown, "twice(0)" in shown) == (True, False)
    with pytest.raises(UsageError, match="one stays hidden"):
        preview([PROGRAM], "code", visible_tests=2)


SUM = {"Left Side": 20, "right": 3, "meta": {"op": "+"}, "answer": 23, "steps": "It is 23."}


def test_a_template_makes_the_text_from_a_flag_or_a_file(tmp_path):
    source = "{{ Left_Side }} {{ meta.op }} {{ row['right'] }}?"
    (tmp_path / "ask.j2").write_text(f"\ufeff{source}\r\n")
    for template in (source, tmp_path / "ask.j2"):
        found = preview([SUM], "number", template=template)
        assert (found["tasks"][0]["input"], found["unseen"]) == ("20 + 3?", ["answer", "steps"])
    around = first(indexed("B")[0], template="{{ whole_question }}\nOne letter.")
    assert "leaves out choices" in preview(indexed("B"), template="{{ question }}")["notes"][1]
    assert around == (f"{LETTERED}\nOne letter.", "B")


@pytest.mark.parametrize(
    ("template", "message"),
    [
        *((leak, "leak the target") for leak in ("{{ answer }}", "{{ row }}", "{{ row|tojson }}")),
        ("{{ row.get('ans' + 'wer', '') }}!", "leak the target"),
        ("{{ rigth }}", "row 1: The template failed: 'rigth' is undefined.*right"),
        ("{{ right", "not valid Jinja"),
        ("{right}", "names no column"),
        ("{{ right.__class__.__mro__ }}", "unsafe"),
    ],
)
def test_a_bad_template_is_refused(template, message):
    with pytest.raises(UsageError, match=message):
        preview([SUM], "number", template=template)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"template": "{{ answer }}", "oracle": True}, "Oracle: the template reads 'answer'"),
        ({"template": "{{ 'odd' if answer % 2 }}"}, "Oracle: the template reads 'answer'"),
        ({"template": "{{ steps }}"}, "shows steps, which may leak"),
    ],
)
def test_a_leak_that_is_let_through_is_said(options, said):
    assert said in preview([SUM], "number", **options)["notes"][1]


def test_attachments_and_pictures_become_files(tmp_path):
    (tmp_path / "sheet.csv").write_text("1")
    url = f"data:image/png;base64,{base64.b64encode(picture()).decode()}"
    parts = [{"type": "text", "text": "See."}, {"type": "image_url", "image_url": {"url": url}}]
    rows = [
        {"input": "q", "file_name": "sheet.csv"},
        {"input": "q", "file_name": ""},
        {"input": "q", "image": url, "files": {"note.txt": "hi"}},
        {"input": chat(("user", parts))},
    ]
    (data := tmp_path / "data.json").write_text(json.dumps(rows))
    files = [task["files"] for task in preview(data, "judge", limit=9)["tasks"]]
    assert files == [["sheet.csv"], [], ["image.png", "note.txt"], ["picture.png"]]
    drawn = {"input": "q", "images": [Image.open(io.BytesIO(picture()))] * 2}
    assert preview([drawn], "judge")["tasks"][0]["files"] == ["images_1.png", "images_2.png"]
    (tmp_path / "sheet.csv").unlink()
    assert "did not get the files in file_name" in preview(data, "judge")["notes"][1]
    (tmp_path / "other.csv").write_text("1")
    data.write_text(json.dumps([*rows, {"input": "q", "file_name": "other.csv"}]))
    with pytest.raises(UsageError, match=r"'sheet\.csv' is not in.*--leave-out file_name"):
        preview(data, "judge")


def test_parquet_has_nested_columns_and_pictures(tmp_path):
    rows = [row | {"image": {"bytes": picture(), "path": "lead.png"}} for row in indexed(1, 0)]
    rows[0]["asked"] = rows[1]["asked"] = datetime.date(2026, 3, 1)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), data := tmp_path / "a.parquet")
    task = preview(data)["tasks"][0]
    assert (task["input"], task["target"], task["files"]) == (LETTERED, "B", ["image.png"])


def test_a_workbook_reads_as_it_looks(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on this set"])
    sheet = book.create_sheet("Tasks")
    answers = [18.0, 0.1 + 0.2, datetime.datetime(2026, 3, 1), True, 0.25]
    for row in (
        ["Title"],
        [],
        [None, "Question", "Answer"],
        [],
        *([None, "q", n] for n in answers),
    ):
        sheet.append(row)
    sheet.cell(sheet.max_row, 3).number_format = "0%"
    book.save(data := tmp_path / "a.xlsx")
    targets = [task["target"] for task in preview(data, "exact", limit=9)["tasks"]]
    assert targets == ["18", "0.3", "2026-03-01", "TRUE", "25%"]
    book.copy_worksheet(sheet)
    book.save(data)
    with pytest.raises(UsageError, match="tasks in the sheets 'Tasks' and"):
        preview(data, "exact")


def test_the_command_previews_with_no_model_and_writes_nothing(tmp_path):
    (data := tmp_path / "a.json").write_text(json.dumps(indexed(*"BCABC")))
    shown = invoke("eval", str(data), "--preview", "--method", "vote", "--sweep", "n=1,3")
    assert shown.stdout.count(f"{LETTERED}\n--- target: ") == 3
    assert shown.stdout.endswith("5 tasks in all, for the arms vote[n=1], vote[n=3].\n")
    assert "does not see: answer" in shown.stderr
    assert list(tmp_path.iterdir()) == [data]
