"""How much CPU this process may use, and how much it does."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """The whole cores that its affinity and the quotas of its cgroups allow."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min([allowed or 1, *_quotas(root)]))


def _quotas(root: Path) -> Iterator[int]:
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            # Version 2 names no controllers.
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            # A parent's quota holds too. A container may see its own group as the top one.
            for group in (Path(own), *Path(own).parents):
                folder = root / f"sys/fs/cgroup/{controllers}{group}"
                with suppress(OSError, ValueError):  # No such file, or "max".
                    words = " ".join((folder / name).read_text() for name in files).split()
                    quota, period = map(int, words)
                    if quota > 0:
                        yield quota // period


class Load:
    """Each call gives the share of one core that this process has used since the last."""

    def __init__(self) -> None:
        self._last = time.process_time(), time.monotonic()

    def __call__(self) -> float:
        (cpu, clock), self._last = self._last, (time.process_time(), time.monotonic())
        return round((self._last[0] - cpu) / max(self._last[1] - clock, 0.1), 2)
