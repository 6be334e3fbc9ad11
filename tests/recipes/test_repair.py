"""What a capable model needs to fix a project: the check, room, and a conversation that grows."""

import itertools
import json

import pytest

from qitos import RunOptions
from qitos.engine.journal import MemoryJournal
from qitos.recipes.baselines import BestOfNAgent, ReActBaseline
from qitos.recipes.lats import LATSAgent
from qitos.recipes.magentic_one import MagenticOneOrchestrator
from qitos.recipes.reflexion import ReflexionAgent
from qitos.testing import ScriptedModel, inline_runtime
from support.cli import refusal
from support.magentic import DONE, ledger, one_round, script

FILES = {"n.txt": "wrong\n"}
CHECK = "cat n.txt; grep -q right n.txt"
FIX = 'Action: edit_file(path="n.txt", old="wrong", new="right")'


def works_for(calls):
    """Reads for `calls` - 1 turns, each time something else, then makes the fix."""

    def reply(request):
        done = sum(message["role"] == "assistant" for message in request.messages)
        if done < calls - 1:
            return f'Action: search_files(text="clue-{done}")'
        return FIX if done < calls else "Final Answer: fixed"

    return reply


def method(name, reply):
    model = ScriptedModel(
        one_round(("coder", "fix it"), coder=reply)
        | {"lats.value": {"score": 0.5}, "lats.reflect": "hm", "*": reply}
    )
    return model, {
        "magentic": lambda: MagenticOneOrchestrator(model, verify=CHECK),
        "reflexion": lambda: ReflexionAgent(model, verify=CHECK),
        "lats": lambda: LATSAgent(model, verify=CHECK, width=1),
        "best_of_n": lambda: BestOfNAgent(model, verify=CHECK, n=1),
        "react": lambda: ReActBaseline(model),
    }[name]()


def only_grows(requests):
    return all(
        after.messages[: len(before.messages)] == before.messages
        for before, after in itertools.pairwise(requests)
    )


@pytest.mark.parametrize(
    ("name", "role", "calls"),
    [
        ("magentic", "specialist.coder", 49),
        ("reflexion", "reflexion.act", 49),
        ("react", "react", 49),
        ("lats", "lats.expand", 20),
    ],
)
def test_a_long_fix_fits_the_defaults_and_nothing_is_dropped(name, role, calls):
    model, agent = method(name, works_for(calls))
    result = agent.run("fix it", files=FILES, return_state=True)
    assert (result.status, result.files.read("n.txt")) == ("completed", b"right\n")
    assert len(model.requests_for(role)) == calls + 1
    assert only_grows(model.requests_for(role))


@pytest.mark.parametrize("name", ["magentic", "reflexion", "lats", "best_of_n"])
def test_the_first_request_has_the_check_and_what_it_says_of_the_untouched_files(name):
    model, agent = method(name, works_for(1))
    agent.run("fix it", files=FILES)
    assert f"`{CHECK}` failed with exit code 1.\nwrong" in model.requests[0].text


def test_the_check_is_not_run_again_on_the_same_files_and_answer():
    model, journal = ScriptedModel(script(DONE)), MemoryJournal()
    with inline_runtime(model, files=FILES, journal=journal):
        result = MagenticOneOrchestrator(model, verify=CHECK).run("fix it", return_state=True)
    assert len(result.state.checks) > 3
    runs = [one for one in journal.entries.values() if one.kind == "job"]
    assert len(runs) == 2  # Without an answer, and with the only one.


def test_the_orchestrator_sees_the_tree_and_the_files_that_a_report_changed():
    litter = 'Action: write_file(path="__pycache__/x.pyc", content="x")'
    model = ScriptedModel(
        one_round(("coder", "go"), coder=[f"{FIX}\n{litter}", "Final Answer: ok"])
    )
    MagenticOneOrchestrator(model).run("fix it", files=FILES | {"src/deep/code.py": ""})
    assert "code.py" in model.requests[0].text
    assert "Files changed: n.txt\n" in model.requests_for("magentic.progress")[1].text


