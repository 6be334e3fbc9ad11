"""Finding a run's finished work by its place and name, where its keys no longer match.

A key holds a hash of the call's input, prompts included, so a new release would miss every call
that an older one paid for. A fork's copied steps are found in the same way.
"""

from collections.abc import Iterable, Mapping, Sequence

from qitos.engine import events, keys
from qitos.engine.journal import Entry

Standing = Mapping[str, Sequence[str]]
"""By path, the name of what was done there and its key. A failure's name is not known: ""."""


def standing_in(entries: Iterable[Entry]) -> Standing:
    """`entries` are in the order stored. Where a place was done twice, the later one stands."""
    found: dict[str, Sequence[str]] = {}
    for entry in entries:
        match entry.event:
            case (
                events.Call(role=name)
                | events.Tool(name=name)
                | events.Record(name=name)
                | events.JobDone(label=name)
            ):
                found[entry.path] = [f"{entry.kind} {name}", entry.key]
            case events.Failed():
                found.setdefault(entry.path, ["", entry.key])
            case events.Submitted(jobs=jobs):  # A job that is still under way keeps its key too.
                for job in jobs:
                    found[keys.path_of(job["key"])] = [f"job {job['label']}", job["key"]]
    return found


def below(standing: Standing, path: str) -> Standing:
    return {place: done for place, done in standing.items() if keys.is_below(place, path)}
