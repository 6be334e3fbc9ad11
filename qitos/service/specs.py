"""From `Settings` to the spec of a run, new or resumed."""

import inspect
import logging
from collections.abc import Collection
from typing import Any

from qitos.cluster.local import LocalSetup
from qitos.cluster.records import RunSpec
from qitos.config.arguments import Arguments
from qitos.config.file import refuse_unknown, spelled, validated
from qitos.config.models import moved
from qitos.config.process import ProcessSettings
from qitos.config.reading import read_settings
from qitos.config.settings import Settings
from qitos.core import telemetry
from qitos.core.errors import UsageError
from qitos.core.host import HostSettings
from qitos.core.model import ModelSpec
from qitos.core.named import is_agent
from qitos.core.particulars import CHECKS
from qitos.engine.building import parameters
from qitos.engine.catalog import Catalog, load, reference
from qitos.engine.critic import Critic
from qitos.kit.judging import require_program
from qitos.kit.mcp.settings import require_usable
from qitos.kit.sandbox import Sandbox, SandboxUnavailable, open_sandbox
from qitos.kit.specialists.team import default_team
from qitos.models import Credentials, providers
from qitos.recipes.methods import DEFAULT_METHOD, known_roles, method_name, method_parameters

log = logging.getLogger("qitos")
_FIXED = {"method", "agent", "critics", "specialists", "tools", "verify"}


def _named(target: str, flag: str, fits: Any, local: LocalSetup) -> str:
    code = load(target)
    if ":" not in target or not fits(code):
        raise UsageError(f"{target!r} is not what {flag} takes. Write module:name.")
    return local.catalog.add(code)


def _is_critic(code: Any) -> bool:
    return inspect.isclass(code) and issubclass(code, Critic)


def new_spec(
    settings: Settings, process: ProcessSettings, local: LocalSetup, task: str, remote: bool = False
) -> RunSpec:
    """With `remote`, only the orchestrators know which agents and specialists there are."""
    method, agent, accepted = _method(settings, local, remote)
    tools = [_named(target, "--tool", callable, local) for target in settings.tools]
    critics = [_named(target, "--critic", _is_critic, local) for target in settings.critics]
    specialists: list[str] = []
    from_file, assigned = settings.parameters, settings.assigned
    if "specialists" not in accepted:
        if "specialists" in settings.given:
            raise UsageError(f"The method {method} has no specialists.")
    elif remote and not agent:
        assigned = assigned | (
            {"specialists": settings.specialists} if settings.specialists else {}
        )
    elif settings.specialists or not agent:  # Otherwise the user's agent brings its own team.
        specialists, loose_tools = _team(settings, local)
        if not agent:
            tools = list(dict.fromkeys(tools + loose_tools))
        if not settings.redis:
            _check_host(local.host, specialists)
    if not agent and not critics:  # One file may serve several methods.
        taken = {*accepted, *map(spelled, specialists)}
        if remote and "specialists" in accepted:
            taken |= {key.partition(".")[0] for key in from_file if "." in key}
        from_file = {key: one for key, one in from_file.items() if key.partition(".")[0] in taken}
    _check_models(settings, process)
    function = settings.verify_function
    if settings.verify and not function and not settings.redis and not settings.image:
        sandbox = require_sandbox(local.host, "The verifier")
        if not settings.setup:  # Otherwise the environment is yet to be made.
            require_program(sandbox, settings.verify)
    return RunSpec(
        task=task,
        method=method,
        agent=agent,
        critics=critics,
        specialists=specialists,
        tools=tools,
        verify_command=None if function else settings.verify,
        verify_function=function and _named(function, "--verify", callable, local),
        settings=from_file | assigned,
        options=settings.options(),
        model=process.model,
        roles=process.roles,
        budget=settings.budget(),
        review=settings.review,
        store=local.store.prepare() if local.store else None,
        caller=telemetry.caller(),
        **settings.particulars(),
    )


def _method(
    settings: Settings, local: LocalSetup, remote: bool
) -> tuple[str, str | None, Collection[str]]:
    """The method's name, the catalog's name for a user's agent, and the parameters it takes."""
    if not (given := settings.agent):
        method = method_name(settings.method or DEFAULT_METHOD)
        return method, None, method_parameters(method)
    name = given.removeprefix("agent ")
    agent = f"agent {name}"
    if remote and not settings.agent_target:
        return name, agent, ["specialists"]
    if agent not in local.catalog.names():
        agent = _named(name, "--agent", is_agent, local)
    code = local.catalog[agent]
    return code.name, agent, parameters(code)


def _check_models(settings: Settings, process: ProcessSettings) -> None:
    named = settings.models.named
    if named and not process.model and not process.roles:
        raise UsageError(
            f"The config has several models. Choose with --model or `model:`: {', '.join(named)}."
        )
    try:
        refuse_unknown([] if process.apps else process.roles, known_roles(), "roles")
    except UsageError as error:  # The file may also serve a run of the user's own code.
        log.warning("warning: %s", error)


