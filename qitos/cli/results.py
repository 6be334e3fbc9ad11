"""Printing a run's result, and the exit code that goes with it."""

import json

from qitos.cli.describe import describe_usage
from qitos.cluster.records import RunRecord
from qitos.core.terminal import printable
from qitos.service.results import answer_text


def headline(record: RunRecord) -> str:
    why = f" ({record.stop_reason})" if record.status == "incomplete" else ""
    totals = f"{describe_usage(record.usage)}, {record.seconds:.1f} s"
    return f"{record.run_id} {record.status}{why}: {totals}"


def print_result(record: RunRecord, as_json: bool) -> None:
    if as_json:
        print(json.dumps(record.summary()), flush=True)
    elif record.answer is not None:
        print(printable(answer_text(record)), flush=True)


def exit_code(record: RunRecord) -> int:
    if record.error and record.error["code"] == "usage":
        return 2
    return {"failed": 1, "cancelled": 1, "incomplete": 3}.get(record.status, 0)
