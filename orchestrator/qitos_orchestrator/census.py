"""Every run that history, Redis or the store has: each once, in the copy that has got furthest."""

import heapq
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from qitos.cluster.records import RunRecord
from qitos.cluster.store import side_by_side
from qitos.core.particulars import checked_tags
from qitos.engine.blobs import MissingBlob
from qitos_orchestrator.archive import Archive, Found
from qitos_orchestrator.finished import FinishedRun, FinishedRuns, is_further, nonce_in
from qitos_orchestrator.history import StoredRun

T = TypeVar("T")


def each_run(archive: Archive, tags: Mapping[str, str], work: Callable[[Found], T]) -> Iterator[T]:
    """What `work` makes of each run that has these tags. The records lack a long `state`."""
    cluster, store = archive.cluster, archive.store
    in_redis = {record.nonce: record for record in cluster.runs.every()} if cluster else {}
    in_store: dict[str, str] = {}
    for name in sorted(FinishedRuns(store).endings()) if store else ():
        in_store.setdefault(nonce_in(name), name)
    behind: dict[str, StoredRun | None] = {}

    def at_hand(record: RunRecord, stored: StoredRun | None) -> Iterator[T]:
        shared = in_redis.pop(record.nonce, None)
        if shared and not (stored and record.status == "completed"):
            assert cluster is not None
            journal = cluster.runs.journal(record.run_id)
            found = Found(_lean(shared), stored, cluster, journal, archive)
        elif not record.ended and (now := archive.lookup(record.run_id)):
            is_it = now.record.nonce == record.nonce  # Its own cluster may know more.
            found = now if is_it else Found(_lean(record), stored, None, None, archive)
        else:
            found = Found(_lean(record), stored, cluster, None, archive)
        name, is_live = in_store.get(record.nonce), found.redis and not found.record.ended
        if name and not is_live and is_further(name, found.record):
            behind[record.nonce] = stored
            return
        in_store.pop(record.nonce, None)
        if found.record.spec.has_tags(tags):
            yield work(found)

    def from_the_store(name: str) -> list[T]:
        assert store is not None
        with suppress(MissingBlob):  # It has just been deleted.
            run = FinishedRun(store, name)
            found = Found(run.record, behind.get(nonce_in(name)), cluster, None, archive, run)
            return [work(found)] if run.record.spec.has_tags(tags) else []
        return []

    # JSON spells these characters in one way only, so SQLite can pass over most runs.
    words = [max(re.findall(r"[\w.-]*", value, re.ASCII), key=len) for value in tags.values()]
    where = " AND ".join(["1", *["instr(record, ?)"] * len(words)])
    for stored in () if archive.remote else archive.history.every(where, *words):
        yield from at_hand(stored.record, stored)
    for record in list(in_redis.values()):
        yield from at_hand(record, None)
    for done in side_by_side(from_the_store, in_store.values()):
        yield from done


def newest(archive: Archive, most: int, tags: Any) -> list[RunRecord]:
    """With `tags`, those that have them all, and evaluations' samples among them."""
    if not (wanted := checked_tags(tags or {})):
        return archive.latest(most)
    records = each_run(archive, wanted, lambda run: run.record)
    own = (one for one in records if not (one.spec.bulk and one.spec.in_python))  # Scorers'.

    def whole(record: RunRecord) -> RunRecord:
        run = archive.lookup(record.run_id) if record.state is None else None
        return run.record if run and run.record.nonce == record.nonce else record

    return list(map(whole, heapq.nlargest(most, own, key=lambda record: record.created)))


def _lean(record: RunRecord) -> RunRecord:
    return record.changed(shared_state=None) if record.shared_state else record
