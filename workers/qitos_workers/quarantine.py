"""Keeps a job that kills its process from taking other jobs down with it."""

import base64
import json
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from qitos.cluster.jobs import Claim
from qitos.cluster.queues import process_name
from qitos.core.cancel import CancelToken
from qitos.core.errors import Abandoned, Cancelled, Halt, JobFailed, QitosError
from qitos_workers.child import reap, spawn
from qitos_workers.worker import Handler

SUSPECT_AFTER = 2
DEATHS_ALONE = 2
MOST_ORPHANINGS = 12
"""Ends a job that reaches its worker even from a child, say by using up the host's memory."""


class Quarantine:
    """A job whose process died twice runs alone in a child, to see if it is the cause."""

    def __init__(self, handler: Handler, command: Sequence[str], settings: dict[str, Any]) -> None:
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
            own = {"alone": [sent, outcome.name], "name": process_name()}
            child = spawn(self._command, self._settings | own)
            with cancel.on_cancel(child.kill):
                child.wait()
            return reap(child), outcome.read()


def _relay(report: dict[str, Any]) -> None:
    if "error" in report:
        raise QitosError.from_json(report["error"])
    if "halt" in report:
        raise Abandoned() if report["halt"] == "abandoned" else Cancelled()


def run_alone(handler: Handler, sent: dict[str, Any], outcome: str) -> None:
    """The child's side. A file carries the outcome, since a job can fake any exit code."""
    report: dict[str, Any] = {}
    try:
        handler(replace(Claim(**sent), data=base64.b64decode(sent["data"])), CancelToken())
    except QitosError as error:
        report["error"] = error.to_json()
    except Halt as halt:
        report["halt"] = "abandoned" if isinstance(halt, Abandoned) else "cancelled"
    Path(outcome).write_text(json.dumps(report))
