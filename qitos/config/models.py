"""The `model`, `models` and `roles` of a config, as specs that travel and keys that stay."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from qitos.cluster.keyring import EndpointKey
from qitos.config.file import refuse_unknown, section, spelled, validated
from qitos.core.errors import UsageError
from qitos.core.model import OPENAI_URL, ModelSpec
from qitos.models import providers
from qitos.models.prices import has_price
from qitos.recipes.methods import known_roles

LIMITS = ("max_in_flight", "rpm", "tpm")
_LOCAL_KEYS = ("api_key", "api_key_env", "extra_headers", "provider", "model_name")
_KEYS = {*ModelSpec.model_fields, *_LOCAL_KEYS} - {"header_names"}
_ANY_PROVIDERS = {
    *("temperature", "max_tokens", "reasoning_effort", "timeout", "retry_for", "stream"),
    "code",  # A user's subclass may be what keeps secrets out of the prompts.
}
"""The settings that a run keeps when it moves to another provider."""
_WORDS = ("api", "reasoning_effort", "native_tools", "vision")
"""Their values may be written in any case."""
_MAKERS = {"anthropic": providers.ANTHROPIC, "gemini": providers.GEMINI}


def endpoint_at(url: str, api: Any = None) -> ModelSpec:
    return validated(
        ModelSpec, {"model": "-", "base_url": url, "api": api}, "the endpoint's address"
    )


def with_limits(spec: ModelSpec, limits: Mapping[str, Any], force: bool) -> ModelSpec:
    """Limits given for the whole run count over all its models at a URL together."""
    wanted = {name: limit for name, limit in limits.items() if force or getattr(spec, name) is None}
    if not wanted:
        return spec
    own = any(getattr(spec, name) is not None for name in LIMITS if name not in wanted)
    shared = {"shares_limits": spec.shares_limits or not own}
    return validated(ModelSpec, spec.model_dump() | wanted | shared, "the limits")


@dataclass
class Models:
    default: ModelSpec | None = None
    named: dict[str, ModelSpec] = field(default_factory=dict)
    roles: dict[str, list[ModelSpec]] = field(default_factory=dict)
    endpoint_keys: list[EndpointKey] = field(default_factory=list)
    url: str = OPENAI_URL
    """The URL that the user gave, which serves any model that has none of its own."""
    chosen: dict[str, Any] = field(default_factory=dict)
    """The fields of the default model that arguments and the environment set."""
    object_key: EndpointKey | None = None
    """The credentials of a default model that came as a Python object."""
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)


def _from_environment(models: Models) -> list[EndpointKey]:
    """Each provider's key, paired with its own URL and with those that this process was given."""
    environment = models.environment
    given = filter(None, [models.url, environment.get("OPENAI_BASE_URL")])
    endpoints = [(endpoint_at(url), True) for url in given]
    endpoints += [(models.default, False)] if models.default else []
    own_url = endpoint_at(models.url, "anthropic").base_url
    endpoints += [
        (one, False)
        for one in models.named.values()
        if providers.is_azure(one.base_url) or (one.api, one.base_url) == ("anthropic", own_url)
    ]
    endpoints += [
        (endpoint_at(maker.url(environment)), False)
        for maker in _MAKERS.values()
        if environment.get(maker.key_variable)
    ]
    return [
        EndpointKey(one.base_url, None, key, variable=providers.provider_of(one).key_variable)
        for one, named_by_user in endpoints
        if (key := providers.key_in(environment, one, named_by_user))
    ]


def with_default_key(models: Models) -> list[EndpointKey]:
    """The keys, with those of the environment for entries that give no key."""
    from_environment = _from_environment(models)
    keys = {one.base_url: one.api_key for one in reversed(from_environment)}
    if models.object_key:
        keys[models.object_key.base_url] = models.object_key.api_key
        from_environment = [
            one for one in from_environment if one.base_url != models.object_key.base_url
        ]
    default, *named = models.endpoint_keys
    if default.api_key:
        keys[default.base_url] = default.api_key
    default, *named = (
        replace(one, api_key=one.api_key or keys.get(one.base_url)) if one.headers else one
        for one in models.endpoint_keys
    )
    # A model with neither key nor headers takes the first at its URL.
    return [*filter(None, [models.object_key]), default, *from_environment, *named]


def _entry(value: Any, where: str) -> dict[str, Any]:
    entry = section({"model": value} if isinstance(value, str) else value, where)
    refuse_unknown(entry, _KEYS, where)
    entry |= {key: spelled(entry[key]) for key in _WORDS if isinstance(entry.get(key), str)}
    if isinstance(entry.get("price"), dict):
        entry["price"] = section(entry["price"], f"the price of {where}")
    provider = spelled(entry.pop("provider", "openai"))
    if provider in _MAKERS:
        entry["provider"] = provider
    elif provider not in ("openai", "openai_compatible"):
        raise UsageError(
            f"In {where}, provider must be openai_compatible, anthropic or gemini. "
            "For any other, give its base_url."
        )
    if provider == "anthropic":
        entry.setdefault("api", "anthropic")
    if alias := entry.pop("model_name", None):
        entry.setdefault("model", alias)
    if not isinstance(entry.get("model"), str | None):
        raise UsageError(f"In {where}, model must be one name. Put it in quotes.")
    return {key: item for key, item in entry.items() if item is not None}


