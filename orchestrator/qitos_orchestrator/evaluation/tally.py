"""Running totals of each arm, in a few bytes for each task, and the summary made from them."""

from array import array
from collections import Counter
from typing import Any

from qitos.core.usage import Usage
from qitos_orchestrator.evaluation.folder import SUMMARY_VERSION, Manifest, Row
from qitos_orchestrator.evaluation.statistics import mean, pass_at, score_interval

_USUAL_K = (1, 2, 3, 4, 5, 10, 20, 50, 100)


def outcome_of(row: Row) -> str:
    if row["stop_reason"] == "truncated":
        return "truncated"
    if row["status"] in ("failed", "cancelled"):
        return "errors"
    return "passed" if row["score"] == 1 else "wrong"


class Tally:
    def __init__(self, tasks: int, repeats: int) -> None:
        self.expected = tasks * repeats
        self.n = 0
        self.total_score = 0.0
        self.outcomes: Counter[str] = Counter()
        self.usage = Usage()
        self.scoring_usage = Usage()
        self._repeats = repeats
        self._done = bytearray(self.expected)
        self._seconds = array("f")
        self._tries, self._passes = array("i", [0]) * tasks, array("i", [0]) * tasks
        self._scores, self._tokens, self._costs = (array("d", [0]) * tasks for _ in range(3))

    def has(self, position: int, repeat: int) -> bool:
        return bool(self._done[position * self._repeats + repeat])

    def add(self, position: int, row: Row) -> None:
        usage = Usage(**row["usage"])
        self._done[position * self._repeats + row["repeat"]] = 1
        self.n += 1
        self.total_score += row["score"]
        self.outcomes[outcome_of(row)] += 1
        self.outcomes["incomplete"] += row["status"] == "incomplete"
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

    def summary(self) -> dict[str, Any]:
        pairs = zip(self._scores, self._tries, strict=True)
        scores = array("d", (score / tries for score, tries in pairs if tries))
        seconds, usage, n = sorted(self._seconds) or [0.0], self.usage, self.n or 1
        return {
            "n": self.n,
            "tasks": len(scores),
            "pending": self.expected - self.n,
            "score": mean(scores),
            "ci": list(score_interval(scores)),
            "pass_at": self._pass_at(),
            **{
                name: self.outcomes[name]
                for name in ("passed", "wrong", "errors", "truncated", "incomplete")
            },
            "usage": vars(usage),
            "scoring_usage": vars(self.scoring_usage),
            "per_sample": {
                "calls": usage.calls / n,
                "tokens": usage.tokens / n,
                "cost": None if usage.cost is None else usage.cost / n,
                "seconds": round(mean(seconds), 3),
                "seconds_p95": round(seconds[int(0.95 * (len(seconds) - 1) + 0.5)], 3),
            },
        }


def summarise(manifest: Manifest, tallies: dict[str, Tally]) -> dict[str, Any]:
    return {
        "version": SUMMARY_VERSION,
        "dataset": manifest.dataset,
        "scorer": manifest.scorer["name"],
        "repeats": manifest.repeats,
        "methods": {name: tally.summary() for name, tally in tallies.items()},
    }
