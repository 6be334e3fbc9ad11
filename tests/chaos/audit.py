"""Judges a trial by its logs alone. All times are by `time.monotonic`, on one machine."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

WINDOW = 2.0
"""Seconds that may lie between a process's last look at the journal and its request's arrival."""


def most_races(finished):
    """One process that wakes at the wrong moment can race for every call that it holds."""
    return max(10, finished // 2000)


@dataclass(frozen=True, slots=True)
class Attempt:
    """A request in the endpoint's log, or a tool's start in the ledger."""

    gist: str
    """What it asks, in a form that the script makes and qitos has no say in."""
    id: str
    """The request's id, or the tool's idempotency key."""
    host: str
    start: float
    paid: bool = True
    """False if the endpoint refused or dropped it."""


@dataclass(frozen=True, slots=True)
class Stored:
    """A call's result in a journal."""

    place: str
    """Its run and path."""
    gist: str
    id: str
    """Empty for a tool."""
    pid: int
    by: float
    """When it was first seen in Redis."""


@dataclass
class Fault:
    kind: str
    host: str
    effect: str
    """`kills`, `stalls` or `rewords`. A fault with none of these excuses no repeat."""
    start: float
    end: float = math.inf
    pids: list[int] = field(default_factory=list)
    """Those that it stalled."""

    def during(self, start, end):
        return self.start <= end and start <= self.end


@dataclass
class Findings:
    finished: int = 0
    repeated_in_flight: Counter = field(default_factory=Counter)
    """By the kind of fault that explains it."""
    races: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def audit_calls(attempts, stored, faults, cut_short=lambda gist: False):
    """`cut_short` says whether a call's run was ended by force, and so may lack its result."""
    first = {}
    for result in sorted(stored, key=lambda result: result.by):
        first.setdefault(result.place, result)
    by_id = {result.id: first[result.place] for result in stored if result.id}
    # Of identical samples, a request under an unknown id is taken for the last to finish.
    by_gist = {result.gist: result for result in first.values()}
    calls = defaultdict(list)
    for attempt in sorted(attempts, key=lambda attempt: attempt.start):
        result = by_id.get(attempt.id) or by_gist.get(attempt.gist)
        calls[result, result.gist if result else attempt.gist].append(attempt)

    found = Findings(len(first))
    for (result, gist), tries in calls.items():
        if not result and not cut_short(gist):
            found.problems.append(f"No result was stored for {tries[0]}")
        _judge(tries, result, faults, found)
    unseen = [result for result in first.values() if (result, result.gist) not in calls]
    found.problems += [f"The log has no attempt at {result}" for result in unseen]
    if len(found.races) > (most := most_races(found.finished)):
        found.problems.append(f"{len(found.races)} races are more than the limit of {most}")
    return found


def _judge(tries, result, faults, found):
    finished = result.by if result else math.inf
    for late in (one for one in tries if one.start > finished):
        if _is_race(late, result, tries[0].start, faults):
            found.races.append(f"{late} after {result}")
        else:
            found.problems.append(f"Repeated after it had finished: {late} after {result}")
    for before, again in pairwise(one for one in tries if one.paid and one.start <= finished):
        if cause := _cause(before, again, faults):
            found.repeated_in_flight[cause.kind] += 1
        else:
            found.problems.append(f"Repeated, and no fault explains it: {again} after {before}")


def _is_race(late, result, begun, faults):
    for stall in (one for one in faults if one.effect == "stalls"):
        # The stalled process stored its result just after its successor had looked.
        holder_stalled = result.pid in stall.pids and stall.during(begun, result.by)
        if holder_stalled and late.start <= result.by + WINDOW:
            return True
        # Or it had looked before the stall, and went on when it woke.
        sender_stalled = late.host == stall.host and stall.during(result.by, result.by)
        if sender_stalled and late.start <= stall.end + WINDOW:
            return True
    return False


def _cause(before, again, faults):
    """The fault that took a call from the host that was making it."""
    for fault in faults:
        if fault.during(before.start - WINDOW, again.start) and (
            (fault.effect in ("kills", "stalls") and fault.host == before.host)
            or (fault.effect == "stalls" and fault.host == again.host)  # Its own came late.
            or (fault.effect == "rewords" and before.id != again.id)
        ):
            return fault
    return None


def audit_keys(attempts):
    """Each tool call has one idempotency key, and no other call has it."""
    keys, calls = defaultdict(set), defaultdict(set)
    for attempt in attempts:
        keys[attempt.gist].add(attempt.id)
        calls[attempt.id].add(attempt.gist)
    return [
        *(f"{call} had the keys {sorted(its)}" for call, its in keys.items() if len(its) > 1),
        *(f"The key {key} served {sorted(its)}" for key, its in calls.items() if len(its) > 1),
    ]


def audit_outcomes(got, expected):
    """A part that `expected` leaves as None may be anything."""
    return [
        f"{run_id} has the {part} {getattr(outcome, part)!r}, not {wanted!r}"
        for run_id, outcome in got.items()
        for part, wanted in vars(expected[run_id]).items()
        if wanted is not None and getattr(outcome, part) != wanted
    ]
