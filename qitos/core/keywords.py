"""Warns of keywords that `init_state` would drop, such as a misspelt option of `run`."""

import dis
import inspect
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def _drops_keywords(function: Callable[..., Any]) -> bool:
    """Whether it takes `**kwargs` and its body never mentions them."""
    if not inspect.isfunction(function):
        return False
    code = function.__code__
    name = inspect.getargs(code).varkw
    # From Python 3.13, one instruction may name two variables.
    operands = (one.argval for one in dis.get_instructions(code) if one.opcode not in dis.hasconst)
    used = {part for one in operands for part in (one if isinstance(one, tuple) else [one])}
    return name is not None and not used & {name, "locals"}


def warns_of_dropped_keywords(init_state: F) -> F:
    if not _drops_keywords(init_state):
        return init_state
    signature = inspect.getfullargspec(init_state)
    named = {*signature.args, *signature.kwonlyargs}

    @wraps(init_state)
    def checking(agent: Any, /, *args: Any, **kwargs: Any) -> Any:
        if dropped := sorted(kwargs.keys() - named):
            warnings.warn(
                f"{type(agent).__name__} ignores {', '.join(dropped)}: run() has no such option "
                "and init_state() does not use it. Give limits as budget=RuntimeBudget(...), and "
                "a method's parameters to the constructor of its agent or critic.",
                stacklevel=2,
            )
        return init_state(agent, *args, **kwargs)

    return cast(F, checking)
