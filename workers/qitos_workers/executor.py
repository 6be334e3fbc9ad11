"""Runs a job's payload against the journal in Redis."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from qitos.cluster import Cluster
from qitos.cluster.jobs import Claim
from qitos.cluster.journal import LostRun
from qitos.cluster.local import LocalSetup
from qitos.cluster.payload import read_job
from qitos.cluster.queues import read_payload
from qitos.cluster.store import store_for
from qitos.cluster.ticker import Ticker
from qitos.core.cancel import CancelToken
from qitos.core.errors import Abandoned, AuthenticationFailed, Cancelled, JobRefused
from qitos.core.resources import MOST_HAND_BACKS, HostError, trouble_after
from qitos.engine import events, keys
from qitos.engine.journal import Entry
from qitos.engine.past import Past
from qitos.engine.runtime import perform_job
from qitos.engine.session import Session
from qitos.engine.standing import below, standing_in


class Executor:
    def __init__(
        self,
        cluster: Cluster,
        local: LocalSetup,
        name: str,
        among_hosts: bool = False,
        require_room: Callable[[], None] = lambda: None,
    ) -> None:
        self._among_hosts = among_hosts
        self._require_room = require_room
        self._cluster = cluster
        self._local = local
        self._name = name
        self._ticker = Ticker(self._cluster.gates.renew, 2)

    def __call__(self, claim: Claim, cancel: CancelToken) -> None:
        self.perform(read_payload(claim.data), cancel, claim.orphaned, claim.blank, claim.came_back)

    def perform(
        self,
        payload: Any,
        cancel: CancelToken,
        orphaned: int = 0,
        blank: bool = False,
        came_back: bool = False,
    ) -> None:
        job = read_job(payload, self._local)
        ticket, path = job.ticket, keys.path_of(job.ticket.key)
        store = store_for(job.store, self._local.store, f"worker {self._name}")
        cache = self._local.host.file_cache
        journal = self._cluster.runs.worker_journal(job, cache, cancel, blank, store)
        earlier = [] if blank else self._cluster.runs.past_of_job(job.run_id, path)
        if payload["version"] == 1:  # An older worker may have done a part of it.
            ticket = replace(ticket, standing=below(standing_in(earlier), path))
        pieces = self._cluster.runs.pieces(job.run_id, job.nonce)
        session = Session(
            job.run_id,
            job.nonce,
            journal,
            self._local.catalog,
            self._local.host,
            job.budget,
            cancel,
            gate_for=self._cluster.gates,
            bulk=job.bulk,
            process=self._name,
            review=job.review,
            options=job.options,
            inputs=job.inputs,
            context=job.context,
            spans=job.trace.spans(job.run_id, job.nonce, self._name),
            past=Past.of_job(path, earlier, came_back),
            audience=pieces if job.options.stream or not job.bulk else None,
            counts_token_kinds=payload["version"] >= 3,
            compact=payload["version"] >= 4,
            require_room=self._require_room,
        )
        if orphaned or not job.bulk:  # An evaluation does not show each job's start.
            key = keys.for_event(path, events.JobStarted.kind, f"{self._name}-{orphaned}")
            start = events.JobRecovered if orphaned else events.JobStarted
            journal.note(
                Entry.of(key, start(job=ticket.key, label=ticket.label, process=self._name))
            )
        try:
            perform_job(session, ticket)
        except LostRun:
            raise Cancelled("The job's run is gone.") from None
        except HostError as error:
            times = sum(isinstance(one.event, events.HandedBack) for one in earlier)
            if not (trouble_after(error) and self._among_hosts) or times >= MOST_HAND_BACKS:
                raise
            waits = events.HandedBack(message=f"{error} The job waits for a worker that can do it.")
            journal.note(Entry.of(keys.for_event(path, waits.kind, times), waits))
            raise Abandoned(str(error)) from None
        except JobRefused as error:
            raise JobRefused(f"Worker {self._name}: {error}") from None
        except AuthenticationFailed as error:
            raise AuthenticationFailed(
                f"Worker {self._name}: {error} Keys never travel: each worker needs its own, "
                "paired with this URL by --base-url, its variable or --config."
            ) from None

    def close(self) -> None:
        self._ticker.stop()
