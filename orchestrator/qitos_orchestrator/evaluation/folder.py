"""An evaluation's folder: its settings, its tasks, and a row for each finished sample."""

import json
import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from pydantic import BaseModel, Field

from qitos.core import formats, jsontext
from qitos.core.errors import UsageError
from qitos_orchestrator.evaluation.tasks import TaskList
from qitos_orchestrator.locks import holding, is_held

SUMMARY_VERSION = 1
"""Of what is derived from a folder: its summary, a comparison, and its entry in the index."""
MANIFEST, TASKS, RESULTS = "evaluation.json", "tasks.jsonl", "results.jsonl"
SUMMARY, SPREADSHEET, REPORT = "summary.json", "results.csv", "report.html"
_LOCK = ".lock"
_ID = r"^\w+$"
Row = dict[str, Any]
_ROW_KEYS = {
    *("id", "method", "repeat", "status", "answer", "target", "score", "usage", "run_id"),
    *("stop_reason", "error", "seconds", "files", "feedback", "scoring", "scoring_usage"),
}
_REVISED_IN_FORMAT_4 = ("exact", "number", "choice", "code", "judge")


class Manifest(BaseModel):
    version: int = formats.EVALUATION.version
    id: str = Field(default_factory=lambda: secrets.token_hex(6), pattern=_ID)
    created: float = Field(default_factory=time.time)
    dataset: str = ""
    repeats: int = 1
    scorer: dict[str, Any] = {}
    more_scorers: list[dict[str, Any]] = []
    partial_questions: bool = False
    """Its questions are as before format 4: the input, and any list of choices."""
    template: str | None = None
    tags: dict[str, str] = {}
    caveats: list[str] = []
    """What a reader of its scores must know of how the tasks were posed."""
    methods: dict[str, dict[str, Any]] = {}
    """The settings of each arm."""
    endpoints: list[str] = []
    releases: list[str] = []
    """The versions of qitos that began samples here. Each has its own prompts and limits."""
    driver: str | None = None
    """The command that drove its runs last."""
    cluster: str | None = None
    """Where its detached runs are."""

    @property
    def scorers(self) -> list[dict[str, Any]]:
        return [self.scorer, *self.more_scorers]


class Registration(BaseModel):
    """Where an evaluation last was, and what its folder does not say of its latest command."""

    version: int = SUMMARY_VERSION
    folder: Path
    group_by: list[str] | None = None
    """None if an older qitos wrote this. The summary then has the columns."""
    spent_budget: float | None = None
    """The `--total-cost-budget` that stopped it."""
    error: str | None = None


@contextmanager
def replacing(path: Path, mode: str = "w", **options: Any) -> Iterator[IO[Any]]:
    """A reader sees the old file or the whole new one, also after a crash."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    if mode == "w":  # A model's text may hold lone surrogates.
        options = {"encoding": "utf-8", "errors": "replace"} | options
    try:
        with draft.open(mode, **options) as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def scorer_failed(row: Row) -> bool:
    return bool(row["status"] != row.get("run_status", row["status"]))


def encoded(row: Row) -> bytes:
    return jsontext.dumps(row).encode() + b"\n"


def append(file: IO[bytes], row: Row) -> None:
    """All of it or none, since a later row must not follow half of one."""
    line, end = encoded(row), file.seek(0, os.SEEK_END)
    try:
        while line:
            line = line[os.write(file.fileno(), line) :]
    except OSError:
        os.ftruncate(file.fileno(), end)
        raise


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def locked(self) -> AbstractContextManager[None]:
        if not (self.path / MANIFEST).exists():
            for name in (TASKS, RESULTS, SUMMARY, SPREADSHEET, REPORT):
                if (self.path / name).exists():
                    raise UsageError(
                        f"{self.path} holds a {name} that is not an evaluation's. "
                        "Choose another --out."
                    )
        busy = f"Another `qitos eval` is writing to {self.path}. Stop it, or choose another --out."
        return holding(self.path / _LOCK, busy, "Check --out.")

    def manifest(self) -> Manifest | None:
        path = self.path / MANIFEST
        try:
            stored = json.loads(path.read_bytes())
            stored = formats.EVALUATION.upgrade(stored, stored.pop("version"), self.path)
            return Manifest.model_validate(stored)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise UsageError(f"{path} is damaged. Restore it, or use another folder.") from None

    def save_json(self, name: str, content: Any) -> None:
        with replacing(self.path / name) as file:
            file.write(json.dumps(content, indent=2) + "\n")

    def save_manifest(self, manifest: Manifest) -> None:
        self.save_json(MANIFEST, manifest.model_dump())

    def save_tasks(self, tasks: TaskList) -> None:
        with replacing(self.path / TASKS, "wb") as file:
            tasks.copy_to(file)

    def tasks(self) -> TaskList:
        try:
            return TaskList.read(self.path / TASKS)
        except (OSError, ValueError, TypeError):
            raise UsageError(
                f"{self.path / TASKS} is missing or damaged. Its `qitos eval` command restores it."
            ) from None

    @property
    def is_worked_on(self) -> bool:
        return is_held(self.path / _LOCK)

    def register(self, home: Path, manifest: Manifest, **command: Any) -> None:
        """Lets a viewer find every evaluation whose runs are in this history."""
        index = Folder(home / "evaluations")
        index.path.mkdir(exist_ok=True)
        entry = Registration(folder=self.path.resolve(), **command)
        index.save_json(f"{manifest.id}.json", entry.model_dump(mode="json"))

    def rows(self) -> Iterator[Row]:
        """A last line without its end, which a crash or a running command leaves, is no row."""
        path = self.path / RESULTS
        if not path.exists():
            return
        scorer = (self.manifest() or Manifest()).scorer.get("name")
        with path.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                if not line.endswith(b"\n") or not line.strip():
                    continue
                try:
                    row = jsontext.loads(line)
                except ValueError:
                    row = None
                if not isinstance(row, dict) or not row.keys() >= _ROW_KEYS:
                    raise UsageError(
                        f"{path}, line {number} is damaged. Delete the line, and the "
                        "`qitos eval` command restores it from history."
                    )
                if "scores" not in row:  # Below format 4.
                    row["scores"] = {scorer: row["score"]}
                    row |= {"old_rules": True} if scorer in _REVISED_IN_FORMAT_4 else {}
                yield row

    @contextmanager
    def appending(self) -> Iterator[IO[bytes]]:
        with (self.path / RESULTS).open("ab+") as file:
            file.seek(0)
            file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
            yield file


def registration(home: Path, name: str) -> Registration | None:
    """Of the evaluation with this id."""
    with suppress(OSError, ValueError):
        if re.fullmatch(_ID, name):
            stored = (home / "evaluations" / f"{name}.json").read_bytes()
            return Registration.model_validate(json.loads(stored))
    return None


def registered(home: Path) -> dict[str, Registration]:
    """By id, each evaluation of this history."""
    names = (path.stem for path in (home / "evaluations").glob("*.json"))
    return {name: known for name in names if (known := registration(home, name))}
