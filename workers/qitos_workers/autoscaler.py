"""How many processes a host should run for the work there is."""

import math


class Autoscaler:
    """Scales up when two checks in a row find work, and down by one process at a time."""

    def __init__(self, fewest: int, most: int, slots: int, shrink_after: float) -> None:
        self.size = fewest
        self._fewest = fewest
        self._most = most
        self._slots = slots
        self._shrink_after = shrink_after
        self._needed_before = fewest
        self._spare_since: float | None = None

    def follow(self, jobs: float, now: float) -> int:
        """`jobs` are those that run on this host, and its share of those that wait."""
        needed = min(max(math.ceil(jobs / self._slots), self._fewest), self._most)
        self.size = max(self.size, min(needed, self._needed_before))
        self._needed_before = needed
        if needed >= self.size:
            self._spare_since = None
        elif self._spare_since is None:
            self._spare_since = now
        elif now - self._spare_since >= self._shrink_after:
            self.size, self._spare_since = self.size - 1, now
        return self.size
