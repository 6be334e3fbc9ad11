"""The list of runs: filtered and paged in SQL, with what the cluster knows laid over it."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel

from qitos.cluster.records import RunRecord
from qitos.core.text import as_text
from qitos.servers.board.situation import reason_for
from qitos_orchestrator.history import INDEXED, HistoryStore, Listed

PAGE = 50
_NOT_LIVE = "nonce NOT IN (SELECT value FROM json_each(?))"
# Only a long task or an error costs reading the record. SQLite takes a NaN in it for bad JSON.
_MENTIONS = f"""(instr(words, ?) OR ((length(words) > {INDEXED} OR status = 'failed') AND instr(
    lower(iif(json_valid(record), json_extract(record, '$.spec.task') || ' '
        || ifnull(json_extract(record, '$.error.message'), ''), '')), ?)))"""


class Filter(BaseModel):
    q: str = ""
    status: str = ""
    method: str = ""
    kind: Literal["runs", "samples", "all"] = "runs"
    before: float = float("inf")
    before_nonce: str = ""
    """With `before`, the last row of the previous page. New runs then shift no page."""

    @property
    def words(self) -> list[str]:
        return self.q.casefold().split()[:20]

    @property
    def bulk(self) -> tuple[bool, ...]:
        return {"runs": (False,), "samples": (True,), "all": (False, True)}[self.kind]

    def admits(self, status: str, method: str) -> bool:
        return self.status in ("", status) and self.method in ("", method)


def _mentions(record: RunRecord, words: list[str]) -> bool:
    error = record.error["message"] if record.error else ""
    text = f"{Listed.of(record).words} {record.spec.task} {error}".casefold() if words else ""
    return all(word in text for word in words)


def _row(record: RunRecord, state: str) -> dict[str, Any]:
    outcome = reason_for(record) or record.answer
    return {
        **record.model_dump(include={"run_id", "nonce", "created", "seconds", "usage"}),
        "status": state,
        "method": Listed.of(record).method,
        "model": record.spec.model and record.spec.model.model,
        "task": record.spec.task[:300],
        "outcome": None if outcome is None else as_text(outcome)[:300],
    }


def list_runs(
    history: HistoryStore, live: Sequence[RunRecord], states: Mapping[str, str], wanted: Filter
) -> dict[str, Any]:
    """A page, and how many runs each state and method would give.

    `live` replace their rows, and `states` has theirs by nonce.
    """
    searched = [_MENTIONS] * len(wanted.words)
    where = " AND ".join(["bulk IN (?, ?)", *searched, _NOT_LIVE])
    nonces = json.dumps([record.nonce for record in live])
    twice = [one for word in wanted.words for one in (word, word)]
    values = [wanted.bulk[0], wanted.bulk[-1], *twice, nonces]
    index = "runs_listed" if wanted.words else "runs_by_status"
    grouped = history.query(
        f"SELECT status, method, count(*) FROM runs INDEXED BY {index} WHERE {where} "
        "GROUP BY status, method",
        *values,
    )
    counts = Counter({(status, method): count for status, method, count in grouped})
    edge = (wanted.before, wanted.before_nonce)
    stored = history.runs(
        f"""rowid IN (SELECT rowid FROM runs INDEXED BY runs_listed WHERE {where}
        AND ? IN ('', status) AND ? IN ('', method) AND (created, nonce) < (?, ?)
        ORDER BY created DESC, nonce DESC LIMIT ?)""",
        *[*values, wanted.status, wanted.method, *edge, PAGE + 1],
    )
    records = [one.record for one in stored]
    for record in live:
        if record.spec.bulk in wanted.bulk and _mentions(record, wanted.words):
            group = states[record.nonce], Listed.of(record).method
            counts[group] += 1
            if wanted.admits(*group) and (record.created, record.nonce) < edge:
                records.append(record)
    records.sort(key=lambda record: (record.created, record.nonce), reverse=True)
    statuses, methods = Counter[str](), Counter[str]()
    for (status, method), count in counts.items():
        statuses[status] += count * (wanted.method in ("", method))
        methods[method] += count * (wanted.status in ("", status))
    return {
        "runs": [_row(one, states.get(one.nonce, one.status)) for one in records[:PAGE]],
        "more": len(records) > PAGE,
        "total": sum(count for group, count in counts.items() if wanted.admits(*group)),
        "statuses": statuses,
        "methods": methods,
    }
