"""Voting's score at each cost, and whether each other arm beats it at its own."""

import math
from array import array
from collections.abc import Sequence
from typing import Any

from qitos.engine.journal import fingerprint
from qitos_orchestrator.evaluation.arms import is_vote
from qitos_orchestrator.evaluation.comparison import Side, matched
from qitos_orchestrator.evaluation.majority import MOST_VOTES
from qitos_orchestrator.evaluation.statistics import difference_interval, mean, score_interval

_CONCLUSIONS = {
    "better": "so it beats voting at the same cost",
    "worse": "so voting beats it at the same cost",
    "unclear": "so the data cannot tell it from voting at the same cost",
}


def _model(side: Side) -> Any:
    return side.settings.get("model.model")


def against_voting(sides: Sequence[Side]) -> dict[str, Any] | None:
    """Votes that differ only in `n` have one curve, from the largest. None if there is no curve."""
    largest: dict[str, Side] = {}
    for side in sorted(sides, key=lambda side: -side.tally.votes.n):
        if side.tally.votes.give_a_curve:
            largest.setdefault(fingerprint(side.settings | {"n": None}), side)
    if not (votes := list(largest.values())):
        return None
    priced = all(side.tally.usage.cost for side in sides if side.tally.usage.calls)
    contests = [
        (side, vote)
        for side in sides
        if not is_vote(side.settings)
        # A token of one model is not worth a token of another.
        for vote in [one for one in votes if _model(one) == _model(side)] or votes * priced
    ]
    verdicts: dict[str, dict[str, Any]] = {}
    for side, vote in contests:  # To beat voting, an arm must beat the best of them.
        if found := _against(side, vote, priced, len(contests)):
            both = verdicts.get(side.name, found), found
            verdicts[side.name] = min(both, key=lambda one: one["difference"])
    return {
        "unit": "cost" if priced else "tokens",
        "curves": {side.name: _curve(side, priced) for side in votes},
        "methods": verdicts,
    }


def _curve(vote: Side, priced: bool) -> list[dict[str, Any]]:
    tally = vote.tally
    answered = {one: found for one in range(len(vote.tasks)) if (found := tally.of_task(one))}
    each = mean([one[2 if priced else 1] for one in answered.values()]) / tally.votes.n
    points = []
    for count in range(1, tally.votes.sizes + 1):
        scores = array("d", (tally.votes.score(one, count) for one in answered))
        ci = list(score_interval(scores))
        points.append({"n": count, "spent": count * each, "score": mean(scores), "ci": ci})
    return points


def _against(side: Side, vote: Side, priced: bool, comparisons: int) -> dict[str, Any] | None:
    votes, column = vote.tally.votes, 2 if priced else 1
    paired = [
        (ours, theirs[column], other)
        for position, other in matched(side, vote)
        if other is not None
        and (ours := side.tally.of_task(position))
        and (theirs := vote.tally.of_task(other))
    ]
    if not (of_one_vote := sum(one[1] for one in paired) / votes.n):
        return None
    worth = round(sum(one[0][column] for one in paired) / of_one_vote, 6)
    # Between two sizes, voting takes the larger on just enough tasks to spend as much.
    size = min(max(worth, 1), votes.sizes)
    fewer, more, share = math.floor(size), math.ceil(size), size % 1
    voted = [
        (1 - share) * votes.score(other, fewer) + share * votes.score(other, more)
        for _, _, other in paired
    ]
    differences = [one[0][0] - score for one, score in zip(paired, voted, strict=True)]
    low, high = difference_interval(differences, comparisons)
    verdict = "better" if low > 0 else "worse" if high < 0 else "unclear"
    # Winning at a higher cost, or losing at a lower one, says nothing of the same cost.
    if (worth > size and verdict != "worse") or (worth < size and verdict == "worse"):
        verdict = "out_of_range"
    return {
        "vote": vote.name,
        "tasks": len(paired),
        "costs_as_many_votes": worth,
        "compared_with_votes": size,
        "vote_score": mean(voted),
        "difference": mean(differences),
        "ci": [low, high],
        "comparisons": comparisons,
        "verdict": verdict,
    }


def voting_verdict(name: str, found: dict[str, Any]) -> str:
    worth, size = found["costs_as_many_votes"], found["compared_with_votes"]
    conclusion = _CONCLUSIONS.get(found["verdict"]) or (
        "but no vote is as cheap"
        if worth < size
        else f"but the curve ends at {MOST_VOTES} votes"
        if worth > MOST_VOTES
        else f"and to compare at the same cost, add a vote with n={math.ceil(worth)}"
    )
    interval = "95% interval {:+.3f} to {:+.3f}".format(*found["ci"])
    if found["comparisons"] > 1:
        interval += f", allowing for {found['comparisons']} comparisons"
    return (
        f"{name} costs as much as {worth:.1f} samples of {found['vote']}. It scores "
        f"{found['difference']:+.3f} against a vote of {size:.1f} ({interval}) over "
        f"{found['tasks']:,} paired tasks, {conclusion}."
    )
