import shlex
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from apps.reflexion_tools import probe
from apps.verify_checks import is_42
from qitos import Action, Critic, CriticResult, Decision, Engine, Failure, RuntimeBudget
from qitos.core.errors import EndpointUnavailable, QitosError, UsageError
from qitos.core.model import Reply
from qitos.core.usage import Usage
from qitos.engine.journal import MemoryJournal
from qitos.recipes.reflexion import ReflexionAgent, ReflexionCritic, ReflexionState
from qitos.testing import ScriptedEndpoint, ScriptedModel, inline_runtime

ACT, EVALUATE, REFLECT = (f"reflexion.{name}" for name in ("act", "evaluate", "reflect"))
EXAMPLE = Path(__file__).parents[2] / "examples" / "repair"


def script(*scores, act=None):
    return {
        ACT: act or [f"Final Answer: try-{n}" for n in range(1, 20)],
        EVALUATE: [{"feedback": f"verdict-{n}", "score": one} for n, one in enumerate(scores, 1)],
        REFLECT: [f"lesson-{n}" for n in range(1, 20)],
    }


def write(path, text="x"):
    return f"Action: write_file(path={path!r}, text={text!r})"


def run(replies, agent=None, **options):
    model = ScriptedModel(replies)
    made = ReflexionAgent(model, **agent or {})
    return made.run("the task", return_state=True, **options), model


def test_success_at_once_causes_no_reflection():
    result, model = run(script(0.6))
    assert [one.role for one in model.requests] == [ACT, EVALUATE]
    assert (result.answer, result.status, result.state.reflections) == ("try-1", "completed", [])
    assert (result.state.attempt, result.state.last_action_success) == (1, True)


def test_each_retry_follows_one_reflection_on_the_failed_trial(runner):
    act = ['Action: probe(kind="seen-1")', "Final Answer: try-1", "Final Answer: try-2"]
    result = runner.run(ReflexionAgent(runner.model(script(0.1, 1, act=act)), tools=[probe]))
    assert [one.role for one in runner.requests()] == [ACT, ACT, EVALUATE, REFLECT, ACT, EVALUATE]
    (reflection,) = runner.requests(REFLECT)
    assert all(part in reflection.text for part in ("the task", "seen-1", "try-1", "verdict-1"))
    retry = runner.requests(ACT)[2]
    assert retry.text.count("lesson-1") == 1
    assert "lesson-1" in retry.messages[0]["content"]
    assert "seen-1" not in retry.text
    state = result.state
    assert (result.answer, state.attempt, state.reflection_count) == ("try-2", 2, 1)
    assert [(one["score"], one["reflection"]) for one in state.trials] == [
        (0.1, "lesson-1"),
        (1, None),
    ]


@pytest.mark.parametrize(("agent", "seen"), [({}, [2, 3, 4]), ({"memory_size": 1}, [4])])
def test_the_fifth_trial_sees_only_the_latest_lessons(agent, seen):
    result, model = run(script(0, 0, 0, 0, 1), agent, critics=[ReflexionCritic(max_reflections=4)])
    assert [n for n in range(1, 5) if f"lesson-{n}" in model.requests_for(ACT)[4].text] == seen
    assert len(result.state.reflections) == 4


def test_a_reflection_sees_the_memory():
    assert "lesson-1" in run(script(0, 0, 1))[1].requests_for(REFLECT)[1].text


def test_every_trial_starts_from_the_original_files(runner):
    act = [write("a.txt", "spoilt"), write("junk"), "Final Answer: 1"]
    act += ['Action: read_file(path="a.txt")', write("good"), "Final Answer: 2"]
    agent = ReflexionAgent(runner.model(script(0, 1, act=act)))
    result = runner.run(agent, files={"a.txt": "pristine"})
    assert "pristine" in runner.requests(ACT)[4].text
    assert result.files.paths() == ["a.txt", "good"]
    assert result.files.read("a.txt") == b"pristine"


def test_lessons_never_cross_tasks():
    model, critic = ScriptedModel(script(0, 1, 1)), ReflexionCritic()
    agent = ReflexionAgent(model)
    agent.run("first", critics=[critic])
    assert agent.run("second", critics=[critic], return_state=True).state.reflections == []
    assert "lesson" not in model.requests_for(ACT)[-1].text


