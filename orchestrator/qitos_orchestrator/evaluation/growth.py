"""When an evaluation takes more processes. One Python process can use one core, and no more."""

import math
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean
from typing import Literal

Role = Literal["drivers", "workers"]
BUSY = 0.5
"""The mean share of a core at which a role's processes hold the evaluation back.

Samples tend to move in waves, so that each role spends part of its time waiting for the other.
"""
WORTH_SECONDS = 4.0
"""With less to do than this, a new process would not make up for its start."""


class Growth:
    """A role doubles when two looks in a row find it busy. None ever shrinks."""

    def __init__(self, cores: int, sizes: Mapping[Role, int], free: Collection[Role]) -> None:
        """Only the `free` roles may grow."""
        self.sizes = dict(sizes)
        self.free = set(free)
        self._cores = cores
        self._was_busy: set[Role] = set()

    @property
    def room(self) -> int:
        """One core is left for Redis and the command."""
        return max(self._cores - 1 - sum(self.sizes.values()), 0) if self.free else 0

    def follow(self, loads: Mapping[Role, Sequence[float]], seconds_left: float) -> None:
        """`loads` are those of the processes that have finished starting."""
        started = [role for role in self.free if len(loads[role]) >= self.sizes[role]]
        busy = {role for role in started if fmean(loads[role]) >= BUSY}
        growing = busy & self._was_busy if seconds_left >= WORTH_SECONDS else set()
        self._was_busy = busy - growing
        for role in sorted(growing, key=lambda role: -fmean(loads[role])):
            # Half of the room at most, since the other role may be the next to need it.
            self.sizes[role] += min(self.sizes[role], math.ceil(self.room / 2))
