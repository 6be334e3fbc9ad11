"""Every setting. A field here is also a key of the file, of `--set`, and a keyword in Python."""

import re
from dataclasses import replace
from typing import Annotated, Any

from pydantic import AfterValidator, Field, InstanceOf, field_validator

from qitos.cluster.address import Address
from qitos.cluster.store_url import store_url
from qitos.config.arguments import assignments
from qitos.config.file import spelled
from qitos.config.models import LIMITS, Models, with_default_key, with_limits
from qitos.config.process import ProcessSettings
from qitos.core.host import HostSettings
from qitos.core.model import ModelSpec
from qitos.core.options import RunOptions
from qitos.core.particulars import Particulars, checked_context, checked_tags
from qitos.core.tuning import MOST_PROCESSES
from qitos.engine.budget import RuntimeBudget
from qitos.engine.review import Topic

BUDGETS = {
    "max_steps": "max_steps",
    "token_budget": "max_tokens",
    "cost_budget": "max_cost",
    "time_budget": "max_seconds",
}
"""Each setting with its field of `RuntimeBudget`."""


class Settings(HostSettings, RunOptions, Particulars):
    """`HostSettings` stay on this host, and `RunOptions` travel with the run and its jobs."""

    name: Any = None
    """A label for the reader of the file."""
    method: str | None = None
    agent: str | None = None
    critics: list[str] = Field(default=[])
    specialists: list[str] = Field(default=[])
    tools: list[str] = Field(default=[])
    verify: str | None = Field(default=None, pattern=r"\S")
    review_plan: bool = False
    approve_code: bool = False
    apps: list[str] = Field(default=[])
    redis: str | None = Field(default=None, repr=False)
    prefix: str | None = None
    store: Annotated[str, AfterValidator(store_url)] | None = None
    processes: int = Field(default=1, gt=0, le=MOST_PROCESSES)
    concurrency: int | None = Field(default=None, gt=0)
    lease: float = Field(default=5, ge=4, le=3600)
    """Seconds after which a pool's host that has fallen silent loses its work."""
    max_steps: int | None = Field(default=None, gt=0)
    token_budget: int | None = Field(default=None, gt=0)
    cost_budget: float | None = Field(default=None, gt=0)
    time_budget: float | None = Field(default=None, gt=0)
    max_in_flight: int | None = Field(default=None, gt=0)
    rpm: float | None = Field(default=None, gt=0)
    tpm: float | None = Field(default=None, gt=0)

    # The excluded fields are no keys: `read_settings` works them out.
    models: InstanceOf[Models] = Field(default_factory=Models, exclude=True)
    parameters: dict[str, Any] = Field(default={}, exclude=True)
    """The file's keys for the method, its critics and its specialists."""
    assigned: dict[str, Any] = Field(default={}, exclude=True)
    """The same from `--set`."""
    arguments: dict[str, Any] = Field(default={}, exclude=True, repr=False)
    """The flags or keywords, as they were given."""
    path: str | None = Field(default=None, exclude=True)

    @field_validator("critics", "specialists", "tools", "apps", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return [part.strip() for part in given.split(",")] if isinstance(given, str) else given

    @field_validator("profile", mode="before")
    @classmethod
    def _in_any_case(cls, given: Any) -> str:
        return spelled(given)

    @property
    def given(self) -> dict[str, Any]:
        """What the caller gave by a flag, a keyword or `--set`, and so not by a file."""
        return self.arguments | assignments(self.arguments)

    @property
    def address(self) -> Address | None:
        """None for the embedded cluster."""
        return Address.parse(self.redis, self.prefix) if self.redis else None

    @property
    def agent_target(self) -> str | None:
        """The agent, if it is `module:Class`, and so not the name of one in the apps."""
        given = self.agent or ""
        return given if ":" in given and not given.startswith("agent ") else None

    @property
    def verify_function(self) -> str | None:
        """The verifier, if it is `module:function` and so no shell command."""
        given = (self.verify or "").strip()
        return given if re.fullmatch(r"[\w./-]+:\w+", given) else None

    @property
    def review(self) -> list[Topic]:
        wanted: dict[Topic, bool] = {"plan": self.review_plan, "code": self.approve_code}
        return [topic for topic in wanted if wanted[topic]]

    def limited(self, spec: ModelSpec) -> ModelSpec:
        """A model's own limits beat the file's, and flags beat both."""
        limits = self.model_dump(include=set(LIMITS), exclude_none=True)
        flagged = {name: limits[name] for name in limits if name in self.arguments}
        return with_limits(with_limits(spec, flagged, force=True), limits, force=False)

    def budget(self, base: RuntimeBudget | None = None) -> RuntimeBudget:
        chosen = self.model_dump(include=set(BUDGETS), exclude_none=True)
        return replace(base or RuntimeBudget(), **{BUDGETS[key]: chosen[key] for key in chosen})

    def options(self, base: RunOptions | None = None) -> RunOptions:
        fields = (base or RunOptions()).model_dump()
        for key, value in self.model_dump(include=set(fields), exclude_unset=True).items():
            fields[key] = fields[key] | value if isinstance(value, dict) else value
        return RunOptions(**fields)

    def particulars(self, base: Particulars | None = None) -> dict[str, Any]:
        """Tags and context add to those of `base`, key by key."""
        base = base or Particulars()
        return {
            "output": self.output or base.output,
            "context": checked_context(base.context | self.context),
            "tags": checked_tags(base.tags | self.tags),
        }

    def host(self) -> HostSettings:
        return HostSettings(**{name: getattr(self, name) for name in HostSettings.model_fields})

    def worker_host(self) -> HostSettings:
        """A cluster's worker serves other people's runs, so it allows only what it is told to."""
        own = self.sandbox
        strict = {"allow_setup": bool(own.allow_setup), "allow_images": own.allow_images or ()}
        return self.host().model_copy(update={"sandbox": own.model_copy(update=strict)})

    def process(self, **fields: Any) -> ProcessSettings:
        """What this host brings to a cluster."""
        models, address = self.models, self.address
        named = [
            *filter(None, [self.agent_target, self.verify_function]),
            *self.critics,
            *self.tools,
            *(one.code for one in [models.default, *models.named.values()] if one and one.code),
        ]
        modules = [one.partition(":")[0] for one in named]
        return ProcessSettings(
            redis=address.full_url if address else "",
            store=self.store,
            slots=self.concurrency or ProcessSettings.model_fields["slots"].default,
            apps=list(dict.fromkeys([*self.apps, *modules, *named])),
            host=self.host(),
            endpoint_keys=with_default_key(models),
            model=self.limited(models.default) if models.default else None,
            roles={role: list(map(self.limited, specs)) for role, specs in models.roles.items()},
            **fields,
        )


KEYS = frozenset(name for name, field in Settings.model_fields.items() if not field.exclude)
