"""A row's choices, in the shapes that published sets give them, and which one a target names."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import repeat
from string import ascii_uppercase as LETTERS
from typing import Any, Literal, get_args

from qitos.core.errors import UsageError
from qitos.core.text import as_text
from qitos.engine.journal import fingerprint
from qitos_orchestrator.evaluation.columns import among, is_blank, spelled, structured
from qitos_orchestrator.evaluation.scorers import text_of

Reading = Literal["letters", "texts", "from-0", "from-1"]
"""How a target names its choice."""

_NUMBERED = re.compile(r"(choices?|options?|answer|ending|sol|op|)(\d{1,2}|[a-z])")
_WRONG = re.compile(r"(?:(?:incorrect|wrong)answers?|distractors?)\d?")
_MARKED = "target_scores mc1_targets"


@dataclass(frozen=True)
class Choices:
    texts: list[str]
    columns: list[str]
    labels: list[str] = field(default_factory=list)
    """The row's own, which its target may use."""
    right: list[int] = field(default_factory=list)
    """Where the shape itself tells."""
    written: list[str] = field(default_factory=list)
    """The texts with the letters that the row gave them."""

    @property
    def has_letters(self) -> bool:
        return len(self.texts) <= len(LETTERS)

    def __str__(self) -> str:
        marks = [f"{letter})" for letter in LETTERS] if self.has_letters else repeat("-")
        return "\n".join(map("{} {}".format, marks, self.texts))

    def named_by(self, target: Any, *readings: Reading) -> list[int]:
        """Empty unless the target, or each of a list of them, names a choice in such a way."""
        found = []
        for one in target if isinstance(target, list) else [target]:
            fits = (self._one(as_text(one).strip(), reading) for reading in readings)
            found.append(next((position for position in fits if position is not None), -1))
        return self.right or ([] if -1 in found else found)

    def _one(self, text: str, reading: Reading) -> int | None:
        if reading == "letters":
            names = self.labels if text in self.labels else list(LETTERS[: len(self.texts)])
            text = text if text in names else text.strip("().").upper()
        elif reading == "texts":
            names = [one.strip() for one in (self.written if text in self.written else self.texts)]
        else:
            names = [str(number + (reading == "from-1")) for number in range(len(self.texts))]
            with suppress(ValueError):
                text = f"{float(text):.15g}"
        return names.index(text) if text in names else None


def find_choices(
    row: Mapping[str, Any], free: Sequence[str], target: str | None, question: str, asked: bool
) -> Choices | None:
    """`free` are the columns with no other use. `asked` is whether the scorer wants choices."""
    listing, numbered, wrong = _candidates(tuple(free))
    for column in listing:
        if found := listed(structured(row[column]), column):
            return found
    for column in among([*free, target or ""], _MARKED):
        if isinstance(marks := structured(row[column]), dict):
            if isinstance(marks.get("choices"), list) and isinstance(marks.get("labels"), list):
                marks = dict(zip(map(as_text, marks["choices"]), marks["labels"], strict=False))
            right = [text for text, mark in marks.items() if mark == 1]
            return _shuffled(right, list(marks), question, [column])
    gold = row[target] if target else None
    if target and not isinstance(gold, list | dict | None):
        cells = [structured(row[one]) for one in wrong if not is_blank(row[one])]
        if cells and spelled(wrong[0]).endswith("s"):  # An open question may list them too.
            is_closed = asked or spelled(target) == "correctanswer"
            cells = cells[0] if is_closed and isinstance(cells[0], list) else []
        if cells:
            texts = [as_text(one).strip() for one in (gold, *cells)]
            return _shuffled(texts[:1], texts, question, wrong)
    for columns in numbered:
        # `a` and `b` may as well be the terms of a sum, and `answer1` another right answer.
        is_plain = spelled(columns[0]).startswith(("choice", "option", "ending"))
        if asked or is_plain or spelled(str(gold)) in set(LETTERS[: len(columns)].lower()):
            texts = ["" if is_blank(row[one]) else as_text(row[one]) for one in columns]
            while texts and not texts[-1]:
                texts.pop()
            return Choices(texts, columns) if texts else None
    return None


