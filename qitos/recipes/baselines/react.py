"""ReAct (Yao et al. 2023, arXiv 2210.03629): one trial with tools."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import SkipValidation

from qitos.core.agent import AgentModule
from qitos.core.checked import NonNegative, checked
from qitos.core.decision import Action, Decision
from qitos.core.state import StateSchema
from qitos.core.tool import ToolRegistry
from qitos.engine.active import active_options
from qitos.engine.critic import Critic
from qitos.engine.critic_result import CriticResult
from qitos.engine.routing import Roles
from qitos.kit.acting import Toolset, is_repeating, step_of, with_files
from qitos.kit.tools import WORKSPACE_TOOLS
from qitos.kit.tools.code import execute


@dataclass
class ReActState(StateSchema):
    steps: list[dict[str, Any]] = field(default_factory=list)
    """Each one's `thought` and `actions`, with their observations."""


class RepetitionCritic(Critic):
    """Gives up on a trial that keeps doing the same and seeing the same."""

    def evaluate(self, state: Any, decision: Any, results: Any) -> CriticResult:
        if is_repeating(getattr(state, "steps", [])):
            return CriticResult("stop", "It repeats one action to no effect.", incomplete=True)
        return CriticResult("continue")


class ReActBaseline(AgentModule[ReActState, dict[str, Any], Action]):
    """Its loop is the run's own, so critics see every step and a limit keeps the files so far."""

    name = role = "react"
    description = "Works through a task step by step with tools."
    role_names = ("react",)
    lane = "driver"

    @checked
    def __init__(
        self,
        llm: Any = None,
        roles: SkipValidation[Roles | None] = None,
        tools: Sequence[Callable[..., Any]] = WORKSPACE_TOOLS,
        temperature: NonNegative | None = None,
    ) -> None:
        super().__init__(ToolRegistry(tools), llm, roles=roles)
        self.temperature = temperature

    def init_state(self, task: str, **kwargs: Any) -> ReActState:
        return ReActState(task=task, max_steps=active_options().turns)

    def default_critics(self) -> Sequence[Critic]:
        return [RepetitionCritic()]

    def needs(self) -> Sequence[Any]:
        return [execute] if Toolset(self.tool_registry).lane == "code" else []

    def prepare(self, state: ReActState) -> str | None:
        return None if state.steps else with_files(state.task)

    def reduce(
        self, state: ReActState, observation: dict[str, Any], decision: Decision[Action]
    ) -> ReActState:
        state.steps.append(step_of(decision, observation["action_results"]))
        return state
