"""A job as it travels: JSON that names code and models, and holds neither code nor keys."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

from qitos.cluster.local import LocalSetup
from qitos.cluster.own_models import Missing, portable_spec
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
from qitos.engine.trace import Trace
from qitos.engine.versions import Versions

# On fakeredis the workers are threads of this process, so any model can serve them as it is.
_local_models: WeakValueDictionary[int, Model] = WeakValueDictionary()


def describe_models(models: Router, in_process: bool) -> dict[str, Any]:
    def describe(model: Model) -> Any:
        if in_process:
            _local_models[id(model)] = model
            return id(model)
        return _spec_json(model)

    roles = {role: [describe(one) for one in served] for role, served in models.roles.items()}
    return {"default": describe(models.default) if models.default else None, "roles": roles}


@lru_cache(maxsize=256)
def _spec_json(model: Model) -> dict[str, Any] | None:
    try:
        spec = portable_spec(model)
    except UsageError:
        if model.spec:
            raise
        return None  # Such as a function, which may be meant for the driver alone.
    return spec.model_dump(exclude_defaults=True) | {"base_url": spec.base_url}


def job_payload(
    session: Session,
    ticket: Ticket,
    in_process: bool,
    store: str | None = None,
    code: Versions | None = None,
) -> dict[str, Any]:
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
        "context": session.context,
        "trace": vars(session.trace),
        "store": store,
        "code": code or {},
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


@dataclass(slots=True)
class ReceivedJob:
    run_id: str
    nonce: str
    ticket: Ticket
    budget: RuntimeBudget
    bulk: bool
    review: list[Topic]
    options: RunOptions
    inputs: str
    version: int
    store: str | None
    context: dict[str, Any]
    trace: Trace


def read_job(payload: dict[str, Any], local: LocalSetup) -> ReceivedJob:
    payload = check_payload(payload)
    try:
        described = payload["models"]
        roles = {
            role: [found for one in served if (found := _model(one, local))]
            for role, served in described["roles"].items()
        }
        fields = {name: payload[name] for name in Ticket.__dataclass_fields__ if name in payload}
        fields["models"] = Router(_model(described["default"], local), roles)
        budget = RuntimeBudget(**payload["budget"])
        return ReceivedJob(
            payload["run"],
            payload["nonce"],
            Ticket(**fields),
            budget,
            payload["bulk"],
            payload["review"],
            _options(jsontext.dumps(payload["options"])),
            payload["inputs"],
            payload["version"],
            payload.get("store"),
            payload["context"],
            Trace(**payload["trace"]),
        )
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise JobRefused(f"The job is malformed: {type(error).__name__}: {error}") from None


@lru_cache(maxsize=256)
def _options(text: str) -> RunOptions:
    return RunOptions(**jsontext.loads(text))


def _model(described: Any, local: LocalSetup) -> Model | None:
    if described is None:
        return None
    if isinstance(described, int):
        return _local_models[described]
    if (code := described.get("code")) and code not in local.catalog:
        return Missing(code)
    return _remote_model(jsontext.dumps(described), local)


@lru_cache(maxsize=256)
def _remote_model(spec: str, local: LocalSetup) -> Model:
    return local.model(ModelSpec.model_validate_json(spec))