@lru_cache(maxsize=256)
def _candidates(free: tuple[str, ...]) -> tuple[list[str], list[list[str]], list[str]]:
    """Columns that may list choices, series of columns that have one each, and wrong answers."""
    series: dict[str, dict[int, str]] = {}
    for column in free:
        if found := _NUMBERED.fullmatch(spelled(column)):
            stem, mark = found.groups()
            series.setdefault(stem, {})[int(mark, 10 if mark.isdigit() else 36)] = column
    numbered = []
    for by_number in series.values():
        first = end = min(by_number)
        while end in by_number:
            end += 1
        if first in (0, 1, int("a", 36)) and end - first > 1:
            numbered.append([by_number[number] for number in range(first, end)])
    wrong = [one for one in free if _WRONG.fullmatch(spelled(one))]
    return among(free, "choices options endings answer_choices"), numbered, wrong


def listed(value: Any, column: str) -> Choices | None:
    labels: Any = []
    match value:
        case {"text": list(texts)}:
            labels = value.get("label") or []
        case dict() if all(re.fullmatch(r"[A-Za-z]|\d", key) for key in value):
            labels = sorted(key for key in value if value[key] is not None)
            texts = [value[key] for key in labels]
        case [*items] if all(isinstance(one, dict) and "text" in one for one in items):
            texts, labels = [one["text"] for one in items], [one.get("label") for one in items]
        case [*items] if not any(isinstance(one, dict) for one in items):
            texts = items
        case _:
            return None
    texts = written = list(map(text_of, texts))
    lettered = [re.match(rf"(?i)\(?{a} ?[).:]\s*", b) for a, b in zip(LETTERS, texts, strict=False)]
    if all(lettered) and len(lettered) == len(texts):
        texts = [found.string[found.end() :] for found in lettered if found]
    own = list(map(as_text, labels)) if len(set(map(as_text, labels))) == len(texts) else []
    return Choices(texts, [column], own, written=written) if texts else None


def _shuffled(right: list[str], texts: list[str], question: str, columns: list[str]) -> Choices:
    """The order follows from the texts, so it is the same in every run and tells nothing."""
    texts = sorted(texts, key=lambda text: fingerprint([question, text]))
    return Choices(texts, columns, right=[n for n, text in enumerate(texts) if text in right])


class Evidence:
    """What the targets so far can mean."""

    def __init__(self, wants_letters: bool) -> None:
        self._possible: list[Reading] = list(get_args(Reading))
        self._named: list[dict[Reading, list[int]]] = []
        self._wants_letters = wants_letters
        self._all_strings = True

    @property
    def is_enough(self) -> bool:
        """An index needs more rows than a letter or a text, since a stray number could be one."""
        is_named = self._possible in ([], ["letters"], ["texts"])
        return is_named or (len(self._possible) == 1 and len(self._named) >= 100)

    def add(self, choices: Choices, target: Any) -> None:
        named = {one: choices.named_by(target, one) for one in self._possible}
        is_told = choices.right or (
            as_text(target).isdecimal() and as_text(target) in choices.labels
        )
        self._possible = ["letters"] if is_told else [one for one in named if named[one]]
        self._named.append(named)
        self._all_strings &= isinstance(target, str) and len(choices.columns) == 1

    def verdict(self) -> tuple[Reading, str | None]:
        """With what the user should be told of it."""
        first, *others = possible = self._possible or ["letters"]
        if all(row[first] == row[other] for row in self._named for other in others):
            counted = f"The targets count the choices {first.replace('-', ' ')}."
            return first, counted if first.startswith("from") else None
        flags = " or ".join(f"--targets-are {one}" for one in possible)
        if first == "letters" or (
            first == "texts" and (self._all_strings or not self._wants_letters)
        ):
            return first, f"warning: the targets are taken as the {first} of choices. Add {flags}."
        raise UsageError(
            "The targets are ambiguous: they are numbers that could count the choices from 0 or "
            f"from 1{', or be their texts' if first == 'texts' else ''}. Add {flags}."
        )
