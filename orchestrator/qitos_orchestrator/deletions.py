"""Which runs a history must keep, and an orchestrator's part in deletions made on other hosts."""

import logging
import re
from pathlib import Path

from qitos.cluster import Cluster
from qitos.cluster.records import RunRecord
from qitos.cluster.store import Store
from qitos.cluster.store_url import StoreAway, StoreError
from qitos.cluster.ticker import Ticker
from qitos.core.errors import UsageError
from qitos_orchestrator.erasing import erase_from_history, erase_from_store
from qitos_orchestrator.evaluation.folder import Folder, registered
from qitos_orchestrator.history import HistoryStore
from qitos_orchestrator.locks import erasing
from qitos_orchestrator.outbox import withdraw_from_outboxes

_SAMPLE = re.compile(r"eval-(\w+)-")


def evaluation_of(record: RunRecord) -> str | None:
    """The id of the evaluation that this run is a sample of."""
    sample = _SAMPLE.match(record.run_id) if record.spec.bulk else None
    return sample[1] if sample else None


class Evaluations:
    """Those whose folders are still there. They need their runs to resume and to rescore."""

    def __init__(self, home: Path) -> None:
        self._paths: dict[str, Path] = {}
        for name, known in registered(home).items():
            folder = Folder(known.folder)
            try:
                is_there = (manifest := folder.manifest()) is not None and manifest.id == name
            except (UsageError, OSError):
                is_there = True
            if is_there:
                self._paths[name] = folder.path

    def folder_that_needs(self, record: RunRecord) -> Path | None:
        return self._paths.get(evaluation_of(record) or "")


def follow_deletions(cluster: Cluster, history: HistoryStore, store: Store | None) -> Ticker:
    """Whoever deletes a run cannot reach this history, and so leaves word in Redis."""
    seen = 0

    def catch_up() -> None:
        nonlocal seen
        nonces, until = cluster.runs.deleted_since(seen)
        if records := [record for record in map(history.record_of, nonces) if record]:
            evaluations = Evaluations(history.home)
            # Someone may have resumed one from another history.
            back = {one.nonce for record in records if (one := cluster.runs.read(record.run_id))}
            records = [one for one in records if one.nonce not in back]
            records = [one for one in records if not evaluations.folder_that_needs(one)]
            withdraw_from_outboxes(history.home, {record.nonce for record in records})
            try:
                if store:  # It may have arrived there since.
                    erase_from_store(store, records, cluster.runs.unfinished_journals())
            except StoreAway:
                raise  # So the next tick tries again.
            except StoreError as error:
                logging.getLogger("qitos").warning("A deleted run stays in the store. %s", error)
            with erasing(history.home):
                erase_from_history(history, records)
        seen = until

    return Ticker(catch_up, 2)
