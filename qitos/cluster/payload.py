"""A job as it travels: JSON that names code and models, and holds neither code nor keys."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

from qitos.cluster.keyring import Keyring
from qitos.core import jsontext
from qitos.core.errors import JobRefused, UsageError
from qitos.core.model import Model, ModelSpec
from qitos.core.options import RunOptions
from qitos.engine.budget import RuntimeBudget
from qitos.engine.journal import FORMAT_VERSION
from qitos.engine.review import Topic
from qitos.engine.routing import Router
from qitos.engine.session import Session, Ticket

# On fakeredis the workers are threads of this process, so any model can serve them as it is.
_local_models: WeakValueDictionary[int, Model] = WeakValueDictionary()
_ADDED: dict[str, Any] = {"review": [], "options": {}, "inputs": "", "standing": {}}
"""What a job of version 1 may lack."""


def describe_models(models: Router, in_process: bool) -> dict[str, Any]:
    def describe(model: Model) -> Any:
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
    return model.spec


def job_payload(session: Session, ticket: Ticket, in_process: bool) -> dict[str, Any]:
    return {
        **vars(ticket),
        "version": FORMAT_VERSION,
        "run": session.run_id,
        "nonce": session.nonce,
        "models": describe_models(ticket.models, in_process),
        "budget": vars(session.budget),
        "bulk": session.patient,
        "review": session.review,
        "options": session.options.model_dump(exclude_defaults=True),
        "inputs": session.inputs,
    }


def check_payload(payload: Any) -> None:
    version = payload.get("version") if isinstance(payload, dict) else None
    if version not in range(1, FORMAT_VERSION + 1):
        raise JobRefused(
            f"The job has format version {version}, and this worker reads up to version "
            f"{FORMAT_VERSION}. Run the same qitos release on all hosts."
        )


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
    check_payload(payload)
    payload = _ADDED | payload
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
