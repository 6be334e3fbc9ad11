"""What an attempt at a run or a job does where it differs from the attempts before it.

After a person's resume, whatever has changed runs afresh. After anything else, such as a deploy
or a crash, finished work stands by its place and name, and another path stops the run.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NoReturn

from qitos.core.errors import Diverged
from qitos.engine import events, keys
from qitos.engine.journal import Entry, Journal, fingerprint
from qitos.engine.standing import standing_in

_STOOD = "Finished calls stand, though the code now gives them another input."
_JOB_STOOD = "The {} was begun with other arguments than it has now. What it finished stands."


class Past:
    def __init__(self, entries: Sequence[Entry] = (), afresh: bool = True) -> None:
        """`entries` are in the order stored. `afresh` is whether a person asked for the attempt."""
        self._done = standing_in(_on_the_present_path(entries))
        self._in_order = sorted(self._done, key=keys.numbers)
        self._fan_outs = {keys.numbers(one)[:-1] for one in self._done if self._is(one, "job ")}
        self._afresh = afresh
        self._met: set[str] = set()
        self._has_changed = False
        self._diverged: Diverged | None = None

    @staticmethod
    def of_job(path: str, entries: Sequence[Entry], came_back: bool) -> "Past":
        """A person's resume holds only for an attempt that it began, not one that `came_back`."""
        afresh = False
        for entry in entries:
            if isinstance(entry.event, events.Resumed):
                afresh = not came_back
            elif entry.path == path or keys.is_below(entry.path, path):
                afresh = False
        return Past(entries, afresh)

    def meet(self, path: str) -> None:
        """The code has arrived at this place."""
        if path in self._done:
            self._met.add(path)

    def key_for(self, journal: Journal, path: str, name: str, given: str, call: str | None) -> str:
        """The key for the work `name`, whose input has the hash `given`. A tool has a `call`."""
        key = keys.for_result(path, given)
        if not self._done:
            return key
        if self._diverged:  # The user's code may have caught it.
            raise self._diverged
        place = path if path in self._done else self._in_the_way(path, name)
        if place is None or self._done[place][1] == key or journal.get(key):
            return key
        stood = keys.for_event(path, events.Stood.kind, given)
        if (entry := journal.get(stood)) and isinstance(earlier := entry.event, events.Stood):
            return earlier.key
        if self._afresh:
            self._note_change(journal, path, place, name, given)
            return key
        now = f"tool {call}" if call else name
        if place != path or self._described(journal, place) not in (now, ""):
            self._diverge(journal, path, place, now)
        key = self._done[place][1]
        journal.note(Entry.of(stood, events.Stood(key=key)))
        message = _JOB_STOOD.format(name) if name.startswith("job ") else _STOOD
        journal.note(
            Entry.of(keys.for_result("", fingerprint(message)), events.Warned(message=message))
        )
        return key

    def places_of_jobs(
        self, journal: Journal, path: str, hashes: Mapping[str, str]
    ) -> Mapping[str, str]:
        """For a fan-out whose jobs have these `hashes`, by place: where each was, if elsewhere.

        Jobs of one kind have one name, so their places alone could give each another's result.
        """
        if self._afresh or keys.numbers(path) not in self._fan_outs:
            return {}
        old = {one: done[1] for one, done in self._done.items() if keys.parent(one) == path}
        moved = [one for one in hashes if old.get(one) != keys.for_result(one, hashes[one])]
        free = [one for one in old if one in moved or one not in hashes]
        if not free or not moved:
            return {}
        found: dict[str, str] = {}
        for place in moved:
            same = (one for one in free if old[one] == keys.for_result(one, hashes[place]))
            if other := next(same, None):
                found[place] = other
                free.remove(other)
        if old.keys() != hashes.keys() or 0 < len(found) < len(moved):
            self._diverge(
                journal, moved[0], free[0] if free else min(found.values()), "start of other jobs"
            )
        return found

    def _is(self, place: str, *kinds: str) -> bool:
        return place in self._done and self._done[place][0].startswith(kinds)

    def _in_the_way(self, path: str, name: str) -> str | None:
        """Finished work which shows that new work at `path` is off the run's old path."""
        if 0 in keys.numbers(path) or self._has_changed:  # Preparations are numbered apart.
            return None
        around = (one for one in _ancestors(path) if self._is(one, "call ", "tool ", "record "))
        later = self._in_order[bisect_right(self._in_order, keys.numbers(path), key=keys.numbers) :]
        contradicting = (one for one in later if self._contradicts(one, path, name))
        skipped = (  # The code has passed this tool by, and now wants it here.
            one
            for one in (self._in_order if name.startswith("tool ") else ())
            if self._done[one][0] == name
            and not keys.is_below(one, path)
            and self._met.isdisjoint([one, *_ancestors(one)])
        )
        return next(chain(around, contradicting, skipped), None)

    def _contradicts(self, later: str, path: str, name: str) -> bool:
        """A tool or record takes a number. Calls and jobs are below one: its tries, or its jobs."""
        number = keys.parent(path)
        if name.startswith("call "):
            return keys.is_below(later, number)
        if name.startswith("job ") and keys.is_below(later, number):
            return keys.parent(later) == number and self._is(later, "call ", "tool ", "record ")
        if keys.is_below(later, path):  # An unfinished one may have finished parts.
            return keys.parent(later) == path and self._is(later, "call ", "job ")
        # Nothing follows unfinished work, but a record may have raised what cannot be journaled.
        side_by_side = _fork(keys.numbers(later), keys.numbers(path)) in self._fan_outs
        return not side_by_side and not name.startswith("record ")

    def _note_change(self, journal: Journal, path: str, place: str, name: str, given: str) -> None:
        what, was = f"The input of call {path} has changed", self._done[place][0]
        if was not in (name, "") or place != path:
            what = f"Call {path} was a {was or 'failure'} and is now a {name}"
        self._has_changed, first = True, min(path, place, key=keys.numbers)
        changed = events.Changed(message=f"{what}, so it runs afresh.")
        journal.put(Entry.of(keys.for_event(first, changed.kind, given), changed))

    def _described(self, journal: Journal, place: str) -> str:
        name, key = self._done[place]
        entry = journal.get(key) if name.startswith("tool ") else None
        return (
            f"tool {done.call}" if entry and isinstance(done := entry.event, events.Tool) else name
        )

    def _diverge(self, journal: Journal, path: str, place: str, now: str) -> NoReturn:
        first = min(keys.numbers(path), keys.numbers(place))
        later = [
            self._described(journal, one).removeprefix("tool ")[:100]
            for one in self._in_order
            if self._is(one, "tool ") and keys.numbers(one) >= first
        ]
        risk = f", which may repeat the finished {', '.join(later[:5])}" if later else ""
        risk += f" and {len(later) - 5} more" if len(later) > 5 else ""
        was = self._described(journal, place) or "failed call"
        self._diverged = Diverged(
            f"The code has taken another path than the run did: call {place} was the {was[:200]}, "
            f"and is now the {now[:200]}. Resume the run on its earlier code, or resume it on this "
            f"code to go on afresh from there{risk}.",
            place=place,
        )
        raise self._diverged


