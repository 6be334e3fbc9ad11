"""Running any agent as a specialist: one instruction in, one report out."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from qitos.core.agent import Agent, AgentModule
from qitos.core.errors import UsageError
from qitos.core.text import as_text
from qitos.core.tool import ToolRegistry, explain
from qitos.engine import hooks
from qitos.engine.budget import RuntimeBudget
from qitos.engine.building import build_method, fresh_copy, parameters
from qitos.engine.engine import Engine
from qitos.engine.jobs import job
from qitos.engine.runtime import runtime
from qitos.kit.specialists.surfers import WebSurfer


class _CommonSettings(BaseModel):
    """What every specialist takes, whatever its constructor does."""

    max_steps: int | None = Field(default=None, gt=0)
    temperature: float | None = Field(default=None, ge=0)
    description: str | None = None


def instantiate(specialist: Agent | type[Agent], llm: Any = None) -> Agent:
    """A fresh agent, so that jobs which run at once share nothing."""
    if isinstance(specialist, AgentModule):
        return fresh_copy(specialist)
    signature = inspect.signature(specialist)
    arguments = {"llm": llm} if "llm" in signature.parameters else {}
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise UsageError(
            f"Cannot make a {specialist.__name__}: {error}. Give its parameters defaults, or "
            "put an instance of it in the app module."
        ) from None
    return specialist(**arguments)


def engine_for(
    specialist: Agent | type[Agent], settings: Mapping[str, Any], llm: Any = None
) -> Engine[Any]:
    """A fresh agent under `settings`, with its critics and its limit of steps."""
    if not settings:
        return Engine(instantiate(specialist, llm))
    try:
        common = _CommonSettings.model_validate(settings)
    except ValidationError as error:
        raise UsageError(f"{specialist.name}.{explain(error)}.") from None
    named = parameters(specialist)
    own = {key: one for key, one in settings.items() if key in named or key not in vars(common)}
    try:
        agent, critics = build_method(specialist, own, {"llm": llm})
    except UsageError as error:
        raise UsageError(f"{error} Every specialist takes: {', '.join(vars(common))}.") from None
    if common.temperature is not None:
        agent.temperature = common.temperature
    agent.description = common.description or agent.description
    return Engine(agent, RuntimeBudget(common.max_steps), critics)


@job(name="specialist")
def consult(
    specialist: str,
    brief: str,
    tools: Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
    has_called: bool = False,
) -> dict[str, Any]:
    """Returns the specialist's `report`, whether it `succeeded`, and any files it `changed`.

    Once its model has made a native call, that also has `has_called`, for its next assignment.
    """
    current = runtime()
    current.has_called = has_called
    code, before = current.resolve(specialist), current.files
    role = f"specialist.{code.name}"
    llm = current.models.pick(role) if inspect.isclass(code) else None
    engine = engine_for(code, settings or {}, llm)
    agent = engine.agent
    if agent.role == AgentModule.role:
        agent.role = role
    if tools:
        agent.tool_registry = ToolRegistry([*agent.tool_registry, *map(current.resolve, tools)])
    try:
        result = engine.run_in(current, brief)
    finally:
        if isinstance(agent, WebSurfer):
            agent.close_browser()
    failed = (hooks.read(result.state, "metadata") or {}).get("failed", False)
    report = "" if result.answer is None else as_text(result.answer)
    if result.status == "incomplete":
        report = f"{report}\n(Unfinished: {result.stop_reason}.)".strip()
    outcome = {"report": report, "succeeded": result.status == "completed" and not failed}
    more = {"changed": current.files.meant_changes(before), "has_called": current.has_called}
    return outcome | {key: value for key, value in more.items() if value}
