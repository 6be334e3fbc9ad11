"""An arm of an evaluation: one method on one model, with its own settings."""

import inspect
from dataclasses import dataclass
from typing import Any

from qitos.cluster.records import RunSpec
from qitos.core.model import PACE, Model, ModelSpec
from qitos.engine.catalog import Catalog
from qitos.engine.journal import fingerprint, jsonable

# Connection settings do not affect answers, so they may change on a resume.
_DELIVERY = {"base_url", "api", "header_names", *PACE}
_CODE = ("agent", "critics", "specialists", "tools", "verify_function")


def source_fingerprint(code: Any) -> str:
    code = getattr(code, "function", code)
    has_source = callable(code) and not isinstance(code, Model)
    try:
        return fingerprint(inspect.getsource(code if has_source else type(code)))
    except (OSError, TypeError):
        return ""


def model_settings(model: ModelSpec | None) -> dict[str, Any]:
    found = model.model_dump(exclude=_DELIVERY, exclude_defaults=True) if model else {}
    # Run ids are made from these settings, and qitos 0.1 left out `false`, its default.
    return {key: one for key, one in found.items() if (key, one) != ("native_tools", False)}


def is_vote(settings: dict[str, Any]) -> bool:
    """By an arm's `settings`."""
    return settings.get("method") == "vote" and "agent" not in settings


@dataclass(frozen=True)
class Arm:
    name: str
    spec: RunSpec
    """With no task yet."""

    @property
    def models(self) -> list[ModelSpec]:
        served = [model for models in self.spec.roles.values() for model in models]
        return [model for model in (self.spec.model, *served) if model]

    def settings(self, catalog: Catalog) -> dict[str, Any]:
        """The settings that affect its answers. A resume is refused if they change."""
        spec = self.spec
        found = spec.model_dump(include={"method", "verify_command", *_CODE}) | vars(spec.budget)
        found |= spec.options.model_dump(exclude=_DELIVERY, exclude_defaults=True)
        found |= {f"model.{key}": value for key, value in model_settings(spec.model).items()}
        found |= {
            f"roles.{role}": list(map(model_settings, one)) for role, one in spec.roles.items()
        }
        found |= {"output": spec.typed and spec.typed.json_schema, "context": spec.context or None}
        names = [spec.agent, spec.verify_function, *spec.critics, *spec.tools]
        names += [one for model in self.models if (one := model.code or model.model) in catalog]
        for name in filter(None, [*names, *(f"agent {one}" for one in spec.specialists)]):
            if not catalog[name].__module__.startswith("qitos."):
                found[f"source of {name}"] = source_fingerprint(catalog[name])
        found = {key: value for key, value in found.items() if value not in (None, [])}
        return dict(jsonable(found | spec.settings))
