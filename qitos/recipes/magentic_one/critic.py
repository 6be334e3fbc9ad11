"""Counts stalls, and decides when to replan and when to give up."""

from typing import Any

from qitos.core.checked import Count, PositiveCount, Share, checked
from qitos.core.prompts import Prompts
from qitos.engine.critic import Critic
from qitos.engine.critic_result import CriticResult
from qitos.recipes.magentic_one.state import MagenticOneState

PROMPTS = Prompts(__file__)


class ProgressCritic(Critic):
    @checked
    def __init__(
        self, max_stalls: PositiveCount = 3, progress_threshold: Share = 0.5, max_replans: Count = 2
    ) -> None:
        super().__init__()
        self.max_stalls = max_stalls
        self.progress_threshold = progress_threshold
        self.max_replans = max_replans

    def setup(self, state: Any) -> None:
        if isinstance(state, MagenticOneState):
            state.max_stalls, state.progress_threshold = self.max_stalls, self.progress_threshold

    def evaluate(self, state: Any, decision: Any, results: Any) -> CriticResult:
        if not isinstance(state, MagenticOneState):
            return CriticResult("continue")
        if state.blocked is not None:
            return CriticResult("stop", f"Blocked: {state.blocked}", 0.0, incomplete=True)
        if decision is not None and decision.mode == "final":
            return CriticResult("stop", "The request is satisfied.", 1.0)
        self.setup(state)
        score = _score(decision, results or [])
        stalls = state.stalls_after(score)
        if stalls < self.max_stalls:
            reason = f"Stall {stalls} of {self.max_stalls}." if stalls else "Progress."
            return CriticResult("continue", reason, score, state_patch={"stall_count": stalls})
        if state.replan_count >= self.max_replans:
            reason = f"Still stalled after {state.replan_count} new plans."
            return CriticResult("stop", reason, score, None, {"stall_count": stalls}, True)
        return CriticResult(
            "retry",
            f"No progress in {stalls} rounds: replanning.",
            score,
            PROMPTS.render("stalled", stalls=stalls),
            {"stall_count": 0, "needs_plan": True, "replan_count": state.replan_count + 1},
        )


def _score(decision: Any, results: list[Any]) -> float:
    """The ledger's score. A step that came with no ledger is judged by its results alone."""
    if decision is not None and "score" in decision.meta:
        return float(decision.meta["score"])
    succeeded = sum(not getattr(result, "error", None) for result in results)
    return 0.5 + 0.5 * succeeded / len(results) if succeeded else 0.0
