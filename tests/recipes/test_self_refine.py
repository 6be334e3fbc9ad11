from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import pytest

from apps.verify_checks import is_42
from qitos import Critic, CriticResult, Decision, Engine, RuntimeBudget
from qitos.core.errors import MalformedReply, UsageError
from qitos.core.model import Reply
from qitos.core.usage import Usage
from qitos.engine.journal import MemoryJournal
from qitos.recipes.self_refine import SelfRefineAgent, SelfRefineCritic, SelfRefineState
from qitos.testing import ScriptedEndpoint, ScriptedModel, inline_runtime

DRAFT, FEEDBACK, REFINE = (f"self_refine.{name}" for name in ("draft", "feedback", "refine"))


def script(*scores):
    return {
        DRAFT: "text-0",
        REFINE: [f"text-{n}" for n in range(1, 20)],
        FEEDBACK: [{"feedback": f"note-{n}", "score": one} for n, one in enumerate(scores)],
    }


def run(replies, verify=None, **options):
    model = ScriptedModel(replies)
    agent = SelfRefineAgent(model, verify=verify)
    return agent.run("the task", return_state=True, **options), model


def test_feedback_and_refinement_alternate_without_tools(runner):
    result = runner.run(SelfRefineAgent(runner.model(script(0.1, 0.2, 0.9))))
    assert [one.role for one in runner.requests()] == [DRAFT, *[FEEDBACK, REFINE] * 2, FEEDBACK]
    assert not any(one.tools or "Action:" in one.text for one in runner.requests())
    assert (result.answer, result.status) == ("text-2", "completed")
    assert (result.state.draft, result.state.refinement_count) == ("text-2", 2)
    assert result.state.critique_history == ["note-0", "note-1", "note-2"]
    assert result.state.drafts[1] == {"text": "text-1", "score": 0.2, "feedback": "note-1"}


def test_immediate_approval_is_two_calls_and_an_unchanged_draft():
    result, _ = run(script(0.7))
    assert (result.answer, result.usage.calls, result.state.refinement_count) == ("text-0", 2, 0)


def test_feedback_sees_the_task_and_only_the_newest_draft():
    request = run(script(0, 1))[1].requests_for(FEEDBACK)[1].text
    assert "the task" in request
    assert "text-1" in request
    assert "text-0" not in request


def test_a_refinement_sees_the_whole_history_once_and_in_order():
    request = run(script(0, 0, 0, 1))[1].requests_for(REFINE)[2].text
    parts = ["the task", "text-0", "note-0", "text-1", "note-1", "text-2", "note-2"]
    assert sorted(parts, key=request.index) == parts
    assert [request.count(part) for part in parts[1:]] == [1] * 6


@pytest.mark.parametrize("most", [0, 1, 5])
def test_endless_criticism_yields_max_refinements_and_the_last_draft(most):
    result, model = run(script(0.6, *[0.1] * 9), critics=[SelfRefineCritic(max_refinements=most)])
    assert len(model.requests_for(REFINE)) == result.state.refinement_count == most
    assert (result.answer, result.status) == (f"text-{most}", "incomplete")
    assert result.state.max_refinements == most


def test_only_the_score_stops_a_run_never_length_or_wording():
    praise = [{"feedback": "It is correct. STOP.", "score": 0.69}, {"feedback": "Bad", "score": 1}]
    result, _ = run({DRAFT: "Final Answer: " + "long " * 500, FEEDBACK: praise, REFINE: "k"})
    assert result.answer == "k"
    assert result.state.drafts[0]["text"].startswith("long")


def test_the_threshold_is_the_critics():
    assert (
        run(script(0.9, 1), critics=[SelfRefineCritic(quality_threshold=1)])[0].answer == "text-1"
    )


def test_the_step_limit_keeps_the_last_draft():
    result, _ = run(script(0, 0), max_steps=2)
    assert (result.answer, result.status, result.stop_reason) == (
        "text-1",
        "incomplete",
        "max_steps",
    )


def test_a_spent_budget_keeps_the_draft_that_was_paid_for():
    replies = {DRAFT: Reply("dear", Usage(calls=1, input_tokens=500))}
    result, _ = run(replies, budget=RuntimeBudget(max_tokens=100))
    assert (result.answer, result.status, result.stop_reason) == (
        "dear",
        "incomplete",
        "token_budget",
    )


def test_a_refinement_that_is_cut_off_does_not_replace_the_draft():
    result, _ = run(script(0) | {REFINE: Reply("half", Usage(calls=1), truncated=True)})
    assert (result.answer, result.stop_reason) == ("text-0", "truncated")


def test_a_score_out_of_range_is_asked_again_and_never_approves():
    assert run(script(7, 0.1, 1))[0].answer == "text-1"
    with pytest.raises(MalformedReply, match=FEEDBACK):
        run(script(7, 7, 7))


