"""Functions that a model may call, with arguments validated by pydantic."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial, update_wrapper
from typing import Any, overload

from pydantic import ValidationError

from qitos.core.arguments import Arguments, underlying
from qitos.core.awaiting import awaited
from qitos.core.decision import Action
from qitos.core.errors import ToolError, UsageError
from qitos.core.schema import Parameters
from qitos.core.text import snake_case
from qitos.engine.active import active_runtime


def explain(error: ValidationError) -> str:
    """Pydantic's errors on one line, without the input, which may be long or secret."""
    return "; ".join(
        ": ".join(filter(None, [".".join(map(str, found["loc"])), found["msg"]]))
        for found in error.errors()
    ).replace("Value error, ", "")


def checked_timeout(seconds: float | None) -> float | None:
    if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
        raise UsageError(f"timeout must be a number of seconds above zero, not {seconds!r}.")
    return seconds


class Tool:
    """A function with a name and a description. It can still be called directly."""

    time_limit: float | None = None

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None = None,
        description: str | None = None,
        timeout: float | None = None,
    ) -> None:
        if not callable(function):
            raise UsageError(f"A tool must be a function, not {function!r:.60}.")
        # A partial has no name or docstring, unless the user has given it one.
        source = function if hasattr(function, "__name__") else underlying(function)
        update_wrapper(self, source, updated=("__dict__",) if inspect.isroutine(source) else ())
        self.function = self.__wrapped__ = function
        self.name: str = name or _name_of(source)
        self.description: str = description or _description_of(source)
        self.time_limit = checked_timeout(timeout) or self.time_limit

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "Tool":
        """Let `@tool` decorate a method."""
        bind = getattr(self.function, "__get__", None)
        if instance is None or bind is None or isinstance(self.function, partial):
            return self
        return Tool(bind(instance, owner), self.name, self.description, self.time_limit)

    @cached_property
    def _arguments(self) -> Arguments:
        return Arguments(self.function, self.name)

    @cached_property
    def parameters(self) -> Parameters:
        return Parameters(self._arguments.schema)

    @property
    def signature(self) -> str:
        """As the model is shown it, such as `add(a: int, b: int = 0)`."""
        return f"{self.name}({self.parameters})"

    @property
    def example(self) -> str:
        """A call as a model writes it in text mode, such as `add(a=1)`."""
        return f"{self.name}({self.parameters.example})"

    @property
    def definition(self) -> dict[str, Any]:
        """For a model with native tool calls."""
        parameters = self.parameters.schema
        function = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function}

    def invoke(self, action: Action) -> Any:
        try:
            positional, named = self._validated(self.parameters.bind(action))
        except (ToolError, ValidationError) as error:
            problem = explain(error) if isinstance(error, ValidationError) else error
            raise ToolError(f"{problem}. Call it as {self.signature}.") from None
        current = active_runtime()
        return awaited(self.function(*positional, **named), current.cancel if current else None)

    def _validated(self, given: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        return self._arguments.validated(given)


def _name_of(source: Any) -> str:
    if isinstance(source, Tool):
        return source.name
    return getattr(source, "__name__", None) or snake_case(type(source).__name__)


def _description_of(source: Any) -> str:
    if isinstance(source, Tool):
        return source.description
    # A callable object may be described on its `__call__`, or else on its class.
    own = None if hasattr(source, "__name__") else source.__call__.__doc__
    return inspect.cleandoc(own) if own else inspect.getdoc(source) or ""


@overload
def tool(function: Callable[..., Any], /) -> Tool: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, timeout: float | None = None
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    timeout: float | None = None,
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Make a function a tool. Its docstring tells the model what it does.

    After `timeout` seconds a call fails. By default that is the run's `tool_timeout`.
    """
    if function is None:
        return lambda function: Tool(function, name, description, timeout)
    return Tool(function, name, description, timeout)


def as_tool(function: Callable[..., Any]) -> Tool:
    return function if isinstance(function, Tool) else Tool(function)


class ToolRegistry:
    def __init__(self, tools: Iterable[Callable[..., Any]] = ()) -> None:
        self._tools: dict[str, Tool] = {}
        for function in tools:
            self.register(function)

    def register(self, function: Callable[..., Any]) -> "ToolRegistry":
        new = as_tool(function)
        if self._tools.setdefault(new.name, new).function != new.function:
            raise UsageError(f"Two tools are named {new.name!r}. Rename one: @tool(name=...).")
        return self

    def __iter__(self) -> Iterator[Tool]:
        return iter(self._tools.values())

    def __len__(self) -> int:
        return len(self._tools)

    def time_limit(self, name: str) -> float | None:
        return self._tools[name].time_limit if name in self._tools else None

    def invoke(self, action: Action) -> Any:
        called = self._tools.get(action.name)
        if action.error:
            shown = called or next(iter(self), None)
            example = f" An example of a call: {shown.example}" if shown else ""
            raise ToolError(f"{action.error.removesuffix('.')}.{example}")
        if called is None:
            known = ", ".join(self._tools) or "none"
            raise ToolError(f"There is no tool {action.name!r}. Your tools: {known}.")
        return called.invoke(action)
