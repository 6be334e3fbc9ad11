"""The intervals cover the truth about 95% of the time, in seeded simulations."""

import numpy
import pytest
from scipy import stats

from qitos.core.usage import Usage
from qitos_orchestrator.evaluation.statistics import difference_interval, score_interval, t_quantile
from qitos_orchestrator.evaluation.tally import Tally

TRIALS = 1500
SIZES = [(10, 1), (30, 1), (200, 1), (10, 5), (30, 5), (200, 5)]


@pytest.mark.parametrize("freedom", [2, 2.5, 3.8416, 10, 99, 1002.8416, 1e5, 1e7])
def test_the_t_quantile_is_scipys(freedom):
    assert t_quantile(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), rel=1e-7)


def chances(random, mean, tasks):
    """Most tasks are nearly always or nearly never solved, so repeats are far from independent."""
    return random.beta(mean, 1 - mean, (TRIALS, tasks))


def coverage(interval, samples, truth):
    return numpy.mean([low <= truth <= high for low, high in map(interval, samples.tolist())])


@pytest.mark.parametrize(("tasks", "repeats"), SIZES)
@pytest.mark.parametrize("mean", [0.05, 0.5, 0.8])
def test_coverage_of_a_score(tasks, repeats, mean):
    random = numpy.random.default_rng(1)
    scores = random.binomial(repeats, chances(random, mean, tasks)) / repeats
    covered = coverage(score_interval, scores, mean)
    assert 0.93 <= covered <= (0.98 if tasks == 200 else 1)


@pytest.mark.parametrize(("tasks", "repeats"), SIZES)
@pytest.mark.parametrize("gain", [0, 0.1, 0.6])
def test_coverage_of_a_paired_difference(tasks, repeats, gain):
    random = numpy.random.default_rng(2)
    first = chances(random, 0.5, tasks)
    second = first + gain * (1 - first)
    differences = (random.binomial(repeats, second) - random.binomial(repeats, first)) / repeats
    covered = coverage(difference_interval, differences, gain / 2)
    assert 0.93 <= covered <= (0.98 if tasks == 200 else 1)


def summary(scores):
    tally, nothing = Tally(len(scores), len(scores[0])), vars(Usage())
    row = {"status": "completed", "stop_reason": "final", "seconds": 1}
    row |= {"usage": nothing, "scoring_usage": nothing}
    for position, repeats in enumerate(scores):
        for repeat, score in enumerate(repeats):
            tally.add(position, row | {"repeat": repeat, "score": score})
    return tally.summary()


def test_repeats_that_agree_do_not_narrow_the_interval():
    assert summary([[1] * 8, [0] * 8] * 5)["ci"] == summary([[1], [0]] * 5)["ci"]


def test_a_perfect_score_on_few_tasks_is_still_uncertain():
    low, high = summary([[1]] * 10)["ci"]
    assert (0.6 < low < 0.75, high) == (True, 1)


def test_pass_at_k():
    found = summary([[1, 0, 0, 0], [0, 0, 0, 0.5]])["pass_at"]
    assert found == pytest.approx({"1": 1 / 8, "2": 1 / 4, "3": 3 / 8, "4": 1 / 2})
