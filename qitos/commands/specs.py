"""From a command's settings to the spec of a run, new or resumed."""

import inspect
import os
from typing import Any

from qitos.cluster.local import LocalSetup
from qitos.cluster.records import RunSpec
from qitos.commands.config import Config
from qitos.commands.config_file import refuse_unknown, spelled
from qitos.commands.flags import Flags
from qitos.commands.model_config import ROLES, validated
from qitos.commands.progress import say
from qitos.commands.run_options import is_option, layered
from qitos.core.agent import is_agent
from qitos.core.errors import UsageError
from qitos.core.host import HostSettings
from qitos.core.model import OPENAI_URL, ModelSpec
from qitos.core.options import RunOptions
from qitos.engine.building import parameters
from qitos.engine.catalog import Catalog, load
from qitos.engine.critic import Critic
from qitos.hosting.settings import ProcessSettings
from qitos.kit.judging import require_program
from qitos.kit.mcp.settings import require_usable
from qitos.kit.sandbox import Sandbox, SandboxUnavailable, open_sandbox
from qitos.kit.specialists.team import default_team
from qitos.recipes.methods import DEFAULT_METHOD, method_name, method_parameters


def _named(target: str, flag: str, fits: Any, local: LocalSetup) -> str:
    code = load(target)
    if ":" not in target or not fits(code):
        raise UsageError(f"{target!r} is not what {flag} takes. Write module:name.")
    return local.catalog.add(code)


def _is_critic(code: Any) -> bool:
    return inspect.isclass(code) and issubclass(code, Critic)


def new_spec(config: Config, process: ProcessSettings, local: LocalSetup, task: str) -> RunSpec:
    choices = config.choices
    agent = _named(choices.agent, "--agent", is_agent, local) if choices.agent else None
    method = local.catalog[agent].name if agent else method_name(choices.method or DEFAULT_METHOD)
    tools = [_named(target, "--tool", callable, local) for target in choices.tools]
    critics = [_named(target, "--critic", _is_critic, local) for target in choices.critics]
    specialists: list[str] = []
    if agent:
        code = local.catalog[agent]
        accepted = frozenset(parameters(code) if isinstance(code, type) else ())
    else:
        accepted = method_parameters(method)
    if "specialists" not in accepted:
        if any(text.startswith("specialists=") for text in config.flags.get("set", [])):
            raise UsageError(f"The method {method} has no specialists.")
    elif choices.specialists or not agent:  # Otherwise the user's agent brings its own team.
        specialists, loose_tools = _team(config, local)
        if not agent:
            tools = list(dict.fromkeys(tools + loose_tools))
        if not config.address:
            _check_host(local.host, specialists)
    own = [local.catalog[name] for name in filter(None, [agent, *critics])]
    options, from_file, assigned = _split(config, RunOptions(), own)
    if not own:  # One file may serve several methods.
        taken = {*accepted, *map(spelled, specialists)}
        from_file = {key: one for key, one in from_file.items() if key.partition(".")[0] in taken}
    _check_models(config, process)
    function = config.verify_function
    if choices.verify and not function and not config.address:
        sandbox = require_sandbox(local.host, "The verifier") if not options.image else None
        if sandbox and not options.setup:  # Otherwise the environment is yet to be made.
            require_program(sandbox, choices.verify)
    return RunSpec(
        task=task,
        method=method,
        agent=agent,
        critics=critics,
        specialists=specialists,
        tools=tools,
        verify_command=None if function else choices.verify,
        verify_function=function and _named(function, "--verify", callable, local),
        settings=from_file | assigned,
        options=options,
        model=process.model,
        roles=process.roles,
        budget=config.budget(),
    )


def _split(
    config: Config, base: RunOptions, own: list[Any]
) -> tuple[RunOptions, dict[str, Any], dict[str, Any]]:
    """The run's options, and the method's parameters from the file and from `--set`.

    A key that a class of the user's `own` takes is its parameter, even if an option has that name.
    """
    theirs = {name for code in own if isinstance(code, type) for name in parameters(code)}
    ours, rest = [], []
    for given in (config.file_parameters, config.set_parameters):
        ours.append({key: given[key] for key in given if is_option(key) and key not in theirs})
        rest.append({key: given[key] for key in given if key not in ours[-1]})
    return layered(base, *ours, config.flags), rest[0], rest[1]


