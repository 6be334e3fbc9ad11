"""Writes the first draft, and each refinement."""

from collections.abc import Sequence
from typing import Any

from qitos.core.agent import AgentModule
from qitos.core.decision import Decision
from qitos.core.model import LLM
from qitos.core.prompts import Prompts
from qitos.engine.critic import Critic
from qitos.engine.pictures import about
from qitos.engine.routing import Roles
from qitos.engine.runtime import runtime
from qitos.kit import judging
from qitos.kit.showing import with_file_contents
from qitos.recipes.self_refine.critic import SelfRefineCritic
from qitos.recipes.self_refine.state import SelfRefineState

PROMPTS = Prompts(__file__)


class SelfRefineAgent(AgentModule[SelfRefineState, dict[str, Any], Any]):
    name = "self_refine"
    description = "Writes a text, criticises it and improves it. Has no tools."
    role_names = ("self_refine.draft", "self_refine.feedback", "self_refine.refine")
    lane = "driver"

    def __init__(
        self,
        llm: LLM | None = None,
        roles: Roles | None = None,
        verify: judging.Verifier | None = None,
    ) -> None:
        super().__init__(llm=llm, roles=roles)
        self.verify = judging.usable(verify)

    def init_state(self, task: str, **kwargs: Any) -> SelfRefineState:
        return SelfRefineState(task=task, verified=self.verify is not None)

    def default_critics(self) -> Sequence[Critic]:
        return [SelfRefineCritic()]

    def needs(self) -> Sequence[Any]:
        return judging.needed_for(self.verify)

    def decide(self, state: SelfRefineState, observation: dict[str, Any]) -> Decision[Any]:
        advice = observation.get("instruction")
        if advice and state.drafts[-1]["feedback"] is None:  # From a critic of the user's own.
            state.note_feedback(advice, state.drafts[-1]["score"])
        task, pictures = with_file_contents(judging.with_check(state.task, self.verify))
        turns = [about(pictures, task)]
        for draft in state.drafts:
            further = advice if draft is state.drafts[-1] and advice != draft["feedback"] else None
            request = PROMPTS.render("refine", feedback=draft["feedback"], advice=further)
            turns.append({"role": "assistant", "content": draft["text"] or "(nothing)"})
            turns.append({"role": "user", "content": request})
        role = "self_refine.refine" if state.drafts else "self_refine.draft"
        return Decision.final(runtime().ask(role, turns, system=self.build_system_prompt(state)))

    def reduce(
        self, state: SelfRefineState, observation: dict[str, Any], decision: Decision[Any]
    ) -> SelfRefineState:
        state.draft, state.refinement_count = decision.final_answer, len(state.drafts)
        state.drafts.append({"text": state.draft, "score": None, "feedback": None})
        if self.verify:
            check = judging.verify(self.verify, state.task, state.draft)
            state.note_feedback(check.feedback, check.score)
        return state

    def best_answer(self, state: SelfRefineState) -> str | None:
        return state.best_draft() if state.drafts else None
