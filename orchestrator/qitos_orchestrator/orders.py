"""What a driver is given, and what it gives back."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from qitos.cluster.local import LocalSetup
from qitos.cluster.records import RunRecord
from qitos.core.cancel import CancelToken
from qitos.core.errors import BudgetExceeded, Cancelled, Halt, InvalidAnswer, QitosError
from qitos.core.resources import shortage_under_users_code
from qitos.engine.engine import EngineResult
from qitos.engine.journal import Entry, jsonable
from qitos.engine.sharing import Writer
from qitos.engine.workspace import Workspace
from qitos_orchestrator.assembly import Assembly
from qitos_orchestrator.live_run import Watch


@dataclass(frozen=True)
class DriveOrder:
    """A run to drive, new or begun, and what only this process knows about it."""

    record: RunRecord
    local: LocalSetup
    files: Workspace | None = None
    """The inputs of a new run."""
    assembly: Assembly | None = None
    """By default it is built from the record."""
    origin: dict[str, Any] | None = None
    watch: Watch | None = None
    revive: bool = True
    """Whether a person asks for it. Then a run that has ended is driven too, by replay."""
    new: bool = False
    """Whether history is known to hold nothing of the run, which spares looking."""
    stand_by: bool = False
    """If another driver holds the run, wait to take over instead of refusing."""
    offers: Sequence[Entry] = ()
    """Calls of other runs, which this one may use in place of its own."""
    cancel: CancelToken = field(default_factory=CancelToken)
    if_stuck: Callable[[Callable[[], "Ending"]], object] | None = None
    """If the main thread drives and gets stuck, another calls this with the rest of the driving."""


@dataclass(frozen=True)
class Ending:
    record: RunRecord
    result: EngineResult[Any] | None = None
    error: BaseException | None = None

    @staticmethod
    def of(record: RunRecord, result: EngineResult[Any], sharing: Writer | None) -> "Ending":
        state = jsonable(getattr(result.state, "__dict__", result.state))
        ended = record.changed(
            status=result.status,
            answer=jsonable(result.answer),
            validated=bool(record.spec.typed and record.spec.typed.loaded_model()),
            stop_reason=result.stop_reason,
            state=state,
            shared_state=sharing and sharing.shared_state(state),
            files=result.files.digest,
        )
        return Ending(ended, result)

    @staticmethod
    def by(record: RunRecord, error: BaseException) -> "Ending":
        """Raises an error that leaves the run to a later driver."""
        if isinstance(error, Cancelled):
            return Ending(record.changed(status="cancelled", stop_reason="cancelled"))
        if isinstance(error, Halt | KeyboardInterrupt):
            raise error
        if isinstance(error, BudgetExceeded):  # Outside the loop, or in a thread left behind.
            reason = f"{error.details['budget']}_budget"
            nothing = EngineResult(None, None, "incomplete", reason, run_id=record.run_id)
            if error.result is None:
                return Ending(record.changed(status="incomplete", stop_reason=reason), nothing)
            unchecked = replace(error.result, answer=None)
            return Ending.of(record, unchecked if record.spec.typed else error.result, None)
        if isinstance(error, InvalidAnswer) and error.result:  # Its files and state are kept.
            kept = Ending.of(record, error.result, None).record
            failed = kept.changed(status="failed", stop_reason=error.code, error=error.to_json())
            return Ending(failed, error=error)
        error = shortage_under_users_code(error) or error
        failure = error if isinstance(error, QitosError) else _unexpected(error)
        ended = record.changed(status="failed", stop_reason="error", error=failure.to_json())
        return Ending(ended, error=error)


def _unexpected(error: BaseException) -> QitosError:
    trace = "".join(traceback.format_exception(error))
    return QitosError(f"{type(error).__name__}: {error}", traceback=trace)
