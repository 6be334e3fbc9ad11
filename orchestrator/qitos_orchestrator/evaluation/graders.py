"""The scorers that ask a model or run the user's function, and choosing a scorer by name."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from numbers import Real
from typing import Any

from qitos.core.awaiting import awaited
from qitos.core.errors import UsageError
from qitos.core.messages import Image
from qitos.core.prompts import Prompts
from qitos.engine.active import active_options
from qitos.engine.catalog import load, reference
from qitos.engine.journal import jsonable
from qitos.engine.pictures import prominent
from qitos.engine.workspace import Workspace
from qitos.kit.judging import judge
from qitos.kit.tools.documents import pictures_of
from qitos_orchestrator.evaluation.arms import source_fingerprint
from qitos_orchestrator.evaluation.code_scorer import Code, Command
from qitos_orchestrator.evaluation.math_scorer import Math
from qitos_orchestrator.evaluation.scorers import (
    Choice,
    Exact,
    Grade,
    Includes,
    Number,
    Scorer,
    TokenF1,
    text_of,
)
from qitos_orchestrator.evaluation.tasks import Task

PROMPTS = Prompts(__file__)
JUDGE_ROLE = "eval.judge"


class Judge(Scorer):
    name = "judge"
    version = "2"
    needs_target = False
    journaled = may_cost = True

    def target_for(self, right: dict[str, str]) -> Any:
        return self.any_of([f"{letter}) {text}" for letter, text in right.items()])

    def any_of(self, answers: list[Any]) -> Any:
        return PROMPTS.render("any_of", answers=list(map(text_of, answers)))

    def score(self, answer: Any, task: Task, files: Workspace) -> Grade:
        evidence = PROMPTS.render("reference", target=text_of(task.target))
        found = judge(JUDGE_ROLE, task.input, text_of(answer), evidence, _pictures(task))
        return Grade(found.score, found.feedback)


def _pictures(task: Task) -> list[Image]:
    """As the row gave them, whatever the method made of its copies. They are in no journal yet."""
    options = active_options()
    given, most = task.workspace(options.file_limits), options.shown.pictures
    paths = prominent(given.paths(), given)
    found = islice((one for path in paths for one in pictures_of(given, path, most)), most)
    return [Image.of(one.data or given.blobs.get_blob(one.digest), one.name) for one in found]


class _Contents(Mapping[str, bytes]):
    """A run's final files by path, each read when it is asked for."""

    def __init__(self, files: Workspace) -> None:
        self._files = files

    def __getitem__(self, path: str) -> bytes:
        if path not in self._files.entries() or not self._files.has(path):
            raise KeyError(path)
        return self._files.read(path)

    def __iter__(self) -> Iterator[str]:
        return iter(self._files.paths())

    def __len__(self) -> int:
        return len(self._files.paths())


class Function(Scorer):
    needs_target = False
    takes_raw_target = may_cost = True

    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            inspect.signature(function).bind(*range(4))
        except (TypeError, ValueError):
            raise UsageError(
                "A scorer must be a function of (answer, target, sample, files)."
            ) from None
        self._function = function
        self.name = reference(function)
        self.version = source_fingerprint(function)

    def score(self, answer: Any, task: Task, files: Workspace) -> Grade:
        given = (answer, task.target, jsonable(task.sample), _Contents(files))
        returned = awaited(self._function(*given))
        is_pair = isinstance(returned, tuple) and len(returned) == 2
        score, feedback = returned if is_pair else (returned, None)
        score = jsonable(score)  # Unwraps numpy's numbers.
        named = score if isinstance(score, dict) else {self.name: score}
        feedback = named.pop("feedback", feedback)
        if not named or not all(isinstance(n, Real) and 0 <= float(n) <= 1 for n in named.values()):
            raise ValueError(
                "a scorer must return a bool, a score from 0 to 1 or a dict of those, alone or as "
                f"(score, feedback), and this returned {returned!r:.100}"
            )
        named = {name: float(one) for name, one in named.items()}
        first = named.get("score", next(iter(named.values())))
        return Grade(first, feedback and str(feedback), named=named)


_BUILT_IN = {
    scorer.name: scorer
    for scorer in (Exact, Includes, TokenF1, Number, Math, Choice, Code, Command, Judge)
}


def choose_scorer(given: str | Callable[..., Any] | None) -> Scorer:
    if callable(given):
        return Function(given)
    if not isinstance(given, str | None):
        raise UsageError("The scorer must be a name, or module:function.")
    if given and ":" in given:
        return Function(load(given))
    if (name := (given or "").strip().lower()) not in _BUILT_IN:
        problem = f"There is no scorer {given!r}." if given else "Give a --scorer."
        raise UsageError(f"{problem} Choose from: {', '.join(_BUILT_IN)}, or module:function.")
    return _BUILT_IN[name]()


def choose_scorers(given: Sequence[Any]) -> list[Scorer]:
    scorers = list(map(choose_scorer, given or [None]))
    names = [scorer.name for scorer in scorers]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"Two scorers are named {repeated[0]}. Give each once, by its own name.")
    return scorers