def _check_models(config: Config, process: ProcessSettings) -> None:
    named = config.models.named
    if named and not process.model and not process.roles:
        raise UsageError(
            f"The config has several models. Choose with --model or `model:`: {', '.join(named)}."
        )
    try:
        refuse_unknown([] if process.apps else process.roles, ROLES, "roles")
    except UsageError as error:  # The file may also serve a run of the user's own code.
        say(f"warning: {error}")


def _check_host(host: HostSettings, specialists: list[str]) -> None:
    """The workers will be this host's own, so what they would lack shows before any call."""
    for name, server in host.mcp_servers.items():
        if name in specialists:
            require_usable(name, server)
    if host.web.browser and "web_surfer" in specialists:
        from qitos.kit.web.browser.settings import find_chromium  # Slow to import.

        find_chromium(host.web)


def _team(config: Config, local: LocalSetup) -> tuple[list[str], list[str]]:
    """The specialists, built in or of apps and MCP servers, and the apps' tools that none holds."""
    chosen, offered = config.choices.specialists, Catalog(config.choices.apps)
    agents = [code for code in offered.values() if is_agent(code)]
    if clash := local.host.mcp_servers.keys() & {code.name for code in agents}:
        raise UsageError(f"An agent and an MCP server are both named {min(clash)!r}. Rename one.")
    members, tools = default_team(offered.values())
    known = [code.name for code in local.catalog.values() if is_agent(code)]
    chosen = [name if name in known else name.replace("-", "_") for name in chosen]
    if not config.address:  # A cluster's workers may have MCP servers that this host lacks.
        refuse_unknown(chosen, known, "specialists")
    everyone = [*members, *local.host.mcp_servers]
    return list(dict.fromkeys(chosen or everyone)), tools


def overridden(spec: RunSpec, flags: Flags, whole: Config, local: LocalSetup) -> RunSpec:
    """A stored spec under the flags of `resume`. `whole` also knows the run's config file."""
    config = Config(flags, environment={})
    choice = dict(config.model_choice)
    model = config.models.default if "config" in flags else None
    if choice.get("model") in whole.models.named:
        model = whole.models.named[choice.pop("model")]
    if base := model or spec.model or whole.models.default:
        model = config.limited(
            validated(ModelSpec, base.model_dump() | choice, "the model's settings")
        )
    roles = config.models.roles or spec.roles
    moved = spec.model.base_url if spec.model and "base_url" in choice else None

    def following(one: ModelSpec) -> ModelSpec:
        url = model.base_url if model and one.base_url == moved else one.base_url
        return config.limited(one.model_copy(update={"base_url": url}))

    own = [local.catalog[name] for name in filter(None, [spec.agent, *spec.critics])]
    options, _, assigned = _split(config, spec.options, own)
    return spec.model_copy(
        update={
            "options": options,
            "model": model,
            "roles": {role: list(map(following, specs)) for role, specs in roles.items()},
            "budget": config.budget(spec.budget),
            "settings": spec.settings | assigned,
        }
    )


def require_key(spec: RunSpec, local: LocalSetup) -> None:
    model = spec.model
    if model and model.base_url == OPENAI_URL and not local.keyring.pairing_for(model).api_key:
        raise UsageError(
            "OpenAI needs a key. Set OPENAI_API_KEY, or give another endpoint with --base-url."
        )


def require_sandbox(host: HostSettings, user: str) -> Sandbox:
    try:
        return open_sandbox(host.sandbox)
    except SandboxUnavailable as error:
        raise UsageError(f"{user} cannot run. {error}") from None


def origin_of(config: Config, process: ProcessSettings) -> dict[str, Any]:
    """What `resume` needs of this host to set itself up again. It holds no secret."""
    flags: Flags = {
        name: config.flags[name] for name in ("sandbox", "allow_host") if name in config.flags
    }
    flags["set"] = [
        one for one in config.flags.get("set", []) if one.startswith(("sandbox.", "web."))
    ]
    if python := config.flags.get("python"):
        flags["python"] = os.path.abspath(python) if os.sep in python else python
    if config.path:
        flags["config"] = os.path.abspath(os.path.expanduser(config.path))
    flags["apps"] = [_absolute(app) for app in process.apps]
    flags["base_url"] = config.models.url
    address = config.address
    return {"flags": flags, "folder": process.folder, "cluster": address and str(address)}


def _absolute(app: str) -> str:
    name, colon, attribute = app.partition(":")
    return (os.path.abspath(name) if name.endswith(".py") else name) + colon + attribute
