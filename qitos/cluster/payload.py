"""A job as it travels: JSON that names code and models, and holds neither code nor keys."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

from qitos.cluster.keyring import Keyring
from qitos.cluster.queues import RUNS_LANE
from qitos.cluster.records import RunRecord
from qitos.core import formats, jsontext
from qitos.core.errors import JobRefused, UsageError
from qitos.core.model import Model, ModelSpec
from qitos.core.options import RunOptions
from qitos.engine.budget import RuntimeBudget
from qitos.engine.review import Topic
from qitos.engine.routing import Router
from qitos.engine.session import Session, Ticket
from qitos.models import OpenAICompatibleModel

# On fakeredis the workers are threads of this process, so any model can serve them as it is.
_local_models: WeakValueDictionary[int, Model] = WeakValueDictionary()


def describe_models(models: Router, in_process: bool) -> dict[str, Any]:
    def describe(model: Model) -> Any:
        _refuse_own_code(model)
        if in_process:
            _local_models[id(model)] = model
            return id(model)
        return _spec_json(model) if model.spec else None

    roles = {role: [describe(one) for one in served] for role, served in models.roles.items()}
    return {"default": describe(models.default) if models.default else None, "roles": roles}


@lru_cache(maxsize=256)
def _spec_json(model: Model) -> dict[str, Any]:
    assert model.spec is not None
    return model.spec.model_dump(exclude_defaults=True) | {"base_url": model.spec.base_url}


def portable_spec(model: Model) -> ModelSpec:
    if model.spec is None:
        raise UsageError(
            "Workers cannot reach a model that is a Python object of this process. Use "
            "qitos.models.OpenAICompatibleModel, or run inline or on qitos.testing.FakeCluster."
        )
    _refuse_own_code(model)
    return model.spec


def require_portable(models: Router, in_process: bool) -> None:
    """Refuse, before a run's first call, the models that its jobs could not use."""
    for model in models.all():
        if model.spec or not in_process:
            portable_spec(model)


def _refuse_own_code(model: Model) -> None:
    """Only a model's spec travels, so a worker would skip whatever its class does to a call."""
    for name in ("complete", "__call__") if model.spec else ():
        used = getattr(getattr(model, name), "__func__", None)
        if used is not getattr(OpenAICompatibleModel, name):
            raise UsageError(
                f"{type(model).__name__} has its own {name}(), which workers would not run: they "
                "make a plain OpenAICompatibleModel from its settings. Run without a cluster, or "
                "move that code to a proxy and give its base_url."
            )


def job_payload(session: Session, ticket: Ticket, in_process: bool) -> dict[str, Any]:
    return {
        **vars(ticket),
        "version": formats.JOB.version,
        "run": session.run_id,
        "nonce": session.nonce,
        "models": describe_models(ticket.models, in_process),
        "budget": vars(session.budget),
        "bulk": session.bulk,
        "review": session.review,
        "options": session.options.model_dump(exclude_defaults=True),
        "inputs": session.inputs,
    }


def driver_payload(record: RunRecord) -> dict[str, Any]:
    """The job that has an orchestrator drive a detached run."""
    return {
        "version": formats.JOB.version,
        "run": record.run_id,
        "nonce": record.nonce,
        "key": "",
        "label": "driver",
        "lane": RUNS_LANE,
        "bulk": record.spec.bulk,
    }


def check_payload(payload: Any) -> Any:
    """The payload in today's format."""
    version = payload.get("version") if isinstance(payload, dict) else None
    try:
        return formats.JOB.upgrade(payload, version, "The job")
    except UsageError as error:
        raise JobRefused(f"{error} Run the same qitos release on all hosts.") from None


@dataclass(frozen=True)
class ReceivedJob:
    run_id: str
    nonce: str
    ticket: Ticket
    budget: RuntimeBudget
    bulk: bool
    review: list[Topic]
    options: RunOptions
    inputs: str


def read_job(payload: dict[str, Any], keyring: Keyring) -> ReceivedJob:
    payload = check_payload(payload)
    try:
        described = payload["models"]
        roles = {
            role: [found for one in served if (found := _model(one, keyring))]
            for role, served in described["roles"].items()
        }
        fields = {name: payload[name] for name in Ticket.__dataclass_fields__}
        fields["models"] = Router(_model(described["default"], keyring), roles)
        budget = RuntimeBudget(**payload["budget"])
        return ReceivedJob(
            payload["run"],
            payload["nonce"],
            Ticket(**fields),
            budget,
            payload["bulk"],
            payload["review"],
            RunOptions(**payload["options"]),
            payload["inputs"],
        )
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise JobRefused(f"The job is malformed: {type(error).__name__}: {error}") from None


def _model(described: Any, keyring: Keyring) -> Model | None:
    if described is None:
        return None
    if isinstance(described, int):
        return _local_models[described]
    return _remote_model(jsontext.dumps(described), keyring)


@lru_cache(maxsize=256)
def _remote_model(spec: str, keyring: Keyring) -> Model:
    return keyring.model(ModelSpec.model_validate_json(spec))
