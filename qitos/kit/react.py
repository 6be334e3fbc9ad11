"""A plain ReAct agent: think, call a tool, read the result, and in the end answer."""

from collections.abc import Callable, Iterable
from typing import Any

from qitos.core.agent import AgentModule
from qitos.core.decision import Action
from qitos.core.state import StateSchema
from qitos.core.tool import ToolRegistry
from qitos.engine.active import active_options


class ReActAgent(AgentModule[StateSchema, dict[str, Any], Action]):
    max_steps: int | None = None
    """By default, the turns of the run's profile."""

    def __init__(self, llm: Any = None, tools: Iterable[Callable[..., Any]] = ()) -> None:
        super().__init__(ToolRegistry(tools), llm)

    def init_state(self, task: str, **kwargs: Any) -> StateSchema:
        return StateSchema(task=task, max_steps=self.max_steps or active_options().turns)
