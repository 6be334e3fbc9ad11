"""Builds `Settings` in layers. Arguments beat the environment, which beats the file."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from qitos.cluster.address import Address
from qitos.cluster.keyring import EndpointKey
from qitos.cluster.own_models import portable_spec
from qitos.config.arguments import (
    ADDING,
    INTERNAL,
    SHORT_NAMES,
    Arguments,
    assignments,
    over,
    plain,
)
from qitos.config.file import (
    dotted,
    read_config,
    read_schema,
    read_yaml,
    refuse_unknown,
    section,
    spelled,
    validated,
)
from qitos.config.models import LIMITS, Models, endpoint_at, read_models
from qitos.config.settings import BUDGETS, KEYS, Settings
from qitos.core.errors import UsageError
from qitos.core.host import SERVER_NAME, McpServer
from qitos.core.model import LLM
from qitos.core.options import Sizes
from qitos.core.particulars import CHECKS
from qitos.engine.budget import RuntimeBudget
from qitos.engine.building import parameters
from qitos.engine.catalog import Catalog, load
from qitos.engine.routing import NO_MODEL
from qitos.kit.specialists.team import BUILT_IN
from qitos.recipes.methods import all_parameters, built_in_catalog, method_name, method_parameters

_ENVIRONMENT = {
    "model": "QITOS_MODEL",
    "base_url": "OPENAI_BASE_URL",
    "redis": "QITOS_REDIS_URL",
    "prefix": "QITOS_PREFIX",
    "store": "QITOS_STORE",
    "config": "QITOS_CONFIG",
    "apps": "QITOS_APPS",
}
GROUPS = ("sandbox", "web", "sizes", "prompts", "file_limits", "file_cache")
"""Settings whose layers merge key by key."""
_MODELS = ("model", "models", "roles")
_OF_THE_MODEL = {"model", "base_url", "reasoning_effort"}
ARGUMENTS = frozenset({*KEYS, *SHORT_NAMES, *_MODELS, *_OF_THE_MODEL, "config", *INTERNAL})
# Any other setting gives way to a method's parameter of its name, so a new one breaks nobody's.
_RESERVED = {
    *("name", "method", "agent", "critics", "specialists", "tools", "verify", "apps"),
    *("redis", "prefix", "sandbox", "web", "mcp_servers", *BUDGETS, *LIMITS),
}


def read_settings(
    arguments: Arguments,
    *,
    environment: Mapping[str, str] = os.environ,
    file: Mapping[str, Any] | None = None,
    remembered: Arguments | None = None,
    theirs: Collection[str] | None = None,
) -> Settings:
    """`file` stands in for the config's content, and `remembered` lies just below `arguments`.

    `theirs` are the parameters of the user's own classes, if the settings do not name these.
    """
    refuse_unknown(arguments, ARGUMENTS, "the keywords")
    arguments, earlier = plain(arguments), plain(remembered or {})
    given = _preset(environment) | earlier | arguments
    if "base_url" in earlier.keys() & arguments.keys():
        given["base_url"] = _in_the_same_api(earlier["base_url"], arguments)
    path = given.get("config")
    if file is None:
        file = read_config(path) if path else {}
    assigned = assignments(arguments)
    _refuse_misplaced(file, assigned, path)
    named = {**file, **given, **assigned}
    if "method" in arguments and "agent" not in arguments:
        named.pop("agent", None)
    has_own_code = theirs is not None or named.get("agent") or named.get("critics")
    if contested := {*file, *assigned} & (KEYS - _RESERVED):
        contested &= {*(_parameters_of(named) if theirs is None else theirs)}
    (in_file, from_file), (in_set, from_set) = _split(file, contested), _split(assigned, contested)

    fields: dict[str, Any] = {}
    for layer in (in_file, _preset(environment), earlier, assignments(earlier), arguments, in_set):
        _overlay(fields, layer)
    fields["agent"] = named.get("agent")
    fields["sizes"] = validated(Sizes, fields.get("sizes", {}), "sizes").model_dump(
        exclude_unset=True
    )
    fields["mcp_servers"] = _mcp_servers(fields.get("mcp_servers"))
    settings = validated(Settings, fields, "the settings")

    members = {*BUILT_IN, "tool_user", *map(spelled, settings.specialists), *settings.mcp_servers}
    from_file = dotted(from_file, members)
    if from_file and not has_own_code:  # The user's own classes may take any key.
        if settings.apps:  # They may offer further specialists.
            members |= {key.partition(".")[0] for key in from_file if "." in key}
        ours = [key for key in from_file if key.partition(".")[0] not in members]
        refuse_unknown(ours, {*KEYS, *_MODELS, *all_parameters()}, str(path))
    flags = {name: given[name] for name in arguments}
    derived = {
        "models": _models(file, given, assigned, flags, environment),
        "parameters": from_file,
        "assigned": from_set | dict(arguments.get("parameters", {})),
        "arguments": arguments,
        "path": path,
    }
    return settings.model_copy(update=derived)


def _preset(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: environment[var] for name, var in _ENVIRONMENT.items() if environment.get(var)}


def _in_the_same_api(earlier_url: str, arguments: Arguments) -> str:
    """A server that has moved keeps its API. Only another model at another URL starts afresh."""
    old, new = endpoint_at(earlier_url), endpoint_at(arguments["base_url"])
    kept = endpoint_at(new.base_url, new.api or old.api)
    return (new if "model" in arguments and kept.base_url != old.base_url else kept).full_url


def _refuse_misplaced(file: Arguments, assigned: Arguments, path: str | None) -> None:
    for key in ("base_url", "api_key", "api_key_env"):
        if key in file:
            raise UsageError(f"In {path}, {key} belongs under `model:`. Indent it there.")
    for key in assigned:
        if key.partition(".")[0] in ("models", "roles", "mcp_servers"):
            raise UsageError(f"--set cannot change {key}. Put it in a --config file.")


def _parameters_of(named: Arguments) -> set[str]:
    """Of the method, agent and critics that the settings name."""
    code = validated(
        Settings,
        {key: named[key] for key in named.keys() & {"method", "agent", "critics", "apps"}},
        "the settings",
    )
    classes = [load(one) for one in [code.agent_target or "", *code.critics] if ":" in one]
    if code.agent and not code.agent_target:
        offered, name = Catalog(code.apps), f"agent {code.agent.removeprefix('agent ')}"
        classes += [offered[name]] if name in offered else []
    found = {name for one in classes for name in parameters(one)}
    if code.method and not code.agent:
        found |= method_parameters(method_name(code.method))
    return found


def is_setting(key: str) -> bool:
    """Whether a key of the file or of `--set` is ours, and so no parameter of a method."""
    return key in KEYS or key.partition(".")[0] in (*GROUPS, *_MODELS)


def _split(layer: Arguments, theirs: set[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    ours = {key: value for key, value in layer.items() if is_setting(key) and key not in theirs}
    return ours, {key: value for key, value in layer.items() if key not in ours}


def _overlay(fields: dict[str, Any], layer: Arguments) -> None:
    for name, value in layer.items():
        group, _, key = SHORT_NAMES.get(name, name).partition(".")
        if group in GROUPS:
            merged = fields.setdefault(group, {})
            if name in ADDING:
                value = [*_listed(merged.get(key)), *_listed(value)]
            merged |= {key: value} if key else _group(group, value)
            if group == "web":
                merged["allow"] = _listed(merged.get("allow"))
        elif name in CHECKS:
            is_file = name == "output" and isinstance(value, str | os.PathLike)
            fields |= over(fields, {name: CHECKS[name](read_schema(value) if is_file else value)})
        elif name in KEYS:
            fields[name] = value


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value] if value else []


def _group(name: str, value: Any) -> dict[str, Any]:
    if name == "sandbox" and isinstance(value, str):
        return {"backend": value}
    if name != "prompts":
        return section(value, name)
    prompts = dotted(read_yaml(value, name) if isinstance(value, str) else section(value, name))
    for key, text in prompts.items():
        if not isinstance(text, str):
            raise UsageError(f"The prompt {key} must be text. Write `{key}: |` and indent it.")
    return prompts


def _mcp_servers(given: Any) -> dict[str, McpServer]:
    servers = {}
    for name, entry in section(given, "mcp_servers").items():
        if not re.match(SERVER_NAME, name) or f"agent {name}" in built_in_catalog().names():
            raise UsageError(
                f"Rename {name!r} in mcp_servers. A name is a letter and then letters, digits, "
                "- or _, and is not that of a built-in specialist or method."
            )
        where = f"mcp_servers.{name}"
        fields = {key: value for key, value in section(entry, where).items() if value is not None}
        servers[name] = validated(McpServer, fields, where)
    return servers


def _models(
    file: Arguments,
    given: Arguments,
    assigned: Arguments,
    flags: Arguments,
    environment: Mapping[str, str],
) -> Models:
    """`given` is all layers above the file. The flags of the model beat even `--set`."""

    def endpoint_in(layer: Arguments) -> dict[str, Any]:
        return {key: layer[key] for key in layer.keys() & _OF_THE_MODEL}

    own = {
        key.removeprefix("model."): assigned[key]
        for key in assigned
        if key.partition(".")[0] == "model"
    }
    chosen = endpoint_in(given) | own | endpoint_in(flags)
    key = None
    if made := given.get("model_object"):
        spec = portable_spec(made)
        if spec.code != spec.model:  # Otherwise workers have the object itself, with its key.
            chosen.setdefault("code", spec.code)
            key = EndpointKey(
                spec.base_url, None, made.credentials.api_key, dict(made.credentials.headers)
            )
        if chosen["model"] == spec.model:
            chosen = spec.model_dump(exclude={"header_names"}) | chosen
        if endpoint_at(chosen["base_url"]).base_url == spec.base_url:
            chosen["header_names"] = spec.header_names
    others = {name: given[name] for name in given.keys() & {"models", "roles"}}
    return replace(read_models({**file, **others}, chosen, environment), object_key=key)


def cluster_address(arguments: Arguments) -> Address | None:
    """For commands that call no model, and so should work without its keys."""
    given, keys = _preset(os.environ) | plain(arguments), {"redis", "prefix"}
    file = read_config(given["config"], only=keys - given.keys()) if "config" in given else {}
    chosen = file | {key: given[key] for key in keys & given.keys()}
    return validated(Settings, chosen, "the settings").address


def chosen_store(arguments: Arguments, environment: Mapping[str, str] = os.environ) -> str | None:
    """The same for the store."""
    given = _preset(environment) | plain(arguments)
    if "store" not in given and (path := given.get("config")):
        given = read_config(path, only={"store"})
        has_own_code = read_yaml(path, "config").keys() & {"agent", "critics"}
        if has_own_code and not str(given.get("store")).startswith(("s3:", "file:")):
            return None  # It is a parameter of that code.
    return validated(Settings, {"store": given.get("store")}, "the settings").store


def model_and_budget(
    path: str | os.PathLike[str], llm: LLM | None = None
) -> tuple[LLM, RuntimeBudget]:
    """What a config file gives a run, read as the commands read it. `llm` replaces its model."""
    settings = read_settings({"config": path})
    if llm is None:
        process = settings.process()
        if process.model is None:
            raise UsageError(NO_MODEL)
        # Apps are imported only for their model, since one of them may be the caller.
        own = process.model.code or process.model.model.partition(":")[0] in process.apps
        llm = process.changed(apps=process.apps if own else [], roles={}).local().models.pick("")
    return llm, settings.budget()