def _endpoint_of(entry: Mapping[str, Any], models: Models) -> ModelSpec:
    """Its own URL, else its provider's, else the one that the user gave, else its maker's."""
    name, api, environment = str(entry.get("model")), entry.get("api"), models.environment
    if "base_url" not in entry and "provider" in entry:
        return endpoint_at(_MAKERS[entry["provider"]].url(environment), api)
    url = str(entry.get("base_url", models.url))
    return endpoint_at(providers.url_for(name, api, url, environment), api)


def _split(entry: dict[str, Any], models: Models, where: str) -> tuple[dict[str, Any], EndpointKey]:
    """A key in the file is paired with the file's own URL, even if a flag names another."""
    public = {key: item for key, item in entry.items() if key not in _LOCAL_KEYS}
    key, variable = entry.get("api_key"), entry.get("api_key_env")
    if variable and not re.fullmatch(r"[A-Za-z_]\w*", str(variable)):  # Perhaps the key itself.
        raise UsageError(f"In {where}, api_key_env takes a variable's name, with no $ or braces.")
    if variable and not (key := os.environ.get(str(variable))):
        raise UsageError(f"The key of {where} is in {variable}, which is not set. Export it.")
    headers = entry.get("extra_headers", {})
    if not isinstance(headers, dict):
        raise UsageError(f"In {where}, extra_headers must hold `name: value` lines.")
    if headers:
        public["header_names"] = [str(name) for name in headers]
    paired = _endpoint_of(entry, models).base_url
    texts = {str(name): str(value) for name, value in headers.items()}
    return public, EndpointKey(paired, entry.get("model"), str(key) if key else None, texts)


def read_models(
    file: Mapping[str, Any], chosen: Mapping[str, Any], environment: Mapping[str, str]
) -> Models:
    found = Models(chosen=dict(chosen), environment=environment)
    if not isinstance(file.get("models", {}), dict):
        raise UsageError("In the config, models must hold a named entry for each model.")
    entries = {
        str(name): _entry(one, f"models.{name}") for name, one in file.get("models", {}).items()
    }
    entry, chosen = _entry(file.get("model"), "the config's model"), dict(chosen)
    name = chosen.get(
        "model", entry.get("model", next(iter(entries)) if len(entries) == 1 else None)
    )
    if not isinstance(name, str | None):
        raise UsageError("The model must be one name. Give it with --model.")
    url = entry.get("base_url", OPENAI_URL)
    if name in entries:
        another = chosen.pop("model", None) and entry.get("model") not in (None, name)
        # Another model's settings are not this one's, but its URL serves any that names none.
        follows = () if "provider" in entries[name] else ("base_url",)
        own = {key: entry[key] for key in entry if key in follows or not another}
        entry = {"model": name} | {key: own[key] for key in own if key != "model"} | entries[name]
    url = chosen.get("base_url", entry.get("base_url", url))
    if "provider" in entry and url in (environment.get("OPENAI_BASE_URL"), OPENAI_URL):
        chosen.pop("base_url", None)  # That variable is for other providers.
        found.url = endpoint_at(url).full_url
    else:
        is_default = endpoint_at(url).base_url == OPENAI_URL
        found.url = (
            OPENAI_URL if is_default else endpoint_at(url, (entry | chosen).get("api")).full_url
        )
    public, endpoint_key = _split(entry, found, "the config's model")
    endpoint = _endpoint_of(entry | chosen, found)
    if endpoint_key.base_url != endpoint.base_url:
        public.pop("header_names", None)
    found.endpoint_keys = [endpoint_key]
    fields = public | chosen | {"base_url": endpoint.full_url}
    if name is None:  # The other settings are still checked.
        fields["model"] = "-"
    default = validated(ModelSpec, fields, "the model's settings")
    found.default = None if name is None else default
    for label, named in entries.items():
        named = {"model": label} | named
        public, endpoint_key = _split(named, found, f"models.{label}")
        fields = public | {"base_url": _endpoint_of(named, found).full_url}
        found.named[label] = validated(ModelSpec, fields, f"models.{label}")
        found.endpoint_keys.append(endpoint_key)
    section(file.get("roles"), "roles")  # Checks its shape.
    for written, labels in file.get("roles", {}).items():
        role = spelled(written) if spelled(written) in known_roles() else str(written)
        listed = [str(label) for label in (labels if isinstance(labels, list) else [labels])]
        refuse_unknown(listed, found.named, f"roles.{role}, which names entries of `models`")
        found.roles[role] = [found.named[label] for label in listed]
    return found


def moved(spec: ModelSpec, chosen: Mapping[str, Any], models: Models) -> dict[str, Any]:
    """The fields of a stored model under the arguments of `resume` or `fork`."""
    fields, environment = spec.model_dump(), models.environment
    name = chosen.get("model", spec.model)
    old, new = providers.maker_of(spec.model), providers.maker_of(name)
    portable = spec.model_dump(include=_ANY_PROVIDERS)
    if name != spec.model and has_price(spec.model_copy(update={"model": name, "price": None})):
        del fields["price"]  # It was the price of the old model.
    if "base_url" in chosen:
        leaves = old is not new and endpoint_at(models.url).base_url != spec.base_url
        kept = portable if leaves else fields | {"api": None}
        return kept | dict(chosen) | {"base_url": models.url}
    at_home = spec.base_url == endpoint_at((old or providers.OPENAI).url(environment)).base_url
    # A gateway may serve the new model too, so only that maker's key is a reason to leave it.
    invited = new and environment.get(new.key_variable) and not environment.get("OPENAI_BASE_URL")
    if old is new or not (at_home or invited):
        return fields | dict(chosen)
    url = new.url(environment) if new else environment.get("OPENAI_BASE_URL") or OPENAI_URL
    return portable | dict(chosen) | {"base_url": url}
