"""What runs have cost, added up from their journals."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from qitos.core.errors import UsageError
from qitos.core.particulars import checked_tags
from qitos.core.usage import Usage
from qitos.engine import events
from qitos.service.moments import Past, moment
from qitos_orchestrator.archive import Archive, Found
from qitos_orchestrator.census import each_run

NONE = "(none)"
"""The group of calls that lack the tag, or whose model has no name."""


@dataclass
class _Total:
    runs: int = 0
    usage: Usage = field(default_factory=Usage)
    known_cost: float = 0

    def add_run(self, calls: list[Usage]) -> None:
        self.runs += 1
        self.usage = sum(calls, self.usage)
        self.known_cost += sum(one.cost or 0 for one in calls)

    def to_json(self) -> dict[str, Any]:
        return {"runs": self.runs, **vars(self.usage), "known_cost": self.known_cost}


def _group(by: str | None, run: Found, event: Any) -> str:
    spec = run.record.spec
    if by == "method":  # `run(cluster=)` has the built-in ones by their classes' names.
        return spec.method.replace("_", "-")
    if by in ("model", "role"):
        return getattr(event, by) or NONE
    return spec.tags.get(by.removeprefix("tag:"), NONE) if by else ""


def spending(archive: Archive, by: str | None, since: Past | None, tags: Any) -> dict[str, Any]:
    """Each call counts once: not again in a fork, nor in an arm that shared it."""
    if by is not None:
        kind, colon, key = str(by).strip().partition(":")
        by = kind.lower() + colon + key
        if by not in ("model", "method", "role") and not (kind.lower() == "tag" and key):
            raise UsageError(f"Usage goes by model, method, role or tag:KEY, not by {by!r}.")
    start = None if since is None else moment(since)

    def calls_of(run: Found) -> dict[str, list[Usage]]:
        calls = defaultdict(list)
        for entry in run.entries_since(start or 0):
            shared = isinstance(entry.event, events.Call) and entry.event.shared_from
            if (usage := entry.usage) and not shared:
                calls[_group(by, run, entry.event)].append(usage)
        return calls

    total, groups = _Total(), defaultdict[str, _Total](_Total)
    for calls in filter(None, each_run(archive, checked_tags(tags or {}), calls_of)):
        total.add_run([one for own in calls.values() for one in own])
        for name, own in calls.items() if by else ():
            groups[name].add_run(own)
    dearest = sorted(groups, key=lambda one: (-groups[one].known_cost, -groups[one].usage.tokens))
    listed = {name: groups[name].to_json() for name in dearest}
    return {"by": by, "since": start, "total": total.to_json(), "groups": listed}
