"""The jobs in a cluster's queues: enqueued by drivers, and held by workers under short leases."""

import base64
import secrets
import time
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal
from urllib.parse import quote, unquote

from qitos.cluster.connection import BlockingConnection, Connection
from qitos.cluster.queues import ENTRY_POINT, JOB_LANES, RUNS_LANE, timestamp
from qitos.cluster.scripts import worker_key
from qitos.cluster.ticker import UNSUPERVISED_LEASE
from qitos.core import formats, jsontext
from qitos.core.errors import QitosError
from qitos.core.turns import party_of
from qitos.engine import events, keys
from qitos.engine.journal import Entry, fingerprint
from qitos.engine.versions import Versions

LANES = (*JOB_LANES, RUNS_LANE)
Outcome = Literal["finished", "failed", "returned", "dropped"]
JobLease = Literal["held", "lost", "unwanted"]
"""`lost` if another worker has the job, and `unwanted` if its run has ended."""


@dataclass(eq=False)
class Claim:
    job_id: str
    queue: str
    data: bytes
    run_id: str
    key: str
    orphaned: int
    """How many times a process died while it held this job."""
    owner: str
    blank: bool
    """Whether the journal is known to hold nothing from within this job."""
    came_back: bool = False
    """Whether a worker gave it up or lost it since its driver last submitted it."""


def is_bulk(queue: str) -> bool:
    return queue.endswith(".bulk")


def _job_id(nonce: str, key: str) -> str:
    return f"{nonce}-{fingerprint(key)}"


def _code(versions: Versions) -> str:
    """As `lua/routing.lua` reads it."""
    apps = (f",{quote(name)}={version}" for name, version in sorted(versions.items()))
    return f"{formats.JOB.version}{''.join(apps)}"


def _code_for(payload: dict[str, Any]) -> str:
    return _code(payload.get("code", {}))


def _set_aside(queue: bytes, depth: int) -> dict[str, Any]:
    job_format, *apps = queue.decode().partition("@")[2].split(",")
    code = {unquote(name): version for name, _, version in (app.partition("=") for app in apps)}
    return {"format": int(job_format), "code": code, "depth": depth}


def failure_notice(key: str, error: QitosError) -> Entry:
    name = keys.for_event(keys.path_of(key), "failed", secrets.token_hex(4))
    return Entry.of(name, events.JobError(job=key, error=error.to_json()))


class JobStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._older_workers: dict[str, tuple[float, bool]] = {}

    def queue(self, lane: str, bulk: bool = False) -> str:
        return f"{self._connection.address.prefix}.{lane}{'.bulk' if bulk else ''}"

    def queues(self, lanes: Sequence[str]) -> list[str]:
        return [self.queue(lane, bulk) for bulk in (False, True) for lane in lanes]

    def depth(self, queues: Iterable[str]) -> int:
        """How many jobs wait in these queues."""
        return sum(self._connection.run_each("depth", [(queue,) for queue in queues]))

    def _queue_for(self, payload: dict[str, Any]) -> str:
        """A worker from before 0.5 takes any job, and fails one that is new to it. So hide it."""
        queue = self.queue(payload["lane"], payload["bulk"])
        asked, older = self._older_workers.get(queue, (-1.0, False))
        if time.monotonic() - asked > 1:
            abouts = (jsontext.loads(one) for _, one in self._connection.run("workers", queue))
            older = any(about and "format" not in about for about in abouts)
            self._older_workers[queue] = time.monotonic(), older
        return f"{queue}@{_code_for(payload)}" if older else queue

    def enqueue(
        self, payloads: Sequence[dict[str, Any]], even_if_queued: bool = False, blank: bool = False
    ) -> bool:
        """Skips the jobs that are under way or have finished, and returns whether any had finished.

        `blank` promises that the journal holds nothing from within these jobs.
        """
        stamp = timestamp()
        rows = [
            (
                payload["run"],
                _job_id(payload["nonce"], payload["key"]),
                payload["key"],
                self._queue_for(payload),
                jsontext.dumps([ENTRY_POINT, None, [payload], {}]),
                f"{payload['label']} of run {payload['run']}".encode(errors="replace"),
                stamp,
                int(even_if_queued),
                int(blank),
                party_of(payload["run"], payload["bulk"]),
                _code_for(payload),
            )
            for payload in payloads
        ]
        return any(self._connection.run_each("enqueue", rows))

    def under_way(self, payloads: Iterable[dict[str, Any]]) -> list[bool]:
        """For each job, whether it is in its queue or with a worker."""
        rows = [(_job_id(one["nonce"], one["key"]), _code_for(one)) for one in payloads]
        return [bool(found) for found in self._connection.run_each("is_under_way", rows)]

    def with_orchestrators(self, nonces: Iterable[str]) -> list[bool]:
        """For each run, whether an orchestrator has it or will take it."""
        found = self._connection.run_each("job_status", [(_job_id(one, ""),) for one in nonces])
        return [status in (b"queued", b"started") for status in found]

    def bell(self, queue: str) -> "Bell":
        return Bell(self, self._connection, queue)

    def claim(
        self,
        worker: str,
        queue: str,
        most: int,
        lease: float = UNSUPERVISED_LEASE,
        code: Versions | None = None,
    ) -> list[Claim]:
        """Takes only jobs that fit the worker's `code`."""
        owner, own = secrets.token_hex(8), (round(lease * 1000), _code(code or {}))
        found = self._connection.run("claim", worker, owner, most, timestamp(), queue, *own)
        return [
            Claim(
                name.decode(),
                queue,
                data,
                run.decode(),
                key.decode(),
                int(n),
                owner,
                blank == 1,
                back == b"1",
            )
            for name, data, run, key, n, blank, back in found
        ]

    def renew(self, claims: Iterable[Claim], lease: float = UNSUPERVISED_LEASE) -> list[JobLease]:
        rows = [(claim.job_id, claim.owner, round(lease * 1000)) for claim in claims]
        return [state.decode() for state in self._connection.run_each("renew_job", rows)]

    def settle(
        self, worker: str, claim: Claim, outcome: Outcome, error: QitosError | None = None
    ) -> None:
        """Give up a claim, without waiting for Redis."""
        failure: tuple[Any, ...] = ()
        if error:
            reason = f"{type(error).__name__}: {error}".encode(errors="replace")
            notice = failure_notice(claim.key, error)
            failure = (base64.b64encode(zlib.compress(reason)), notice.key, notice.encoded)
        # RQ lists a finished job for some minutes, which is not worth a copy of a long prompt.
        keep = int(not is_bulk(claim.queue) and len(claim.data) < 8192)
        given = (claim.job_id, claim.owner, outcome, keep, worker_key(worker), timestamp())
        self._connection.start("settle", *given, *failure)

    def forget(self, nonce: str, keys: Iterable[str]) -> None:
        """RQ keeps a job's arguments for a while after its end."""
        self._connection.run_each("forget_job", [(_job_id(nonce, key),) for key in keys])

    def sweep(self) -> None:
        """Put the jobs whose leases have run out back in their queues."""
        self._connection.start("sweep")

    def status(self, timeout: float = -1) -> list[dict[str, Any]]:
        asked = [
            (lane, bulk, self._connection.start("describe_queue", self.queue(lane, bulk)))
            for lane in LANES
            for bulk in (False, True)
        ]
        queues = []
        for lane, bulk, pending in asked:
            now_ms, depth, since, running, failed, aside = pending.wait(timeout)
            waited = int(now_ms) / 1000 - _moment(since).timestamp() if since else 0.0
            queues.append(
                {
                    "name": self.queue(lane, bulk),
                    "kind": lane,
                    "bulk": bulk,
                    "depth": depth,
                    "running": running,
                    "oldest_wait": round(max(waited, 0.0), 1),
                    "failed": failed,
                    "set_aside": [_set_aside(*one) for one in aside],
                }
            )
        return queues

    def latest_failures(self, most: int = 5) -> list[dict[str, Any]]:
        asked = {
            queue: self._connection.start("latest_failures", queue, most)
            for queue in self.queues(LANES)
        }
        failures = [
            {
                "queue": queue,
                "job": job.decode(errors="replace"),
                "at": _moment(ended).isoformat(timespec="seconds"),
                "error": _reason(dict(zip(result[::2], result[1::2], strict=True))),
            }
            for queue, pending in asked.items()
            for job, ended, result in pending.wait()
        ]
        return sorted(failures, key=lambda one: one["at"], reverse=True)[:most]


class Bell:
    """Where an idle worker waits for a queue's jobs, on a connection of its own."""

    def __init__(self, jobs: JobStore, connection: Connection, queue: str) -> None:
        self._jobs = jobs
        self._queue = queue
        self._key = connection.key("bell", queue)
        self._listener = BlockingConnection(connection.address, connection.patience)

    def wait(self, seconds: float) -> bool:
        """Whether the queue may have jobs now. Those that RQ itself enqueues ring no bell."""
        rung = self._listener.call("BLPOP", self._key, seconds)
        return bool(rung or self._jobs.depth([self._queue]))

    def close(self) -> None:
        self._listener.give_up()


def _moment(stamp: bytes) -> datetime:
    return datetime.fromisoformat(stamp.decode())


def _reason(result: dict[bytes, bytes]) -> str:
    packed = result.get(b"exc_string")
    text = zlib.decompress(base64.b64decode(packed)).decode(errors="replace") if packed else ""
    # A stock worker stores the whole traceback.
    return text.strip().rpartition("\n")[2] if text.startswith("Traceback") else text
