"""What a scorer is, and those that only compare an answer with its target."""

import re
import string
import unicodedata
from collections import Counter
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from qitos.core.errors import UsageError
from qitos.core.text import as_text
from qitos.engine.workspace import Workspace
from qitos.kit.answers import chosen_letter, final_number, stated_answer
from qitos.kit.numerals import as_number, numerals, plain, value
from qitos.kit.statements import SENTENCE_END, cleaned, statements
from qitos_orchestrator.evaluation.columns import TARGETS, Ranks
from qitos_orchestrator.evaluation.tasks import Task

_WORKED_SOLUTION = re.compile(r"(?:\A|\s)####[ \t]*([^#\s].*?)\s*\Z")
# Stricter than an answer's: a target such as `3,5`, `(3)` or `3-` could be read in two ways.
_ONE_NUMBER = re.compile(
    r"""(?:[-+\u2212$€£¥\s{]|\\(?:\$|boxed|[dt]?frac))*
    (?:[1-9]\d{0,2}(?:,\d{3})+|\d+|(?=\.\d))(?:\.\d+)?(?:[eE][-+]?\d+)?(?:(?:/|\}\{)\d+)?
    [%$€£¥°.}\s]*(?:\s[^\W\d][^\d]*)?""",
    re.X,
)
_UNSPACED_SCRIPTS = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]")


@dataclass(frozen=True)
class Grade:
    score: float
    feedback: str | None = None
    extracted: str | None = None
    """What the scorer took for the answer."""
    unanswered: bool = False
    """It looked for one, and found none."""
    named: dict[str, float] | None = None
    """From a function that gives several scores."""


class Scorer:
    name: str
    version = "1"
    """Anything else on which its scores depend. Raise it when its rules change."""
    needs_target = True
    target_columns: Ranks = TARGETS
    takes_raw_target = False
    """It gets the cell as it is, even if that names a choice or lists several answers."""
    journaled = False
    """It calls a model or a worker, and so scores inside a run of its own."""
    may_cost = False

    def target_for(self, right: dict[str, str]) -> Any:
        """For a row whose target names these choices: their texts by letter."""
        return _one_or_all([*right.values()])

    def any_of(self, answers: list[Any]) -> Any:
        """The target for a row that has several right answers."""
        return answers

    def prepared(self, task: Task) -> Task:
        """The task as this scorer needs it. Raises a `UsageError` if it cannot be scored."""
        found = isinstance(task.target, str) and _WORKED_SOLUTION.search(task.target)
        return replace(task, target=found[1]) if found else task

    def score(self, answer: Any, task: Task, files: Workspace) -> Grade:
        raise NotImplementedError

    def close(self) -> None:
        pass


def text_of(value: Any) -> str:
    return "" if value is None else as_text(value)


def _one_or_all(targets: list[str]) -> Any:
    return targets if targets[1:] else targets[0]


class Matching(Scorer):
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

    def _meant(self, answer: str, task: Task) -> str:
        """The text of the choice that it makes, where the target is such a text."""
        is_listed = task.choices and set(self._targets(task)) <= set(task.choices)
        letter = _choice_in(answer, task.choices) if is_listed else None
        return task.choices[string.ascii_uppercase.index(letter)] if letter else answer

    def extract(self, answer: str, task: Task) -> str | None:
        raise NotImplementedError

    def match(self, extracted: str, target: str) -> float:
        raise NotImplementedError

    def score(self, answer: Any, task: Task, files: Workspace) -> Grade:
        if not (extracted := self.extract(self._meant(text_of(answer), task), task)):
            return Grade(0.0, unanswered=True)
        best = max(self.match(extracted, one) for one in self._targets(task))
        return Grade(float(best), extracted=extracted)


def without_working(task: Task) -> Task:
    """MATH's targets are whole solutions, with the result in a box."""
    is_worked = isinstance(task.target, str) and re.search(r".\\(?:boxed|fbox)", task.target, re.S)
    return replace(task, target=stated_answer(task.target) or task.target) if is_worked else task


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def _bare(text: str) -> str:
    return _folded(text).removesuffix(".").removesuffix("。")


def _unwrapped(claim: str) -> str:
    """Without the markup, the quotes and the full stop around it."""
    text = re.sub(r"\\text\w*\{([^{}]*)\}", r"\1", claim).strip().removesuffix(".")
    found = re.fullmatch(r"(?:[$`\"'“«「]|\\\()+\s*(.+?)\.?\s*(?:[$`\"'”»」]|\\\))+", text)
    return found[1] if found else text


