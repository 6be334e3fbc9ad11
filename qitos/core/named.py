"""An agent's name and description. Separate from `AgentModule`, to avoid an import circle."""

import inspect
from typing import Any

from qitos.core.text import snake_case


class NamedAgent:
    name: str = "agent"
    """As a specialist or a method. By default, the class's name in snake case."""
    description: str = ""
    """What it can do, for an orchestrator choosing a specialist. By default, the docstring."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "name" not in vars(cls):
            cls.name = snake_case(cls.__name__)
        if "description" not in vars(cls) and cls.__doc__:
            cls.description = " ".join(inspect.cleandoc(cls.__doc__).split("\n\n")[0].split())


def is_agent(code: object) -> bool:
    """Whether `code` is an agent or a class of agents."""
    return isinstance(code, NamedAgent) or (inspect.isclass(code) and issubclass(code, NamedAgent))
