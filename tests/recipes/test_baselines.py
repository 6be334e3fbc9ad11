import json
from dataclasses import asdict

import pytest

from apps.team import stock_of, write_note
from qitos import Decision, RuntimeBudget
from qitos.core.errors import MalformedReply, RequestRejected, UsageError
from qitos.core.model import Reply
from qitos.core.usage import Usage
from qitos.recipes.baselines import (
    AGENTS,
    BestOfNAgent,
    DirectAgent,
    ReActBaseline,
    SamplingState,
    VoteAgent,
)
from qitos.recipes.magentic_one import MagenticOneOrchestrator
from qitos.recipes.methods import method_parameters
from qitos.testing import ScriptedEndpoint, ScriptedModel
from qitos.testing.scripted import Delayed
from support.magentic import one_round

LOOK_UP = 'Action: stock_of(item="bolt")'


def run(agent, **options):
    return agent.run("the task", return_state=True, **options)


def sampler(kind, *samples, judge=None, **parameters):
    """An agent with a model for each sample, so that every sample's replies are known."""
    roles = {kind.role: [ScriptedModel({kind.role: replies}) for replies in samples]}
    return kind(ScriptedModel({"best_of_n.judge": judge}), roles, n=len(samples), **parameters)


def noting(name, answer):
    return [f'Action: write_note(path="{name}", text="{answer}")', f"Final Answer: {answer}"]


def looks_up(request):
    return "Final Answer: 4170" if "4170" in request.text else LOOK_UP


def by_answer(**scores):
    def judge(request):
        answer = request.messages[-1]["content"].rpartition("Answer: ")[2].split()[0]
        return {"feedback": "seen", "score": scores[answer]}

    return judge


def test_direct_is_one_call_with_the_bare_task(runner):
    result = runner.run(DirectAgent(runner.model({"direct": "Final Answer: 42"})))
    assert (result.answer, result.status) == ("42", "completed")
    assert [one.messages for one in runner.requests()] == [
        [{"role": "user", "content": "the task"}]
    ]


@pytest.mark.parametrize("kind", [DirectAgent, VoteAgent])
def test_a_cut_off_reply_is_incomplete_and_an_empty_one_an_error(kind):
    result = run(kind(ScriptedModel({"*": Reply("half", Usage(), truncated=True)})))
    assert (result.answer, result.status, result.stop_reason) == ("half", "incomplete", "truncated")
    with pytest.raises(MalformedReply, match="empty"):
        run(kind(ScriptedModel({"*": ""})))


@pytest.mark.parametrize("kind", AGENTS)
def test_no_baseline_ignores_the_files(kind):
    model = ScriptedModel({"*": "Final Answer: 1"})
    run(kind(model), files={"data.csv": "a,b"})
    assert all("data.csv" in one.text for one in model.requests)
    assert ("a,b" in model.requests[0].text) == (kind is not ReActBaseline)


def test_react_uses_the_users_tools_in_place_of_its_own(runner):
    result = runner.run(ReActBaseline(runner.model({"react": looks_up}), tools=[stock_of]))
    assert (result.answer, result.state.steps[0]["actions"][0]["observation"]) == ("4170", "4170")
    assert "run_python" not in runner.requests()[0].text


def test_react_runs_code_in_the_workspace(runner):
    replies = ['Action: run_shell(command="tr a b < in > out")', "Final Answer: done"]
    result = runner.run(ReActBaseline(runner.model({"react": replies})), files={"in": "aa"})
    assert result.files.read("out") == b"bb"


def test_react_gives_up_on_a_loop():
    result = run(ReActBaseline(ScriptedModel({"react": LOOK_UP}), tools=[stock_of]))
    assert (result.status, result.step_count) == ("incomplete", 4)


def test_react_keeps_its_files_at_a_limit():
    agent = ReActBaseline(ScriptedModel({"react": noting("a", "x")}), tools=[write_note])
    result = run(agent, budget=RuntimeBudget(max_tokens=1))
    assert (result.status, result.files.paths()) == ("incomplete", ["a"])


def test_vote_groups_by_extracted_answer():
    result = run(sampler(VoteAgent, "20", "20", "The answer is 18.", "$18.00", r"\boxed{18}"))
    assert (result.answer, result.state.winner) == ("The answer is 18.", 2)
    assert (result.state.votes, result.usage.calls) == ({"18": 3, "20": 2}, 5)


def test_a_tie_goes_to_the_first_sample_however_slow():
    assert run(sampler(VoteAgent, Delayed(0.05, "B"), "A", "(A)", "b)")).answer == "B"


def test_a_failed_sample_has_no_vote():
    refused = RequestRejected("refused")
    result = run(sampler(VoteAgent, refused, refused, "7"))
    assert (result.answer, result.state.votes) == ("7", {"7": 1})
    assert result.state.samples[0] == {"error": "refused"}


def test_at_a_time_limit_the_finished_samples_vote():
    agent = sampler(VoteAgent, "1", Delayed(60, "1"), "2", "2")
    result = run(agent, budget=RuntimeBudget(max_seconds=1))
    assert (result.answer, result.status) == ("2", "incomplete")


