import json
import threading
from dataclasses import asdict

import pytest

from apps.team import Scribe
from qitos import Decision, Failure, RuntimeBudget
from qitos.core.errors import AuthenticationFailed, MalformedReply, RequestRejected, UsageError
from qitos.core.model import Reply
from qitos.core.usage import Usage
from qitos.recipes.magentic_one import MagenticOneOrchestrator, MagenticOneState, ProgressCritic
from qitos.testing import ScriptedModel
from support.magentic import DONE, ledger, one_round, script

FACTS, PLAN, LEDGER, FINAL = (f"magentic.{n}" for n in ("facts", "plan", "progress", "final"))
TEAM = ["analyst", "file_surfer", Scribe]


def run(runner, replies, **options):
    agent = MagenticOneOrchestrator(runner.model(replies), TEAM)
    return runner.run(agent, **options)


def run_inline(replies, **options):
    model = ScriptedModel(replies)
    return MagenticOneOrchestrator(model).run("the task", return_state=True, **options), model


def work(number, **verdict):
    return ledger(("analyst", f"job-{number}"), **verdict)


def actions(result):
    return [record.verdict.action for record in result.records]


def test_facts_then_plan_then_a_ledger_before_each_dispatch(runner):
    rounds = [work(1, facts=["fact-x"]), ledger(("file_surfer", "job-2")), DONE]
    result = run(runner, script(rounds, analyst="report-1", file_surfer="Final Answer: report-2"))
    assert [request.role for request in runner.requests()] == [
        *(FACTS, PLAN, LEDGER, "specialist.analyst"),
        *(LEDGER, "specialist.file_surfer", LEDGER, FINAL),
    ]
    assert "Given: a task" in runner.requests(PLAN)[0].text
    assert "report-1" in runner.requests(LEDGER)[1].text
    (brief,) = runner.requests("specialist.file_surfer")
    assert "report-1" in brief.text
    assert brief.text.rstrip().endswith("job-2")
    assert (result.answer, result.status, result.usage.calls) == ("the answer", "completed", 8)
    assert result.state.fact_bank == ["Given: a task", "fact-x"]
    assert result.state.completed_tasks == ["job-1", "job-2"]


def test_replans_at_the_third_stall_in_a_row_from_the_failed_transcript(runner):
    stall, loop = {"progress": False}, {"loop": True}
    rounds = [work(n, **how) for n, how in enumerate([stall, stall, {}, stall, loop, stall], 1)]
    replies = script([*rounds, work(7, **stall), DONE], analyst=["old-report"] * 5 + ["new"])
    result = run(runner, replies | {PLAN: [{"steps": ["plan-a"]}, {"steps": ["plan-b"]}]})
    assert actions(result) == ["continue"] * 5 + ["retry", "continue", "stop"]
    assert "old-report" in runner.requests(FACTS)[1].text
    assert "old-report" in runner.requests(PLAN)[1].text
    briefs = [request.text for request in runner.requests("specialist")]
    assert not any("job-6" in brief for brief in briefs)
    assert "plan-b" in briefs[-1]
    assert "plan-a" not in briefs[-1]
    assert "old-report" not in briefs[-1]


def test_malformed_ledgers_are_asked_again_a_bounded_number_of_times(runner):
    with pytest.raises(MalformedReply, match="nobody"):
        run(runner, script(["no JSON", ledger(), ledger(("nobody", "x")), DONE]))
    assert len(runner.requests(LEDGER)) == 3
    assert not runner.requests("specialist")


def test_endless_stalling_ends_with_a_best_guess_marked_incomplete(runner):
    replies = script(work(1, progress=False), analyst="nothing")
    result = run(runner, replies, critics=[ProgressCritic(max_stalls=2)])
    assert actions(result) == ["continue", "retry"] * 2 + ["continue", "stop"]
    assert (result.answer, result.status) == ("the answer", "incomplete")
    assert len(runner.requests(PLAN)) == 3


def test_assignments_overlap_and_merge_in_submission_order(runner):
    together, second_answered = threading.Barrier(2, timeout=20), threading.Event()

    def slow(request):
        if "wrote" in request.text:
            return "Final Answer: first"
        together.wait()
        assert second_answered.wait(20)
        return 'Action: write_note(path="a", text="a")'

    def quick(request):
        together.wait()
        second_answered.set()
        return "second"

    result = run(runner, one_round(("scribe", "x"), ("analyst", "y"), scribe=slow, analyst=quick))
    assert [turn["report"] for turn in result.state.transcript] == ["first", "second"]


def scribe(request):
    if "wrote" in request.text:
        return "Final Answer: noted"
    word = request.text.split()[-1]
    return f'Action: write_note(path="notes.txt", text="{word}")'