def short_answer(answer: str) -> str | None:
    """What a reply states, or all of it if it is one sentence."""
    if stated := stated_answer(answer):
        return _unwrapped(stated)
    return None if SENTENCE_END.search(text := cleaned(answer).rstrip("。।")) else _unwrapped(text)


def _choice_in(answer: str, choices: list[str]) -> str | None:
    """A reply may give a choice's text in place of its letter."""
    letters = string.ascii_uppercase[: len(choices) or 10]
    said = _bare(short_answer(answer) or answer)
    quoted = [letter for letter, text in zip(letters, choices, strict=False) if _bare(text) == said]
    if len(quoted) == 1 and said.upper() not in set(letters):
        return quoted[0]
    return chosen_letter(answer, letters)


class Exact(Matching):
    name = "exact"
    version = "2"

    def extract(self, answer: str, task: Task) -> str | None:
        """A full stop or a quote may belong to the answer, so each way of reading it counts."""
        readings, short = [answer.strip()], short_answer(answer)
        if stated := next(statements(answer), None):
            readings += [stated.claim, stated.line]
        targets = self._targets(task)
        fitting = (a for a in [short, *readings] if a and any(self.match(a, b) for b in targets))
        return next(fitting, short)

    def match(self, extracted: str, target: str) -> float:
        return _bare(extracted) in (_bare(target), _bare(cleaned(target)))


class Includes(Matching):
    name = "includes"

    def score(self, answer: Any, task: Task, files: Workspace) -> Grade:
        text = _folded(self._meant(text_of(answer), task))
        return Grade(float(any(_folded(one) in text for one in self._targets(task))))


class TokenF1(Matching):
    """SQuAD's measure (Rajpurkar et al. 2016). In scripts without spaces, a character is a word."""

    name = "f1"

    def extract(self, answer: str, task: Task) -> str | None:
        return short_answer(answer) or answer.strip()

    def match(self, extracted: str, target: str) -> float:
        given, wanted = self._words(cleaned(extracted)), self._words(cleaned(target))
        if not (given and wanted):
            return _bare(extracted) == _bare(target)
        return 2 * (given & wanted).total() / (given.total() + wanted.total())

    def _words(self, text: str) -> Counter[str]:
        kept = "".join(
            one
            for one in _folded(text)
            if one not in string.punctuation and not unicodedata.category(one).startswith("P")
        )
        words = _UNSPACED_SCRIPTS.sub(r" \g<0> ", kept).split()
        return Counter(word for word in words if word not in ("a", "an", "the"))


class Number(Matching):
    name = "number"
    version = "2"

    def prepared(self, task: Task) -> Task:
        is_bare = _ONE_NUMBER.fullmatch(text_of(task.target))
        return super().prepared(task if is_bare else without_working(task))

    def check(self, target: str) -> None:
        if not _ONE_NUMBER.fullmatch(target) or not numerals(plain(target)):
            raise UsageError(
                f"The target {target!r:.80} is not one number. Write it as 1234.5 or 1,234.5, "
                "or choose another --scorer."
            )

    def extract(self, answer: str, task: Task) -> str | None:
        return final_number(answer)

    def match(self, extracted: str, target: str) -> float:
        given, wanted = as_number(extracted), value(numerals(plain(target))[-1])
        if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", extracted) and given == wanted / 1000:
            return wanted.denominator == 1  # Many languages write a thousand as 1.000.
        # A whole number must be met exactly. A fraction may have passed through a float.
        allowed = 0 if wanted.denominator == 1 else abs(wanted) * Fraction(1, 10**9)
        return given is not None and abs(given - wanted) <= allowed


class Choice(Matching):
    name = "choice"
    version = "2"

    def target_for(self, right: dict[str, str]) -> Any:
        return _one_or_all([*right])

    def check(self, target: str) -> None:
        if not re.fullmatch(r"\W*[A-Za-z]\W*", target):
            raise UsageError(
                f"The target {target!r:.80} is not a letter, and the row has no choices that it "
                "could name. Write A, B, C and so on, or put up to 26 in a column `choices`."
            )

    def _meant(self, answer: str, task: Task) -> str:
        return answer

    def extract(self, answer: str, task: Task) -> str | None:
        return _choice_in(answer, task.choices)

    def match(self, extracted: str, target: str) -> float:
        return extracted == re.sub(r"\W", "", target).upper()