def _ancestors(path: str) -> Iterator[str]:
    while path := keys.parent(path):
        yield path


def _fork(own: tuple[int, ...], other: tuple[int, ...]) -> tuple[int, ...] | None:
    """The last place that two paths share. None if `own` is `other`, or below it."""
    return next((own[:at] for at, n in enumerate(other) if own[at : at + 1] != (n,)), None)


def _on_the_present_path(entries: Sequence[Entry]) -> Iterable[Entry]:
    """Without the older work that followed a call which a person then had run afresh."""
    kept: list[Entry] = []
    older: list[Entry] = []
    side_by_side: set[tuple[int, ...]] = set()

    def follows(path: str, changed: tuple[int, ...]) -> bool:
        own = keys.numbers(path)
        return own >= changed and _fork(own, changed) not in side_by_side

    for entry in entries:
        match entry.event:
            case events.Resumed():
                older, kept = older + kept, []
            case events.Changed():
                changed = keys.numbers(entry.path)
                older = [one for one in older if not follows(one.path, changed)]
            case events.Submitted(jobs=jobs):
                for job in jobs:  # One entry for each, since each has a place of its own.
                    place = keys.path_of(job["key"])
                    side_by_side.add(keys.numbers(place)[:-1])
                    kept.append(Entry(keys.for_result(place, ""), entry.kind, {"jobs": [job]}))
            case events.Result() | events.Failed():
                kept.append(entry)
    return older + kept
