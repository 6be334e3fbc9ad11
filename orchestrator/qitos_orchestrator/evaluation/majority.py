"""What a majority vote would score with fewer samples, averaged over every choice of them."""

from collections import Counter
from functools import lru_cache
from math import comb

from qitos_orchestrator.evaluation.statistics import mean

MOST_VOTES = 100


def scores_by_votes(groups: list[list[float]], drawn: int) -> list[float]:
    """For 1 to `drawn` samples. `groups` has the scores of those that agree; the rest failed.

    Samples are drawn alike, so each of the largest groups is as likely to have begun first, which
    wins a tie, and each member of the winner is as likely to be its first, which is the answer.
    """
    sizes, scores = sorted(map(len, groups)), [0.0] * drawn
    for group in filter(any, groups):
        rivals = list(sizes)
        rivals.remove(len(group))
        chances = _chances(len(group), tuple(rivals), drawn - sum(sizes))
        scores = [was + chance * mean(group) for was, chance in zip(scores, chances, strict=True)]
    return [round(score, 9) for score in scores]


@lru_cache(maxsize=4096)
def _chances(size: int, rivals: tuple[int, ...], failed: int) -> list[float]:
    """That a group of `size` wins, among each number of samples."""
    drawn = size + sum(rivals) + failed
    wins = [0.0] * (drawn + 1)
    for own in range(1, size + 1):
        harmless = failed + sum(one for one in rivals if one < own)
        # The ways to draw so many others with so many rivals level, and none ahead.
        ways = Counter({(others, 0): comb(harmless, others) for others in range(harmless + 1)})
        for rival in (one for one in rivals if one >= own):
            before, ways = ways, Counter()
            for (others, level), count in before.items():
                for taken in range(own + 1):
                    ways[others + taken, level + (taken == own)] += count * comb(rival, taken)
        for (others, level), count in ways.items():
            wins[own + others] += comb(size, own) * count / (level + 1)
    return [wins[k] / comb(drawn, k) for k in range(1, drawn + 1)]
