"""A LATS of your own. Change the values or override a hook, then run it:

    qitos orchestrate --agent lats/agent.py:MyLATS --task "..."

In Python, `MyLATS(llm).run(task)`. config.yaml says what each parameter means.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from qitos import Critic
from qitos.kit.tools import WORKSPACE_TOOLS
from qitos.recipes.lats import LATSAgent, LATSCritic, LATSState


@dataclass
class LATSConfig:
    max_steps: int = 20
    max_simulations: int = 5
    exploration_weight: float = 1.41
    success_threshold: float = 0.8
    width: int = 3
    max_depth: int | None = None
    value_weight: float = 0.5
    parallel_rollouts: int = 1
    temperature: float | None = None


CONFIG = LATSConfig()
TOOLS = (*WORKSPACE_TOOLS,)  # Add your own functions.
VERIFY = None  # Your own check: a command such as "pytest -q", or a function of the answer.


def build_lats_registry(config: LATSConfig) -> dict[str, Any]:
    """The critic's arguments."""
    return {
        "max_simulations": config.max_simulations,
        "exploration_weight": config.exploration_weight,
        "success_threshold": config.success_threshold,
    }


class MyLATS(LATSAgent):
    """Searches a tree of actions for the best answer."""

    name = "my_lats"

    def __init__(
        self,
        llm: Any = None,
        roles: Any = None,
        tools: Sequence[Callable[..., Any]] = TOOLS,
        verify: Any = VERIFY,
        width: int = CONFIG.width,
        max_depth: int | None = CONFIG.max_depth,
        value_weight: float = CONFIG.value_weight,
        parallel_rollouts: int = CONFIG.parallel_rollouts,
        temperature: float | None = CONFIG.temperature,
    ) -> None:
        super().__init__(
            llm=llm,
            roles=roles,
            tools=tools,
            verify=verify,
            width=width,
            max_depth=max_depth,
            value_weight=value_weight,
            parallel_rollouts=parallel_rollouts,
            temperature=temperature,
        )

    def init_state(self, task: str, **kwargs: Any) -> LATSState:
        state = super().init_state(task, **kwargs)
        state.max_steps = CONFIG.max_steps
        return state

    def default_critics(self) -> list[Critic]:
        return [LATSCritic(**build_lats_registry(CONFIG))]
