"""Moves a round on to its synthesis, and judges whether another round is needed."""

from typing import Any

from qitos.core.checked import PositiveCount, Share, checked
from qitos.core.errors import ModelError
from qitos.core.prompts import Prompts
from qitos.engine.critic import Critic
from qitos.engine.critic_result import CriticResult
from qitos.engine.runtime import active_runtime, runtime
from qitos.kit.judging import judge
from qitos.kit.showing import with_file_contents
from qitos.recipes.moa.state import MoARecipeState

PROMPTS = Prompts(__file__)


class MoACritic(Critic):
    @checked
    def __init__(
        self,
        proposer_count: PositiveCount = 3,
        max_rounds: PositiveCount = 1,
        quality_threshold: Share = 0.6,
    ) -> None:
        super().__init__()
        self.proposer_count = proposer_count
        self.max_rounds = max_rounds
        self.quality_threshold = quality_threshold

    def setup(self, state: Any) -> None:
        if isinstance(state, MoARecipeState):
            state.proposer_count, state.max_rounds = self.proposer_count, self.max_rounds

    def evaluate(self, state: Any, decision: Any, results: Any) -> CriticResult:
        if not isinstance(state, MoARecipeState):
            return CriticResult("continue")
        if not state.synthesis:
            # A layer that has run is over, however many of its proposers it lost.
            gathered = state.layers or len(state.proposals) >= self.proposer_count
            reason = f"{len(state.proposals)} of {self.proposer_count} proposals."
            patch = PROMPTS.render("synthesise" if gathered else "gather")
            return CriticResult("retry", reason, instruction_patch=patch)
        if state.round_count >= self.max_rounds or active_runtime() is None:
            return CriticResult("stop", "The synthesis is written.")
        return self._judge(state)

    def _judge(self, state: MoARecipeState) -> CriticResult:
        task, pictures = with_file_contents(state.task)
        try:
            found = judge("moa.judge", task, state.synthesis, pictures=pictures)
        except ModelError as error:
            if error.ends_run:
                raise
            runtime().warn(f"The synthesis is kept unjudged. {error}")
            return CriticResult("stop", "The judge failed.", incomplete=True)
        judged = {"synthesis": state.synthesis} | found.model_dump()
        patch = {"rounds": [*state.rounds[:-1], judged]}
        if found.score >= self.quality_threshold:
            return CriticResult("stop", "The synthesis is good enough.", found.score, None, patch)
        advice = PROMPTS.render("again", feedback=found.feedback)
        return CriticResult("retry", found.feedback, found.score, advice, patch)