@pytest.mark.parametrize("most", [0, 3])
def test_the_evaluator_decides_whatever_the_actor_claims(most):
    replies = script(*[0.59] * 4, act="Final Answer: All tests pass.")
    result, model = run(replies, critics=[ReflexionCritic(max_reflections=most)])
    assert (result.status, result.state.last_action_success) == ("incomplete", False)
    assert (len(result.state.trials), len(model.requests_for(REFLECT))) == (most + 1, most)


def test_passing_the_visible_check_stops_the_run_even_with_a_wrong_answer():
    result, model = run(script(), {"verify": lambda answer: answer.startswith("try")})
    assert (result.answer, result.status, len(model.requests)) == ("try-1", "completed", 1)


@pytest.mark.parametrize(
    ("kind", "problem"),
    [
        ("raises", "error"),
        ("code", "non-zero return code"),
        ("blank", "empty result"),
        ("none", "empty result"),
        ("zero", None),
    ],
)
def test_the_evaluator_is_told_what_went_wrong_with_a_tool(kind, problem):
    act = [f"Action: probe(kind={kind!r})", "Final Answer: done"]
    request = run(script(1, act=act), {"tools": [probe]})[1].requests_for(EVALUATE)[0].text
    assert f"Problem: {problem}" in request if problem else "Problem" not in request


def test_the_users_tools_replace_the_workspace_tools():
    request = run(script(1), {"tools": [probe]})[1].requests[0].text
    assert "probe(" in request
    assert "run_shell" not in request


@pytest.mark.parametrize("limit", [{"max_steps": 2}, {"critics": [ReflexionCritic(1)]}])
def test_at_a_limit_the_best_trial_gives_the_answer_and_the_files(limit):
    act = [write("first"), "Final Answer: better", write("second"), "Final Answer: worse"]
    result, model = run(script(0.5, 0.1, act=act), **limit)
    assert (result.answer, result.status, result.files.paths()) == (
        "better",
        "incomplete",
        ["first"],
    )
    assert len(model.requests_for(REFLECT)) == 1


def test_a_budget_that_ends_inside_a_trial_keeps_the_one_before():
    dear = Reply(write("second"), Usage(calls=1, input_tokens=50_000))
    act = [write("first"), "Final Answer: one", dear]
    result, _ = run(script(0, act=act), budget=RuntimeBudget(max_tokens=40_000))
    assert (result.answer, result.stop_reason) == ("one", "token_budget")
    assert result.files.paths() == ["first"]


@pytest.mark.parametrize(
    ("act", "steps", "cause"),
    [
        (['Action: probe(kind="a")'] * 4, 10, "kept repeating"),
        (['Action: probe(kind="a")'] * 2, 2, "ran out of steps"),
        (["<think>hm</think>"] * 3, 10, "could not be read"),
    ],
)
def test_a_trial_with_no_answer_fails_without_a_judge(act, steps, cause):
    replies = script(1, act=[*act, "Final Answer: now"])
    result, model = run(replies, {"tools": [probe], "trial_steps": steps})
    assert cause in model.requests_for(REFLECT)[0].text
    assert (result.answer, result.state.trials[0]["score"]) == ("now", 0)


def test_files_that_pass_the_check_succeed_even_without_an_answer():
    agent = {"verify": lambda files: (files / "made").exists(), "trial_steps": 1}
    result, _ = run(script(act=[write("made")]), agent)
    assert (result.status, result.files.paths()) == ("completed", ["made"])
    assert "The check passed." in result.answer


def test_an_outage_is_no_lesson_and_a_resume_pays_for_nothing_twice():
    journal = MemoryJournal()

    def attempt(replies):
        with inline_runtime(ScriptedModel(replies), journal=journal) as current:
            return Engine(ReflexionAgent()).run_in(current, "the task")

    with pytest.raises(QitosError, match="it is down"):
        attempt(script(0, act=["Final Answer: 1", EndpointUnavailable("it is down")]))
    result = attempt({ACT: ["Final Answer: 2"], EVALUATE: [{"score": 1}]})
    assert (result.answer, result.state.reflections) == ("2", ["lesson-1"])


