"""From a run's stored settings to the engine that carries them out."""

import inspect
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from qitos.cluster.local import LocalSetup
from qitos.cluster.records import RunSpec
from qitos.core.errors import UsageError
from qitos.core.prompts import check_overrides
from qitos.core.tool import Tool, as_tool
from qitos.engine.budget import RuntimeBudget
from qitos.engine.building import build_method, parameters
from qitos.engine.engine import Engine, Handover
from qitos.engine.routing import NO_MODEL, Router
from qitos.kit.mcp import McpSpecialist
from qitos.kit.specialists.team import default_team
from qitos.recipes.methods import METHODS, built_in_catalog, has_team, method_name

_tool_of_function = lru_cache(maxsize=256)(as_tool)


@dataclass(frozen=True)
class Assembly:
    engine: Engine[Any]
    models: Router
    state_options: dict[str, Any] = field(default_factory=dict)


def code_of(spec: RunSpec, local: LocalSetup) -> Any:
    return local.catalog[spec.agent] if spec.agent else METHODS[method_name(spec.method)]


def assemble(spec: RunSpec, local: LocalSetup, needs_model: bool = True) -> Assembly:
    """Everything that is wrong with the settings shows here, before any call."""
    if spec.in_python:
        raise UsageError(
            "This run's agent was an object in a Python program. To resume it, call "
            "run(..., cluster=..., run_id=...) in that program again."
        )
    check_overrides(spec.options.prompts)
    models = local.router(spec.model, spec.roles) if spec.model or spec.roles else local.models
    models = replace(models, default=models.default or local.models.default)
    if models.default is None and needs_model:
        raise UsageError(NO_MODEL)
    if spec.budget.max_cost is not None:
        models.require_prices()
    code = code_of(spec, local)
    if has_team(code) and not spec.agent and not spec.specialists:
        spec = _with_local_team(spec, local)
    accepted = parameters(code)
    given: dict[str, Any] = {"llm": models.default}
    tools = [_tool(local.catalog[name]) for name in spec.tools]
    if "tools" in accepted and tools:
        given["tools"] = tools
    if spec.specialists:
        given["specialists"] = [_specialist(name, local) for name in spec.specialists]
    if spec.verify_function or spec.verify_command:
        if "verify" not in accepted:
            raise UsageError(f"The method {spec.method} takes no verifier. Leave out --verify.")
        given["verify"] = spec.verify_command or local.catalog[str(spec.verify_function)]
    critics = [local.catalog[name] for name in spec.critics]
    agent, built = build_method(code, spec.settings, given, critics)
    if tools and "tools" not in given:
        if not spec.agent:
            raise UsageError(f"The method {spec.method} calls no tools. Leave out --tool.")
        agent.tool_registry = type(agent.tool_registry)([*agent.tool_registry, *tools])
    if "plan" in spec.review and not spec.agent and not code.makes_plan:
        raise UsageError(f"The method {spec.method} makes no plan. Leave out --review-plan.")
    engine = Engine(agent, spec.budget, built)
    if (fork := spec.fork) is None:
        return Assembly(engine, models)
    # The parent's budget of tokens, cost and time is no concern of the fork's.
    steps = RuntimeBudget(fork.parent.budget.max_steps)
    parent = assemble(fork.parent.model_copy(update={"budget": steps}), local, needs_model)
    handover = Handover(fork.step, engine, models, fork.instruction)
    return Assembly(parent.engine.handing_over(handover), parent.models)


def _tool(code: Any) -> Tool:
    """One for all samples, since its schema takes as long to build as several calls."""
    return _tool_of_function(code) if inspect.isfunction(code) else as_tool(code)


def _with_local_team(spec: RunSpec, local: LocalSetup) -> RunSpec:
    """A `Client` cannot know what this process's apps offer, so its team is made up here."""
    built_in = built_in_catalog().names()
    own = [local.catalog[name] for name in local.catalog.names() if name not in built_in]
    members, loose = default_team(own)
    settings = dict(spec.settings)
    team = settings.pop("specialists", None) or members
    return spec.model_copy(
        update={"specialists": team, "tools": spec.tools or loose, "settings": settings}
    )


def _specialist(name: str, local: LocalSetup) -> Any:
    """An app's agent, a built-in specialist or a method, with `-` and `_` alike."""
    for spelling in (name, name.replace("-", "_")):
        if f"agent {spelling}" in local.catalog.names():
            return local.catalog[f"agent {spelling}"]
    return McpSpecialist(name)  # Only the workers know it. WorkerCheck names any that does not.
