"""A command's settings. Flags beat the environment, which beats the file."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, Field, field_validator

from qitos.cluster.address import Address
from qitos.commands.config_file import (
    dotted,
    parse_assignment,
    read_config,
    refuse_unknown,
    section,
    spelled,
)
from qitos.commands.flags import Flags
from qitos.commands.model_config import (
    LIMITS,
    read_models,
    validated,
    with_default_key,
    with_limits,
)
from qitos.core.errors import UsageError
from qitos.core.host import SERVER_NAME, HostSettings, McpServer, SandboxSettings, WebSettings
from qitos.core.model import ModelSpec
from qitos.core.options import RunOptions
from qitos.engine.budget import RuntimeBudget
from qitos.hosting.settings import ProcessSettings
from qitos.kit.specialists.team import BUILT_IN
from qitos.recipes.methods import all_parameters, built_in_catalog

_ENVIRONMENT = {
    "model": "QITOS_MODEL",
    "base_url": "OPENAI_BASE_URL",
    "redis": "QITOS_REDIS_URL",
    "prefix": "QITOS_PREFIX",
    "config": "QITOS_CONFIG",
    "apps": "QITOS_APPS",
}
_SECTIONS = ("model", "models", "roles", "sandbox", "web", "mcp_servers")
_BUDGETS = {
    "max_steps": "max_steps",
    "token_budget": "max_tokens",
    "cost_budget": "max_cost",
    "time_budget": "max_seconds",
}


class Choices(BaseModel):
    """The settings that are both a flag and a top-level key of the file."""

    name: Any = None
    """A label for the reader of the file."""
    method: str | None = None
    agent: str | None = None
    critics: list[str] = []
    specialists: list[str] = []
    tools: list[str] = []
    verify: str | None = Field(default=None, pattern=r"\S")
    apps: list[str] = []
    redis: str | None = Field(default=None, repr=False)
    prefix: str | None = None
    max_steps: int | None = Field(default=None, gt=0)
    token_budget: int | None = Field(default=None, gt=0)
    cost_budget: float | None = Field(default=None, gt=0)
    time_budget: float | None = Field(default=None, gt=0)
    max_in_flight: int | None = Field(default=None, gt=0)
    rpm: float | None = Field(default=None, gt=0)
    tpm: float | None = Field(default=None, gt=0)

    @field_validator("critics", "specialists", "tools", "apps", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return [part.strip() for part in given.split(",")] if isinstance(given, str) else given

    @property
    def address(self) -> Address | None:
        """None for the embedded cluster."""
        return Address.parse(self.redis, self.prefix) if self.redis else None


def _preset(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: environment[var] for name, var in _ENVIRONMENT.items() if environment.get(var)}


def _endpoint_in(given: Mapping[str, Any]) -> dict[str, Any]:
    return {key: given[key] for key in ("model", "base_url") if key in given}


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


def cluster_address(flags: Flags) -> Address | None:
    """For commands that call no model, and so should work without its keys."""
    given, keys = _preset(os.environ) | flags, {"redis", "prefix"}
    file = read_config(given["config"], only=keys - given.keys()) if "config" in given else {}
    chosen = file | {key: given[key] for key in keys & given.keys()}
    return validated(Choices, chosen, "the settings").address


class Config:
    def __init__(
        self,
        flags: Flags,
        environment: Mapping[str, str] = os.environ,
        file: dict[str, Any] | None = None,
    ) -> None:
        """`file` stands in for the content of the config file."""
        preset = _preset(environment)
        self.flags = flags
        given = preset | flags
        self.path: str | None = given.get("config")
        if file is None:
            file = read_config(self.path) if self.path else {}
        self._file = file
        self._assigned = dict(map(parse_assignment, flags.get("set", [])))
        self._refuse_misplaced()

        known = Choices.model_fields.keys()
        layered = file | given | self._assigned
        if "method" in flags and "agent" not in flags:
            layered.pop("agent", None)
        self.choices = validated(
            Choices, {key: layered[key] for key in known & layered.keys()}, "the settings"
        )
        members = {*BUILT_IN, "tool_user", *map(spelled, self.choices.specialists)}
        members |= section(file.get("mcp_servers"), "mcp_servers").keys()
        self.file_parameters = dotted(
            {key: file[key] for key in file if key not in {*known, *_SECTIONS}}, members
        )
        self.set_parameters = {
            key: value
            for key, value in self._assigned.items()
            if key not in known and key.partition(".")[0] not in _SECTIONS
        }
        if not self.choices.agent and not self.choices.critics:  # A user's own may take any key.
            keys = {*known, *_SECTIONS, *all_parameters(), *RunOptions.model_fields}
            if self.choices.apps:  # They may offer further specialists.
                members |= {key.partition(".")[0] for key in self.file_parameters if "." in key}
            ours = [key for key in self.file_parameters if key.partition(".")[0] not in members]
            refuse_unknown(ours, keys, str(self.path))

        self.model_choice = _endpoint_in(preset) | self._dotted("model") | _endpoint_in(flags)
        self.models = read_models(file, self.model_choice)

    def _refuse_misplaced(self) -> None:
        for key in ("base_url", "api_key", "api_key_env"):
            if key in self._file:
                raise UsageError(f"In {self.path}, {key} belongs under `model:`. Indent it there.")
        for key in self._assigned:
            if key.partition(".")[0] in ("models", "roles", "mcp_servers"):
                raise UsageError(f"--set cannot change {key}. Put it in a --config file.")

    def _dotted(self, name: str) -> dict[str, Any]:
        found = {key.partition("."): value for key, value in self._assigned.items()}
        return {rest or first: value for (first, _, rest), value in found.items() if first == name}

    @property
    def address(self) -> Address | None:
        return self.choices.address

    @property
    def verify_function(self) -> str | None:
        """The verifier, if it is `module:function` and so no shell command."""
        given = (self.choices.verify or "").strip()
        return given if re.fullmatch(r"[\w./-]+:\w+", given) else None

    def limited(self, spec: ModelSpec) -> ModelSpec:
        limits = self.choices.model_dump(include=set(LIMITS), exclude_none=True)
        flagged = {name: limits[name] for name in limits if name in self.flags}
        return with_limits(with_limits(spec, flagged, force=True), limits, force=False)

    def budget(self, base: RuntimeBudget | None = None) -> RuntimeBudget:
        chosen = self.choices.model_dump(include=set(_BUDGETS), exclude_none=True)
        return replace(base or RuntimeBudget(), **{_BUDGETS[key]: chosen[key] for key in chosen})

    def host(self) -> HostSettings:
        sandbox = self._file.get("sandbox")
        assigned = self._dotted("sandbox")
        if "sandbox" in assigned:  # As in the file, a bare value names the backend.
            assigned["backend"] = assigned.pop("sandbox")
        fields = section({"backend": sandbox} if isinstance(sandbox, str) else sandbox, "sandbox")
        for flag, name in (("sandbox", "backend"), ("python", "python")):
            if flag in self.flags:
                fields[name] = self.flags[flag]
        web = section(self._file.get("web"), "web") | self._dotted("web")
        allowed = web.get("allow") or []
        web["allow"] = [
            *(allowed if isinstance(allowed, list) else [allowed]),
            *self.flags.get("allow_host", []),
        ]
        return HostSettings(
            sandbox=validated(SandboxSettings, fields | assigned, "sandbox"),
            web=validated(WebSettings, web, "web"),
            mcp_servers=_mcp_servers(self._file.get("mcp_servers")),
        )

    def worker_host(self) -> HostSettings:
        """A cluster's worker serves other people's runs, so it allows only what it is told to."""
        host, flags = self.host(), self.flags
        own = {
            "slots": flags.get("sandbox_slots", host.sandbox.slots),
            "allow_setup": bool(flags.get("allow_setup") or host.sandbox.allow_setup),
            "allow_images": (*(host.sandbox.allow_images or ()), *flags.get("allow_image", [])),
        }
        return host.model_copy(update={"sandbox": host.sandbox.model_copy(update=own)})

    def process(self, **fields: Any) -> ProcessSettings:
        """What this host brings to a cluster."""
        choices, models, address = self.choices, self.models, self.address
        named = [*filter(None, [choices.agent, self.verify_function])]
        named += [*choices.critics, *choices.tools]
        return ProcessSettings(
            redis=address.full_url if address else "",
            apps=list(
                dict.fromkeys([*choices.apps, *(one.partition(":")[0] for one in named), *named])
            ),
            host=self.host(),
            pairings=with_default_key(models),
            model=self.limited(models.default) if models.default else None,
            roles={role: list(map(self.limited, specs)) for role, specs in models.roles.items()},
            **fields,
        )
