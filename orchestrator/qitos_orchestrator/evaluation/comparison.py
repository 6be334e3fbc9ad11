"""Paired differences between arms, of one evaluation or of several."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from qitos_orchestrator.evaluation.statistics import difference_interval, mean
from qitos_orchestrator.evaluation.tally import Tally
from qitos_orchestrator.evaluation.tasks import TaskList


@dataclass(frozen=True)
class Side:
    name: str
    tally: Tally
    tasks: TaskList
    settings: dict[str, Any]


def matched(a: Side, b: Side) -> Iterator[tuple[int, int | None]]:
    """Where each of a's tasks is among b's: None if b has its id for another task.

    One row is one task, also if two templates pose it.
    """
    for position in range(len(a.tasks)):
        if a.tasks is b.tasks:
            yield position, position
            continue
        task = a.tasks[position]
        if (other := b.tasks.position(task.id)) is not None:
            twin = b.tasks[other]
            same_row = (task.sample, task.files_digest) == (twin.sample, twin.files_digest)
            same = task.fingerprint == twin.fingerprint or same_row
            same &= str(task.target) == str(twin.target)
            yield position, other if same else None


def _ratio(of_a: float, of_b: float) -> float | None:
    return of_b / of_a if of_a else None


def compare_pair(
    a: Side, b: Side, comparisons: int = 1, most_listed: int | None = None
) -> dict[str, Any]:
    """b minus a, over the tasks that both have answered, as one of so many `comparisons`."""
    differences, listed, changed = array("d"), list[dict[str, Any]](), 0
    totals = [0.0] * 6
    for in_a, in_b in matched(a, b):
        changed += in_b is None
        if in_b is None or not (x := a.tally.of_task(in_a)) or not (y := b.tally.of_task(in_b)):
            continue
        differences.append(round(y[0] - x[0], 12))
        totals = [total + value for total, value in zip(totals, x + y, strict=True)]
        if differences[-1] and (most_listed is None or len(listed) < most_listed):
            task = a.tasks[in_a]
            listed.append({"id": task.id, "input": task.input, "a": x[0], "b": y[0]})
    low, high = difference_interval(differences)
    score_a, tokens_a, cost_a, score_b, tokens_b, cost_b = totals
    priced = a.tally.usage.cost is not None and b.tally.usage.cost is not None
    return {
        "a": a.name,
        "b": b.name,
        "tasks": len(differences),
        "changed_tasks": changed,
        "score_a": score_a / (len(differences) or 1),
        "score_b": score_b / (len(differences) or 1),
        "difference": mean(differences),
        "ci": [low, high],
        "better": b.name if low > 0 else a.name if high < 0 else None,
        "comparisons": comparisons,
        "joint_ci": list(difference_interval(differences, comparisons)),
        "token_ratio": _ratio(tokens_a, tokens_b),
        "cost_ratio": _ratio(cost_a, cost_b) if priced else None,
        "a_wins": sum(one < 0 for one in differences),
        "b_wins": sum(one > 0 for one in differences),
        "disagreements": listed,
    }


def compare_all(sides: Sequence[Side], most_listed: int | None = None) -> list[dict[str, Any]]:
    pairs = list(combinations(sides, 2))
    return [compare_pair(a, b, len(pairs), most_listed) for a, b in pairs]


def stands(pair: dict[str, Any]) -> bool:
    """Whether its difference is shown, even allowing for the other comparisons."""
    return not pair["joint_ci"][0] <= 0 <= pair["joint_ci"][1]


def verdict(pair: dict[str, Any]) -> str:
    a, b, (low, high) = pair["a"], pair["b"], pair["ci"]
    if not pair["tasks"]:
        return f"{a} and {b} have no task in common."
    found = f"{pair['better']} is better" if pair["better"] else "the data cannot tell them apart"
    if pair["better"] and not stands(pair):
        found = f"{pair['better']} leads, but among {pair['comparisons']} pairs that may be chance"
    text = (
        f"{b} minus {a}: {pair['difference']:+.3f} (95% interval {low:+.3f} to {high:+.3f}) "
        f"over {pair['tasks']:,} paired tasks, so {found}."
    )
    if ratio := pair["cost_ratio"]:
        return f"{text} {b} costs {ratio:.2f} times as much."
    if ratio := pair["token_ratio"]:
        return f"{text} {b} uses {ratio:.2f} times the tokens."
    return text
