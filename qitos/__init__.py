"""qitos: a Python agent cluster.

Names load on first use, so that the command line starts quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qitos.client import AsyncClient as AsyncClient
    from qitos.client import Client as Client
    from qitos.client.evaluation import evaluate as evaluate
    from qitos.config.reading import model_and_budget as model_and_budget
    from qitos.core.agent import AgentModule as AgentModule
    from qitos.core.decision import Action as Action
    from qitos.core.decision import Decision as Decision
    from qitos.core.decision import Failure as Failure
    from qitos.core.errors import QitosError as QitosError
    from qitos.core.errors import ToolError as ToolError
    from qitos.core.history import History as History
    from qitos.core.history import HistoryPolicy as HistoryPolicy
    from qitos.core.host import HostSettings as HostSettings
    from qitos.core.messages import Image as Image
    from qitos.core.options import RunOptions as RunOptions
    from qitos.core.state import StateSchema as StateSchema
    from qitos.core.tool import ToolRegistry as ToolRegistry
    from qitos.core.tool import tool as tool
    from qitos.engine.budget import RuntimeBudget as RuntimeBudget
    from qitos.engine.critic import Critic as Critic
    from qitos.engine.critic_result import CriticResult as CriticResult
    from qitos.engine.engine import Engine as Engine
    from qitos.engine.engine import EngineResult as EngineResult
    from qitos.engine.jobs import job as job
    from qitos.engine.runtime import runtime as runtime
    from qitos.service.evaluation.compare import compare as compare

_MODULES = {
    "Action": "core.decision",
    "AgentModule": "core.agent",
    "AsyncClient": "client",
    "Client": "client",
    "Critic": "engine.critic",
    "CriticResult": "engine.critic_result",
    "Decision": "core.decision",
    "Engine": "engine.engine",
    "EngineResult": "engine.engine",
    "Failure": "core.decision",
    "History": "core.history",
    "HistoryPolicy": "core.history",
    "HostSettings": "core.host",
    "Image": "core.messages",
    "QitosError": "core.errors",
    "RunOptions": "core.options",
    "RuntimeBudget": "engine.budget",
    "StateSchema": "core.state",
    "ToolError": "core.errors",
    "ToolRegistry": "core.tool",
    "compare": "service.evaluation.compare",
    "evaluate": "client.evaluation",
    "job": "engine.jobs",
    "model_and_budget": "config.reading",
    "runtime": "engine.runtime",
    "tool": "core.tool",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'qitos' has no attribute {name!r}")
    return getattr(importlib.import_module(f"qitos.{_MODULES[name]}"), name)
