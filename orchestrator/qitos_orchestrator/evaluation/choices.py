"""A row's choices, in the shapes that published sets give them, and which one a target names."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from string import ascii_uppercase as LETTERS
from typing import Any, Literal

from qitos.core.errors import UsageError
from qitos.core.text import as_text
from qitos.engine.journal import fingerprint
from qitos_orchestrator.evaluation.columns import among, is_blank, spelled, structured

Reading = Literal["texts", "from-0", "from-1"]
"""What a target that is a number means. A letter always names its choice."""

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

    def __post_init__(self) -> None:
        if len(self.texts) > len(LETTERS):
            raise UsageError(
                f"There are {len(self.texts)} choices, and only 26 letters. Add --leave-out "
                f"{self.columns[0]}, and list them in a --template."
            )

    def __str__(self) -> str:
        return "\n".join(map("{}) {}".format, LETTERS, self.texts))

    def named_by(self, target: Any, reading: Reading) -> list[int]:
        """Empty unless the target, or each of a list of them, names a choice."""
        found = [self._one(one, reading) for one in (target if type(target) is list else [target])]
        return self.right or ([] if None in found else [one for one in found if one is not None])

    def _one(self, target: Any, reading: Reading) -> int | None:
        text, letters = as_text(target).strip(), list(LETTERS[: len(self.texts)])
        if text in self.labels or text in letters:
            return (self.labels if text in self.labels else letters).index(text)
        if reading != "texts" and re.fullmatch(r"\d{1,2}(\.0+)?", text):
            position = int(float(text)) - (reading == "from-1")
            return position if 0 <= position < len(letters) else None
        texts, letter = [one.strip() for one in self.texts], text.strip("().").upper()
        if reading == "texts" and text in texts:
            return texts.index(text)
        return letters.index(letter) if letter in letters else None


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
        # Columns named only `a` and `b` may as well be the terms of a sum.
        if asked or len(spelled(columns[0])) > 1 or spelled(str(gold)) in map(spelled, columns):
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
    texts = list(map(as_text, texts))
    lettered = [re.match(rf"(?i)\(?{a} ?[).:]\s*", b) for a, b in zip(LETTERS, texts, strict=False)]
    if all(lettered) and len(lettered) == len(texts):
        texts = [found.string[found.end() :] for found in lettered if found]
    own = list(map(as_text, labels)) if len(set(map(as_text, labels))) == len(texts) else []
    return Choices(texts, [column], own) if texts else None


def _shuffled(right: list[str], texts: list[str], question: str, columns: list[str]) -> Choices:
    """The order follows from the texts, so it is the same in every run and tells nothing."""
    texts = sorted(texts, key=lambda text: fingerprint([question, text]))
    return Choices(texts, columns, right=[n for n, text in enumerate(texts) if text in right])


class Evidence:
    """What the targets so far can mean."""

    def __init__(self) -> None:
        self._possible: list[Reading] = ["texts", "from-0", "from-1"]
        self._rows = 0
        self._all_text = True

    @property
    def is_enough(self) -> bool:
        return self._possible in ([], ["texts"]) or (len(self._possible) == 1 and self._rows >= 100)

    def add(self, choices: Choices, target: Any) -> None:
        named = {one: choices.named_by(target, one) for one in self._possible}
        if len(named) == 3 and named["texts"] and named["from-0"] == named["from-1"]:
            self._possible = ["texts"]  # It is a letter, or the shape tells.
        else:
            self._possible = [one for one in self._possible if named[one]]
        self._rows += 1
        self._all_text &= isinstance(target, str) and len(choices.columns) == 1

    def verdict(self) -> tuple[Reading, str | None]:
        """With what the user should be told of it."""
        possible = self._possible
        if not self._rows or possible in ([], ["texts"]):
            return "texts", None
        if len(possible) == 1:
            return possible[0], f"The targets count the choices {possible[0].replace('-', ' ')}."
        flags = " or ".join(f"--targets-are {one}" for one in possible)
        if "texts" in possible and self._all_text:
            return (
                "texts",
                f"The targets are taken as the texts of choices. To be sure, add {flags}.",
            )
        raise UsageError(
            "The targets are ambiguous: they are numbers that could count the choices from 0 or "
            f"from 1{', or be their texts' if 'texts' in possible else ''}. Add {flags}."
        )
