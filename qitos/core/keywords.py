"""Which keywords of `run` are for `init_state`, and a warning of those that it would drop."""

import dis
import inspect
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from qitos.core.errors import UsageError
from qitos.core.particulars import CHECKS, Particulars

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
    named = {*signature.args, *signature.kwonlyargs, *CHECKS}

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


def particulars_in(keywords: dict[str, Any], agent: object) -> Particulars:
    """qitos 0.1 gave all keywords to `init_state`. One that it names stays the agent's alone."""
    given = {name: keywords[name] for name in CHECKS if keywords.get(name) is not None}
    own = (vars(one).get("init_state") for one in type(agent).__mro__) if given else ()
    hooks = [one for one in map(inspect.unwrap, filter(None, own)) if inspect.isfunction(one)]
    named = {name for one in hooks for name in inspect.signature(one).parameters}
    named |= {name for one in hooks for name in given if name in one.__code__.co_consts}
    passes_on = any(
        inspect.getargs(one.__code__).varkw and not _drops_keywords(one) for one in hooks
    )
    ours = {}
    for name in given.keys() - named:
        try:
            ours[name] = CHECKS[name](given[name])
        except UsageError as error:
            if not passes_on and not isinstance(given[name], str | list | tuple):
                raise
            if not passes_on:  # qitos 0.1 ignored it.
                warnings.warn(f"run() ignores {name}. {error}", stacklevel=4)
    return Particulars(**ours)


def first_state(init_state: Callable[..., Any], task: str, keywords: dict[str, Any]) -> Any:
    """The run's particulars are offered too, since it may pass them on to a state that has them."""
    try:
        return init_state(task, **keywords)
    except TypeError as error:
        refused = {name for name in CHECKS if f"unexpected keyword argument {name!r}" in str(error)}
        if not refused & keywords.keys():
            raise
    return first_state(
        init_state, task, {n: one for n, one in keywords.items() if n not in refused}
    )
