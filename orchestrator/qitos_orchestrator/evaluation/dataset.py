"""From a data set's rows to tasks. Whatever is wrong with a row shows here, before any call."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from qitos.core.errors import TooLarge, UsageError
from qitos.core.options import FileLimits
from qitos.engine.inputs import Files, check_task, gather
from qitos.engine.journal import jsonable
from qitos_orchestrator.evaluation.scorers import Scorer
from qitos_orchestrator.evaluation.tables import numbered, read_rows
from qitos_orchestrator.evaluation.tasks import Task, TaskList

USUAL_COLUMNS = {
    "input": ("input", "question", "prompt", "task", "problem"),
    "target": ("target", "answer", "expected"),
    "id": ("id", "task_id"),
    "files": ("files",),
}
_SPREADSHEET_ERROR = re.compile(r"#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)")


@lru_cache(maxsize=1024)
def spelled(column: str) -> str:
    return re.sub(r"[\s_-]+", "", column).casefold()


@dataclass(frozen=True)
class DataSet:
    source: Path | Iterable[Mapping[str, Any]]
    columns: Mapping[str, str] = field(default_factory=dict)
    """The user's names for any of `USUAL_COLUMNS`."""
    limit: int | None = None
    base: Path = Path()
    """The folder in which rows name their files."""
    hidden: tuple[Path, ...] = ()
    """Files and folders that hold targets, and so may enter no workspace."""

    @property
    def name(self) -> str:
        return self.source.name if isinstance(self.source, Path) else "the inline data set"

    def tasks(self, scorer: Scorer, most: FileLimits) -> TaskList:
        source, tasks = self.source, TaskList()
        reader = _RowReader(self, scorer, most)
        rows = (
            read_rows(source, reader.recognise)
            if isinstance(source, Path)
            else numbered(map(jsonable, source), self.name)
        )
        try:
            for place, row in islice(rows, self.limit):
                try:
                    task = reader.task(row, len(tasks) + 1)
                    if tasks.position(task.id) is not None:
                        raise UsageError(f"The id {task.id!r} is a duplicate. Give each its own.")
                except (UsageError, TooLarge) as error:
                    raise UsageError(f"{place}: {error}") from None
                tasks.add(task)
            if not len(tasks):
                raise UsageError(f"There are no rows in {self.name}.")
        except BaseException:
            tasks.close()
            raise
        return tasks


def _is_blank(value: Any) -> bool:
    return value in (None, []) or value != value or (isinstance(value, str) and not value.strip())


class _RowReader:
    def __init__(self, data: DataSet, scorer: Scorer, most: FileLimits) -> None:
        self._data = data
        # Many rows may name one repository.
        self._digest_of = lru_cache(1024)(lambda *paths: gather(paths, most=most).digest)
        self._most = most
        self._scorer = scorer
        self._numbers_itself: bool | None = None
        taken = {spelled(name) for name in data.columns.values()}
        usual = USUAL_COLUMNS | {"target": scorer.target_columns or USUAL_COLUMNS["target"]}
        self._names = {
            role: [data.columns[role]]
            if role in data.columns
            else [name for name in names if spelled(name) not in taken]
            for role, names in usual.items()
        }
        self._spellings = {role: set(map(spelled, names)) for role, names in self._names.items()}

    def _matching(self, role: str, columns: Iterable[str]) -> list[str]:
        found = [name for name in columns if spelled(name) in self._spellings[role]]
        return [name for name in found if name == self._data.columns.get(role)] or found

    def recognise(self, cells: list[str]) -> int:
        if not self._matching("input", cells):
            return 0
        return sum(bool(self._matching(role, cells)) for role in self._names)

    def _column(self, row: dict[str, Any], role: str, needed: bool) -> str | None:
        found = self._matching(role, row)
        if len(found) > 1:
            raise UsageError(
                f"The {role} is ambiguous: it could be {' or '.join(map(repr, found))}. "
                f"Choose with --{role}-column."
            )
        if needed and not found:
            raise UsageError(
                f"There is no {role} column ({', '.join(self._names[role])}) among "
                f"{', '.join(map(repr, row)):.300}. Name it with --{role}-column."
            )
        if needed and _is_blank(row[found[0]]):
            raise UsageError(f"The {role} ({found[0]}) is empty. Fill it in, or remove the row.")
        return found[0] if found else None

    def _cell(self, row: dict[str, Any], role: str, needed: bool = False) -> Any:
        column = self._column(row, role, needed)
        value = None if column is None or _is_blank(row[column]) else row[column]
        if isinstance(value, str) and _SPREADSHEET_ERROR.fullmatch(value):
            raise UsageError(f"The {role} is the spreadsheet error {value}. Fix its formula.")
        return value

    def task(self, row: Any, number: int) -> Task:
        if not isinstance(row, dict):
            raise UsageError('A row must be an object, such as {"input": ..., "target": ...}.')
        text = self._cell(row, "input", needed=True)
        if isinstance(text, list | dict):
            raise UsageError("The input must be text, and this is a list or an object.")
        needs_target = self._scorer.needs_target or "target" in self._data.columns
        task = Task(self._id(row, number), str(text), self._cell(row, "target", needs_target), row)
        if number == 1 and "files" in self._data.columns and not self._matching("files", row):
            self._column(row, "files", needed=True)  # Says that the named column is missing.
        if files := self._files(self._cell(row, "files")):
            if isinstance(files, list):
                digest = self._digest_of(*files)
            else:
                digest = gather(files, most=self._most).digest
            task = replace(task, files=files, files_digest=digest)
        task = self._scorer.prepared(task)
        check_task(task.input)
        return task

    def _id(self, row: dict[str, Any], number: int) -> str | int:
        if self._numbers_itself is None:
            self._numbers_itself = "id" not in self._data.columns and not self._matching("id", row)
        given = self._cell(row, "id", needed=not self._numbers_itself)
        if self._numbers_itself and given is not None:
            raise UsageError("This row has an id, and the first has none. Give every row one.")
        if isinstance(given, list | dict):
            raise UsageError("The id must be a text or a number.")
        return given if type(given) is int else str(number if given is None else given).strip()

    def _files(self, cell: Any) -> Files | None:
        if isinstance(cell, str):
            with suppress(ValueError):
                cell = json.loads(cell) if cell.lstrip()[0] in "[{" else cell
        if isinstance(cell, str):
            cell = [name.strip() for name in re.split(r"[;\n]", cell) if name.strip()]
        if not cell:
            return None
        parts = cell.values() if isinstance(cell, dict) else cell
        if not isinstance(cell, list | dict) or not all(isinstance(one, str) for one in parts):
            raise UsageError("The files must be a list of paths, or texts by file name.")
        return cell if isinstance(cell, dict) else [self._path(name) for name in cell]

    def _path(self, name: str) -> str:
        base = self._data.base.resolve()
        path = Path(os.path.realpath(base / name.replace("\0", "")))
        if not path.is_relative_to(base):
            raise UsageError(f"The file {name!r} is outside {base}. Move it in there.")
        for hidden in map(Path.resolve, self._data.hidden):
            if hidden.is_relative_to(path) or path.is_relative_to(hidden):
                raise UsageError(
                    f"The files {name!r} would show the method {hidden.name}, which holds the "
                    "targets. Keep the task's files in a folder of their own."
                )
        return os.path.join(base, name)  # Not through Path, which drops the dot of `data/.`.
