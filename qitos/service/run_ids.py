"""When an id that comes again means the same run."""

import warnings

from qitos.cluster.records import RunRecord, RunSpec
from qitos.core.errors import UsageError

_NEVER_LENIENT = {"another conversation", "another schema", "another context", "another request"}


class IdTaken(UsageError):
    """By a run that was asked something else."""


def record_for(
    spec: RunSpec, run_id: str | None, earlier: RunRecord | None, lenient: bool = False
) -> RunRecord:
    """The one rule for ids: the same id, asked for the same, is the same run.

    `lenient` is for calls that were released without the check, and so only get a warning.
    """
    if earlier is None:
        return RunRecord.new(spec, run_id)
    if what := differences(earlier.spec, spec):
        message = f"The run {run_id} has {what[0]}. Use a new --run-id (run_id=)."
        if not lenient or _NEVER_LENIENT.intersection(what):
            raise IdTaken(message)
        warnings.warn(f"{message} This call goes on with the earlier run.", stacklevel=4)
    kept = {"caller": earlier.spec.caller, "tags": earlier.spec.tags | spec.tags}
    return earlier.changed(spec=spec.model_copy(update=kept))


def differences(earlier: RunSpec, spec: RunSpec) -> list[str]:
    def asked(one: RunSpec) -> dict[str, object]:
        return {
            "another task": one.task,
            "another method": one.method,
            "other files": one.files,
            "another conversation": one.conversation,
            "another schema": one.typed and one.typed.json_schema,
            "another request": one.request,
            # qitos 0.1 gave `context=` to the agent alone, and stored none.
            "another context": one.context if earlier.context or not earlier.in_python else {},
        }

    before, now = asked(earlier), asked(spec)
    return [what for what in now if before[what] != now[what]]
