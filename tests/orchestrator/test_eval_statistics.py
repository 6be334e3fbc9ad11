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
@pytest.mark.parametrize("comparisons", [1, 3, 100])
def test_the_t_quantile_is_scipys(freedom, comparisons):
    expected = stats.t.ppf(1 - 0.025 / comparisons, freedom)
    assert t_quantile(freedom, comparisons) == pytest.approx(
        expected, rel=1e-6 if comparisons > 1 else 1e-7
    )


def test_of_ten_equal_arms_one_seldom_seems_better_once_they_are_allowed_for():
    random = numpy.random.default_rng(3)
    scores = random.binomial(1, 0.5, (400, 11, 100))
    differences = (scores[:, 1:] - scores[:, :1]).tolist()

    def false_alarms(comparisons):
        intervals = (
            [difference_interval(one, comparisons) for one in arms] for arms in differences
        )
        return numpy.mean([any(low > 0 or high < 0 for low, high in one) for one in intervals])

    assert false_alarms(10) <= 0.05 < 0.2 <= false_alarms(1)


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
