"""Checks for a run whose models, apps and sandbox are on other hosts."""

from typing import Any

from qitos.cluster.local import LocalSetup
from qitos.cluster.records import RunSpec
from qitos.config.arguments import for_the_host
from qitos.config.models import LIMITS
from qitos.config.settings import Settings
from qitos.core.errors import UsageError
from qitos.core.model import OPENAI_URL
from qitos.core.prompts import check_overrides
from qitos_orchestrator.assembly import assemble


def refuse_what_cannot_travel(settings: Settings, has_model: bool) -> None:
    """`has_model` is whether the run names one already."""
    given = settings.given
    if own := {*for_the_host(given), *given.keys() & {"processes", "concurrency", "mcp_servers"}}:
        raise UsageError(f"On a cluster, {min(own)} is for `qitos worker` to decide. Leave it out.")
    models = settings.models
    if has_model or models.roles:
        return
    if models.default is None and (unused := {*models.chosen, *given.keys() & {*LIMITS}}):
        raise UsageError(f"{min(unused)} cannot change the orchestrators' model. Give model= too.")
    unsaid = models.default and models.default.base_url == OPENAI_URL
    if unsaid and "base_url" not in models.chosen and not settings.path:
        raise UsageError("On a cluster, give the model's base_url too, or a config that has it.")


def check_spec(spec: RunSpec, local: LocalSetup) -> None:
    """Builds the method here, if this host has all its code."""
    check_overrides(spec.options.prompts)
    names = {spec.verify_function, *spec.critics, *spec.tools} - {None}
    if not spec.agent and names <= {*local.catalog.names()}:
        own = {key: value for key, value in spec.settings.items() if "." not in key}
        bare: dict[str, Any] = {"model": None, "roles": {}, "fork": None, "settings": own}
        assemble(spec.model_copy(update=bare), local, needs_model=False)
