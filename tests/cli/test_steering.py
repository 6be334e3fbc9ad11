"""People approve plans and code, and branch runs."""

import json
import os
import pty
import signal
import subprocess
import time

import pytest

from qitos import AgentModule, Client, Engine
from qitos.cluster import Cluster
from qitos.cluster.address import Address
from qitos.engine.engine import Handover
from qitos.engine.routing import Router
from qitos.kit.memory import WindowMemory
from qitos.recipes.methods import METHODS
from qitos.testing import ScriptedModel, inline_runtime
from support.any_method import reply
from support.cli import invoke, refusal
from support.magentic import one_round, two_rounds
from support.processes import QITOS, eventually

pytestmark = pytest.mark.slow


def task(endpoint, *more):
    return ("orchestrate", "--task", "go", "--model", "m", "--base-url", endpoint.url, *more)


def test_a_plan_is_rejected_then_edited_across_a_restart(start, qitos, scripted_endpoint, tmp_path):
    plans = {"magentic.plan": [{"steps": ["guess"]}, {"steps": ["count"]}]}
    endpoint = scripted_endpoint(one_round(("analyst", "think"), analyst="done") | plans)
    run = start(*task(endpoint, "--review-plan", "--run-id", "r"))
    eventually(lambda: "must approve" in run.stderr)
    assert invoke("review", "r", "--reject", "no guessing").exit_code == 0
    eventually(lambda: run.stderr.count("must approve") == 2)
    assert "no guessing" in endpoint.requests_for("magentic.plan")[1].messages[-1]["content"]
    assert invoke("review", "r").stdout == "count\n"
    run.send(signal.SIGKILL).wait()

    assert json.loads(invoke("show", "r", "--json").stdout)["status"] == "waiting"
    assert not endpoint.requests_for("magentic.progress")
    (tmp_path / "plan.txt").write_bytes(b"\xef\xbb\xbfcount twice\r\n\r\nreport\r\n")
    assert invoke("review", "r", "--edit", tmp_path / "plan.txt").exit_code == 0
    resumed = qitos("resume", "r", "--json")
    assert resumed.json["state"]["task_ledger"] == ["count twice", "report"]
    assert len(endpoint.requests_for("magentic.plan")) == 2


def test_the_time_until_an_answer_counts_only_with_a_driver(start, qitos, scripted_endpoint):
    endpoint = scripted_endpoint(one_round(("analyst", "think"), analyst="done"))
    run = start(*task(endpoint, "--review-plan", "--run-id", "r"))
    eventually(lambda: "must approve" in run.stderr)
    run.send(signal.SIGKILL).wait()
    time.sleep(0.5)
    assert invoke("review", "r", "--approve").exit_code == 0
    seconds = qitos("resume", "r", "--json").json["seconds"]
    _, *entries = map(json.loads, invoke("export", "r").stdout.splitlines())
    at = {one["kind"]: one["at"] for one in entries}
    first = min(one["at"] for one in entries if one["kind"] == "driving")
    assert seconds == pytest.approx(at["question"] - first + at["ended"] - at["driving"], abs=0.01)


def test_a_check_says_what_runs_and_that_it_takes_no_edit(start, scripted_endpoint, tmp_path):
    endpoint = scripted_endpoint({"*": "41"})
    given = ("--method", "best-of-n", "--verify", "grep 42", "--approve-code", "--run-id", "r")
    run = start(*task(endpoint, *given))
    eventually(lambda: "must approve" in run.stderr)
    asked = invoke("review", "r").stderr
    assert ("Your check `grep 42`" in asked, "--edit" in asked) == (True, False)
    (tmp_path / "edit").write_text("42")
    assert "A check runs no edit" in invoke("review", "r", "--edit", tmp_path / "edit").stderr
    assert run.wait().code == 3


def test_code_waits_for_approval_and_holds_no_slot(redis_url, start, scripted_endpoint):
    coder = ["```sh\necho first > a.txt\n```", "```sh\necho second > b.txt\n```", "done"]
    endpoint = scripted_endpoint(one_round(("coder", "write"), coder=coder) | {"direct": "hi"})
    cluster = ("--redis", redis_url)
    start("worker", *cluster, "--concurrency", 1)
    start("orchestrator", *cluster, "--model", "m", "--base-url", endpoint.url)
    invoke(*task(endpoint, *cluster, "--approve-code", "--detach", "--run-id", "r"))
    with Client(redis_url) as client:
        run = client.get("r")
        eventually(lambda: run.status() == "waiting")
        assert client.submit("other", "direct").result(60).answer == "hi"
        assert invoke("review", "r", "--reject", "not that").exit_code == 0
        eventually(lambda: len(endpoint.log) == 6 and run.status() == "waiting")
        assert "not that" in endpoint.log[-1].messages[-1]["content"]
        assert invoke("review", "r", "--approve").exit_code == 0
        assert run.result(60).status == "completed"
        assert run.files() == {"b.txt": b"second\n"}
    assert len(endpoint.requests_for("specialist.coder")) == 3


