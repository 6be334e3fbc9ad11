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
from qitos_workers.child import Pulse, let_spans_leave, reap, spawn

log = logging.getLogger("qitos")
_STEADY_AFTER = 10
_LONGEST_BACK_OFF = 8
_SILENT_AFTER = 5
_REPLACE_SILENT_AFTER = 10
_KILL_SILENT_AFTER = 30
"""It may yet wake and store the replies that it holds."""
RETIRE = signal.SIGUSR1
"""Tells a process to take no more jobs, and to finish those it has however long they take."""


@dataclass
class _Child:
    name: str
    process: subprocess.Popen[bytes]
    born: float = field(default_factory=time.monotonic)
    leaving: bool = False

    def __post_init__(self) -> None:
        self.pulse = Pulse(self.process)

    def retire(self) -> None:
        self.leaving = True
        self.process.send_signal(RETIRE)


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

    @property
    def is_crashing(self) -> bool:
        """Whether processes keep dying young, and none has lasted since."""
        ages = [time.monotonic() - child.born for child in list(self._children)]
        return self._early_deaths >= 3 and max(ages, default=0) < _STEADY_AFTER

    def names(self) -> list[str]:
        return [child.name for child in list(self._children)]

    def silent(self) -> set[str]:
        """The processes that are frozen or paused just now."""
        return {one.name for one in list(self._children) if one.pulse.silent_for > _SILENT_AFTER}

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
        for child in self._children:
            self._examine(child)
        wanted = 0 if self.draining else self.wanted
        serving = [child for child in self._children if not child.leaving]
        for child in serving[wanted:]:
            child.retire()
        for _ in range(wanted - len(serving) if time.monotonic() >= self._not_before else 0):
            name = process_name()
            self._children.append(
                _Child(name, spawn(self._command, self._settings | {"name": name}))
            )

    def _examine(self, child: _Child) -> None:
        """Replace a process that hangs. It finishes what other jobs it can, and then exits."""
        pulse = child.pulse
        pulse.take()
        silent = pulse.silent_for > _REPLACE_SILENT_AFTER
        if not child.leaving and (silent or pulse.has_stuck_thread):
            why = "does not respond" if silent else "holds code that will not stop"
            log.warning("Process %s %s. Starting another.", child.name, why)
            self.restarts += 1
            child.retire()
        if pulse.silent_for > _KILL_SILENT_AFTER:
            child.process.kill()

    def drain(self) -> None:
        """The first call lets the processes finish their jobs; a second has them handed back."""
        self.draining = True
        for child in self._children:
            child.leaving = True
            child.process.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.draining = True
        let_spans_leave([child.process for child in self._children])
        for child in self._children:
            child.leaving = True
            reap(child.process)