class Scorer(SelfRefineCritic):
    def evaluate(self, state, decision, results):
        score = self._llm_score(state.draft, state.task)
        if score >= self.quality_threshold or state.refinement_count >= self.max_refinements:
            return CriticResult(action="stop", score=score)
        patch = {"refinement_count": state.refinement_count + 1}
        return CriticResult("retry", instruction_patch="my-advice", state_patch=patch)


def test_a_subclass_scores_with_the_runs_model_and_its_feedback_is_used(runner):
    result = runner.run(SelfRefineAgent(runner.model(script(0, 1))), critics=[Scorer()])
    (request,) = runner.requests(REFINE)
    assert "note-0" in request.text
    assert "my-advice" in request.text
    assert (result.answer, result.usage.calls, result.state.refinement_count) == ("text-1", 4, 1)


def test_a_subclass_may_replace_only_the_score():
    class Ones(SelfRefineCritic):
        def _llm_score(self, draft, task):
            return float("1" in draft)

    result, model = run(script(), critics=[Ones()])
    assert [one.role for one in model.requests] == [DRAFT, REFINE]
    assert [draft["score"] for draft in result.state.drafts] == [0, 1]


def test_an_unrelated_critics_advice_is_the_feedback():
    class Twice(Critic):
        def evaluate(self, state, decision, results):
            action = "retry" if len(state.drafts) < 3 else "stop"
            return CriticResult(action, instruction_patch=f"on {state.draft}")

    result, model = run(script(), critics=[Twice()])
    assert result.state.critique_history == ["on text-0", "on text-1"]
    assert "on text-0" in model.requests[-1].text


def test_one_critic_serves_runs_at_once_without_mixing_them():
    critic = Scorer()
    before = dict(vars(critic))

    def feedback_of(name):
        replies = script() | {FEEDBACK: {"feedback": name, "score": 0}}
        return run(replies, critics=[critic])[0].state.critique_history

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(feedback_of, "abcd")) == [[name] * 4 for name in "abcd"]
    assert vars(critic) == before


def test_evaluate_needs_no_run():
    critic, final = SelfRefineCritic(max_refinements=1), Decision.final("x")
    verdict = critic.evaluate(SelfRefineState(draft="x"), final, [])
    assert (verdict.action, verdict.state_patch) == ("retry", {"refinement_count": 1})
    assert verdict.instruction_patch
    assert critic.evaluate(SelfRefineState(draft="x", refinement_count=1), final, []).incomplete
    assert critic.evaluate({}, final, []).action == "continue"


@pytest.mark.parametrize("bad", [{"max_refinements": -1}, {"quality_threshold": 7}])
def test_a_bad_parameter_is_named(bad):
    with pytest.raises(UsageError, match=next(iter(bad))):
        SelfRefineCritic(**bad)


def test_a_verifier_replaces_the_models_feedback(runner):
    model = runner.model({DRAFT: "41", REFINE: "42"})
    result = runner.run(SelfRefineAgent(model, verify=is_42))
    assert "checked 41" in runner.requests(REFINE)[0].text
    assert (result.answer, result.status, result.usage.calls) == ("42", "completed", 2)


@pytest.mark.parametrize("limit", [None, 3])
def test_with_a_verifier_a_run_that_fails_keeps_its_best_draft(limit):
    result, _ = run(script(), lambda answer: 0.5 * (answer == "text-1"), max_steps=limit)
    assert (result.answer, result.status) == ("text-1", "incomplete")


def test_small_text_files_are_shown_and_the_others_warned_of_once():
    files = {
        "a.txt": "content-a".encode("utf-16"),
        "big.txt": "x" * 120_000,
        "pic.bin": b"\x89PNG\0\0\0",
    }
    model = ScriptedModel(script(0, 1))
    with inline_runtime(model, files=files) as current:
        notes = []
        current.session.journal.note = notes.append
        SelfRefineAgent().run("the task")
    assert all("\ncontent-a" in one.text and "xxx" not in one.text for one in model.requests)
    binary, large = {
        one.key: one.data["message"] for one in notes if one.kind == "warning"
    }.values()
    assert "Not read: pic.bin is a binary file" in binary
    assert "Not read: big.txt. Raise sizes.files" in large


def test_a_replay_makes_no_call():
    journal, states = MemoryJournal(), []
    for replies in (script(0, 1), {}):
        with inline_runtime(ScriptedModel(replies), journal=journal) as current:
            states.append(Engine(SelfRefineAgent()).run_in(current, "the task").state)
    assert states[0] == states[1]


def test_the_command_line_reaches_the_same_state(qitos, staffed_url):
    with ScriptedEndpoint(script(0, 0.2)) as endpoint:
        done = qitos(
            *("orchestrate", "--method", "self_refine", "--task", "the task", "--json"),
            *("--model", "m", "--base-url", endpoint.url, "--redis", staffed_url),
            *("--set", "max_refinements=1"),
        )
    inline, _ = run(script(0, 0.2), critics=[SelfRefineCritic(max_refinements=1)])
    assert done.code == 3, done.stderr
    assert done.json["state"] == asdict(inline.state)
