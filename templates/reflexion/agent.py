"""A Reflexion of your own. Change the values or override a hook, then run it:

    qitos orchestrate --agent reflexion/agent.py:MyReflexion --task "..."

In Python, `MyReflexion(llm).run(task)`. config.yaml says what each parameter means.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from qitos import Critic
from qitos.kit.tools import WORKSPACE_TOOLS
from qitos.recipes.reflexion import ReflexionAgent, ReflexionCritic, ReflexionState


@dataclass
class ReflexionConfig:
    max_steps: int = 15
    max_reflections: int = 3
    success_threshold: float = 0.6
    memory_size: int = 3
    trial_steps: int | None = None


CONFIG = ReflexionConfig()
TOOLS = (*WORKSPACE_TOOLS,)  # Add your own functions.
VERIFY = None  # Your own check: a command such as "pytest -q", or a function of the answer.


def build_reflexion_registry(config: ReflexionConfig) -> dict[str, Any]:
    """The critic's arguments."""
    return {
        "max_reflections": config.max_reflections,
        "success_threshold": config.success_threshold,
    }


class MyReflexion(ReflexionAgent):
    """Tries a task, and tries again with the lessons of each failure."""

    name = "my_reflexion"

    def __init__(
        self,
        llm: Any = None,
        roles: Any = None,
        tools: Sequence[Callable[..., Any]] = TOOLS,
        verify: Any = VERIFY,
        memory_size: int = CONFIG.memory_size,
        trial_steps: int | None = CONFIG.trial_steps,
    ) -> None:
        super().__init__(
            llm=llm,
            roles=roles,
            tools=tools,
            verify=verify,
            memory_size=memory_size,
            trial_steps=trial_steps,
        )

    def init_state(self, task: str, **kwargs: Any) -> ReflexionState:
        state = super().init_state(task, **kwargs)
        state.max_steps = CONFIG.max_steps
        return state

    def default_critics(self) -> list[Critic]:
        return [ReflexionCritic(**build_reflexion_registry(CONFIG))]
