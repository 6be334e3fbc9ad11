"""Finding a run's finished work by its place and name, where its keys no longer match.

A key holds a hash of the call's input, prompts included, so a new release would miss every call
that an older one paid for. A fork's copied steps are found in the same way.
"""

from collections.abc import Iterable, Mapping, Sequence

from qitos.engine.journal import Entry

Standing = Mapping[str, Sequence[str]]
"""By path, the name of what was done there and its key. A failure's name is not known: ""."""

_NAMED_BY = {"call": "role", "tool": "name", "record": "name", "job": "label"}


def standing_in(entries: Iterable[Entry]) -> Standing:
    """`entries` are in the order stored. Where a place was done twice, the later one stands."""
    found: dict[str, Sequence[str]] = {}
    for entry in entries:
        if entry.kind in _NAMED_BY:
            found[entry.path] = [f"{entry.kind} {entry.data[_NAMED_BY[entry.kind]]}", entry.key]
        elif entry.kind == "failure":
            found.setdefault(entry.path, ["", entry.key])
        elif entry.kind == "submitted":  # A job that is still under way keeps its key too.
            for job in entry.data["jobs"]:
                found[job["key"].partition("#")[0]] = [f"job {job['label']}", job["key"]]
    return found


def below(standing: Standing, path: str) -> Standing:
    return {place: done for place, done in standing.items() if place.startswith(f"{path}.")}
