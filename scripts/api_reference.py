"""Writes docs/api.md from the code. `SECTIONS` declares what is public."""

import dataclasses
import inspect
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import BaseModel

import qitos

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
HEAD = """\
# API reference

<!-- Built by `make api` from scripts/api_reference.py and the docstrings. Do not edit it. -->

These names are public, at the import paths shown. Anything else is internal and may change, unless
a release documented it: `tests/released/test_surface.py` keeps those names, parameters and flags
from disappearing. Types are in the source, and flags in [Commands](commands.md).
"""
SECTIONS = {
    "Running tasks": {
        "qitos": "Client AsyncClient evaluate compare model_and_budget",
        "qitos.client": "RunHandle AsyncRunHandle RunResult RunSummary Event Cleanup",
        "qitos.engine.review": "Question",
    },
    "Agents and tools": {
        "qitos": "AgentModule StateSchema Decision Action Failure Critic CriticResult tool "
        "ToolRegistry Engine EngineResult History HistoryPolicy",
        "qitos.kit.memory": "*",
        "qitos.kit.parser": "*",
    },
    "Jobs and the runtime": {
        "qitos": "job runtime",
        "qitos.engine.runtime": "Runtime",
        "qitos.engine.jobs": "JobResult",
        "qitos.engine.workspace": "Workspace",
        "qitos.core.cancel": "CancelToken",
    },
    "Settings": {
        "qitos": "RuntimeBudget RunOptions HostSettings",
        "qitos.core.host": "SandboxSettings WebSettings McpServer",
    },
    "Models": {
        "qitos.models": "OpenAICompatibleModel",
        "qitos.core.model": "Model ModelSpec ModelRequest Reply CallControl",
        "qitos": "Image",
        "qitos.core.messages": "Text ToolCall ToolResult Reasoning parts_of message_of",
        "qitos.core.usage": "Usage",
    },
    "Methods": {
        f"qitos.recipes.{name}": "*"
        for name in ("magentic_one", "moa", "lats", "reflexion", "self_refine", "baselines")
    },
    "Built-in specialists and tools": {
        "qitos.kit.specialists": "*",
        "qitos.kit.tools": "*",
        "qitos.kit.web": "*",
        "qitos.kit.mcp": "*",
        "qitos.kit.sandbox": "open_sandbox Sandbox Environment Execution SandboxUnavailable",
        "qitos.kit.answers": "ballot",
    },
    "Errors": {
        "qitos": "QitosError ToolError",
        "qitos.core.errors": "UsageError TooLarge BudgetExceeded JobFailed ClusterError ModelError "
        "EndpointUnavailable RequestRejected ContextOverflow AuthenticationFailed OutOfCredit "
        "UnknownModel RateLimited",
        "qitos.models": "WrongAddress",
    },
    "Testing": {
        "qitos.testing": "*",
        "qitos.testing.endpoint": "Delayed Drop Raw LoggedRequest",
        "qitos.engine.journal": "MemoryJournal",
    },
}
"""Names by import path. `*` is the module's `__all__`."""
GUIDES = {
    "Running tasks": "[services](services.md) and [evaluation](evaluation.md)",
    "Agents and tools": "[writing agents](agents.md)",
    "Jobs and the runtime": "[jobs](agents.md#jobs)",
    "Settings": "[configuration](configuration.md) and [the sandbox](sandbox.md#settings)",
    "Models": "[endpoints](endpoints.md)",
    "Methods": "[each method's page](../README.md#methods)",
    "Built-in specialists and tools": "[files and the web](files-and-web.md) and [MCP](mcp.md)",
    "Testing": "[testing your agents](testing.md)",
}
MEMBERS = {
    "Runtime": "ask ask_json fan_out run record checkout review emit",
    "Workspace": "paths has read save with_files",
    "CancelToken": "check sleep cancel",
    "OpenAICompatibleModel": "list_models",
    "ScriptedModel": "requests requests_for assert_used_up",
    "Engine": "run",
    "ToolRegistry": "register",
    **dict.fromkeys(["QitosError", "RuntimeBudget", "MemoryJournal"], ""),
}
"""The public members of classes that also have internal ones."""
NOT_CONSTRUCTED = {"RunHandle", "AsyncRunHandle", "Runtime", "Workspace", "Sandbox", "Memory"}


