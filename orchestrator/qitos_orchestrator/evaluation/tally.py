"""Running totals of each arm, in a few bytes for each task, and the summary made from them."""

from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from qitos.core.text import counted
from qitos.core.usage import Usage
from qitos_orchestrator.evaluation.folder import Manifest, Row, scorer_failed
from qitos_orchestrator.evaluation.statistics import mean, pass_at, score_interval

_USUAL_K = (1, 2, 3, 4, 5, 10, 20, 50, 100)
_FAILED = ("errors", "truncated")
_COUNTED = ("passed", "partial", "unanswered", *_FAILED, "incomplete", "out_of_budget")


def outcome_of(row: Row) -> str:
    if row["stop_reason"] == "truncated":
        return "truncated"
    if row["status"] in ("failed", "cancelled"):
        return "errors"
    return "passed" if row["score"] == 1 else "partial" if row["score"] > 0 else "wrong"


def is_out_of_budget(row: Row) -> bool:
    return str(row["stop_reason"]).endswith("_budget")


class Votes:
    """Of a `vote` arm: each task's score with each number of its samples."""

    def __init__(self, tries: Sequence[int]) -> None:
        """`tries` is the tally's count of each task's rows."""
        self.n = self.sizes = self.unscored = 0
        self._totals, self._tries = array("d"), tries

    def add(self, position: int, row: Row) -> None:
        if voting := row.get("voting"):
            if not self.n:
                self.n, self.sizes = voting["n"], len(voting["scores"])
                self._totals = array("d", [0]) * (len(self._tries) * self.sizes)
            for at, score in enumerate(voting["scores"][: self.sizes], position * self.sizes):
                self._totals[at] += score
        # A run that failed scores 0 at every size.
        has_failed = outcome_of(row) in _FAILED and not scorer_failed(row)
        self.unscored += not (voting or has_failed)

    @property
    def give_a_curve(self) -> bool:
        """One from only some of the rows would lean towards those that failed."""
        return bool(self.n) and not self.unscored

    def score(self, position: int, size: int) -> float:
        return self._totals[position * self.sizes + size - 1] / self._tries[position]


class Tally:
    def __init__(self, tasks: int, repeats: int) -> None:
        self.expected = tasks * repeats
        self.n = 0
        self.total_score = 0.0
        self.outcomes: Counter[str] = Counter()
        self.usage = Usage()
        self.scoring_usage = Usage()
        self.shared_usage = Usage()
        self._repeats = repeats
        self._named: dict[str, tuple[array[float], array[int]]] = {}
        """For each name under `scores`: each task's total, and its rows that did not fail."""
        self._failed = array("i", [0]) * tasks
        self._done = bytearray(self.expected)
        self._seconds = array("f")
        self._tries, self._passes = array("i", [0]) * tasks, array("i", [0]) * tasks
        self._scores, self._tokens, self._costs = (array("d", [0]) * tasks for _ in range(3))
        self.votes = Votes(self._tries)

    def has(self, position: int, repeat: int) -> bool:
        return bool(self._done[position * self._repeats + repeat])

    def add(self, position: int, row: Row) -> None:
        usage = Usage(**row["usage"])
        self._done[position * self._repeats + row["repeat"]] = 1
        self.n += 1
        self.total_score += row["score"]
        self.outcomes[outcome_of(row)] += 1
        self.outcomes["incomplete"] += row["status"] == "incomplete"
        self.outcomes["out_of_budget"] += is_out_of_budget(row)
        for flag in ("unanswered", "old_rules"):
            self.outcomes[flag] += bool(row.get(flag))
        failed, tasks = outcome_of(row) in _FAILED, len(self._tries)
        self._failed[position] += failed
        for name, score in row.get("scores", {}).items():
            if name not in self._named:
                self._named[name] = array("d", [0]) * tasks, array("i", [0]) * tasks
            self._named[name][0][position] += score
            self._named[name][1][position] += not failed
        self.votes.add(position, row)
        if shared := row.get("shared_usage"):
            self.shared_usage += Usage(**shared)
        self.usage += usage
        self.scoring_usage += Usage(**row["scoring_usage"])
        self._seconds.append(row["seconds"])
        self._tries[position] += 1
        self._passes[position] += row["score"] == 1
        self._scores[position] += row["score"]
        self._tokens[position] += usage.tokens
        self._costs[position] += usage.cost or 0

    def of_task(self, position: int) -> tuple[float, float, float] | None:
        """Its mean score, tokens and cost, if it has a row."""
        if not (tries := self._tries[position]):
            return None
        score, tokens, cost = self._scores[position], self._tokens[position], self._costs[position]
        return score / tries, tokens / tries, cost / tries

    def _pass_at(self) -> dict[str, float]:
        kinds = Counter(zip(self._tries, self._passes, strict=True))
        found = {}
        for k in sorted({*_USUAL_K, self._repeats}):
            if enough := {kind: tasks for kind, tasks in kinds.items() if kind[0] >= k}:
                chances = (tasks * pass_at(k, *kind) for kind, tasks in enough.items())
                found[str(k)] = sum(chances) / sum(enough.values())
        return found

    def scores(self, positions: Sequence[int]) -> dict[str, Any]:
        """Over these tasks. A score that a function gives only some rows is the mean of those."""
        named = {
            name: _estimate((totals[at], rows[at] + self._failed[at]) for at in positions)
            for name, (totals, rows) in self._named.items()
        }
        first = _estimate((self._scores[at], self._tries[at]) for at in positions)
        return {"n": sum(self._tries[at] for at in positions)} | first | {"scores": named}

    def summary(self) -> dict[str, Any]:
        seconds, usage, n = sorted(self._seconds) or [0.0], self.usage, self.n or 1
        return {
            **self.scores(range(len(self._tries))),
            "pending": self.expected - self.n,
            "pass_at": self._pass_at(),
            **{name: self.outcomes[name] for name in _COUNTED},
            "wrong": self.outcomes["wrong"] + self.outcomes["partial"],  # As it was released.
            "usage": vars(usage),
            "scoring_usage": vars(self.scoring_usage),
            "shared_usage": vars(self.shared_usage),
            "per_sample": {
                "calls": usage.calls / n,
                "tokens": usage.tokens / n,
                "cost": None if usage.cost is None else usage.cost / n,
                "seconds": round(mean(seconds), 3),
                "seconds_p95": round(seconds[int(0.95 * (len(seconds) - 1) + 0.5)], 3),
            },
        }


def _estimate(totals: Iterable[tuple[float, int]]) -> dict[str, Any]:
    """From each task's total score and number of rows."""
    scores = array("d", (total / rows for total, rows in totals if rows))
    return {"tasks": len(scores), "score": mean(scores), "ci": list(score_interval(scores))}


def caveats(manifest: Manifest, tallies: Iterable[Tally]) -> list[str]:
    """What nobody should read these scores without."""
    tallies = list(tallies)
    old, rows = sum(one.outcomes["old_rules"] for one in tallies), sum(one.n for one in tallies)
    mixed = (
        f"An older qitos scored {old:,} of {counted(rows, 'row')}, by other rules than today's. "
        "They keep those scores until you add --rescore."
    )
    return [*manifest.caveats, *([mixed] if old else [])]


def score_names(methods: dict[str, Any]) -> list[str]:
    """The names under `scores` in a summary's `methods`, if there are several."""
    names = list(dict.fromkeys(name for one in methods.values() for name in one["scores"]))
    return names if names[1:] else []
