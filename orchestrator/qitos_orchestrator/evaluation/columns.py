"""Which column of a row holds what."""

import ast
import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from qitos.core.errors import UsageError

Ranks = tuple[str, ...]
"""Usual names, with spaces between those of one rank. The first rank that a row has counts."""

INPUTS: Ranks = (
    "input question prompt task problem",
    "messages question_stem query",
    "instruction ctx sentence goal",
)
TARGETS: Ranks = (
    "target answer expected",
    "answer_key ideal correct correct_answer correct_answers answers final_answer ground_truth gold"
    " target_scores mc1_targets answers_spans",
    "answer_index answer_idx best_answer label",
    "solution reference",
)
_CONTEXTS = "system system_prompt instruction context contexts passage passages paragraph"
_CONTEXTS += " paragraphs document documents article story premise body"
_ATTACHMENT = re.compile(r"filename|attachments?|(?:image|picture)(?:s|\d|path|file|url)?")
COMMANDS = ("setup", "image", "verify")
NAMEABLE = ("input", "target", "id", "files", *COMMANDS)
"""Each has a flag, such as `--input-column`."""
_SPREADSHEET_ERROR = re.compile(r"#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)")


@lru_cache(maxsize=1024)
def spelled(column: str) -> str:
    return re.sub(r"[\s_-]+", "", column).casefold()


def among(columns: Iterable[str], names: str) -> list[str]:
    """The columns that have these names, in the order of the names."""
    return [one for name in names.split() for one in columns if spelled(one) == spelled(name)]


def is_blank(value: Any) -> bool:
    return value in (None, []) or value != value or (isinstance(value, str) and not value.strip())


def cell(row: Mapping[str, Any], column: str | None, role: str, needed: bool = False) -> Any:
    value = None if column is None or is_blank(row[column]) else row[column]
    if needed and value is None:
        raise UsageError(
            f"The {role} ({column}) is empty. Fill it in, remove the row, or name "
            f"another column with --{role}-column."
        )
    if isinstance(value, str) and _SPREADSHEET_ERROR.fullmatch(value):
        raise UsageError(f"The {role} is the spreadsheet error {value}. Fix its formula.")
    return value


def structured(value: Any) -> Any:
    """A table's cell holds a list or an object as JSON, or as Python prints it."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
        # NumPy prints no commas, and Python would join its texts into one.
        if not re.search(r"['\"]\s+['\"]", value):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return json.loads(json.dumps(ast.literal_eval(value.strip())))
    return value


@dataclass(frozen=True)
class Wanted:
    """What one scorer asks of a row."""

    targets: Ranks
    needs_target: bool


@dataclass(frozen=True)
class Layout:
    input: str | None
    id: str | None
    files: str | None
    targets: list[str | None]
    """For each scorer."""
    test_files: str | None
    commands: dict[str, str]
    contexts: list[str]
    attachments: list[str]
    others: list[str]
    """Any of these may hold choices."""


class Columns:
    def __init__(
        self,
        named: Mapping[str, str],
        inputs: Ranks,
        scorers: Sequence[Wanted],
        *,
        left_out: Collection[str] = (),
        needs_input: bool = True,
        runs_commands: bool = False,
    ) -> None:
        """A row's commands are run only if asked for: a joke's `setup` is no shell command."""
        self._named, self._inputs, self._scorers = named, inputs, scorers
        self._needs_input, self._runs_commands = needs_input, runs_commands
        self._taken = set(map(spelled, [*named.values(), *left_out]))
        self.layout = lru_cache(256)(self._layout)

    def _matching(self, columns: Collection[str], ranks: Ranks, name: str | None) -> list[str]:
        if name:
            found = [one for one in columns if spelled(one) == spelled(name)]
            return [one for one in found if one == name] or found
        free = [one for one in columns if spelled(one) not in self._taken]
        return next(filter(None, (among(free, rank) for rank in ranks)), [])

    def recognise(self, cells: list[str]) -> int:
        """How many of these cells name a wanted column. 0 if they cannot be the header."""
        roles = {"input": self._inputs, "target": self._scorers[0].targets}
        roles |= {"id": ("id task_id",), "files": ("files",)}
        found = [bool(self._matching(cells, one, self._named.get(n))) for n, one in roles.items()]
        return sum(found) if found[0] or not self._needs_input else 0

    def _one(
        self, columns: Collection[str], role: str, ranks: Ranks, needed: bool, name: str | None
    ) -> str | None:
        found = self._matching(columns, ranks, name)
        # An optional column of a later rank is not worth a refusal.
        if found[1:] and (needed or name or among(found, ranks[0])):
            raise UsageError(
                f"The {role} is ambiguous: it could be {' or '.join(map(repr, found))}. "
                f"Choose with --{role}-column."
            )
        if needed and not found:
            usual = name or ", ".join(ranks[0].split())
            remedy = ", or write a --template" if role == "input" else ""
            raise UsageError(
                f"There is no {role} column ({usual}) among {', '.join(map(repr, columns)):.300}. "
                f"Name it with --{role}-column{remedy}."
            )
        return found[0] if len(found) == 1 else None

    def _layout(self, columns: tuple[str, ...], holds_target: bool = False) -> Layout:
        """With `holds_target`, the input has the target within it."""

        def usual(role: str, *ranks: str, needed: bool = False) -> str | None:
            return self._one(columns, role, ranks, needed, self._named.get(role))

        def target(scorer: Wanted) -> str | None:
            name = self._named.get("target") if scorer.targets == self._scorers[0].targets else None
            needed = bool(name) or (scorer.needs_target and not holds_target)
            return self._one(columns, "target", scorer.targets, needed, name)

        asked = self._matching(columns, self._inputs, self._named.get("input"))
        needs_input = self._needs_input or "input" in self._named
        text = (
            usual("input", *self._inputs, needed=True) if needs_input or len(asked) == 1 else None
        )
        own = [role for role in COMMANDS if self._runs_commands or role in self._named]
        commands = {role: found for role in own if (found := usual(role, role))}
        name, files = usual("id", "id task_id"), usual("files", "files")
        targets = list(map(target, self._scorers))
        test_files = usual("test_files", "test_files") if self._runs_commands else None
        used = {text, name, files, *targets, test_files, *commands.values()}
        others = [one for one in columns if one not in used and spelled(one) not in self._taken]
        attachments = [one for one in others if _ATTACHMENT.fullmatch(spelled(one))]
        contexts = among(others, _CONTEXTS)
        return Layout(
            text, name, files, targets, test_files, commands, contexts, attachments, others
        )
