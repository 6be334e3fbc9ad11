"""The methods by name: those in this folder, and those that installed packages add."""

import inspect
import logging
import pkgutil
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module, metadata

from qitos import recipes
from qitos.core.agent import Agent, AgentModule
from qitos.core.errors import UsageError
from qitos.engine.answering import OUTPUT_ROLE
from qitos.engine.building import NOT_SETTABLE, parameters
from qitos.engine.catalog import Catalog
from qitos.kit.acting import run_trial
from qitos.kit.environment import set_up
from qitos.kit.judging import run_check
from qitos.kit.specialists import ToolUser
from qitos.kit.specialists.consult import consult
from qitos.kit.specialists.team import BUILT_IN
from qitos.kit.tools import WORKSPACE_TOOLS
from qitos.kit.tools.code import execute

DEFAULT_METHOD = "magentic-one"
ENTRY_POINTS = "qitos.methods"
_SPECIALISTS: list[type[Agent]] = [*BUILT_IN.values(), ToolUser]


def _spelled(name: str) -> str:
    return name.strip().lower().replace("_", "-")


def _load(entry: metadata.EntryPoint) -> type[Agent]:
    method = entry.load()
    if not (inspect.isclass(method) and issubclass(method, AgentModule)):
        raise TypeError(f"{entry.value} is not a subclass of AgentModule")
    if _spelled(method.name) != _spelled(entry.name):
        raise ValueError(f"its class is named {method.name!r}, and the two names must match")
    # Every worker makes one with no arguments, so find out now whether that works.
    method().needs()
    return method


@cache
def _discover() -> tuple[dict[str, type[Agent]], dict[str, str]]:
    """The usable methods, and what is wrong with the others. A bad package breaks only its own."""
    methods: dict[str, type[Agent]] = {
        _spelled(method.name): method
        for recipe in pkgutil.iter_modules(recipes.__path__)
        if recipe.ispkg
        for method in getattr(import_module(f"qitos.recipes.{recipe.name}"), "AGENTS", ())
    }
    owners = {name: ["qitos"] for name in [*methods, *(_spelled(one.name) for one in _SPECIALISTS)]}
    entries = sorted(metadata.entry_points(group=ENTRY_POINTS), key=lambda entry: entry.name)
    packages = [entry.dist.name if entry.dist else entry.module for entry in entries]
    for entry, package in zip(entries, packages, strict=True):
        owners.setdefault(_spelled(entry.name), []).append(package)
    problems = {}
    for entry, package in zip(entries, packages, strict=True):
        name = _spelled(entry.name)
        try:
            if len(owners[name]) > 1:
                raise ValueError(f"{' and '.join(sorted(owners[name]))} use the same name")
            methods[name] = _load(entry)
        except Exception as error:  # Importing a package can raise anything.
            problems[name] = (
                f"The method {name!r} of the package {package} cannot be used: "
                f"{type(error).__name__}: {error}. Fix or uninstall the package."
            )
            logging.getLogger("qitos").warning(problems[name])
    return methods, problems


class _Methods(Mapping[str, type[Agent]]):
    """Filled on first use, so that a method's own module can import this one."""

    def __getitem__(self, name: str) -> type[Agent]:
        return _discover()[0][name]

    def __iter__(self) -> Iterator[str]:
        return iter(_discover()[0])

    def __len__(self) -> int:
        return len(_discover()[0])


METHODS = _Methods()


def method_name(given: str) -> str:
    """The key in `METHODS` for a name as a user typed it."""
    if (name := _spelled(given)) in METHODS:
        return name
    unknown = f"There is no method {given!r}. Choose from: {', '.join(METHODS)}."
    raise UsageError(_discover()[1].get(name, unknown))


def has_team(code: Agent | type[Agent]) -> bool:
    """Whether a run can choose its specialists, which its constructor declares by taking them."""
    return "specialists" in parameters(code)


@cache
def known_roles() -> tuple[str, ...]:
    """The roles of every method and specialist, and their prefixes: `moa` and `moa.propose`."""
    roles = [role for method in METHODS.values() for role in method.role_names]
    roles += [f"specialist.{one.name}" for one in _SPECIALISTS]
    roles.append("eval.judge")  # An evaluation's scorer, whichever method it scores.
    roles.append(OUTPUT_ROLE)
    prefixes = (role.rsplit(".", n)[0] for role in roles for n in range(role.count(".") + 1))
    return tuple(sorted(set(prefixes)))


@cache
def built_in_catalog() -> Catalog:
    """What every worker can run without `--app`."""
    shared = [consult, execute, run_check, run_trial, set_up, *WORKSPACE_TOOLS]
    needed = [code for method in METHODS.values() for code in method().needs()]
    return Catalog([*shared, *needed, *_SPECIALISTS, *METHODS.values()])


@cache
def method_parameters(method: str) -> frozenset[str]:
    """What `--set` can give a method."""
    agent = METHODS[method]
    classes = [agent, *map(type, agent().default_critics())]
    return frozenset(name for code in classes for name in parameters(code)) - NOT_SETTABLE


def all_parameters() -> frozenset[str]:
    return frozenset(name for method in METHODS for name in method_parameters(method))
