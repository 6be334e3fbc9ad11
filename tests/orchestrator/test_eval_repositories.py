"""Rows that bring a repository, a check, an environment and hidden tests."""

import json
from pathlib import Path

import pytest

import qitos
from qitos.core.errors import UsageError

BUGS = Path(__file__).parents[2] / "examples" / "bugs" / "tasks.jsonl"
SPLIT = "[cents // people + (n < cents % people) for n in range(people)]"
FIXES = {
    "statement": ("bills/money.py", "[cents // people] * people", SPLIT),
    "Busy hours": ("rooms.py", "[0], end)", "[0], max(end, spans[-1][1]))"),
    "seconds()": ("durations.py", "total = int", "total += int"),
}
DEEPER = {
    "Busy hours": ("rooms.py", "end in bookings:", "end in sorted(bookings):"),
    "seconds()": ("durations.py", "h|m|s|ms", "ms|h|m|s"),
}


def editing(*rounds):
    def reply(request):
        if "reflect" in request.role:
            return "Try again."
        edits = [edit for fixes in rounds for words, edit in fixes.items() if words in request.text]
        done = sum(message["role"] == "assistant" for message in request.messages)
        if done == len(edits):
            return "Final Answer: Fixed."
        arguments = dict(zip(("path", "old", "new"), edits[done], strict=True))
        return f"Action: edit_file\nAction Input: {json.dumps(arguments)}"

    return reply


@pytest.mark.parametrize(
    ("rounds", "status", "passed"),
    [
        ([], "incomplete", []),
        ([FIXES], "completed", ["bills"]),
        ([FIXES, DEEPER], "completed", ["bills", "durations", "rooms"]),
    ],
)
def test_the_example_checks_by_visible_tests_and_scores_by_hidden_ones(lab, rounds, status, passed):
    lab.reply = editing(*rounds)
    lab(BUGS, "reflexion", "command", settings={"max_reflections": 0, "model.native_tools": False})
    assert {row["status"] for row in lab.rows()} == {status}
    assert [row["id"] for row in lab.rows() if row["score"]] == passed
    assert not any("hidden" in json.dumps(request.body) for request in lab.endpoint.log)


def test_hidden_tests_are_part_of_the_scoring_and_stay_out_of_the_files(lab, tmp_path):
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo" / "check.sh").write_text("exit 1")
    (hidden := tmp_path / "check.sh").write_text("#!/bin/sh\nexit 0")
    hidden.chmod(0o755)
    row = {"task": "Double 1.", "files": "repo/.", "test_command": "./check.sh"}
    (data := tmp_path / "data.json").write_text(json.dumps(row | {"test_files": "check.sh"}))
    assert lab(data, scorer="command")["direct"]["score"] == 1
    hidden.write_text("#!/bin/sh\nexit 2")
    with pytest.raises(UsageError, match="--rescore"):
        lab(data, scorer="command")
    assert (lab(data, scorer="command", rescore=True)["direct"]["score"], lab.calls) == (0, 1)
    data.write_text(json.dumps(row | {"test_files": "repo/check.sh"}))
    with pytest.raises(UsageError, match="would show the method the hidden"):
        lab(data, scorer="command")


def test_a_visible_test_or_a_common_check_serves_the_arms_that_take_one(lab, tmp_path):
    programs = ["def twice(n): return n", "def twice(n): return 4", "def twice(n): return 2 * n"]
    row = {"prompt": "Double it.", "test_list": ["assert twice(2) == 4", "assert twice(3) == 6"]}
    for name, options in (("a", {"visible_tests": 1}), ("b", {"verify": "grep -q 4 answer.py"})):
        replies = [programs[2], *programs[:2]]
        lab.out, lab.reply = tmp_path / name, lambda request, left=replies: left.pop(0)
        lab([row], ["direct", {"method": "best-of-n", "n": 2}], "code", window=1, **options)
        found = [(one["answer"], one["status"], one["score"]) for one in lab.rows()]
        assert found == [(programs[1], "completed", 0), (programs[2], "completed", 1)]


@pytest.mark.slow
def test_each_row_has_its_own_set_up_and_a_broken_one_fails_alone(
    tmp_path, scripted_endpoint, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    row = {"task": "Wait.", "files": {"a.txt": "a"}, "test_command": "grep -q one made"}
    rows = [row | {"setup": one} for one in ("echo one >made", "echo two >made", "exit 3")]
    model = {"model": "scripted", "base_url": scripted_endpoint({"*": "Done."}).url}
    one = qitos.evaluate(rows, "direct", "command", tmp_path / "out", **model)["methods"]["direct"]
    assert [one[name] for name in ("passed", "wrong", "errors")] == [1, 1, 1]
    assert one["usage"]["calls"] == 2


def test_a_program_that_loops_fails_its_visible_test_in_time(lab, monkeypatch):
    monkeypatch.setattr("qitos_orchestrator.evaluation.code_scorer._CHECK_SECONDS", 2)
    replies = ["while True: pass", "def twice(n): return 2 * n"]
    lab.reply = lambda request: replies.pop(0)
    row = {"prompt": "Double it.", "test_list": ["assert twice(2) == 4", "assert twice(3) == 6"]}
    assert lab([row], "best-of-n", "code", visible_tests=1, settings={"n": 2})["best-of-n"][
        "passed"
    ]