@pytest.mark.parametrize(("sizes", "whole"), [({}, True), ({"evidence": 500}, False)])
def test_the_orchestrator_sees_what_the_coders_last_command_printed(sizes, whole):
    replies = ['Action: run_shell("seq 1000 2000")', "Final Answer: ok"]
    model = ScriptedModel(one_round(("coder", "go"), coder=replies))
    MagenticOneOrchestrator(model).run("count", options=RunOptions(sizes=sizes))
    seen = model.requests_for("magentic.progress")[1].text
    assert "1999\n2000" in seen
    assert ("1500\n" in seen) is whole


def test_the_orchestrators_conversation_only_grows():
    rounds = [ledger(("analyst", f"job-{n}"), facts=[f"fact-{n}"]) for n in range(4)]
    model = ScriptedModel(script([*rounds, DONE], analyst="a report"))
    MagenticOneOrchestrator(model).run("the task")
    led = [*model.requests_for("magentic.progress"), *model.requests_for("magentic.final")]
    assert only_grows(led[:-1])
    assert led[-1].messages[: len(led[-2].messages)] == led[-2].messages


def test_a_blocked_run_ends_incomplete_with_the_reason(scripted_endpoint, qitos):
    blocked = ledger() | {"is_blocked": True, "reasoning": "The tests need a database."}
    endpoint = scripted_endpoint(script(blocked))
    ended = qitos(
        "orchestrate", "--task", "x", "--model", "m", "--base-url", endpoint.url, "--json"
    )
    summary = json.loads(ended.stdout)
    assert (ended.code, summary["status"]) == (3, "incomplete")
    assert (summary["stop_reason"], len(endpoint.log)) == ("blocked", 3)
    assert "The tests need a database." in summary["answer"]


EMPTIES = "```python\nopen('n.txt', 'w')\n```"
READS = "```sh\ncat n.txt\n```"


@pytest.mark.parametrize(
    "replies",
    [
        [READS, f"I fixed it. The change was:\n{EMPTIES}\nAll tests pass."],
        [f"I will not run this:\n{EMPTIES}\nInstead:\n{READS}", "Done."],
        ['Action: run_shell("cat n.txt")', EMPTIES],
        [READS, f"Final Answer: let me show the fix:\n{EMPTIES}"],
        [f"One way:\n{EMPTIES}\nAnother:\n{READS}", READS, "Done."],
    ],
)
def test_the_coder_runs_only_what_it_means_to(replies):
    model = ScriptedModel(one_round(("coder", "go"), coder=replies))
    result = MagenticOneOrchestrator(model).run("x", files=FILES, return_state=True)
    model.assert_used_up()
    assert result.files.read("n.txt") == b"wrong\n"
    assert "wrong" in model.requests_for("specialist")[-1].messages[-1]["content"]


@pytest.mark.parametrize("given", [("--set", "coder.max_steps=3"), ("--config", "own.yaml")])
def test_a_specialists_turns_can_be_set(scripted_endpoint, qitos, tmp_path, given):
    (tmp_path / "own.yaml").write_text("Coder:\n  max-steps: 3\n")
    endpoint = scripted_endpoint(one_round(("coder", "go"), coder=works_for(9)))
    qitos("orchestrate", "--task", "x", "--model", "m", "--base-url", endpoint.url, *given)
    assert len(endpoint.requests_for("specialist.coder")) == 3


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("cook.max_steps=3", "names no specialist"),
        ("coder.max_steps=0", "greater than 0"),
        ("coder.steps=3", "Every specialist takes: max_steps"),
    ],
)
def test_a_bad_setting_of_a_specialist_is_refused(setting, said):
    model = ("--model", "m", "--base-url", "http://127.0.0.1:1/v1")
    assert said in refusal("orchestrate", "--task", "x", *model, "--set", setting)


@pytest.mark.parametrize(
    ("web", "said"),
    [
        ("{}", "no search engine"),
        ("{search: searxng, search_url: 'http://127.0.0.1:1'}", "can search"),
    ],
)
def test_the_orchestrator_is_told_whether_the_web_can_be_searched(
    scripted_endpoint, qitos, tmp_path, web, said
):
    (tmp_path / "own.yaml").write_text(f"web: {web}")
    endpoint = scripted_endpoint(script(DONE))
    model = ("--model", "m", "--base-url", endpoint.url)
    qitos("orchestrate", "--task", "x", *model, "--config", "own.yaml")
    assert said in endpoint.log[0].messages[0]["content"]
