"""Keeps a job that kills its process from taking other jobs down with it."""

import base64
import json
import os
import secrets
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from qitos.cluster.jobs import Claim
from qitos.core.cancel import CancelToken
from qitos.core.errors import Abandoned, Cancelled, Halt, JobFailed, QitosError
from qitos.core.watchdog import breathing, expendable
from qitos_workers.child import Pulse, reap, spawn
from qitos_workers.worker import Handler

SUSPECT_AFTER = 2
DEATHS_ALONE = 2
MOST_ORPHANINGS = 12
"""Ends a job that reaches its worker even from a child, say by using up the host's memory."""
_FROZEN_AFTER = 600
"""Seconds. It harms no other job there, and a long call into a library may be honest work."""


class Quarantine:
    """A job whose process died twice runs alone in a child, to see if it is the cause."""

    def __init__(
        self,
        handler: Handler,
        command: Sequence[str],
        settings: dict[str, Any],
        bury: Callable[[str], object],
    ) -> None:
        self._bury = bury
        self._handler = handler
        self._command = command
        self._settings = settings
        self._places = threading.Semaphore(8)

    def __call__(self, claim: Claim, cancel: CancelToken) -> None:
        if claim.orphaned < SUSPECT_AFTER:
            return self._handler(claim, cancel)
        if claim.orphaned >= MOST_ORPHANINGS:
            raise JobFailed(f"{claim.orphaned} workers died while they held this job.")
        for _ in range(DEATHS_ALONE):
            with self._places:
                cancel.check()
                code, report = self._alone(claim, cancel)
            cancel.check()
            if report:
                return _relay(json.loads(report))
        cause = f"signal {-code}" if code < 0 else f"exit code {code}"
        raise JobFailed(f"The job keeps killing the process that runs it ({cause}).")

    def _alone(self, claim: Claim, cancel: CancelToken) -> tuple[int, bytes]:
        sent = vars(claim) | {"data": base64.b64encode(claim.data).decode()}
        with tempfile.NamedTemporaryFile(prefix="qitos-outcome-") as outcome:
            name = f"{self._settings['name']}/{secrets.token_hex(2)}"
            child = spawn(
                self._command, self._settings | {"alone": [sent, outcome.name], "name": name}
            )
            pulse = Pulse(child)
            with cancel.on_cancel(child.kill):
                while child.returncode is None and pulse.silent_for < _FROZEN_AFTER:
                    with suppress(subprocess.TimeoutExpired):
                        child.wait(0.5)
                    pulse.take()
            code = reap(child)
            self._bury(name)
            if not pulse.has_begun:  # As in an outage of Redis, which is no fault of the job's.
                cancel.sleep(1)
                raise Abandoned("No process could be started for the job.")
            return code, outcome.read()


def _relay(report: dict[str, Any]) -> None:
    if "error" in report:
        raise QitosError.from_json(report["error"])
    if "halt" in report:
        raise Abandoned() if report["halt"] == "abandoned" else Cancelled()


def run_alone(handler: Handler, sent: dict[str, Any], outcome: str) -> None:
    """The child's side. A file carries the outcome, since a job can fake any exit code."""

    def report(error: BaseException | None) -> None:
        said: dict[str, Any] = {}
        if isinstance(error, QitosError):
            said["error"] = error.to_json()
        elif error:
            said["halt"] = "abandoned" if isinstance(error, Abandoned) else "cancelled"
        Path(outcome).write_text(json.dumps(said))

    def if_stuck(reason: BaseException) -> None:
        report(reason)
        os._exit(0)

    try:
        with breathing(), expendable(if_stuck):
            handler(replace(Claim(**sent), data=base64.b64decode(sent["data"])), CancelToken())
    except (QitosError, Halt) as error:
        report(error)
    else:
        report(None)
