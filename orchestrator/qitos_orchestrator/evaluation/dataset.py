"""From a data set's rows to tasks. Whatever is wrong with a row shows here, before any call."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

from qitos.core.errors import TooLarge, UsageError
from qitos.core.options import FileLimits
from qitos_orchestrator.evaluation.attachments import RowFiles
from qitos_orchestrator.evaluation.row_reader import Posing, RowReader
from qitos_orchestrator.evaluation.scorers import Scorer
from qitos_orchestrator.evaluation.survey import Survey
from qitos_orchestrator.evaluation.tables import Rows, numbered, read_rows
from qitos_orchestrator.evaluation.tasks import TaskList

_LOOK_AHEAD = 1000


@dataclass(frozen=True)
class DataSet:
    source: Path | Iterable[Mapping[str, Any]]
    posing: Posing = field(default_factory=Posing)
    limit: int | None = None
    base: Path = Path()
    """The folder in which rows name their files."""
    hidden: tuple[Path, ...] = ()
    """Files and folders that hold targets, and so may enter no workspace."""

    @property
    def name(self) -> str:
        return self.source.name if isinstance(self.source, Path) else "the inline data set"

    def read(self, scorers: Sequence[Scorer], most: FileLimits) -> tuple[TaskList, Survey]:
        source, tasks = self.source, TaskList()
        try:
            files = RowFiles(self.base, self.hidden, most, lambda: tasks.scratch)
            reader = RowReader(self.posing, scorers, files)
            if isinstance(source, Path):
                rows = read_rows(source, reader.recognise)
            else:
                rows = numbered(source, self.name)
            if reader.needs_evidence:  # Past any limit, which must not change what a row means.
                rows = _looked_through(rows, reader.weigh)
                with _at(self.name):
                    reader.settle()
            for place, row in islice(rows, self.limit):
                with _at(place):
                    task = reader.task(row, len(tasks) + 1)
                    if tasks.position(task.id) is not None:
                        raise UsageError(f"The id {task.id!r} is a duplicate. Give each its own.")
                tasks.add(task)
            if not len(tasks):
                raise UsageError(f"There are no rows in {self.name}.")
            reader.finish()
        except BaseException:
            tasks.close()
            raise
        return tasks, reader.survey


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except (UsageError, TooLarge) as error:
        raise UsageError(f"{place}: {error}") from None


def _looked_through(rows: Rows, wants_more: Callable[[Any], bool]) -> Rows:
    """All of `rows`, of which the first have been shown to `wants_more`."""
    ahead: list[tuple[str, Any]] = []

    def failing(error: UsageError) -> Rows:
        yield from ahead
        raise error

    try:
        for placed in islice(rows, _LOOK_AHEAD):
            ahead.append(placed)
            if not wants_more(placed[1]):
                break
    except UsageError as error:  # It counts only if the reading gets that far.
        return failing(error)
    return chain(ahead, rows)
