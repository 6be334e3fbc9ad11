"""`--share-calls`: the arms take turns at a task, and each is offered the calls of the others."""

from collections.abc import Iterable

from qitos.cluster.records import RunRecord
from qitos.core.usage import Usage
from qitos.engine import events
from qitos.engine.asking import offer_key
from qitos.engine.journal import Entry, fingerprint
from qitos_orchestrator.history import HistoryStore


def offers_from(history: HistoryStore, run_ids: Iterable[str]) -> list[Entry]:
    """An offer is for one place in a run, so no two samples of a vote can take the same."""
    offers: dict[str, Entry] = {}
    for run_id in run_ids:
        for entry in history.entries(fingerprint(run_id)):
            if isinstance(call := entry.event, events.Call) and call.signature:
                fields = {"shared_from": run_id, **entry.data, "messages": []}
                key = offer_key(entry.path, call.signature)
                offers.setdefault(key, Entry.of(key, events.Offered(call=fields)))
    return list(offers.values())


def shared_usage(history: HistoryStore, record: RunRecord) -> Usage:
    """The part of a run's usage that other arms paid for."""
    happened = (entry.event for entry in history.entries(record.nonce))
    taken = (one for one in happened if isinstance(one, events.Call) and one.shared_from)
    return sum((Usage(**call.usage) for call in taken), Usage())
