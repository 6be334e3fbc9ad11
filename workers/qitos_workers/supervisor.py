"""Keeps a pool of worker processes alive."""

import logging
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from qitos.cluster import Cluster
from qitos.cluster.queues import process_name
from qitos_workers.child import reap, spawn

log = logging.getLogger("qitos")
_STEADY_AFTER = 10
_LONGEST_BACK_OFF = 8
RETIRE = signal.SIGUSR1
"""Tells a process to take no more jobs, and to finish those it has however long they take."""


@dataclass
class _Child:
    name: str
    process: subprocess.Popen[bytes]
    born: float = field(default_factory=time.monotonic)
    leaving: bool = False


class Supervisor:
    def __init__(
        self, cluster: Cluster, command: Sequence[str], settings: dict[str, Any], processes: int
    ) -> None:
        self._cluster = cluster
        self._command = command
        self._settings = settings
        self.wanted = processes
        self.restarts = 0
        self.draining = False
        self._children: list[_Child] = []
        self._early_deaths = 0
        self._not_before = 0.0

    @property
    def done(self) -> bool:
        return self.draining and not self._children

    def names(self) -> list[str]:
        return [child.name for child in list(self._children)]

    def tend(self) -> None:
        """Keep `wanted` processes serving. Each early exit delays the next restart more."""
        for child in [one for one in self._children if one.process.poll() is not None]:
            self._children.remove(child)
            if code := reap(child.process):
                self._cluster.pools.bury(child.name)
            if not child.leaving:
                young = time.monotonic() - child.born < _STEADY_AFTER
                self._early_deaths = self._early_deaths + 1 if young else 0
                wait = min(0.25 * (2 ** min(self._early_deaths, 10) - 1), _LONGEST_BACK_OFF)
                self._not_before = time.monotonic() + wait
                self.restarts += 1
                log.warning("Process %s ended with status %s. Starting another.", child.name, code)
        wanted = 0 if self.draining else self.wanted
        serving = [child for child in self._children if not child.leaving]
        for child in serving[wanted:]:
            child.leaving = True
            child.process.send_signal(RETIRE)
        for _ in range(wanted - len(serving) if time.monotonic() >= self._not_before else 0):
            name = process_name()
            self._children.append(
                _Child(name, spawn(self._command, self._settings | {"name": name}))
            )

    def drain(self) -> None:
        """The first call lets the processes finish their jobs; a second has them handed back."""
        self.draining = True
        for child in self._children:
            child.leaving = True
            child.process.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.draining = True
        for child in self._children:
            child.leaving = True
            reap(child.process)
