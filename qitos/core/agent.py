"""The base class of agents. An agent decides each step, and the engine runs the loop."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, cast, overload

from qitos.core.decision import Decision
from qitos.core.history import History, HistoryPolicy
from qitos.core.keywords import warns_of_dropped_keywords
from qitos.core.memory import Memory
from qitos.core.model import LLM
from qitos.core.named import NamedAgent
from qitos.core.parser import Parser, ReActTextParser
from qitos.core.tool import ToolRegistry

if TYPE_CHECKING:
    from qitos.engine.critic import Critic
    from qitos.engine.engine import EngineResult
    from qitos.engine.jobs import Lane
    from qitos.engine.routing import Roles

StateT = TypeVar("StateT")
ObservationT = TypeVar("ObservationT")
ActionT = TypeVar("ActionT")


class AgentModule(NamedAgent, Generic[StateT, ObservationT, ActionT]):
    """Subclass it and override any hooks. With none overridden, it is a plain ReAct agent."""

    name = "agent"
    description = ""
    role: str = "agent"
    """The role of the model calls that the engine makes for it."""
    role_names: Sequence[str] = ()
    """Every role that it calls as a method, so that a config's `roles` can be checked."""
    makes_plan: bool = False
    """Whether it calls `runtime().review("plan", ...)`, which `--review-plan` needs."""
    lane: "Lane" = "model"
    """Where it runs as a specialist. A method that fans out jobs sets `driver`."""
    temperature: float | None = None

    llm: LLM | None = None
    roles: "Roles | None" = None
    model_parser: Parser = ReActTextParser()
    memory: Memory | None = None
    history: History | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if own := vars(cls).get("init_state"):
            cls.init_state = warns_of_dropped_keywords(own)  # type: ignore[method-assign]

    def __init__(
        self,
        tool_registry: ToolRegistry | None = None,
        llm: LLM | None = None,
        model_parser: Parser | None = None,
        memory: Memory | None = None,
        history: History | None = None,
        roles: "Roles | None" = None,
    ) -> None:
        self.tool_registry = tool_registry if tool_registry is not None else ToolRegistry()
        self.llm = llm
        self.roles = roles
        self.model_parser = model_parser or self.model_parser
        self.memory = memory
        self.history = history

    @warns_of_dropped_keywords
    def init_state(self, task: str, **kwargs: Any) -> StateT:
        return cast(StateT, {})

    def build_system_prompt(self, state: StateT) -> str | None:
        """The system prompt, to which the engine adds the tools and the reply format."""
        return None

    def prepare(self, state: StateT) -> str | None:
        """The next user message. By default the task, and after that only observations."""
        return None

    def decide(self, state: StateT, observation: ObservationT) -> Decision[ActionT] | None:
        """Return None to have the engine ask the model and parse its reply."""
        return None

    def reduce(
        self, state: StateT, observation: ObservationT, decision: Decision[ActionT]
    ) -> StateT:
        """Merge a step's results, which are in `observation["action_results"]`."""
        return state

    def should_stop(self, state: StateT) -> bool:
        return False

    def best_answer(self, state: StateT) -> Any:
        """The answer when the run ends without a final one. By default, the last that was given.

        It may call the model only when `state.stop_reason` is `max_steps` or `critic_stop`.
        """
        return None

    def default_critics(self) -> Sequence["Critic"]:
        """The critics of a run that is given none."""
        return ()

    def needs(self) -> Sequence[Any]:
        """The job kinds, tools and agents that workers must have, checked before the first call.

        By default, the job kinds in this agent's module.
        """
        from qitos.engine.jobs import JobKind

        members = vars(sys.modules.get(type(self).__module__, object)).values()
        return [member for member in members if isinstance(member, JobKind)]

    @overload
    def run(
        self, task: str, *, return_state: Literal[True], **options: Any
    ) -> "EngineResult[StateT]": ...
    @overload
    def run(self, task: str, **options: Any) -> Any: ...
    def run(
        self,
        task: str,
        *,
        critics: Sequence["Critic"] | None = None,
        max_steps: int | None = None,
        return_state: bool = False,
        history_policy: HistoryPolicy | None = None,
        **options: Any,
    ) -> Any:
        """Run and return the answer. `options` are `budget` and those of `Engine.run`."""
        from dataclasses import replace

        from qitos.engine.budget import RuntimeBudget
        from qitos.engine.engine import Engine

        budget = options.pop("budget", None) or RuntimeBudget()
        if max_steps is not None:
            budget = replace(budget, max_steps=max_steps)
        result = Engine(self, budget, critics, history_policy).run(task, **options)
        return result if return_state else result.answer


Agent = AgentModule[Any, Any, Any]
