"""The rows as CSV, for a spreadsheet."""

import csv
import re
from collections.abc import Sequence
from typing import Any

from qitos.core.text import shorten
from qitos.core.usage import TOKEN_KINDS, Usage
from qitos_orchestrator.evaluation.folder import SPREADSHEET, Folder, replacing
from qitos_orchestrator.evaluation.scorers import text_of
from qitos_orchestrator.evaluation.tasks import TaskList

_COLUMNS = (
    *("id", "method", "repeat", "status", "score", "input", "answer", "target", "feedback"),
    *("error", "stop_reason", "calls", "input_tokens", "output_tokens", "cost", "seconds"),
    *("run_id", *TOKEN_KINDS, "extracted"),
)
_CELL_CHARACTERS = 32_000
_UNCHANGED_NUMBER = re.compile(r"0|[1-9]\d{0,10}")
# What a spreadsheet would take for a formula, or turn into a number, date, time or truth value.
_REINTERPRETED = re.compile(
    r"\s*[=+\-@'\uff1d\uff0b\uff0d\uff20]|[\t\r\n]"
    r"|\s*(true|false|(?=.*\d)([\d\s.,:/%$€£()+e-]|[ap]m|(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)"
    r"[a-z]{0,6}){1,40})\s*\Z",
    re.I,
)


def cell(value: Any) -> Any:
    """An apostrophe keeps a text from being read as anything else."""
    if type(value) in (int, float):
        return value
    text = shorten(text_of(value), _CELL_CHARACTERS).replace("\0", "\ufffd")
    risky = _REINTERPRETED.match(text) and not _UNCHANGED_NUMBER.fullmatch(text)
    return f"'{text}" if risky else text


def write_spreadsheet(folder: Folder, tasks: TaskList, scores: Sequence[str]) -> None:
    """Each of the named `scores` gets a column."""
    # Without the byte order mark, Excel reads UTF-8 as a local code page.
    with replacing(folder.path / SPREADSHEET, encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        csv.writer(file).writerow([*_COLUMNS, *(f"scores.{name}" for name in scores)])
        for row in folder.rows():
            position = tasks.position(row["id"])
            flat = row | vars(Usage(**row["usage"]))
            flat["input"] = None if position is None else tasks[position].input
            values = [*map(flat.get, _COLUMNS), *map(row["scores"].get, scores)]
            writer.writerow(map(cell, values))
