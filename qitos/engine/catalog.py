"""The code that jobs may name. It comes from `--app`, never from the queue."""

import importlib
import inspect
import os
import sys
from collections.abc import Iterable
from functools import partial
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any, TypeGuard

from qitos.core.errors import JobRefused, QitosError, UsageError
from qitos.core.model import Model
from qitos.core.named import NamedAgent, is_agent
from qitos.core.tool import Tool
from qitos.engine.critic import Critic
from qitos.engine.jobs import JobKind
from qitos.engine.versions import declared_version, is_users, version_of

_NAMESAKE = ", number "
_RENAME = "Give each a name of its own, as in @job(name=...) or @tool(name=...)."


def module_of(code: Any) -> str:
    """The name to give `--app`."""
    variable = variable_of(code) if isinstance(code, Model) else None
    return variable.partition(":")[0] if variable else _app_name(code.__module__)


def _app_name(name: str) -> str:
    """A script that runs as `__main__` goes by its file's name."""
    if name != "__main__":
        return name
    main = sys.modules[name]
    return main.__spec__.name if main.__spec__ else Path(getattr(main, "__file__", name)).stem


def is_model(code: Any) -> TypeGuard[Model | type[Model]]:
    return isinstance(code, Model) or (inspect.isclass(code) and issubclass(code, Model))


def variable_of(model: Model | NamedAgent, in_script: bool = True) -> str | None:
    """As `module:name`, if the top level of a module holds it."""
    # A module is listed once it has run, so one that defines a name precedes any that imports it.
    modules = [name for name in list(sys.modules) if name != "__main__"] + ["__main__"] * in_script
    for module in modules:
        for name, value in list(getattr(sys.modules.get(module), "__dict__", {}).items()):
            if value is model:
                return f"{_app_name(module)}:{name}"
    return None


def reference(code: Any) -> str:
    """The name by which every process knows a job kind, tool, agent, critic, model or function."""
    if isinstance(code, Model) and (variable := variable_of(code)):
        return variable
    if is_agent(code):
        return f"agent {code.name}"
    if isinstance(code, JobKind) and code.name:
        return code.name
    name = code.name if isinstance(code, Tool) else getattr(code, "__name__", type(code).__name__)
    if isinstance(code, Tool) and isinstance(code.function, partial):
        name += " (partial)"  # Or a worker would take the app's unbound function for it.
    return f"{module_of(code)}:{name}"


def load(target: str) -> Any:
    """Import `module`, `path/to/module.py`, or an attribute of either, after a colon."""
    name, _, attribute = target.partition(":")
    folder, file = os.getcwd(), name if name.endswith(".py") else None
    if file:
        if not os.path.isfile(file):
            raise UsageError(f"There is no file {file!r}. Check the path.")
        folder, name = str(Path(file).resolve().parent), Path(file).stem
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        module = importlib.import_module(name)
    except QitosError:
        raise
    except Exception as error:
        raise UsageError(
            f"Cannot import {name!r}: {type(error).__name__}: {error}. Give a module or a .py "
            "file that imports from this folder."
        ) from error
    found = getattr(module, "__file__", None) or "Python itself"
    if file and Path(found).resolve() != Path(file).resolve():
        raise UsageError(
            f"{file} would be the module {name!r}, which already comes from {found}. "
            f"Rename the file, or name it with its folder, as in {Path(folder).name}.{name}."
        )
    if attribute and not hasattr(module, attribute):
        raise UsageError(f"The module {name!r} has no {attribute!r}.")
    return getattr(module, attribute) if attribute else module


def offered_by(module: ModuleType) -> list[Any]:
    """An app's job kinds, tools, agents and models, and the functions and critics it defines."""
    public = [code for name, code in vars(module).items() if not name.startswith("_")]
    own = [
        code
        for code in public
        if (inspect.isfunction(code) or inspect.isclass(code))
        and code.__module__ == module.__name__
    ]
    return [
        *(code for code in vars(module).values() if isinstance(code, JobKind)),
        *(
            code
            for code in own
            if not inspect.isclass(code) or issubclass(code, NamedAgent | Critic | Model)
        ),
        *(code for code in public if isinstance(code, Tool | NamedAgent | Model)),
    ]


def _parts(code: Any) -> list[Any]:
    """What decides a function's behaviour: a factory's products share only their bytecode."""
    function = getattr(code, "function", code)
    if inspect.ismethod(function):
        return [function.__func__, function.__self__]
    if not inspect.isfunction(function):
        return [function]
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    try:
        captured = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # It captures a variable that has no value yet.
        return [function]
    return [function.__code__, *defaults, *captured]


def _clash(known: Any, code: Any) -> bool:
    """Whether two job kinds or tools of one name would do different things."""
    if known is code or not isinstance(code, JobKind | Tool):
        return False
    return list(map(id, _parts(known))) != list(map(id, _parts(code)))


class Catalog:
    def __init__(self, apps: Iterable[Any] = (), parent: "Catalog | None" = None) -> None:
        self._code: dict[str, Any] = dict(parent._code) if parent else {}
        self._own: dict[str, Any] = {}
        """What was added here. It may replace the parent's code, but must not clash with itself."""
        self.versions: dict[str, str] = dict(parent.versions) if parent else {}
        """Of the user's modules that its code comes from."""
        self._declared: dict[str, str] = parent._declared if parent else {}
        for app in apps:
            found = load(app) if isinstance(app, str) else app
            if isinstance(found, ModuleType):
                self._note_version(found.__name__)
            for code in offered_by(found) if isinstance(found, ModuleType) else [found]:
                self.add(code)

    def add(self, code: Any) -> str:
        """Offer `code` to every run. Other processes know it only by name, so that is unique."""
        name = reference(code)
        if _clash(self._own.setdefault(name, code), code):
            raise UsageError(f"Two different jobs or tools are named {name!r}. {_RENAME}")
        self._note_version(getattr(code, "__module__", None))
        self._code[name] = code
        return name

    def _note_version(self, module: str | None) -> None:
        found = sys.modules.get(module) if module and is_users(module) else None
        if not (module and found):
            return
        if declared := declared_version(found):  # It speaks for the modules that declare none.
            self._declared = self.versions = self._declared | {_app_name(module): declared}
        elif not self._declared and (version := version_of(found)):
            self.versions = self.versions | {_app_name(module): version}  # Other threads read it.

    def share(self, code: Any) -> str:
        """Add what a run uses. A name that is taken gets a number, valid only in this process."""
        name, numbers = reference(code), count(2)
        while _clash(self._own.setdefault(name, code), code):
            name = f"{reference(code)}{_NAMESAKE}{next(numbers)}"
        if name not in self._code:
            # An agent of a built-in class has its prompts in the module that made it.
            made = variable_of(code) if isinstance(code, NamedAgent) else None
            self._note_version(made and made.partition(":")[0])
            self._note_version(getattr(code, "__module__", None))
        self._code[name] = code
        return name

    def __getitem__(self, name: str) -> Any:
        if name not in self._code:
            first, numbered, _ = name.partition(_NAMESAKE)
            if numbered:
                raise JobRefused(f"Two different jobs or tools are named {first!r}. {_RENAME}")
            raise JobRefused(
                f"{name!r} is not registered in this process. Start it with --app and the "
                "module that defines it."
            )
        return self._code[name]

    def __contains__(self, name: str) -> bool:
        return name in self._code

    @property
    def has_own_code(self) -> bool:
        """Whether it adds anything to its parent."""
        return bool(self._own or self.versions)

    def names(self) -> list[str]:
        return list(self._code)

    def values(self) -> list[Any]:
        return list(self._code.values())
