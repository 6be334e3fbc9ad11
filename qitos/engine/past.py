"""What an attempt at a run or a job does where it differs from the attempts before it.

After a person's resume, whatever has changed runs afresh. After anything else, such as a deploy
or a crash, finished work stands by its place and name, and another path stops the run.
"""

from collections.abc import Iterable, Sequence

from qitos.core.errors import Diverged
from qitos.engine import events, keys
from qitos.engine.journal import Entry, Journal
from qitos.engine.standing import standing_in

_STOOD = "Finished calls stand, though the code now gives them another input."


class Past:
    def __init__(self, entries: Sequence[Entry] = (), afresh: bool = True) -> None:
        """`entries` are in the order stored. `afresh` is whether a person asked for the attempt."""
        self._done = standing_in(_on_the_present_path(entries))
        self._afresh = afresh
        self._diverged: Diverged | None = None

    @staticmethod
    def of_job(path: str, entries: Sequence[Entry]) -> "Past":
        """A person's resume holds for the first attempt after it."""
        afresh = False
        for entry in entries:
            if isinstance(entry.event, events.Resumed):
                afresh = True
            elif entry.path == path or keys.is_below(entry.path, path):
                afresh = False
        return Past(entries, afresh)

    def key_for(self, journal: Journal, path: str, name: str, given: str, call: str | None) -> str:
        """The key for the work `name`, whose input has the hash `given`. A tool has a `call`."""
        key = keys.for_result(path, given)
        if not self._done:
            return key
        if self._diverged:  # The user's code may have caught it.
            raise self._diverged
        place = self._place(path, name)
        if place is None or self._done[place][1] == key or journal.get(key):
            return key
        stood = keys.for_event(path, events.Stood.kind, given)
        if (entry := journal.get(stood)) and isinstance(earlier := entry.event, events.Stood):
            return earlier.key
        was, now = self._described(journal, place), f"tool {call}" if call else name
        if self._afresh:
            what = f"The input of call {path} has changed"
            if self._done[place][0] not in (name, ""):
                what = f"Call {place} was a {self._done[place][0]} and is now a {name}"
            said = events.Changed(message=f"{what}, so it runs afresh.")
            journal.put(Entry.of(keys.for_event(place, said.kind, given), said))
            return key
        if place != path or was not in (now, ""):
            self._diverged = self._divergence(journal, place, was or "failed call", now)
            raise self._diverged
        key = self._done[place][1]
        journal.note(Entry.of(stood, events.Stood(key=key)))
        journal.note(Entry.of(keys.for_result("", "stood"), events.Warned(message=_STOOD)))
        return key

    def _place(self, path: str, name: str) -> str | None:
        """Where earlier work is in the way. Calls and jobs are one level deeper than the rest."""
        if path in self._done:
            return path
        deep = ("call ", "job ")
        other = keys.parent(path) if name.startswith(deep) else keys.child(path, 1)
        was = self._done.get(other, [""])[0]
        return other if was and was.startswith(deep) != name.startswith(deep) else None

    def _described(self, journal: Journal, place: str) -> str:
        name, key = self._done[place]
        entry = journal.get(key) if name.startswith("tool ") else None
        return (
            f"tool {done.call}" if entry and isinstance(done := entry.event, events.Tool) else name
        )

    def _divergence(self, journal: Journal, place: str, was: str, now: str) -> Diverged:
        later = [
            self._described(journal, path).removeprefix("tool ")[:100]
            for path, (name, _) in self._done.items()
            if name.startswith("tool ") and keys.numbers(path) >= keys.numbers(place)
        ]
        risk = f", which may repeat the finished {', '.join(later[:5])}" if later else ""
        risk += f" and {len(later) - 5} more" if len(later) > 5 else ""
        return Diverged(
            f"The code has taken another path than the run did: call {place} was the {was[:200]}, "
            f"and is now the {now[:200]}. Resume the run on its earlier code, or resume it on this "
            f"code to go on afresh from there{risk}.",
            place=place,
        )


def _on_the_present_path(entries: Sequence[Entry]) -> Iterable[Entry]:
    """Without the older work that followed a call which a person then had run afresh."""
    kept: list[Entry] = []
    older: list[Entry] = []
    side_by_side: set[tuple[int, ...]] = set()

    def follows(path: str, changed: tuple[int, ...]) -> bool:
        own = keys.numbers(path)
        fork = next((own[:at] for at, n in enumerate(changed) if own[at : at + 1] != (n,)), None)
        return own >= changed and fork not in side_by_side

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
