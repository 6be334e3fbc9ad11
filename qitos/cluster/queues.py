"""All use of the RQ library. Contract tests hold this and `lua/queues.lua` to RQ's behaviour."""

import json
import os
import secrets
import socket
import zlib
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from rq.exceptions import DeserializationError
from rq.job import Job, get_current_job
from rq.serializers import JSONSerializer
from rq.worker import BaseWorker

from qitos.cluster.address import Address
from qitos.core import clock, jsontext
from qitos.core.errors import JobRefused

ENTRY_POINT = "qitos_workers.entry.perform"
"""The one function that our RQ jobs name."""
JOB_LANES = ("model", "code")
RUNS_LANE = "runs"


def now() -> datetime:
    return datetime.fromtimestamp(clock.now(), UTC)


def timestamp() -> str:
    """The time as RQ writes it, without the cost of `strftime`."""
    return now().isoformat(timespec="microseconds").replace("+00:00", "Z")


def process_name() -> str:
    host = "".join(filter(str.isalnum, socket.gethostname().partition(".")[0]))
    return f"{host}-{os.getpid()}-{secrets.token_hex(2)}"


def read_payload(data: bytes) -> Any:
    """The payload of a job's `data` field, provided that it is JSON and names our entry point."""
    try:
        plain = data if data.startswith(b"[") else zlib.decompress(data)
        function, instance, arguments, keywords = jsontext.loads(plain)
    except (ValueError, TypeError, zlib.error):
        raise JobRefused("The job is not JSON. qitos never loads a pickle.") from None
    if function != ENTRY_POINT or instance is not None:
        raise JobRefused(f"The job names {function!r}. qitos runs only its registered job kinds.")
    if keywords or not isinstance(arguments, list) or len(arguments) != 1:
        raise JobRefused("The job is malformed: it must have its payload as its only argument.")
    return arguments[0]


class RestrictedJob(Job):
    """The job class for a stock `rq worker`: it runs our entry point and nothing else."""

    def restore(self, raw_data: Any) -> Any:
        self.serializer = JSONSerializer
        allowed = {
            field: value
            for field, value in raw_data.items()
            if b"callback" not in field and field != b"webhooks"
        }
        return super().restore(allowed)

    def _deserialize_data(self) -> None:
        try:
            read_payload(self.data)
        except JobRefused as error:
            raise DeserializationError(str(error)) from None
        super()._deserialize_data()  # type: ignore[no-untyped-call]


class RqWorker(BaseWorker):
    """What RQ knows a worker by. Its jobs are claimed and settled through the `JobStore`."""

    def __init__(self, address: Address, queues: Sequence[str], name: str) -> None:
        super().__init__(
            list(queues),
            name,
            connection=address.client(),
            job_class=RestrictedJob,
            serializer=JSONSerializer,
            prepare_for_work=False,
        )
        self.hostname, self.pid, self.birth_date = socket.gethostname(), os.getpid(), now()

    def registration(self, about: dict[str, Any]) -> dict[str, Any]:
        """The fields of its hash in Redis, as of now."""
        self.last_heartbeat = now()
        state = {"state": "busy" if about["busy"] else "idle", "qitos": json.dumps(about)}
        return dict(self.serialize() | state)


def stock_worker_context() -> tuple[Address, str]:
    """The cluster and the name of the stock `rq worker` that is running the current job."""
    current = get_current_job()
    if current is None:
        raise JobRefused("This is the entry point for RQ workers, and no job is running.")
    prefix = current.origin.partition(".")[0]
    return Address("redis://rq-worker", prefix, current.connection), current.worker_name or "rq"
