"""Targets that name a choice, or hold several right answers."""

from string import ascii_uppercase
from typing import Any

from qitos.core.errors import UsageError
from qitos_orchestrator.evaluation.choices import Choices, Reading
from qitos_orchestrator.evaluation.columns import among, spelled, structured
from qitos_orchestrator.evaluation.scorers import Choice, Matching, Scorer, text_of
from qitos_orchestrator.evaluation.survey import Survey


def chosen(scorer: Scorer, target: Any, choices: Choices | None, reading: Reading) -> Any:
    """The scorer's form of a target that names a choice. None for any other."""
    if choices is None or target is None:
        return None
    counts = reading.startswith("from")
    fallbacks: list[Reading] = ["letters"] if counts else ["letters", "texts"]
    if named := choices.named_by(target, reading, *fallbacks):
        return scorer.target_for({ascii_uppercase[n]: choices.texts[n] for n in named})
    if counts or isinstance(scorer, Choice):
        raise UsageError(
            f"The target {target!r:.80} names none of the {len(choices.texts)} choices. "
            "Correct it, or add --targets-are with from-0, from-1, letters or texts."
        )
    return None


def several(scorer: Scorer, target: Any, row: dict[str, Any], column: str, survey: Survey) -> Any:
    """The target, with any right answers as SQuAD, TriviaQA, DROP or TruthfulQA lists them."""
    parsed, is_plural = structured(target), spelled(column).endswith(("answers", "aliases"))
    answers = _answers_in(parsed)
    if answers is None and is_plural and isinstance(parsed, list):
        answers = parsed
    elif isinstance(parsed, str) and spelled(column) == "correctanswers":
        answers = [one.strip() for one in parsed.split(";") if one.strip()]
    if answers:
        best = [text_of(row[one]).strip() for one in among(row, "best_answer") if one != column]
        return scorer.any_of(list(dict.fromkeys(filter(None, [*best, *map(text_of, answers)]))))
    # It may be the very text that is asked for, as when a program's output is to be told.
    if isinstance(scorer, Matching) and (isinstance(parsed, dict) or parsed != target):
        said = f"Targets in {column} that are written as a list or an object count as one text."
        survey.remarks[said] = None
    return target


def _answers_in(value: Any) -> list[Any] | None:
    match value:
        case {"text": list(texts), "answer_start": _}:
            return texts or ["unanswerable"]
        case {"text": str(text), "answer_start": _}:
            return [text]
        case {"aliases": list(texts)}:
            return texts
        case {"spans": list(spans), "number": number, "date": dict(date)}:
            return [text_of(number) or ", ".join(spans) or " ".join(filter(None, date.values()))]
        case {"spans": list(spans), "types": _}:
            return spans
        case [dict(), *_] if all(found := list(map(_answers_in, value))):
            return [answer for one in found for answer in one or ()]
    return None
