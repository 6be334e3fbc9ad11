"""Deleting runs from Redis, the store and history."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from qitos.cluster import Cluster
from qitos.cluster.records import RunRecord
from qitos.cluster.store import Store, store_at
from qitos.core import clock
from qitos.core.errors import UsageError
from qitos.core.particulars import checked_tags
from qitos.core.text import counted
from qitos.service.moments import Past, moment
from qitos.service.runs import Service
from qitos_orchestrator.archive import Found
from qitos_orchestrator.census import each_run
from qitos_orchestrator.deletions import Evaluations
from qitos_orchestrator.erasing import (
    Erased,
    erase_from_history,
    erase_from_store,
)
from qitos_orchestrator.finished import FinishedRuns
from qitos_orchestrator.history import HistoryStore
from qitos_orchestrator.locks import erasing, is_held, run_lock
from qitos_orchestrator.outbox import withdraw_from_outboxes

_WINDING_DOWN_SECONDS = 5
_UNDER_WAY = "Its driver is still winding down."


@dataclass(frozen=True)
class Cleanup:
    """What was deleted, or in a dry run would be."""

    deleted: list[str] = field(default_factory=list)
    kept: dict[str, str] = field(default_factory=dict)
    """The runs that are old enough but stay, each with the reason."""
    shared_files: int = 0
    """How many contents and lists of files stay, since other runs hold them too."""
    freed_bytes: int = 0
    """By how much history's file has shrunk."""
    remark: str | None = None


class _Keeper:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._evaluations = None if service.remote else Evaluations(service.history.home)

    def reason(self, run: Found) -> str | None:
        record, cluster = run.record, self._service.cluster_of(run.stored)
        if folder := self._evaluations and self._evaluations.folder_that_needs(record):
            return f"The evaluation in {folder} needs it. Remove that folder first."
        if record.spec.bulk and record.spec.retention and self._may_be_in_redis(run, cluster):
            unknown = "" if cluster else " Give --redis to find out."
            return f"A detached evaluation may have yet to collect it.{unknown}"
        started_on = run.stored and run.stored.cluster_url
        if started_on and not cluster and self._may_be_in_redis(run, None):
            return f"Its cluster, {started_on}, cannot be asked. Give it with --redis."
        # Of a run that it only handed over, this history has the inputs and never the end.
        handed_over = run.stored and not run.stored.driver and started_on
        is_over = record.ended or (
            cluster
            and handed_over == str(cluster.address)
            and not self._may_be_in_redis(run, cluster)
        )
        if not is_over:
            return f"It is {record.status}. Cancel it first."
        return _UNDER_WAY if self._service.is_driven(record.run_id, run) else None

    @staticmethod
    def _may_be_in_redis(run: Found, cluster: Cluster | None) -> bool:
        if cluster is None:
            return clock.now() < run.last_active + run.record.spec.retention
        there = cluster.runs.read(run.record.run_id)
        return bool(there and there.nonce == run.record.nonce)


def delete(service: Service, run_ids: Sequence[str]) -> Cleanup:
    """All of them, or none if one has to stay."""
    keeper, runs = _Keeper(service), []
    for run_id in dict.fromkeys(run_ids):
        deadline = time.monotonic() + _WINDING_DOWN_SECONDS
        while True:
            reason = keeper.reason(run := service.find(run_id))
            settling = reason == _UNDER_WAY or (not reason and _is_bound_for_store(service, run))
            if not settling or time.monotonic() > deadline:
                break
            time.sleep(0.1)
        if reason:
            raise UsageError(f"The run {run_id} is kept. {reason}")
        runs.append(run)
    return _erase(service, runs)


def _is_bound_for_store(service: Service, run: Found) -> bool:
    """Its driver sends it just after its end."""
    store = service.store_of(run.stored)
    if not (store and run.record.spec.store) or clock.now() - run.last_active > 30:
        return False
    return not FinishedRuns(store).endings_of(run.record)


