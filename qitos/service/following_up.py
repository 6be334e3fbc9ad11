"""What a follow-up takes over from the run before it. It keeps copies, so that one may go."""

from collections.abc import Collection, Iterator, Sequence

from qitos.cluster.records import RunSpec
from qitos.core import limits
from qitos.core.errors import UsageError
from qitos.core.options import FileLimits
from qitos.engine.answering import Turn
from qitos.engine.blobs import Blobs, Chunk, SpooledBlobs
from qitos.engine.workspace import Workspace
from qitos.service.results import answer_text
from qitos_orchestrator.archive import Found

_MOST_NAMED = 30


def check_conversation(turns: Sequence[Turn], task: str) -> None:
    size = sum(len(text.encode(errors="replace")) for text in [task, *(one.text for one in turns)])
    limits.check_size("The conversation", size, limits.MAX_TASK_BYTES, "Begin a new one.")


def require_result(parent: Found) -> None:
    record = parent.record
    if record.spec.in_python:
        raise UsageError(
            f"The agent of {record.run_id} was an object in a Python program, so nothing else can "
            "follow it up. Start such runs with Client.submit(agent=...)."
        )
    if not record.has_result:
        remedy = "Resume it first." if record.ended else "Wait for its end, or resume it."
        raise UsageError(
            f"The run {record.run_id} is {record.status}, so it has no answer yet. {remedy}"
        )


def _asked(spec: RunSpec) -> str:
    """A fork's task includes its instructions."""
    if not spec.fork:
        return spec.task
    return "\n\n".join(filter(None, [_asked(spec.fork.parent), spec.fork.instruction]))


def conversation_after(parent: Found) -> list[Turn]:
    record, spec = parent.record, parent.record.spec
    before, after = Workspace(parent.blobs, spec.files), Workspace(parent.blobs, record.files)
    changed = after.meant_changes(before) if spec.files != record.files else []
    more = [f"and {len(changed) - _MOST_NAMED} more"] if changed[_MOST_NAMED:] else []
    said = record.error["details"].get("text", "") if record.error else answer_text(record)
    if record.status != "completed":
        said = f"{said}\n(Unfinished: {record.stop_reason}.)".strip()
    answer = Turn(role="assistant", text=said, changed=[*changed[:_MOST_NAMED], *more])
    return [*spec.conversation, Turn(role="user", text=_asked(spec)), answer]


class _Joined(SpooledBlobs):
    """Reads from the files that the user adds and from the earlier run, and writes to neither."""

    def __init__(self, added: Workspace, earlier: Blobs) -> None:
        super().__init__()
        self._added, self._earlier = added, earlier

    def chunks(self, digests: Collection[str]) -> Iterator[Chunk]:
        own = {*digests} & self._places.keys()
        added = ({*digests} - own).intersection(self._added.manifest.digests)
        yield from super().chunks(list(own))
        yield from self._added.blobs.chunks(list(added))
        yield from self._earlier.chunks(list({*digests} - own - added))


class StartingFiles(Workspace):
    """The earlier run's final files, under those that the user adds."""

    def __init__(self, parent: Found, added: Workspace, most: FileLimits) -> None:
        record, blobs = parent.record, _Joined(added, parent.blobs)

        def with_added(digest: str) -> Workspace:
            files = Workspace(blobs, digest)
            listed = files.manifest.listed | added.manifest.listed
            return files.replaced(listed, {}, most, "Add fewer files.") if added.digest else files

        super().__init__(blobs, with_added(record.files).digest)
        self.given = with_added(record.spec.inputs)
        """All that the user has given. A set-up has the network, so it sees no model's files."""

    def copied_to(self, blobs: Blobs) -> Workspace:
        self.given.copied_to(blobs)
        return super().copied_to(blobs)
