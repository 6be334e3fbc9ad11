"""Tasks, and a list of them that stays on disk."""

import os
import shutil
import tempfile
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from qitos.core import jsontext
from qitos.core.cancel import CancelToken, one_at_a_time
from qitos.core.errors import UsageError
from qitos.core.options import FileLimits
from qitos.engine.inputs import Files, gather
from qitos.engine.journal import fingerprint
from qitos.engine.workspace import Workspace


@dataclass(frozen=True)
class Task:
    id: str | int
    input: str
    target: Any
    sample: dict[str, Any]
    """The data set's whole row. Like the target, it reaches only the scorer."""
    files: Files | None = None
    files_digest: str = ""

    @property
    def fingerprint(self) -> str:
        """Of all that a method is given."""
        return fingerprint([self.input, self.files_digest])

    def workspace(self, most: FileLimits) -> Workspace:
        if isinstance(self.files, list):  # Many samples share one repository. Read it once.
            with one_at_a_time(("gather", self.files_digest), CancelToken()):
                files = _gathered(tuple(self.files), self.files_digest, most)
        else:
            files = gather(self.files, most=most)
        if files.digest != self.files_digest:
            raise UsageError(f"The files of task {self.id} have changed since the command began.")
        return files


@lru_cache(maxsize=8)
def _gathered(paths: tuple[str, ...], digest: str, most: FileLimits) -> Workspace:
    """`digest` tells one evaluation's files from another's at the same paths."""
    return gather(paths, most=most)


class TaskList:
    """Only ids and offsets are in memory. Any thread may read it."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  Closed by `close`.
        self._offsets = array("q", [0])
        self._positions: dict[str, int] = {}

    def add(self, task: Task) -> None:
        line = jsontext.dumps(vars(task)).encode() + b"\n"
        os.pwrite(self._file.fileno(), line, self._offsets[-1])
        self._positions[str(task.id)] = len(self)
        self._offsets.append(self._offsets[-1] + len(line))

    def position(self, task_id: str | int) -> int | None:
        return self._positions.get(str(task_id))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, position: int) -> Task:
        start, end = self._offsets[position], self._offsets[position + 1]
        return Task(**jsontext.loads(os.pread(self._file.fileno(), end - start, start)))

    def __iter__(self) -> Iterator[Task]:
        return map(self.__getitem__, range(len(self)))

    def copy_to(self, file: Any) -> None:
        self._file.seek(0)
        shutil.copyfileobj(self._file, file)

    @staticmethod
    def read(path: Path) -> "TaskList":
        tasks = TaskList()
        with path.open("rb") as lines:
            for line in lines:
                tasks.add(Task(**jsontext.loads(line)))
        return tasks

    def close(self) -> None:
        self._file.close()