def prune(service: Service, older_than: Past, tags: Any = None, dry_run: bool = False) -> Cleanup:
    """The runs in which nothing has happened since then."""
    cutoff, keeper = moment(older_than), _Keeper(service)

    def if_old(run: Found) -> tuple[Found, str | None] | None:
        if run.record.created >= cutoff or run.last_active >= cutoff:
            return None
        reason = keeper.reason(run)
        # Many may pile up here, so each drops what is large.
        stored = run.stored and replace(run.stored, record=_bare(run.stored.record))
        return replace(run, record=_bare(run.record), stored=stored, finished=None), reason

    doomed, kept = [], {}
    for run, reason in filter(None, each_run(service, checked_tags(tags or {}), if_old)):
        if reason:
            kept[run.record.run_id] = reason
        else:
            doomed.append(run)
    if dry_run:
        return Cleanup([run.record.run_id for run in doomed], kept)
    done = _erase(service, doomed)
    return replace(done, kept=kept | done.kept)


def _bare(record: RunRecord) -> RunRecord:
    spec = record.spec.model_copy(update={"task": "", "conversation": [], "fork": None})
    return record.changed(spec=spec, answer=None, state=None, shared_state=None)


def _erase(service: Service, runs: Sequence[Found]) -> Cleanup:
    """Any of them may have been resumed since it was found."""
    if service.remote or not (service.history.home / "history.db").exists():
        return _erase_everywhere(service, runs, [], None)
    history = service.history

    def is_as_found(run: Found) -> bool:
        if is_held(run_lock(history.home, run.record.run_id)):
            return False
        now, then = history.record_of(run.record.nonce), run.stored and run.stored.record
        return not (now and then) or (now.status, now.seconds) == (then.status, then.seconds)

    with erasing(history.home):  # A resume that comes from here on waits, and then finds no run.
        history.try_flush()
        unchanged = {run.record.nonce for run in runs if is_as_found(run)}
        resumed = [run for run in runs if run.record.nonce not in unchanged]
        idle = [run for run in runs if run.record.nonce in unchanged]
        return _erase_everywhere(service, idle, resumed, history)


def _stores_of(service: Service, run: Found) -> set[Store]:
    """The one that was given, and the one that the run was started with here."""
    own = store_at(run.stored.store_url) if run.stored else None
    return {*filter(None, [service.store, own])}


def _erase_everywhere(
    service: Service, runs: Sequence[Found], resumed: list[Found], history: HistoryStore | None
) -> Cleanup:
    """History comes last, since it knows a run's cluster and store."""
    stores = {store for run in runs for store in _stores_of(service, run)}
    for store in stores:
        store.confirm()  # If it is away, nothing is deleted.
    clusters, gone = set[Cluster](), list[Found]()
    for run in runs:
        cluster = service.cluster_of(run.stored)
        clusters.update(filter(None, [cluster]))
        (gone if not cluster or cluster.runs.delete(run.record) else resumed).append(run)
    records, shared, erased = [run.record for run in gone], set[str](), Erased()
    if history:
        withdraw_from_outboxes(history.home, {record.nonce for record in records})
    for store in stores:
        live = (journal for cluster in clusters for journal in cluster.runs.unfinished_journals())
        own = [run.record for run in gone if store in _stores_of(service, run)]
        shared |= erase_from_store(store, own, live).shared
    if history and records:
        erased = erase_from_history(history, records)
    reached = {None, *(store.identify() for store in stores)}
    remarks = [erased.remark]
    if beyond := [record.run_id for record in records if record.spec.store not in reached]:
        remarks.append(
            f"{counted(len(beyond), 'run')}, such as {beyond[0]}, used a store that was not given. "
            "To be sure of the copies there, do this again with that --store."
        )
    return Cleanup(
        [record.run_id for record in records],
        {run.record.run_id: "It has just been resumed." for run in resumed},
        len(shared | erased.shared),
        erased.freed_bytes,
        " ".join(filter(None, remarks)) or None,
    )
