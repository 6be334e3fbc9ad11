"""The evaluator, and the reflection that follows a failed trial."""

from typing import Any

from qitos.core.checked import Count, Share, checked
from qitos.core.decision import Action, Decision
from qitos.core.errors import TruncatedReply
from qitos.core.prompts import Prompts
from qitos.core.text import as_text
from qitos.engine.critic import Critic
from qitos.engine.critic_result import CriticResult
from qitos.engine.pictures import about, given_pictures, with_latest
from qitos.engine.runtime import active_runtime
from qitos.kit.acting import step_of
from qitos.kit.judging import Judgement, judge
from qitos.recipes.reflexion.state import ReflexionState, new_trial

PROMPTS = Prompts(__file__)


class ReflexionCritic(Critic):
    """Outside a run there is no model: failed actions then decide, and are the lesson."""

    @checked
    def __init__(self, max_reflections: Count = 3, success_threshold: Share = 0.6) -> None:
        super().__init__()
        self.max_reflections = max_reflections
        self.success_threshold = success_threshold

    def setup(self, state: Any) -> None:
        if isinstance(state, ReflexionState):
            state.max_reflections = self.max_reflections
            state.success_threshold = self.success_threshold

    def evaluate(self, state: Any, decision: Any, results: Any) -> CriticResult:
        if not isinstance(state, ReflexionState):
            return CriticResult("continue")
        trial = state.trials[-1] if state.trials else _as_trial(decision, results or [])
        if trial["score"] is None:
            trial |= _judged(state.task, trial).model_dump()
        score = trial["score"]
        if score >= self.success_threshold:
            if not state.trials and trial["answer"] is None:  # One good action is not the task.
                return CriticResult("continue", "", score, None, {"last_action_success": True})
            answer = trial["answer"]
            if answer is None:
                answer = PROMPTS.render("unanswered", feedback=trial["feedback"])
            patch: dict[str, Any] = {"last_action_success": True, "final_result": answer}
            return CriticResult("stop", "The trial succeeded.", score, state_patch=patch)
        patch = {"last_action_success": False, "final_result": None}
        if state.reflection_count >= self.max_reflections:
            reason = "The trial failed, and no reflection is left."
            return CriticResult("stop", reason, score, state_patch=patch, incomplete=True)
        if state.current_step + 1 >= state.max_steps:  # No trial would read the lesson.
            return CriticResult("retry", "The last trial failed.", score, state_patch=patch)
        trial["reflection"] = lesson = _lesson(state, trial)
        patch["reflections"] = [*state.reflections, lesson]
        patch["reflection_count"] = state.reflection_count + 1
        return CriticResult("retry", "The trial failed: reflecting.", score, lesson, patch)


def _as_trial(decision: Any, results: list[Any]) -> dict[str, Any]:
    """A bare step, from a unit test or from an agent that runs no trials of its own."""
    actions = list(getattr(decision, "actions", ()))
    if len(actions) != len(results):
        actions = [Action("action")] * len(results)
    steps = [step_of(Decision.act(actions), results)]
    return new_trial(getattr(decision, "final_answer", None), steps, "final")


def _evidence(trial: dict[str, Any]) -> str:
    return PROMPTS.render("evidence", trial=trial)


def _judged(task: str, trial: dict[str, Any]) -> Judgement:
    if active_runtime() is None:
        actions = [action for step in trial["steps"] for action in step["actions"]]
        worked = bool(actions or trial["answer"]) and not any(one["problem"] for one in actions)
        return Judgement(score=float(worked), feedback=_evidence(trial))
    if trial["answer"] is None:
        return Judgement(score=0, feedback=PROMPTS.render("no_answer"))
    pictures = with_latest(given_pictures(), trial["steps"])
    return judge("reflexion.evaluate", task, as_text(trial["answer"]), _evidence(trial), pictures)


def _lesson(state: ReflexionState, trial: dict[str, Any]) -> str:
    current = active_runtime()
    if current is None:
        return str(trial["feedback"])
    prompt = PROMPTS.render(
        "reflect", task=state.task, lessons=state.lessons(), evidence=_evidence(trial), trial=trial
    )
    asked = [about(with_latest(given_pictures(), trial["steps"]), prompt)]
    try:
        lesson = current.ask("reflexion.reflect", asked, system=PROMPTS.render("reflect_system"))
    except TruncatedReply as error:  # Half a lesson still helps, and must not become the answer.
        current.warn(str(error))
        lesson = error.details["text"]
    return lesson or str(trial["feedback"])
