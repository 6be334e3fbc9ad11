"""`qitos runs`, `show`, `export` and `cancel`."""

import json
import time
from collections.abc import Sequence
from typing import Any

from qitos.cli import results
from qitos.cli.describe import describe
from qitos.cluster.store_url import StoreError
from qitos.core.terminal import one_line, printable, say
from qitos.engine.versions import spelled
from qitos.engine.workspace import Workspace
from qitos.service.results import answer_text, save_result
from qitos.service.runs import Service
from qitos_orchestrator.archive import Found
from qitos_orchestrator.census import newest


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def runs(limit: int, tags: Sequence[str] = (), as_json: bool = False, **flags: Any) -> int:
    with Service.at(flags) as service:
        records = newest(service, limit, tags)
    if as_json:
        print(json.dumps([record.summary() for record in records]))
    elif not records:
        first = "No runs yet. Start one with `qitos orchestrate --task ...`."
        say("No run has these tags." if tags else first)
    else:
        rows = [
            [
                record.run_id,
                time.strftime("%Y-%m-%d %H:%M", time.localtime(record.created)),
                record.status,
                one_line(record.spec.method),
                str(record.usage.calls),
                str(record.usage.tokens),
                one_line(record.spec.task, 40),
            ]
            for record in records
        ]
        print_table([["RUN", "STARTED", "STATUS", "METHOD", "CALLS", "TOKENS", "TASK"], *rows])
    return 0


def _changed_files(run: Found) -> str:
    before, after = run.record.spec.files, run.record.files
    if before == after:
        return ""
    try:
        return ", ".join(Workspace(run.blobs, after).changed_since(Workspace(run.blobs, before)))
    except StoreError as error:  # The journal and the answer need no store.
        return f"not known. {error}"


def show(run_id: str, out: str | None = None, as_json: bool = False, **flags: Any) -> int:
    with Service.at(flags) as service:
        found = service.find(run_id)
        record = found.record
        if out is not None:
            save_result(found, out)
        if as_json:
            results.print_result(record, as_json=True)
            return 0
        code = [f"code: {spelled(record.code)}"] if len(record.code) > 1 else []
        lines = [results.headline(record), f"task: {record.spec.task}", *code]
        lines += [f"follows: {earlier}" for earlier in record.spec.follows[-1:]]
        lines += [*(f"tag: {key}={value}" for key, value in record.spec.tags.items()), ""]
        for entry in found.entries():
            lines += [f"{entry.at - record.created:7.1f}s  {line}" for line in describe(entry)]
        if record.error:
            lines += ["", f"error: {record.error['message']}"]
        if changed := _changed_files(found):
            lines += ["", f"changed files: {one_line(changed, 400)}"]
        if record.answer is not None:
            lines += ["", answer_text(record)]
    print(printable("\n".join(lines)))
    return 0


def export(run_id: str, **flags: Any) -> int:
    with Service.at(flags) as service:
        found = service.find(run_id)
        print(found.record.encode())
        for entry in found.whole(found.entries()):
            print(entry.encoded)
    return 0


def cancel(run_id: str, **flags: Any) -> int:
    with Service.at(flags) as service:
        if service.cancel(service.find(run_id)):
            say(f"Cancelled {run_id}.")
        else:
            say(f"The run {run_id} has already ended: it is {service.find(run_id).record.status}.")
    return 0
