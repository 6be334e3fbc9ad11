"""Each stored format, with its upgrades in order. docs/formats.md says how to change one."""

from collections.abc import Callable
from typing import Any, TypeVar

from qitos.core.errors import UsageError

T = TypeVar("T")


class Format:
    def __init__(self, *upgrades: Callable[[Any], Any]) -> None:
        """The first upgrade takes version 1 to 2, the second 2 to 3, and so on."""
        self._upgrades = upgrades
        self.version = len(upgrades) + 1

    def upgrade(self, stored: T, version: Any, source: object) -> T:
        """`stored`, which is of `version`, in today's shape. `source` names it in a refusal."""
        if version not in range(1, self.version + 1):
            newer = isinstance(version, int) and version > self.version
            raise UsageError(
                f"{source} has format version {version!r}, and this qitos reads versions up to "
                f"{self.version}. "
                + ("It is from a newer qitos. Upgrade qitos." if newer else "Fix or replace it.")
            )
        for upgrade in self._upgrades[int(version) - 1 :]:
            stored = upgrade(stored)
        return stored


def _unchanged(stored: T) -> T:
    """For a version that only adds something optional, which an older qitos must not ignore."""
    return stored


def _with_text_tools(job: dict[str, Any]) -> dict[str, Any]:
    """A job leaves out its models' default settings, and `native_tools` was off by default."""

    def upgraded(described: Any) -> Any:
        match described:
            case {"model": str(), "base_url": str()}:
                return {"native_tools": False} | described
            case dict():
                return {name: upgraded(one) for name, one in described.items()}
        return list(map(upgraded, described)) if isinstance(described, list) else described

    return job | {"models": upgraded(job.get("models"))}


def _with_old_limits(job: dict[str, Any]) -> dict[str, Any]:
    """Its driver holds each file in memory."""
    limits = {"max_files": 10_000, "max_total_mb": 128, "max_file_mb": 32}
    return job | {"options": {"file_limits": limits, **job.get("options", {})}}


def _with_chunks(database: Any) -> Any:
    """Blobs in compressed chunks. Those in the older table stay there, and are still read."""
    database.execute(
        "CREATE TABLE chunks (digest TEXT NOT NULL, number INTEGER NOT NULL, "
        "last INTEGER NOT NULL, frame BLOB NOT NULL, UNIQUE (digest, number))"
    )
    return database


def _with_holds(database: Any) -> Any:
    """The blobs that a run has asked for. Once it has ended, its journal names them all."""
    database.execute("CREATE TABLE holds (nonce TEXT NOT NULL, marks TEXT NOT NULL)")
    database.execute("CREATE INDEX holds_by_run ON holds (nonce)")
    for name, change in (("ends", "UPDATE OF status"), ("arrives_ended", "INSERT")):
        database.execute(
            f"CREATE TRIGGER run_{name} AFTER {change} ON runs "
            "WHEN new.status NOT IN ('queued', 'running', 'waiting') "
            "BEGIN DELETE FROM holds WHERE nonce = new.nonce; END"
        )
    return database


# 2: `spec.options`. 3: more settings of models, and the kinds of tokens in any usage.
# 4: its files are shared between runs, and its messages and state refer to its journal.
# 5: the versions of its code, and time limits.
# 6: its conversation, output, context, tags and caller.
RUN_RECORD = Format(_unchanged, _unchanged, _unchanged, _unchanged, _unchanged)
JOB = Format(
    lambda job: {"review": [], "options": {}, "inputs": "", "standing": {}} | job,
    _with_text_tools,
    _with_old_limits,
    lambda job: {"code": {}} | job,
    lambda job: {"context": {}, "trace": {}} | job,
)
JOURNAL = Format(_unchanged)  # 2: a call's messages refer to earlier entries
WORKSPACE = Format(_unchanged, _unchanged)  # 2: symbolic links. 3: changes to a `base`.
# An upgrade takes and returns the SQLite connection, within a transaction.
HISTORY = Format(_with_chunks, _with_holds)
STORE = Format()
EXPORT = Format()
# 3: kinds of tokens. 4: whole questions, and several scores in a row.
EVALUATION = Format(
    lambda manifest: manifest | {"releases": ["0.1.0"]},
    _unchanged,
    lambda manifest: manifest | {"partial_questions": True},
)
CONFIG = Format()
