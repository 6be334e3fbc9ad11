"""The list of runs: filtered and paged in SQL, with what the cluster knows laid over it."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel

from qitos.cluster.records import RunRecord
from qitos.core.text import as_text
from qitos_orchestrator.history import HistoryStore, Listed

PAGE = 50
_NOT_LIVE = "nonce NOT IN (SELECT value FROM json_each(?))"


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


def _row(record: RunRecord) -> dict[str, Any]:
    outcome = record.error["message"] if record.error else record.answer
    return {
        **record.model_dump(include={"run_id", "nonce", "created", "status", "seconds", "usage"}),
        "method": Listed.of(record).method,
        "model": record.spec.model and record.spec.model.model,
        "task": record.spec.task[:300],
        "outcome": None if outcome is None else as_text(outcome)[:300],
    }


def list_runs(history: HistoryStore, live: Sequence[RunRecord], wanted: Filter) -> dict[str, Any]:
    """A page, and how many runs each status and method would give. `live` replace their rows."""
    searched = ["instr(words, ?)"] * len(wanted.words)
    where = " AND ".join(["bulk IN (?, ?)", *searched, _NOT_LIVE])
    nonces = json.dumps([record.nonce for record in live])
    values = [wanted.bulk[0], wanted.bulk[-1], *wanted.words, nonces]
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
        listed = Listed.of(record)
        if record.spec.bulk in wanted.bulk and all(one in listed.words for one in wanted.words):
            counts[listed.status, listed.method] += 1
            admitted = wanted.admits(listed.status, listed.method)
            if admitted and (record.created, record.nonce) < edge:
                records.append(record)
    records.sort(key=lambda record: (record.created, record.nonce), reverse=True)
    statuses, methods = Counter[str](), Counter[str]()
    for (status, method), count in counts.items():
        statuses[status] += count * (wanted.method in ("", method))
        methods[method] += count * (wanted.status in ("", status))
    return {
        "runs": [_row(record) for record in records[:PAGE]],
        "more": len(records) > PAGE,
        "total": sum(count for group, count in counts.items() if wanted.admits(*group)),
        "statuses": statuses,
        "methods": methods,
    }
