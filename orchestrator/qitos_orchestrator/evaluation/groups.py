"""`--group-by`: which tasks share a value of a column."""

from array import array
from collections.abc import Sequence
from typing import Any

from qitos.core.errors import UsageError
from qitos.core.text import as_text
from qitos_orchestrator.evaluation.columns import is_blank, spelled, structured
from qitos_orchestrator.evaluation.tasks import TaskList

Groups = dict[str, dict[str, Sequence[int]]]
"""For each column, the positions of the tasks that have each of its values."""
_MOST_GROUPS = 1000
_BLANK = "(none)"


def _value(row: Any, column: str) -> Any:
    """`meta.topic` reaches into an object. Raises `KeyError` if there is no such column."""
    row = structured(row)
    keys = {spelled(key): key for key in row} if isinstance(row, dict) else {}
    if spelled(column) in keys:
        return row[column if column in row else keys[spelled(column)]]
    outer, _, inner = column.partition(".")
    return _value(row[keys[spelled(outer)]], inner)


def grouped(tasks: TaskList, columns: Sequence[str]) -> Groups:
    groups: Groups = {}
    for column in columns:
        members: dict[str, array[int]] = {}
        exists = False
        for position, task in enumerate(tasks):
            try:
                value, exists = _value(task.sample, column), True
            except KeyError:
                value = None
            name = _BLANK if is_blank(value) else as_text(value).strip()
            members.setdefault(name, array("i")).append(position)
            if len(members) > _MOST_GROUPS:
                raise UsageError(f"{column} has over {_MOST_GROUPS:,} values. Group by another.")
        if not exists:
            known = ", ".join(map(repr, tasks[0].sample))
            raise UsageError(f"There is no column {column!r} among {known:.300}. Check --group-by.")
        groups[column] = dict(sorted(members.items(), key=lambda one: _natural(one[0])))
    return groups


def _natural(name: str) -> tuple[int, str]:
    return len(name) if name.isdecimal() else 1000, name.casefold()
