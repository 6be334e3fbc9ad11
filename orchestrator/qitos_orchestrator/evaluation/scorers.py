"""What a scorer is, and those that only compare an answer with its target."""

import re
import string
import unicodedata
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from qitos.core.errors import UsageError
from qitos.core.text import as_text
from qitos.engine.workspace import Workspace
from qitos.kit.answers import chosen_letter, last_number
from qitos_orchestrator.evaluation.tasks import Task

_WORKED_SOLUTION = re.compile(r"(?:\A|\s)####[ \t]*([^#\s].*?)\s*\Z")
_CLOSING_LINE = re.compile(r"\n(?:the )?(?:final )?answer(?: is\b:?|:)(.+)\Z", re.I)
# Stricter than an answer's: a target such as `3,5`, `(3)` or `3-` could be read in two ways.
_ONE_NUMBER = re.compile(
    r"""(?:[-+\u2212$€£¥\s{]|\\(?:\$|boxed|[dt]?frac))*
    (?:[1-9]\d{0,2}(?:,\d{3})+|\d+|(?=\.\d))(?:\.\d+)?(?:[eE][-+]?\d+)?(?:(?:/|\}\{)\d+)?
    [%$€£¥°.}\s]*(?:\s[^\W\d][^\d]*)?""",
    re.X,
)


@dataclass(frozen=True)
class Grade:
    score: float
    feedback: str | None = None


class Scorer:
    name: str
    version = "1"
    """Anything else on which its scores depend."""
    needs_target = True
    target_columns: tuple[str, ...] = ()
    """In place of the usual ones."""
    journaled = False
    """It calls a model or a worker, and so scores inside a run of its own."""

    def prepared(self, task: Task) -> Task:
        """The task as this scorer needs it. Raises a `UsageError` if it cannot be scored."""
        found = isinstance(task.target, str) and _WORKED_SOLUTION.search(task.target)
        return replace(task, target=found[1]) if found else task

    def score(self, answer: Any, task: Task, files: Workspace) -> Grade:
        raise NotImplementedError


def text_of(value: Any) -> str:
    return "" if value is None else as_text(value)


class _Matching(Scorer):
    """A target may be a list, of which any one counts."""

    def prepared(self, task: Task) -> Task:
        task = super().prepared(task)
        for target in self._targets(task):
            if not target.strip():
                raise UsageError("One of the targets is empty. Remove it.")
            self.check(target)
        return task

    def _targets(self, task: Task) -> list[str]:
        return list(map(text_of, task.target if isinstance(task.target, list) else [task.target]))

    def check(self, target: str) -> None:
        pass

    def matches(self, answer: str, target: str) -> bool:
        raise NotImplementedError

    def score(self, answer: Any, task: Task, files: Workspace) -> Grade:
        return Grade(float(any(self.matches(text_of(answer), one) for one in self._targets(task))))


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


class Exact(_Matching):
    name = "exact"

    def matches(self, answer: str, target: str) -> bool:
        # `vote` asks for reasoning and then such a line, so its whole answer would never match.
        given = [answer, *_CLOSING_LINE.findall(answer.strip().replace("**", ""))]
        wanted = _folded(target).removesuffix(".")
        return any(_folded(one).removesuffix(".") == wanted for one in given)


class Includes(_Matching):
    name = "includes"

    def matches(self, answer: str, target: str) -> bool:
        return _folded(target) in _folded(answer)


class Number(_Matching):
    name = "number"

    def check(self, target: str) -> None:
        if not _ONE_NUMBER.fullmatch(target) or last_number(target) is None:
            raise UsageError(
                f"The target {target!r:.80} is not one number. Write it as 1234.5 or 1,234.5, "
                "or choose another --scorer."
            )

    def matches(self, answer: str, target: str) -> bool:
        given, wanted = last_number(answer), last_number(target)
        if given is None or wanted is None:
            return False
        # A whole number must be met exactly. A fraction may have passed through a float.
        return abs(given - wanted) <= (
            0 if wanted.denominator == 1 else abs(wanted) * Fraction(1, 10**9)
        )


class Choice(_Matching):
    name = "choice"

    def prepared(self, task: Task) -> Task:
        """A list of `choices` or `options` is lettered and added to the task."""
        lists = [
            value
            for column, value in task.sample.items()
            if column.strip().lower() in ("choices", "options") and value
        ]
        if lists and not isinstance(lists[0], list):
            task = replace(task, input=f"{task.input}\n\n{text_of(lists[0])}")
        elif lists:
            options = dict(zip(string.ascii_uppercase, map(text_of, lists[0]), strict=False))
            shown = "\n".join(f"{letter}) {text}" for letter, text in options.items())
            letters = {text: letter for letter, text in options.items()}
            named = isinstance(task.target, str) and task.target not in options
            target = letters.get(task.target, task.target) if named else task.target
            task = replace(task, input=f"{task.input}\n\n{shown}", target=target)
        return super().prepared(task)

    def check(self, target: str) -> None:
        if not re.fullmatch(r"\W*[A-Za-z]\W*", target):
            raise UsageError(
                f"The target {target!r:.80} is not a letter. Write A, B, C and so on; "
                "a number could count from 0 or from 1."
            )

    def matches(self, answer: str, target: str) -> bool:
        return (chosen_letter(answer) or "").upper() == re.sub(r"\W", "", target).upper()
