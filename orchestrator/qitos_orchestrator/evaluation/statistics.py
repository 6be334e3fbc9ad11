"""Intervals over tasks. A task's repeats are averaged first, since they are not independent."""

import math
from collections.abc import Sequence
from functools import lru_cache

Interval = tuple[float, float]


def mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values) if values else 0.0


@lru_cache(maxsize=1024)
def t_quantile(freedom: float, comparisons: int = 1) -> float:
    """The 97.5% point of Student's t, for 2 or more degrees of freedom.

    With several `comparisons`, each gets its share of the 5% of error (Bonferroni).
    Loading scipy for this one number would take longer than starting the command does.
    """
    scale = math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)
    peak, t = math.exp(scale) / math.sqrt(freedom * math.pi), 1.96
    for _ in range(40):  # Newton's method, from the normal distribution's point.
        density = peak * math.exp(-(freedom + 1) / 2 * math.log1p(t * t / freedom))
        # The mass between 0 and t, by the incomplete beta function's series (DLMF 8.17.8).
        mass, term, n = 0.0, t * density, 0
        while term > 1e-17:
            mass += term
            term *= (freedom + 1 + 2 * n) / (3 + 2 * n) * t * t / (freedom + t * t)
            n += 1
        t += (step := (0.5 - 0.025 / comparisons - mass) / density)
        if step < 1e-10 or t > 100:  # By then an interval spans the whole range.
            break
    return t


def _padded_interval(
    values: Sequence[float], low: float, high: float, padding: float, comparisons: int = 1
) -> Interval:
    """A 95% t interval, after adding `padding` imagined tasks at each end of the range.

    A plain one has no width when all tasks agree, and covers too seldom near the ends.
    """
    if not values:
        return low, high
    count = len(values) + 2 * padding
    centre = (math.fsum(values) + padding * (low + high)) / count
    squares = math.fsum((value - centre) ** 2 for value in values)
    squares += padding * ((low - centre) ** 2 + (high - centre) ** 2)
    margin = t_quantile(count - 1, comparisons) * math.sqrt(squares) / count
    return max(low, centre - margin), min(high, centre + margin)


def score_interval(scores: Sequence[float]) -> Interval:
    """On scores of 0 and 1 this is Agresti and Coull's, with t for z."""
    return _padded_interval(scores, 0.0, 1.0, padding=1.96**2 / 2)


def difference_interval(differences: Sequence[float], comparisons: int = 1) -> Interval:
    """On paired scores of 0 and 1 this is Bonett and Price's, with t for z."""
    return _padded_interval(differences, -1.0, 1.0, padding=1, comparisons=comparisons)


def pass_at(k: int, tries: int, passes: int) -> float:
    """The chance that k of these tries, drawn without replacement, hold a pass."""
    return 1 - math.comb(tries - passes, k) / math.comb(tries, k)
