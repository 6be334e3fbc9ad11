"""One run, as the page wants it."""

import ast
import base64
from contextlib import suppress
from typing import Any

from qitos.cluster.records import RunRecord
from qitos.core import formats
from qitos.core.errors import MalformedReply
from qitos.core.json_reply import parse_json_object
from qitos.core.limits import MIB
from qitos.core.text import as_text, plain_answer
from qitos.engine import events, keys
from qitos.engine.journal import Entry, jsonable
from qitos.kit.answers import ballot
from qitos.servers.board.files import RunFiles
from qitos.servers.board.markdown import markdown_tree
from qitos.servers.board.page import page
from qitos.servers.board.situation import driver_of, situation
from qitos_orchestrator.archive import Found

MAX_EXPORTED_BYTES = 16 * MIB
_BULKY = ("messages", "reasoning")


def whole(entry: Entry) -> dict[str, Any]:
    return {name: getattr(entry, name) for name in ("key", "path", "kind", "at", "data")}


def _arguments(call: str) -> dict[str, Any]:
    """Those of `tool(name=value)`, so that code shows as lines. Empty for any other form."""
    with suppress(SyntaxError, ValueError, TypeError, RecursionError):
        parsed = ast.parse(call, mode="eval").body
        if isinstance(parsed, ast.Call) and not parsed.args:
            return {str(one.arg): jsonable(ast.literal_eval(one.value)) for one in parsed.keywords}
    return {}


def _outline(entry: Entry) -> dict[str, Any]:
    """A call without its prompt, which is most of a journal, and with its reply as it was read."""
    event = entry.event
    if isinstance(event, events.Tool):
        return whole(entry) | {"arguments": _arguments(event.call)}
    if isinstance(event, events.Submitted):
        with suppress(LookupError, TypeError):  # A user's event from qitos 0.1 may have `jobs`.
            return whole(entry) | {"paths": [keys.path_of(job["key"]) for job in event.jobs]}
    if isinstance(event, events.JobDone) and str(event.label).startswith("sample "):
        said = event.value.get("content") if isinstance(event.value, dict) else None
        return whole(entry) | {"ballot": None if said is None else ballot(as_text(said))}
    if not isinstance(event, events.Call):
        return whole(entry)
    data = {name: value for name, value in entry.data.items() if name not in _BULKY}
    data["text"] = plain_answer(event.text)
    if "score" in data["text"]:
        with suppress(MalformedReply):
            data["judgement"] = parse_json_object(data["text"])
    return whole(entry) | {"data": data}


def _described(record: RunRecord) -> dict[str, Any]:
    rendered = markdown_tree(record.answer) if isinstance(record.answer, str) else None
    derived = {"ended": record.ended, "has_result": record.has_result, "rendered": rendered}
    return record.model_dump() | derived


def progress(found: Found, cursor: str = "") -> dict[str, Any]:
    """The record, and the entries since the reply that gave `cursor`."""
    # Each place holds the entries in its own order, so a count is good for only one.
    place = "redis" if found.redis else "store" if found.finished else "history"
    source = f"{found.record.nonce}-{place}"
    counted_in, _, count = cursor.rpartition(":")
    seen = int(count) if counted_in == source and count.isdecimal() and len(count) < 10 else 0
    entries = found.entries(seen)
    return {
        "record": _described(found.record),
        "entries": [
            _outline(one)
            for one in entries
            if not isinstance(one.event, events.BlobsAdded | events.Offered)
        ],
        "cursor": f"{source}:{seen + len(entries)}",
    }


def export_html(found: Found) -> str:
    """The page with the run inside. Files that the run made go in first, while there is room."""
    files, room = RunFiles.of(found), MAX_EXPORTED_BYTES
    rows = files.rows()
    for row in sorted(rows, key=lambda row: (not row["change"], row["size"] or 0)):
        if row["size"] is not None and row["size"] <= room:
            row["content"] = base64.b64encode(files.now.read(row["path"])).decode()
            room -= row["size"]
    for row in rows:
        if (row["change"] or "content" in row) and room > 0:
            row["renderings"] = files.renderings(row["path"])
            room -= len(str(row["renderings"] or ""))
    entries = found.whole(found.entries())
    calls = {one.key: whole(one) for one in entries if isinstance(one.event, events.Call)}
    # It will be read when the run has moved on, so nothing in it is under way.
    frozen: dict[str, Any] = {"advice": None, "actions": [], "is_driven": False}
    run = progress(found) | {"situation": situation(found, driver_of(found)) | frozen}
    return page({"version": formats.EXPORT.version, "run": run, "calls": calls, "files": rows})
