"""The built-in methods by name."""

import pkgutil
from functools import cache
from importlib import import_module

from qitos import recipes
from qitos.core.agent import Agent
from qitos.core.errors import UsageError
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

METHODS: dict[str, type[Agent]] = {
    agent.name.replace("_", "-"): agent
    for recipe in pkgutil.iter_modules(recipes.__path__)
    if recipe.ispkg
    for agent in getattr(import_module(f"qitos.recipes.{recipe.name}"), "AGENTS", ())
}
"""Each recipe's package lists its own in `AGENTS`."""
DEFAULT_METHOD = "magentic-one"


def method_name(given: str) -> str:
    name = given.strip().lower().replace("_", "-")
    if name not in METHODS:
        raise UsageError(f"There is no method {given!r}. Choose from: {', '.join(METHODS)}.")
    return name


@cache
def built_in_catalog() -> Catalog:
    """What every worker can run without `--app`."""
    shared = [consult, execute, run_check, run_trial, set_up, *WORKSPACE_TOOLS]
    needed = [code for method in METHODS.values() for code in method().needs()]
    return Catalog([*shared, *needed, ToolUser, *BUILT_IN.values(), *METHODS.values()])


@cache
def method_parameters(method: str) -> frozenset[str]:
    """What `--set` can give a built-in method."""
    agent = METHODS[method]
    classes = [agent, *map(type, agent().default_critics())]
    return frozenset(name for code in classes for name in parameters(code)) - NOT_SETTABLE


def all_parameters() -> frozenset[str]:
    return frozenset(name for method in METHODS for name in method_parameters(method))