def test_an_unrelated_critics_advice_reaches_the_next_trial():
    class Again(Critic):
        def evaluate(self, state, decision, results):
            return CriticResult("retry" if state.attempt < 2 else "continue", "", 0, "my-advice")

    result, model = run(script(), critics=[Again()])
    assert (result.answer, result.status) == ("try-2", "completed")
    assert "my-advice" in model.requests[1].text


@pytest.mark.parametrize("failed", [Failure("boom"), {"error": "boom"}, {"returncode": 1}, ""])
def test_evaluate_needs_no_run(failed):
    critic, acted = ReflexionCritic(), Decision.act([Action("probe")])
    verdict = critic.evaluate(ReflexionState(), acted, [failed])
    assert verdict.action == "retry"
    assert verdict.state_patch["reflections"] == [verdict.instruction_patch]
    assert "probe()" in verdict.instruction_patch
    assert critic.evaluate(ReflexionState(reflection_count=3), None, [failed]).incomplete
    assert critic.evaluate(ReflexionState(), Decision.final("x"), []).action == "stop"
    assert critic.evaluate({}, acted, [failed]).action == "continue"


def test_a_tool_that_worked_does_not_end_the_task():
    verdict = ReflexionCritic().evaluate(ReflexionState(), Decision.act([Action("probe")]), ["ok"])
    assert (verdict.action, verdict.state_patch) == ("continue", {"last_action_success": True})


def test_a_bad_parameter_is_named():
    with pytest.raises(UsageError, match="memory_size"):
        ReflexionAgent(memory_size=0)
    with pytest.raises(UsageError, match="success_threshold"):
        ReflexionCritic(success_threshold=60)


def test_the_command_line_reaches_the_same_state(qitos, staffed_url):
    replies = script(act=['Action: probe(kind="raises")', "Final Answer: 41", "Final Answer: 42"])
    with ScriptedEndpoint(replies) as endpoint:
        done = qitos(
            *("orchestrate", "--method", "reflexion", "--task", "the task", "--json"),
            *("--model", "m", "--base-url", endpoint.url, "--redis", staffed_url),
            *("--verify", "apps.verify_checks:is_42", "--tool", "apps.reflexion_tools:probe"),
            *("--set", "memory_size=2", "--set", "max_reflections=5"),
        )
    agent = {"tools": [probe], "verify": is_42, "memory_size": 2}
    inline, _ = run(replies, agent, critics=[ReflexionCritic(5)])
    assert done.code == 0, done.stderr
    assert done.json["state"] == asdict(inline.state)


def test_the_repair_example_runs_as_its_readme_says(qitos, staffed_url, tmp_path):
    shutil.copytree(EXAMPLE / "project", tmp_path / "project")
    command = (EXAMPLE / "README.md").read_text().split("```")[1].replace("\\\n", "")
    mend = (
        "Action: run_shell(command='echo from statistics import median > $(find . -name stats.py)')"
    )
    act = ["Final Answer: Nothing is wrong.", mend, "Final Answer: Mended."]
    with ScriptedEndpoint(script(act=act)) as endpoint:
        place = ["--model", "m", "--base-url", endpoint.url, "--redis", staffed_url]
        done = qitos(*shlex.split(command)[2:], *place)
    assert (done.code, done.stdout.strip()) == (0, "Mended."), done.stderr
    assert "1 failed, 1 passed" in endpoint.script.requests_for(REFLECT)[0].text
    assert "+from statistics import median" in (tmp_path / "repaired/changes.patch").read_text()


def test_trials_that_were_cut_off_are_not_judged_and_the_run_says_so():
    result, model = run(script(1, act=Reply("Final Answer: 12", Usage(), truncated=True)))
    assert (result.answer, result.status, result.stop_reason) == (None, "incomplete", "truncated")
    assert not model.requests_for(EVALUATE)


def test_a_lesson_that_was_cut_off_does_not_end_the_run():
    result, _ = run(script(0, 1) | {REFLECT: Reply("half a", Usage(), truncated=True)})
    assert (result.answer, result.state.reflections) == ("try-2", ["half a"])
