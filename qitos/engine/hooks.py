"""Accepts every documented form of an agent's hooks and of its state."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from qitos.core.errors import UsageError

# Each hook's usual parameters. One with an unknown name is filled by its position here.
_FORMS = {
    "build_system_prompt": ("state", "task"),
    "prepare": ("state", "observation"),
    "decide": ("state", "observation"),
    "reduce": ("state", "observation", "decision", "action_results"),
}


@cache
def _wanted(function: Callable[..., Any], hook: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Which values `function` takes by position, and which by keyword only."""
    form = _FORMS[hook]
    parameters = list(inspect.signature(function).parameters.values())[1:]
    by_keyword = tuple(p.name for p in parameters if p.kind is p.KEYWORD_ONLY and p.name in form)
    ordered = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    while ordered and ordered[-1].default is not inspect.Parameter.empty:
        if ordered[-1].name in form:
            break
        ordered.pop()
    names = [parameter.name.lstrip("_") for parameter in ordered]
    unclaimed = [name for name in form if name not in names]
    if len(names) > len(form):
        raise UsageError(f"{function.__qualname__} can take only {', '.join(form)}.")
    return tuple(name if name in form else unclaimed.pop(0) for name in names), by_keyword


def call_hook(agent: object, hook: str, **values: Any) -> Any:
    by_position, by_keyword = _wanted(getattr(type(agent), hook), hook)
    return getattr(agent, hook)(
        *(values[name] for name in by_position), **{name: values[name] for name in by_keyword}
    )


def merge(state: Any, updates: Mapping[str, Any] | None) -> None:
    if isinstance(state, dict):
        state.update(updates or {})
    else:
        for name, value in (updates or {}).items():
            setattr(state, name, value)


def reduced(state: Any, returned: Any) -> Any:
    """The state after `reduce`, which returns a state, a dict of updates, or nothing."""
    if returned is None or isinstance(returned, Mapping):
        merge(state, returned)
        return state
    return returned


def read(state: Any, name: str) -> Any:
    return state.get(name) if isinstance(state, dict) else getattr(state, name, None)


def mirror(state: Any, **fields: Any) -> None:
    """Show the engine's bookkeeping in a state that has fields for it."""
    present = state.__contains__ if isinstance(state, dict) else lambda name: hasattr(state, name)
    merge(state, {name: value for name, value in fields.items() if present(name)})
