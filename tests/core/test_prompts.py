"""Profiles, and prompts of the user's own."""

import json

import pytest
import yaml

from qitos import RunOptions
from qitos.core.errors import UsageError
from qitos.recipes.magentic_one import MagenticOneOrchestrator
from qitos.testing import ScriptedModel
from support.cli import invoke, refusal
from support.magentic import one_round

ROUND = one_round(("analyst", "think"), analyst="a thought")


@pytest.fixture
def orchestrate(scripted_endpoint, qitos):
    endpoint = scripted_endpoint(ROUND)
    model = ("--model", "m", "--base-url", endpoint.url)
    return endpoint, lambda *more: qitos("orchestrate", "--task", "the task", *model, *more)


def test_an_override_reaches_the_driver_and_the_workers(runner):
    own = {"specialists.analyst": "Think in French.", "magentic_one.plan": "Plan {{ state.task }}!"}
    agent = MagenticOneOrchestrator(runner.model(ROUND), ["analyst"])
    runner.run(agent, options=RunOptions(prompts=own))
    assert runner.requests("magentic.plan")[0].messages[-1]["content"] == "Plan the task!"
    assert runner.requests("specialist")[0].messages[0]["content"] == "Think in French."


def test_the_printed_prompts_are_a_file_that_changes_nothing(orchestrate, tmp_path):
    endpoint, run = orchestrate
    (tmp_path / "all.yaml").write_text(invoke("prompts").stdout)
    run()
    built_in = [sent.messages for sent in endpoint.log]
    run("--prompts", "all.yaml")
    assert len(built_in) == 6
    assert [sent.messages for sent in endpoint.log] == built_in * 2


def test_a_resumed_run_keeps_its_prompts_without_the_file(orchestrate, qitos, tmp_path):
    endpoint, run = orchestrate
    own = tmp_path / "own.yaml"
    own.write_text("Magentic-One:\n  final: Answer in rhyme.\n")
    run("--prompts", own, "--run-id", "r", "--token-budget", 1)
    own.unlink()
    ended = qitos("resume", "r", "--token-budget", 100_000, "--json")
    assert json.loads(ended.stdout)["status"] == "completed"
    assert endpoint.log[-1].messages[-1]["content"] == "Answer in rhyme."
    assert len(endpoint.log) == 6


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("specialists.codr: x", "Did you mean 'specialists.coder'"),
        ("specialists.coder: '{{ nothing }}'", "uses nothing, which it is not given"),
        ("specialists.coder: '{% if %}'", "not valid Jinja"),
        ("specialists.coder: [a]", "must be text"),
        ("- a", "own.yaml"),
    ],
)
def test_a_bad_file_is_refused_before_any_call(tmp_path, text, said):
    (tmp_path / "own.yaml").write_text(text)
    model = ("--model", "m", "--base-url", "http://127.0.0.1:1/v1")
    assert said in refusal("orchestrate", "--task", "x", *model, "--prompts", tmp_path / "own.yaml")


def test_an_override_cannot_run_code():
    options = RunOptions(prompts={"magentic_one.facts": "{{ task.__class__.__mro__ }}"})
    with pytest.raises(UsageError, match="unsafe"):
        MagenticOneOrchestrator(ScriptedModel(ROUND)).run("task", options=options)


def test_the_small_profile_has_its_own_wording_and_fewer_turns(runner):
    small = yaml.safe_load(invoke("prompts", "specialists", "--profile", "small").stdout)
    assert small != yaml.safe_load(invoke("prompts", "specialists").stdout)
    replies = one_round(("file_surfer", "look"), file_surfer="Action: list_files()")
    agent = MagenticOneOrchestrator(runner.model(replies), ["file_surfer"])
    runner.run(agent, options=RunOptions(profile="small"))
    requests = runner.requests("specialist")
    assert requests[0].text.startswith(small["specialists.file_surfer"].strip())
    assert len(requests) == 10
