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
from qitos.recipes.methods import known_roles

LIMITS = ("max_in_flight", "rpm", "tpm")
_LOCAL_KEYS = ("api_key", "api_key_env", "extra_headers", "provider", "model_name")
_KEYS = {*ModelSpec.model_fields, *_LOCAL_KEYS} - {"header_names"}


def base_url(url: str) -> str:
    return validated(ModelSpec, {"model": "-", "base_url": url}, "the endpoint's address").base_url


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
    """Of the default model, and of any that names none."""
    chosen: dict[str, Any] = field(default_factory=dict)
    """The fields of the default model that arguments and the environment set."""
    object_key: EndpointKey | None = None
    """The credentials of a default model that came as a Python object."""
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)


def with_default_key(models: Models) -> list[EndpointKey]:
    """The keys, with `OPENAI_API_KEY` at the default URLs for entries that give no key."""
    urls = [models.url, *map(base_url, filter(None, [models.environment.get("OPENAI_BASE_URL")]))]
    keys: dict[str, str | None] = dict.fromkeys(urls, models.environment.get("OPENAI_API_KEY"))
    if models.object_key:
        keys[models.object_key.base_url] = models.object_key.api_key
    default, *named = models.endpoint_keys
    if default.api_key:
        keys[default.base_url] = default.api_key
    # An entry with neither key nor headers is left to share the default model's.
    own = [default, *(one for one in named if one.api_key or one.headers)]
    return [
        *filter(None, [models.object_key]),
        *(replace(one, api_key=one.api_key or keys.get(one.base_url)) for one in own),
        *(EndpointKey(url, None, key) for url, key in keys.items()),
    ]


def _entry(value: Any, where: str) -> dict[str, Any]:
    entry = section({"model": value} if isinstance(value, str) else value, where)
    refuse_unknown(entry, _KEYS, where)
    provider = str(entry.pop("provider", "openai")).lower().replace("-", "_")
    if provider not in ("openai", "openai_compatible"):
        raise UsageError(f"In {where}, provider must be openai_compatible. Give its base_url.")
    if alias := entry.pop("model_name", None):
        entry.setdefault("model", alias)
    if not isinstance(entry.get("model"), str | None):
        raise UsageError(f"In {where}, model must be one name. Put it in quotes.")
    return {key: item for key, item in entry.items() if item is not None}


def _split(entry: dict[str, Any], url: str, where: str) -> tuple[dict[str, Any], EndpointKey]:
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
    paired = base_url(entry.get("base_url", url))
    texts = {str(name): str(value) for name, value in headers.items()}
    return public, EndpointKey(paired, entry.get("model"), str(key) if key else None, texts)


def read_models(file: Mapping[str, Any], chosen: Mapping[str, Any]) -> Models:
    found = Models(chosen=dict(chosen))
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
    if name in entries:
        another = chosen.pop("model", None) and entry.get("model") not in (None, name)
        # Another model's settings are not this one's, but its URL serves any that names none.
        own = {key: entry[key] for key in entry if key == "base_url" or not another}
        entry = {"model": name} | {key: own[key] for key in own if key != "model"} | entries[name]
    url = base_url(chosen.get("base_url", entry.get("base_url", OPENAI_URL)))
    public, endpoint_key = _split(entry, url, "the config's model")
    if endpoint_key.base_url != url:
        public.pop("header_names", None)
    found.endpoint_keys, found.url = [endpoint_key], url
    fields = {"model": "-"} | public | chosen | {"base_url": url}
    default = validated(ModelSpec, fields, "the model's settings")
    found.default = default if "model" in public | chosen else None
    for label, named in entries.items():
        public, endpoint_key = _split({"model": label} | named, url, f"models.{label}")
        fields = {"base_url": url} | public
        found.named[label] = validated(ModelSpec, fields, f"models.{label}")
        found.endpoint_keys.append(endpoint_key)
    section(file.get("roles"), "roles")  # Checks its shape.
    for written, labels in file.get("roles", {}).items():
        role = spelled(written) if spelled(written) in known_roles() else str(written)
        listed = [str(label) for label in (labels if isinstance(labels, list) else [labels])]
        refuse_unknown(listed, found.named, f"roles.{role}, which names entries of `models`")
        found.roles[role] = [found.named[label] for label in listed]
    return found