def _check_host(host: HostSettings, specialists: list[str]) -> None:
    """The workers will be this host's own, so what they would lack shows before any call."""
    for name, server in host.mcp_servers.items():
        if name in specialists:
            require_usable(name, server)
    if host.web.browser and "web_surfer" in specialists:
        from qitos.kit.web.browser.settings import find_chromium  # Slow to import.

        find_chromium(host.web)


def _team(settings: Settings, local: LocalSetup) -> tuple[list[str], list[str]]:
    """The specialists, built in or of apps and MCP servers, and the apps' tools that none holds."""
    chosen, offered = settings.specialists, Catalog(settings.apps)
    agents = [code for code in offered.values() if is_agent(code)]
    if clash := local.host.mcp_servers.keys() & {code.name for code in agents}:
        raise UsageError(f"An agent and an MCP server are both named {min(clash)!r}. Rename one.")
    members, tools = default_team(offered.values())
    known = [code.name for code in local.catalog.values() if is_agent(code)]
    chosen = [name if name in known else name.replace("-", "_") for name in chosen]
    if not settings.redis:  # A cluster's workers may have MCP servers that this host lacks.
        refuse_unknown(chosen, known, "specialists")
    everyone = [*members, *local.host.mcp_servers]
    return list(dict.fromkeys(chosen or everyone)), tools


def _repeated(spec: RunSpec, given: Settings) -> set[str]:
    """People add --continue to the command that they had, whose flags then change nothing."""
    target = given.agent_target
    same = {
        "method": given.method and spelled(given.method) == spelled(spec.method),
        "agent": (reference(load(target)) if target else f"agent {given.agent}") == spec.agent,
        "verify": given.verify in (spec.verify_command, spec.verify_function),
        "tools": given.tools and {reference(load(one)) for one in given.tools} <= {*spec.tools},
    }
    return {name for name in same if same[name]}


def overridden(
    spec: RunSpec, arguments: Arguments, whole: Settings, local: LocalSetup, has_begun: bool = True
) -> RunSpec:
    """A stored spec under the arguments of a resume, fork or follow-up, which alone may change it.

    `whole` also knows the environment and the run's config file.
    """
    fixed = (_FIXED & whole.given.keys()) - _repeated(spec, whole)
    if has_begun:  # The schema is a part of the task that the finished calls had.
        fixed |= {"output"} & arguments.keys()
    if fixed:
        raise UsageError(f"A run keeps its {min(fixed)}. To change that, start a new run.")
    theirs = None
    if names := {spec.agent, *spec.critics} - {None}:
        own = [local.catalog[name] for name in local.catalog.names() if name in names]
        theirs = {*spec.settings, *(key for one in own for key in parameters(one))}
    # Of the environment, only this counts: where a config's Claude is, and its key with it.
    where = providers.ANTHROPIC.url_variable
    environment = {where: whole.models.environment.get(where, "")}
    given = read_settings(arguments, environment=environment, theirs=theirs)
    chosen = dict(given.models.chosen)
    model = given.models.default if given.path else None
    if chosen.get("model") in whole.models.named:
        model = whole.models.named[chosen.pop("model")]
    if base := model or spec.model or whole.models.default:
        if "model" in chosen and base.code == base.model:  # The user's object was the model.
            chosen.setdefault("code", None)
        model = given.limited(
            validated(ModelSpec, moved(base, chosen, whole.models), "the model's settings")
        )
        if "base_url" not in chosen and model.base_url != base.base_url:
            log.info("%s is called at %s. --base-url names another.", model.model, model.base_url)
    roles = given.models.roles or spec.roles
    # Not a file's, or naming the same config again would undo the run's own tenant.
    explicit = {
        key: given.given[key] for key in (CHECKS.keys() & given.given) - given.assigned.keys()
    }
    left = spec.model if "base_url" in chosen else None

    def following(one: ModelSpec) -> ModelSpec:
        if model and left and one.base_url == left.base_url:
            api = model.api if one.api == left.api else one.api
            one = one.model_copy(update={"base_url": model.base_url, "api": api})
        return given.limited(one)

    return spec.model_copy(
        update={
            "options": given.options(spec.options),
            "model": model,
            "roles": {role: list(map(following, specs)) for role, specs in roles.items()},
            "budget": given.budget(spec.budget),
            "review": list(dict.fromkeys([*spec.review, *given.review])),
            "settings": spec.settings | given.assigned,
            **read_settings(explicit, environment={}).particulars(spec),
            **({"output": spec.output} if has_begun else {}),
        }
    )


def require_key(model: ModelSpec | None, local: LocalSetup) -> None:
    if model and model.code in (None, model.model) and local.own_code(model):
        return  # It is no endpoint of ours.
    if model:
        key = local.keyring.key_for(model)
        providers.require_key(model, Credentials(key.api_key, key.headers).as_headers())


def require_sandbox(host: HostSettings, user: str) -> Sandbox:
    try:
        return open_sandbox(host.sandbox)
    except SandboxUnavailable as error:
        raise UsageError(f"{user} cannot run. {error}") from None
