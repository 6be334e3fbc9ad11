"""An evaluation's samples: searched, set against each other, or all those of one task."""

from collections.abc import Sequence
from contextlib import closing
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any

from pydantic import BaseModel, NonNegativeInt

from qitos.core.text import as_text
from qitos.servers.board.evaluations import UnknownEvaluation, Version, outcomes, read, version_of
from qitos.servers.board.listing import PAGE
from qitos_orchestrator.evaluation.folder import Folder, Row
from qitos_orchestrator.evaluation.statistics import mean

_SEARCHED = ("id", "answer", "target", "error", "feedback")


class _Paged(BaseModel):
    offset: NonNegativeInt = 0

    def page_of(self, rows: list[Any]) -> dict[str, Any]:
        return {"total": len(rows), "page": PAGE, "rows": rows[self.offset :][:PAGE]}


class Filter(_Paged):
    method: str = ""
    outcome: str = ""
    cause: str = ""
    q: str = ""

    def admits(self, row: Row) -> bool:
        stopped = ["out_of_budget"] * row["out_of_budget"]
        return (
            self.method in ("", row["method"])
            and self.outcome in ("", row["outcome"], *stopped)
            and self.cause in ("", row["cause"])
        )


class Pair(_Paged):
    a: str
    b: str


def _missing(words: Sequence[str], text: str) -> list[str]:
    folded = text.casefold()
    return [word for word in words if word not in folded]


@lru_cache(maxsize=4)
def _mentioning(version: Version, words: tuple[str, ...]) -> set[tuple[str, str, int]]:
    """It reads the folder again, since whole texts are too much to keep."""
    folder, found = Folder(version.path), set()
    with closing(folder.tasks()) as tasks:
        lacking = {str(task.id): _missing(words, task.input) for task in tasks}
    for row in folder.rows():
        text = " ".join(as_text(row[part]) for part in _SEARCHED if row[part] is not None)
        if not _missing(lacking.get(str(row["id"]), words), text):
            found.add((str(row["id"]), row["method"], row["repeat"]))
    return found


def listed(home: Path, name: str, wanted: Filter) -> dict[str, Any]:
    version = version_of(home, name)
    rows = list(filter(wanted.admits, read(version).samples))
    if words := tuple(wanted.q.casefold().split()[:20]):
        found = _mentioning(version, words)
        rows = [row for row in rows if (row["id"], row["method"], row["repeat"]) in found]
    return wanted.page_of(rows)


def disagreements(home: Path, name: str, pair: Pair) -> dict[str, Any]:
    """The tasks on which two arms score differently, each with the samples of both."""
    version, tasks = version_of(home, name), []
    if unknown := {pair.a, pair.b} - read(version).summary["methods"].keys():
        raise UnknownEvaluation(f"This evaluation has no arm {min(unknown)!r}.")
    for _, rows in groupby(read(version).samples, key=lambda row: row["position"]):
        of_task = list(rows)
        a, b = ([row for row in of_task if row["method"] == arm] for arm in (pair.a, pair.b))
        score_a, score_b = (mean([row["score"] for row in side]) for side in (a, b))
        if a and b and round(score_b - score_a, 12) != 0:
            tasks.append({"a": a, "b": b})
    return pair.page_of(tasks) | {"name": version.path.name}


def of_task(home: Path, name: str, task_id: str) -> dict[str, Any]:
    """One task in full, with every method's answers to it."""
    folder = Folder(version_of(home, name).path)
    with closing(folder.tasks()) as tasks:
        if (position := tasks.position(task_id)) is None:
            raise UnknownEvaluation(f"This evaluation has no task {task_id!r}.")
        task = tasks[position]
    rows = [row | outcomes(row) for row in folder.rows() if row["id"] == task.id]
    rows.sort(key=lambda row: (row["method"], row["repeat"]))
    return {"name": folder.path.name, "input": task.input, "target": task.target, "samples": rows}