@pytest.mark.parametrize("kind", [VoteAgent, BestOfNAgent])
def test_samples_are_trials_on_every_runtime(runner, kind):
    result = runner.run(kind(runner.model({kind.role: looks_up}), tools=[stock_of], n=2))
    assert (result.answer, result.status, result.usage.calls) == ("4170", "completed", 4)
    assert {one.temperature for one in runner.requests()} == {0.7}


def test_only_the_winners_files_become_the_runs():
    agent = sampler(VoteAgent, noting("a", 1), noting("b", 2), noting("c", 2), tools=[write_note])
    assert run(agent, files={"given": ""}).files.paths() == ["b", "given"]


def test_trials_that_never_answer_leave_the_run_incomplete():
    result = run(sampler(VoteAgent, LOOK_UP, LOOK_UP, tools=[stock_of]), max_steps=2)
    assert (result.answer, result.status, result.usage.calls) == (None, "incomplete", 4)


def test_best_of_n_takes_the_highest_score_and_judges_alike_samples_once():
    agent = sampler(BestOfNAgent, "a", "b", "a", "c", judge=by_answer(a=0.2, b=0.5, c=0.5))
    result = run(agent)
    assert (result.answer, result.status, result.usage.calls) == ("b", "completed", 4 + 3)
    assert [one["score"] for one in result.state.samples] == [0.2, 0.5, 0.2, 0.5]


def test_judges_run_on_every_runtime(runner):
    script = {"best_of_n.sample": ["a", "b"], "best_of_n.judge": by_answer(a=0, b=1)}
    assert runner.run(BestOfNAgent(runner.model(script), n=2)).answer == "b"


def test_a_sample_that_cannot_be_judged_ranks_last():
    result = run(sampler(BestOfNAgent, "a", "b", judge=by_answer(a="?", b=0)))
    assert (result.answer, "error" in result.state.samples[0]) == ("b", True)


def test_a_budget_spent_before_the_judges_keeps_a_sample():
    costly = Delayed(0.2, Reply("b", Usage(calls=1, output_tokens=2000)))
    agent = sampler(BestOfNAgent, "a", costly)
    result = run(agent, budget=RuntimeBudget(max_tokens=1000))
    assert (result.answer, result.stop_reason) == ("a", "token_budget")


def test_a_verifier_replaces_the_judge():
    result = run(sampler(BestOfNAgent, "x", "23", "24", verify=lambda answer: int(answer) == 24))
    assert (result.answer, result.status, result.usage.calls) == ("24", "completed", 3)


@pytest.mark.parametrize("samples", [["1"], ["1", "2"]])
def test_no_sample_passing_is_incomplete(samples):
    result = run(sampler(BestOfNAgent, *samples, verify=lambda answer: False))
    assert (result.answer, result.status) == ("1", "incomplete")


def test_a_command_checks_each_trials_own_files():
    trials = noting("a", "bad"), noting("a", "good")
    result = run(sampler(BestOfNAgent, *trials, tools=[write_note], verify="grep -q good a"))
    assert (result.answer, result.files.paths(), result.files.read("a")) == ("good", ["a"], b"good")


def test_an_unfinished_trial_wins_if_its_files_pass():
    def has_fix(files):
        return (files / "fix").exists()

    trials = "Final Answer: done", noting("fix", "x")
    result = run(sampler(BestOfNAgent, *trials, tools=[write_note], verify=has_fix), max_steps=1)
    assert (result.status, result.files.paths()) == ("completed", ["fix"])


def test_the_critics_work_without_a_run():
    (winner,), (repetition,) = VoteAgent().default_critics(), ReActBaseline().default_critics()
    assert winner.evaluate(SamplingState(), Decision.wait(), []).incomplete
    assert repetition.evaluate({}, Decision.wait(), []).action == "continue"


def test_parameters_are_settable_and_checked():
    assert method_parameters("vote") == {"n", "temperature"}
    with pytest.raises(UsageError, match=r"VoteAgent: .*n"):
        VoteAgent(n=0)


@pytest.mark.parametrize("kind", AGENTS)
def test_each_can_be_a_specialist(kind, shared_fake_cluster):
    model = ScriptedModel(one_round((kind.name, "Count.")) | {"*": "Final Answer: 7"})
    result = run(MagenticOneOrchestrator(model, specialists=[kind]), cluster=shared_fake_cluster)
    assert result.state.latest_report == "7"


def test_the_command_reaches_the_same_state(qitos, staffed_url):
    script = {"vote.sample": looks_up}
    with ScriptedEndpoint(script) as endpoint:
        done = qitos(
            *("orchestrate", "--task", "the task", "--method", "vote", "--json", "--set", "n=2"),
            *("--tool", "apps.team:stock_of", "--redis", staffed_url),
            *("--model", "scripted", "--base-url", endpoint.url),
        )
    inline = run(VoteAgent(ScriptedModel(script), tools=[stock_of], n=2))
    assert json.loads(done.stdout)["state"] == asdict(inline.state)


@pytest.mark.parametrize("kind", [VoteAgent, BestOfNAgent])
def test_a_trial_that_was_cut_off_gives_no_answer(kind):
    cut = Reply("Final Answer: 12", Usage(), truncated=True)
    assert run(sampler(kind, cut, cut, "Final Answer: 1234", tools=[stock_of])).answer == "1234"
    result = run(sampler(kind, cut, cut, tools=[stock_of]))
    assert (result.answer, result.stop_reason) == (None, "truncated")
