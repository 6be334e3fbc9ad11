"""A run's files: which there are, what changed, and what the page cannot work out of a preview."""

from dataclasses import dataclass
from typing import Any

from qitos.cluster.runs import UnknownRun
from qitos.core.limits import MIB
from qitos.engine import events
from qitos.engine.workspace import Workspace
from qitos.servers.board.markdown import MOST_CHARACTERS, markdown_tree
from qitos_orchestrator.archive import Found
from qitos_orchestrator.output import patch_of

_LARGEST_COMPARED = 2 * MIB


def _latest(run: Found) -> str:
    """The final files. Until there are any, those that the latest job or tool call left."""
    happened = () if run.record.has_result else (entry.event for entry in run.entries())
    left = [one.files for one in happened if isinstance(one, events.JobDone | events.Tool)]
    return left[-1] if left else run.record.files


@dataclass(frozen=True)
class RunFiles:
    given: Workspace
    now: Workspace

    @staticmethod
    def of(run: Found, purpose: str = "") -> "RunFiles":
        """With the key of a question's `purpose`, those that its code would run on."""
        if not purpose:
            digest = _latest(run)
        elif (entry := run.entry(purpose)) and isinstance(event := entry.event, events.Purpose):
            digest = event.files
        else:
            raise UnknownRun("This run has no such question.")
        return RunFiles(Workspace(run.blobs, run.record.spec.files), Workspace(run.blobs, digest))

    def rows(self) -> list[dict[str, Any]]:
        """The changed ones first."""
        changed = set(self.now.changed_since(self.given))
        before, after = set(self.given.paths()), set(self.now.paths())
        rows = []
        for path in sorted(before | after, key=lambda path: (path not in changed, path)):
            change = "deleted" if path not in after else "changed" if path in before else "new"
            size = self.now.size(path) if path in after else None
            rows.append({"path": path, "size": size, "change": change if path in changed else None})
        return rows

    def renderings(self, path: str) -> dict[str, Any]:
        """Its `diff` if it was given and is text, and its `markdown` if it is that."""
        given, now = self.given, self.now
        found: dict[str, Any] = {}
        is_changed = given.has(path) and not (
            now.has(path) and now.digest_of(path) == given.digest_of(path)
        )
        if is_changed and _text(given, path) is not None and _text(now, path) is not None:
            patch = b"".join(patch_of([path], given, now))
            if b"\n@@" in patch:  # An empty file or a link may change without a line that does.
                found["diff"] = patch.decode(errors="backslashreplace")
        is_markdown = path.lower().endswith((".md", ".markdown"))
        if is_markdown and (text := _text(now, path)) and len(text) <= MOST_CHARACTERS:
            found["markdown"] = markdown_tree(text.decode("utf-8-sig", "replace"))
        return found


def _text(files: Workspace, path: str) -> bytes | None:
    """Empty if there is no such file, and None if it is binary or too large."""
    if not files.has(path):
        return b""
    content = files.read(path) if files.size(path) <= _LARGEST_COMPARED else None
    return None if content is None or b"\0" in content else content