def test_a_file_conflict_is_reported_and_every_runtime_reaches_the_same_state(runner):
    replies = one_round(("scribe", "one"), ("scribe", "two"), scribe=scribe)
    result = run(runner, replies)
    kept, other = result.files.paths()
    assert (kept, result.files.read(kept), result.files.read(other)) == (
        "notes.txt",
        b"one",
        b"two",
    )
    assert other in runner.requests(LEDGER)[1].text
    inline = MagenticOneOrchestrator(ScriptedModel(replies), TEAM)
    expected = inline.run("the task", return_state=True)
    assert asdict(result.state) == asdict(expected.state)
    assert result.files.digest == expected.files.digest


def test_a_failed_specialist_is_reported_and_lowers_the_score(runner):
    rounds = [ledger(("analyst", "a"), ("scribe", "b")), work(2), DONE]
    result = run(runner, script(rounds, analyst="fine", scribe=RequestRejected("no thanks")))
    assert [turn["succeeded"] for turn in result.state.transcript] == [True, False, True]
    assert "no thanks" in runner.requests(LEDGER)[1].text
    assert result.records[1].verdict.score == 0.75


def test_a_bad_key_in_a_specialist_ends_the_run(runner):
    with pytest.raises(AuthenticationFailed):
        run(runner, one_round(("analyst", "a"), analyst=AuthenticationFailed("bad key")))
    assert len(runner.requests(LEDGER)) == 1


def test_the_same_assignment_with_the_same_result_is_a_stall_whatever_the_model_says():
    result, _ = run_inline(script([work(1)] * 5 + [DONE], analyst="same"))
    assert [record.verdict.score for record in result.records[:5]] == [1, 1, 0, 0, 0]
    assert result.state.replan_count == 1


def test_the_step_limit_permits_that_many_rounds_and_then_a_best_guess():
    result, model = run_inline(script([work(1), work(2), work(3)], analyst="r"), max_steps=2)
    assert len(model.requests_for(LEDGER)) == 2
    assert (result.answer, result.status) == ("the answer", "incomplete")


def test_a_spent_budget_keeps_the_latest_report():
    replies = script(work(1), analyst=Reply("so far", Usage(1, 10**6, 0)))
    result, _ = run_inline(replies, budget=RuntimeBudget(max_tokens=10**5))
    assert (result.answer, result.stop_reason) == ("so far", "token_budget")


@pytest.mark.parametrize(
    "first",
    [
        f"Here it is:\n```json\n{json.dumps(work(1))}\n```",
        f"<think>{json.dumps(DONE)}</think>{json.dumps(work(1))}",
        work(1) | {"is_request_satisfied": "false"},
        ledger(("Analyst", "job-1")),
    ],
    ids=["fenced", "thinking", "string-false", "capitalised"],
)
def test_untidy_ledgers_are_read(first):
    result, _ = run_inline(script([first, DONE], analyst="r"))
    assert result.state.completed_tasks == ["job-1"]


def test_a_ledger_cut_short_never_becomes_the_answer():
    result, _ = run_inline(script(Reply('{"reasoning": "so', Usage(1), truncated=True)))
    assert (result.answer, result.status, result.stop_reason) == (None, "incomplete", "truncated")


@pytest.mark.parametrize(
    ("fields", "results", "action", "stalls"),
    [
        ({"stall_count": 2}, ["fine"], "continue", 0),
        ({"stall_count": 1}, [Failure("x")], "continue", 2),
        ({"stall_count": 2}, [], "retry", 0),
        ({"stall_count": 2, "replan_count": 2}, [], "stop", 3),
    ],
)
def test_the_critic_alone(fields, results, action, stalls):
    verdict = ProgressCritic().evaluate(MagenticOneState(**fields), Decision.wait(), results)
    assert (verdict.action, verdict.state_patch["stall_count"]) == (action, stalls)
    assert verdict.incomplete == (action == "stop")


def test_a_score_under_the_threshold_is_a_stall():
    critic = ProgressCritic(progress_threshold=0.8)
    verdict = critic.evaluate(MagenticOneState(), None, ["fine", Failure("x")])
    assert (verdict.score, verdict.state_patch) == (0.75, {"stall_count": 1})


def test_a_bad_parameter_is_named():
    with pytest.raises(UsageError, match="max_stalls"):
        ProgressCritic(max_stalls=0)


def test_an_empty_final_reply_leaves_the_latest_report_as_the_answer():
    replies = script([ledger(("analyst", "think")), DONE], analyst="42") | {"magentic.final": " "}
    assert MagenticOneOrchestrator(ScriptedModel(replies)).run("the task") == "42"
