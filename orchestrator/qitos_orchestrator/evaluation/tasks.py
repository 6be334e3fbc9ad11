"""Tasks, and a list of them that stays on disk."""

import os
import shutil
import tempfile
from array import array
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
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
    choices: list[str] = field(default_factory=list)
    """In the order of their letters."""
    more_targets: list[Any] = field(default_factory=list)
    """For each scorer after the first."""
    commands: dict[str, str] = field(default_factory=dict)
    """Its own `setup`, `image` and `verify`."""
    test_files: Files | None = None
    """For the scorer alone, which lays them over the final files."""
    test_files_digest: str = ""

    @property
    def fingerprint(self) -> str:
        """Of all that a method is given."""
        return fingerprint([self.input, self.files_digest, *filter(None, [self.commands])])

    @property
    def environment(self) -> dict[str, str]:
        """What it changes of a run's options."""
        return {name: one for name, one in self.commands.items() if name != "verify"}

    def for_scorer(self, index: int) -> "Task":
        return replace(self, target=self.more_targets[index - 1]) if index else self

    def workspace(self, most: FileLimits) -> Workspace:
        return self._unchanged(self.files, self.files_digest, most)

    def hidden_tests(self, most: FileLimits) -> Workspace:
        return self._unchanged(self.test_files, self.test_files_digest, most)

    def _unchanged(self, given: Files | None, digest: str, most: FileLimits) -> Workspace:
        if isinstance(given, list):  # Many samples share one repository. Read it once.
            with one_at_a_time(("gather", digest), CancelToken()):
                files = _gathered(tuple(given), digest, most)
        else:
            files = gather(given, most=most)
        if files.digest != digest:
            raise UsageError(f"The files of task {self.id} have changed since the command began.")
        return files


_ALWAYS_STORED = {"id", "input", "target", "sample", "files", "files_digest"}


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
        self._closing = ExitStack()

    @cached_property
    def scratch(self) -> Path:
        """For files that a data set holds within itself, such as pictures."""
        return Path(self._closing.enter_context(tempfile.TemporaryDirectory(prefix="qitos-")))

    def add(self, task: Task) -> None:
        fields = {name: one for name, one in vars(task).items() if one or name in _ALWAYS_STORED}
        line = jsontext.dumps(fields).encode() + b"\n"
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
        self._closing.close()
