"""What a job is given and returns arrives unchanged, wherever the job runs."""

import math
from functools import reduce

import pytest

from apps.mirror import Mirror, factorial, reflect

VALUES = {
    "text": 'é😀 "\\/ \0\x9b\u2028',
    "lone surrogate": {"name\udcff": ["\ud800"]},
    "numbers": [10**400, -(2**63), 0.1 + 0.2, 5e-324, -0.0, 1.0, True, None],
    "not finite": [math.nan, math.inf, -math.inf],
    "deep": reduce(lambda inner, _: [inner], range(260), []),
}


@pytest.mark.parametrize("name", VALUES)
def test_a_value_comes_back_as_it_went(runner, name):
    agent = Mirror(reflect(VALUES[name]))
    runner.run(agent)
    assert repr(agent.outcome.value) == repr(VALUES[name])


def test_what_json_lacks_comes_back_as_json_has_it(runner):
    agent = Mirror(reflect({1: (2, {4, 3}), None: b"\xff"}))
    runner.run(agent)
    assert agent.outcome.value == {"1": [2, [3, 4]], "null": "_w=="}


def test_a_number_too_long_to_read_back_fails_its_job_alone(runner):
    agent = Mirror(factorial(2000))
    assert runner.run(agent).status == "completed"
    assert "digits" in str(agent.outcome.error)