def declared() -> dict[str, dict[str, list[str]]]:
    """`SECTIONS`, and last any name in `qitos.__all__` that it has not placed."""
    sections = {
        title: {
            module: import_module(module).__all__ if names == "*" else names.split()
            for module, names in modules.items()
        }
        for title, modules in SECTIONS.items()
    }
    placed = {name for modules in sections.values() for name in modules.get("qitos", ())}
    rest = [name for name in qitos.__all__ if name not in placed]
    return sections | ({"Other": {"qitos": rest}} if rest else {})


class _Elided:
    def __repr__(self) -> str:
        return "..."


def _parameters(code: Any, method: bool = False) -> str:
    """Without types, and with only the defaults that are short and the same in every process."""
    shown = []
    for one in list(inspect.signature(code).parameters.values())[method:]:
        plain = isinstance(one.default, str | int | float | None) or one.default in ((), [], {})
        keep = one.default is one.empty or (plain and len(repr(one.default)) < 30)
        shown.append(one.replace(annotation=one.empty, default=one.default if keep else _Elided()))
    return str(inspect.Signature(shown))


def _summary(code: Any) -> str:
    text = code.__doc__ or getattr(code, "description", "")
    if dataclasses.is_dataclass(code) and text.startswith(f"{code.__name__}("):
        return ""  # Written by `dataclass`.
    return " ".join(text.strip().split("\n\n")[0].split())


def _item(label: str, summary: str, indent: str = "") -> str:
    return f"{indent}- {label}{summary and ': '}{summary}"


def _members(cls: type) -> Iterator[str]:
    """Its own methods and properties. An override is listed with the class that declares it."""
    own = [
        name
        for name in vars(cls)
        if not name.startswith("_") and not any(hasattr(base, name) for base in cls.__bases__)
    ]
    if cls.__module__.startswith("qitos.recipes") or qitos.AgentModule in cls.__mro__[1:]:
        own = []  # The helpers of a built-in method or specialist are internal.
    for name in MEMBERS[cls.__name__].split() if cls.__name__ in MEMBERS else own:
        member = getattr(cls, name)
        if isinstance(member, property):
            yield _item(f"`{name}`", _summary(member), "  ")
        elif inspect.isroutine(member):
            method = inspect.isfunction(inspect.getattr_static(cls, name))
            is_async = inspect.iscoroutinefunction(member) or inspect.isasyncgenfunction(member)
            label = f"`{'async ' * is_async}{name}{_parameters(member, method)}`"
            yield _item(label, _summary(member), "  ")


def _entry(name: str, code: Any) -> Iterator[str]:
    label = f"**`{name}`**"
    if isinstance(code, list | tuple):
        yield _item(label, ", ".join(f"`{tool.name}`" for tool in code))
        return
    if inspect.isclass(code) and issubclass(code, Exception):
        label += f" (extends `{code.__bases__[0].__name__}`)"
    elif inspect.isclass(code) and qitos.StateSchema in code.__mro__[1:]:
        label += " (extends `StateSchema`)"
    elif name not in NOT_CONSTRUCTED:
        label += f"`{_parameters(code)}`"
    yield _item(label, _summary(code))
    if inspect.isclass(code) and not issubclass(code, BaseModel):
        yield from _members(code)


def page() -> str:
    parts = [HEAD]
    for title, modules in declared().items():
        parts.append(f"## {title}\n" + (f"\nSee {GUIDES[title]}.\n" if title in GUIDES else ""))
        for module, names in modules.items():
            found = import_module(module)
            lines = [line for name in names for line in _entry(name, getattr(found, name))]
            parts += [f"From `{module}`:\n", "\n".join(lines) + "\n"]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page())