@pytest.mark.parametrize("shared", [True, False])
def test_the_terminal_asks_and_an_editor_changes_the_code(
    staffed_url, scripted_endpoint, tmp_path, shared
):
    replies = ["Action: run_shell(command='echo old')", "Final Answer: ok"]
    endpoint = scripted_endpoint({"react": replies})
    ours, theirs = pty.openpty()
    arguments = task(
        endpoint, "--method", "react", "--approve-code", *["--redis", staffed_url] * shared
    )
    editor = tmp_path / "editor"
    editor.write_text('#!/bin/sh\necho "echo new" > "$1"\n')
    editor.chmod(0o755)
    env = os.environ | {"VISUAL": str(editor)}
    with subprocess.Popen([*QITOS, *arguments], stdin=theirs, stderr=theirs, env=env) as run:
        shown = b""
        while b"[r]eject? " not in shown:
            shown += os.read(ours, 4096)
        os.write(ours, b"e\n")
        assert run.wait(60) == 0
    os.close(ours)
    os.close(theirs)
    assert b"echo old" in shown
    assert endpoint.log[-1].messages[-1]["content"].strip().endswith("Output:\nnew")


def test_a_fork_pays_only_from_its_step_on(staffed_url, scripted_endpoint, tmp_path):
    first, second = (scripted_endpoint(two_rounds()) for _ in range(2))
    assert invoke(*task(first, "--redis", staffed_url, "--run-id", "trunk")).exit_code == 0
    changes = ("--model", "other", "--base-url", second.url, "--set", "max_stalls=5")
    given = (
        "--instruction",
        "Be brief.",
        "--out",
        tmp_path / "out",
        "--json",
        "--run-id",
        "branch",
    )
    fork = invoke("fork", "trunk", "--at", 2, *changes, *given)
    assert len(first.log) == 10
    assert [one.role for one in second.log] == [one.role for one in first.log[5:]]
    assert all(one.model == "other" and "Be brief." in str(one.messages) for one in second.log)
    assert (
        json.loads(fork.stdout)["usage"]["calls"],
        json.loads(fork.stdout)["state"]["max_stalls"],
    ) == (5, 5)
    assert sorted(path.name for path in (tmp_path / "out").glob("*.txt")) == ["0.txt", "1.txt"]
    with Cluster(Address.parse(staffed_url)) as stores:
        assert stores.runs.read("trunk").state["max_stalls"] == 3
    shown = invoke("show", "branch").stdout
    assert shown.index("plan:") < shown.index("coder: done")

    assert "3 at most" in refusal("fork", "trunk", "--at", 4)
    assert "keeps its specialists" in refusal(
        "fork", "trunk", "--at", 2, "--set", "specialists=coder"
    )
    # The plan belongs to step 1, so nobody is asked about it. The budget would end a wait.
    reviewed = invoke("fork", "trunk", "--at", 3, "--review-plan", "--time-budget", 30, "--json")
    assert (reviewed.exit_code, json.loads(reviewed.stdout)["usage"]["calls"]) == (0, 2)


def test_a_fork_goes_past_a_step_limit_only_with_a_higher_one(staffed_url, scripted_endpoint):
    endpoint = scripted_endpoint({"moa": reply})
    method = ("--method", "moa", "--max-steps", 1, "--redis", staffed_url)
    assert invoke(*task(endpoint, *method, "--run-id", "short")).exit_code == 3
    assert "--max-steps 2" in refusal("fork", "short", "--at", 2)
    assert invoke("fork", "short", "--at", 2, "--max-steps", 2).exit_code == 0
    assert len(endpoint.log) == 4


def test_a_fork_keeps_the_memory_and_instructions_of_its_parent():
    model = ScriptedModel({"*": ["Thought: first", "Final Answer: done"]})
    parent, *forks = (AgentModule(memory=WindowMemory()) for _ in range(3))
    engine = Engine(parent)
    for agent, instruction in zip(forks, ["Be brief.", "Be kind."], strict=True):
        engine = engine.handing_over(Handover(2, Engine(agent), Router(model), instruction))
    with inline_runtime(model) as root:
        engine.run_in(root, "task")
    assert "Be brief.\n\nBe kind." in model.requests[1].text
    assert [one.content for one in forks[1].memory.retrieve()] == ["task", "first", "done"]


@pytest.mark.parametrize("method", METHODS)
def test_an_added_instruction_reaches_every_method(method):
    model = ScriptedModel({"*": reply})
    handover = Handover(1, Engine(METHODS[method]()), Router(model), "Mind the gap.")
    with inline_runtime(ScriptedModel({})) as root:
        Engine(METHODS[method]()).handing_over(handover).run_in(root, "task")
    assert "Mind the gap." in model.requests[0].text


def test_a_fork_changes_a_setting_only_from_its_step_on(staffed_url, scripted_endpoint):
    poor = {"feedback": "more", "score": 0.5}
    endpoint = scripted_endpoint({"moa.judge": poor, "moa": reply})
    method = ("--method", "moa", "--set", "max_rounds=2", "--redis", staffed_url)
    invoke(*task(endpoint, *method, "--run-id", "narrow"))
    before = len(endpoint.log)
    fork = invoke("fork", "narrow", "--at", 3, "--set", "proposer_count=5", "--json")
    assert [len(layer["proposals"]) for layer in json.loads(fork.stdout)["state"]["layers"]] == [
        3,
        5,
    ]
    assert len(endpoint.log) - before == 6
