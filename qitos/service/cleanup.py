"""Deleting runs from Redis, the store and history."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from qitos.cluster import Cluster
from qitos.cluster.records import RunRecord
from qitos.cluster.store import Store
from qitos.core import clock
from qitos.core.errors import UsageError
from qitos.core.particulars import checked_tags
from qitos.service.moments import Past, moment
from qitos.service.runs import Service
from qitos_orchestrator.archive import Found
from qitos_orchestrator.census import each_run
from qitos_orchestrator.deletions import Evaluations
from qitos_orchestrator.erasing import (
    Erased,
    erase_from_history,
    erase_from_store,
    withdraw_from_outboxes,
)
from qitos_orchestrator.finished import FinishedRuns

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
        record = run.record
        if folder := self._evaluations and self._evaluations.folder_that_needs(record):
            return f"The evaluation in {folder} needs it. Remove that folder first."
        if record.spec.bulk and record.spec.retention and run.redis:
            return "A detached evaluation has yet to collect it."
        if not record.ended:
            return f"It is {record.status}. Cancel it first."
        return _UNDER_WAY if self._service.is_driven(record.run_id, run) else None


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

    def if_old(run: Found) -> Found | None:
        if run.record.created >= cutoff or run.last_active >= cutoff:
            return None
        # Many may pile up here, so each drops what is large.
        spec = run.record.spec.model_copy(update={"task": "", "conversation": [], "fork": None})
        record = run.record.changed(spec=spec, answer=None, state=None, shared_state=None)
        stored = run.stored and replace(run.stored, record=record)
        return replace(run, record=record, stored=stored, finished=None)

    doomed, kept = [], {}
    for run in filter(None, each_run(service, checked_tags(tags or {}), if_old)):
        if reason := keeper.reason(run):
            kept[run.record.run_id] = reason
        else:
            doomed.append(run)
    if dry_run:
        return Cleanup([run.record.run_id for run in doomed], kept)
    done = _erase(service, doomed)
    return replace(done, kept=kept | done.kept)


def _erase(service: Service, runs: Sequence[Found]) -> Cleanup:
    """History comes last, since it knows a run's cluster and store."""
    on: dict[Cluster, list[Found]] = defaultdict(list)
    in_: dict[Store, list[RunRecord]] = defaultdict(list)
    for run in runs:
        if store := service.store_of(run.stored):
            in_[store].append(run.record)
        if cluster := service.cluster_of(run.stored):
            on[cluster].append(run)
    for store in in_:
        store.confirm()  # If it is away, nothing is deleted.
    resumed = {
        run.record.nonce: run.record.run_id
        for cluster, own in on.items()
        for run in own
        if not cluster.runs.delete(run.record)
    }
    records = [run.record for run in runs if run.record.nonce not in resumed]
    if not service.remote:
        withdraw_from_outboxes(service.history.home, {record.nonce for record in records})
    shared, erased = set[str](), Erased()
    for store, own_records in in_.items():
        live = (journal for cluster in on for journal in cluster.runs.unfinished_journals())
        gone = [record for record in own_records if record.nonce not in resumed]
        shared |= erase_from_store(store, gone, live).shared
    if not service.remote and (service.history.home / "history.db").exists():
        erased = erase_from_history(service.history, records)
    return Cleanup(
        [record.run_id for record in records],
        dict.fromkeys(resumed.values(), "It has just been resumed."),
        len(shared | erased.shared),
        erased.freed_bytes,
        erased.remark,
    )
