"""Building an agent and its critics from plain settings."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError

from qitos.core.agent import Agent
from qitos.core.errors import UsageError
from qitos.core.tool import explain
from qitos.engine.critic import Critic

# These take objects, so they have flags of their own instead of `--set`.
NOT_SETTABLE = {
    "llm",
    "roles",
    "tools",
    "verify",
    "tool_registry",
    "model_parser",
    "memory",
    "history",
    "name",
}


def parameters(code: Any) -> dict[str, Any]:
    """The named parameters of a class's constructor, with their annotations. An object has none."""
    return _parameters(code.__init__) if inspect.isclass(code) else {}


@cache
def _parameters(constructor: Any) -> dict[str, Any]:
    try:
        hints = get_type_hints(constructor, include_extras=True)
    except NameError:  # A name that only a type checker imports.
        hints = {}
    return {
        name: hints.get(name, Any)
        for name, parameter in list(inspect.signature(constructor).parameters.items())[1:]
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }


@cache
def _validator(code: type, name: str) -> TypeAdapter[Any]:
    return TypeAdapter(parameters(code)[name])


def _taken_by(code: type, settings: Mapping[str, Any]) -> dict[str, Any]:
    taken = {}
    for name in parameters(code):
        if name in settings and name not in NOT_SETTABLE:
            try:
                taken[name] = _validator(code, name).validate_python(settings[name])
            except ValidationError as error:
                raise UsageError(f"{name}={settings[name]!r}: {explain(error)}.") from None
    return taken


def fresh_copy(agent: Agent) -> Agent:
    """So that runs and jobs that use one agent at once share no conversation."""
    fresh = copy.copy(agent)
    fresh.memory, fresh.history = copy.deepcopy((agent.memory, agent.history))
    return fresh


def build_method(
    code: Agent | type[Agent],
    settings: Mapping[str, Any],
    given: Mapping[str, Any],
    critics: Sequence[type[Critic]] = (),
) -> tuple[Agent, list[Critic]]:
    """Hand each of `settings` to the constructors that name it: the agent's and its critics'.

    `given` holds objects for the agent's constructor, such as `llm` and `tools`. A setting such as
    `coder.max_steps` is for that member of the agent's `team`.
    """
    for_members = {key: value for key, value in settings.items() if "." in key}
    settings = {key: value for key, value in settings.items() if key not in for_members}
    known: set[str] = set()
    if inspect.isclass(code):
        known |= parameters(code).keys()
        plain = {name: value for name, value in settings.items() if name not in given}
        objects = {name: value for name, value in given.items() if name in known}
        agent: Agent = _construct(code, _taken_by(code, plain) | objects)
    else:
        agent = fresh_copy(code)
    built = [_construct(critic, _taken_by(critic, settings)) for critic in critics]
    if not critics:
        built = [_reconfigured(critic, settings) for critic in agent.default_critics()]
    for critic in built:
        known |= parameters(type(critic)).keys()
    if unknown := sorted(settings.keys() - (known - NOT_SETTABLE)):
        offered = ", ".join(sorted(known - NOT_SETTABLE)) or "none"
        raise UsageError(
            f"Unknown setting {unknown[0]!r}. Correct or remove it. "
            f"The parameters of {agent.name}: {offered}."
        )
    if for_members:
        _configure_team(agent, for_members)
    if check := getattr(agent, "check_critics", None):  # For settings that must fit each other.
        check(built)
    return agent, built


def _configure_team(agent: Any, settings: Mapping[str, Any]) -> None:
    if not hasattr(getattr(agent, "team", None), "configured"):
        raise UsageError(f"Unknown setting {min(settings)!r}: {agent.name} has no specialists.")
    agent.team = agent.team.configured(settings)


def _reconfigured(critic: Critic, settings: Mapping[str, Any]) -> Any:
    changed = _taken_by(type(critic), settings)
    kept = {
        name: getattr(critic, name) for name in parameters(type(critic)) if hasattr(critic, name)
    }
    return _construct(type(critic), kept | changed) if changed else critic


def _construct(code: type, arguments: dict[str, Any]) -> Any:
    _check_names(code, *arguments)
    return code(**arguments)


@cache  # An evaluation builds its method anew for each sample.
def _check_names(code: type, *names: str) -> None:
    try:
        inspect.signature(code).bind(**dict.fromkeys(names))
    except TypeError as error:
        raise UsageError(f"Cannot make a {code.__name__}: {error}. Give it with --set.") from None
