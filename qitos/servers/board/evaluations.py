"""The evaluations that this history knows, read from their folders, also while they run."""

from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, NonNegativeInt

from qitos.core.errors import UsageError
from qitos.core.text import as_text
from qitos.servers.board.listing import PAGE
from qitos_orchestrator.evaluation.folder import (
    MANIFEST,
    RESULTS,
    TASKS,
    Folder,
    Manifest,
    Row,
    registered,
)
from qitos_orchestrator.evaluation.tally import Tally, outcome_of, summarise

_SHOWN = 300


class UnknownEvaluation(UsageError):
    code = "unknown_evaluation"


class SampleFilter(BaseModel):
    method: str = ""
    outcome: str = ""
    q: str = ""
    offset: NonNegativeInt = 0


@dataclass(frozen=True)
class _Read:
    summary: dict[str, Any]
    samples: list[Row]
    """In the data set's order, with long texts cut."""


def _opened(home: Path, name: str) -> tuple[Folder, Manifest]:
    folder = registered(home).get(name)
    manifest = folder and folder.manifest()
    if not folder or not manifest or manifest.id != name:
        raise UnknownEvaluation(
            "There is no such evaluation. If its folder has moved, run its `qitos eval` command "
            "again with the new --out."
        )
    return folder, manifest


def _cut(value: Any) -> str | None:
    return None if value is None else as_text(value)[:_SHOWN]


@lru_cache(maxsize=2)
def _read_as_of(path: Path, stamps: tuple[int, ...]) -> _Read:
    folder = Folder(path)
    manifest = folder.manifest() or Manifest()
    with closing(folder.tasks()) as tasks:
        tallies = {name: Tally(len(tasks), manifest.repeats) for name in manifest.methods}
        inputs = [task.input[:_SHOWN] for task in tasks]
        samples = []
        for row in folder.rows():
            position, tally = tasks.position(row["id"]), tallies.get(row["method"])
            if position is None or tally is None or row["repeat"] >= manifest.repeats:
                continue
            if not tally.has(position, row["repeat"]):
                tally.add(position, row)
                kept = {name: row[name] for name in ("method", "repeat", "score", "usage")}
                cut = {name: _cut(row.get(name)) for name in ("answer", "target", "error")}
                about = {"id": str(row["id"]), "position": position, "input": inputs[position]}
                samples.append(kept | cut | about | {"outcome": outcome_of(row)})
    samples.sort(key=lambda row: (row["position"], row["method"], row["repeat"]))
    return _Read(summarise(manifest, tallies), samples)


def _stamps(folder: Folder) -> tuple[int, ...]:
    paths = [folder.path / name for name in (MANIFEST, TASKS, RESULTS)]
    found = [path.stat() for path in paths if path.exists()]
    return tuple(number for one in found for number in (one.st_mtime_ns, one.st_size))


@lru_cache(maxsize=1000)
def _summary_as_of(path: Path, stamps: tuple[int, ...]) -> dict[str, Any]:
    return _read_as_of(path, stamps).summary


def evaluation(home: Path, name: str) -> dict[str, Any]:
    folder, manifest = _opened(home, name)
    about = {"id": name, "name": folder.path.name, "created": manifest.created}
    return about | _summary_as_of(folder.path, _stamps(folder))


def list_evaluations(home: Path) -> dict[str, Any]:
    """A deleted one is left out. A damaged one says why, and hides no other."""
    found = []
    for name, folder in registered(home).items():
        try:
            found.append(evaluation(home, name))
        except UnknownEvaluation:
            continue
        except (UsageError, OSError) as error:
            found.append({"id": name, "name": folder.path.name, "created": 0, "error": str(error)})
    return {"evaluations": sorted(found, key=lambda one: -one["created"])}


def list_samples(home: Path, name: str, wanted: SampleFilter) -> dict[str, Any]:
    folder, _ = _opened(home, name)
    words = wanted.q.casefold().split()

    def mentions(row: Row) -> bool:
        text = " ".join(row[part] or "" for part in ("id", "input", "answer", "target")).casefold()
        return all(word in text for word in words)

    rows = [
        row
        for row in _read_as_of(folder.path, _stamps(folder)).samples
        if wanted.method in ("", row["method"])
        and wanted.outcome in ("", row["outcome"])
        and (not words or mentions(row))
    ]
    return {"total": len(rows), "page": PAGE, "samples": rows[wanted.offset :][:PAGE]}


def task_results(home: Path, name: str, task_id: str) -> dict[str, Any]:
    """One task in full, with every method's answers to it."""
    folder, _ = _opened(home, name)
    with closing(folder.tasks()) as tasks:
        if (position := tasks.position(task_id)) is None:
            raise UnknownEvaluation(f"This evaluation has no task {task_id!r}.")
        task = tasks[position]
    rows = [row | {"outcome": outcome_of(row)} for row in folder.rows() if row["id"] == task.id]
    rows.sort(key=lambda row: (row["method"], row["repeat"]))
    return {"name": folder.path.name, "input": task.input, "target": task.target, "samples": rows}
