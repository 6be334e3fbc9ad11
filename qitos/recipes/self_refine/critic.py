"""Gets feedback on each draft, and decides whether it is good enough."""

from typing import Any
from weakref import WeakKeyDictionary

from qitos.core.checked import Count, Share, checked
from qitos.core.prompts import Prompts
from qitos.engine.critic import Critic
from qitos.engine.critic_result import CriticResult
from qitos.engine.runtime import Runtime, active_runtime
from qitos.kit.judging import judge
from qitos.kit.showing import with_file_contents
from qitos.recipes.self_refine.state import SelfRefineState

PROMPTS = Prompts(__file__)

# `_llm_score` is given no state and returns only a number, yet the feedback that came with that
# number must reach the next refinement. So it finds its run's state here.
_STATES: WeakKeyDictionary[Runtime, SelfRefineState] = WeakKeyDictionary()


class SelfRefineCritic(Critic):
    @checked
    def __init__(self, max_refinements: Count = 3, quality_threshold: Share = 0.7) -> None:
        super().__init__()
        self.max_refinements = max_refinements
        self.quality_threshold = quality_threshold

    def setup(self, state: Any) -> None:
        if isinstance(state, SelfRefineState):
            state.max_refinements = self.max_refinements
            state.quality_threshold = self.quality_threshold
            if current := active_runtime():
                _STATES[current] = state

    def evaluate(self, state: Any, decision: Any, results: Any) -> CriticResult:
        if not isinstance(state, SelfRefineState):
            return CriticResult("continue")
        self.setup(state)
        newest = state.drafts[-1] if state.drafts else {}
        if newest.get("score") is None:
            newest["score"] = self._llm_score(state.draft, state.task)
        score = newest["score"]
        if score >= self.quality_threshold:
            return CriticResult("stop", "The draft is good enough.", score)
        if state.refinement_count >= self.max_refinements:
            reason = f"Still under {self.quality_threshold} with no refinement left."
            patch = {"final_result": state.best_draft()}
            return CriticResult("stop", reason, score, state_patch=patch, incomplete=True)
        return CriticResult(
            "retry",
            f"Under {self.quality_threshold}: refining.",
            score,
            newest.get("feedback") or PROMPTS.render("improve"),
            {"refinement_count": state.refinement_count + 1},
        )

    def _llm_score(self, draft: str, task: str) -> float:
        """Ask the run's model, and keep its feedback for the refinement. Outside a run, 0."""
        current = active_runtime()
        if current is None:
            return 0.0
        task, pictures = with_file_contents(task)
        judged = judge("self_refine.feedback", task, draft, pictures=pictures)
        if current in _STATES:
            _STATES[current].note_feedback(judged.feedback, judged.score)
        return judged.score
