"""Run by `make test-model`. They ask little enough that the toy local model can pass."""

import json

import pytest

from qitos.recipes.methods import METHODS

pytestmark = [pytest.mark.model, pytest.mark.timeout(3600)]

SMALL = {
    "moa": ["proposer_count=2"],
    "vote": ["n=2"],
    "best-of-n": ["n=2"],
    "lats": ["width=2", "max_simulations=1", "max_depth=2"],
    "reflexion": ["max_reflections=1", "trial_steps=3"],
    "self-refine": ["max_refinements=1"],
}


def test_the_default_task_is_solved_by_code_that_a_worker_ran(start, qitos):
    task = "What is the sum of all prime numbers below 1000?"
    run = start("orchestrate", "--task", task, "--run-id", "primes").wait(3600)
    assert (run.code, "76127" in run.stdout.replace(",", "")) == (0, True)
    _, *entries = map(json.loads, qitos("export", "primes").stdout.splitlines())
    ran = [one["data"] for one in entries if one["kind"] == "tool"]
    assert any("76127" in one.get("value", "") and "76127" not in one["call"] for one in ran)


@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"magentic-one"}))
def test_a_method_can_read_the_models_replies(start, method):
    settings = [part for one in SMALL.get(method, []) for part in ("--set", one)]
    given = ("--method", method, "--max-steps", 4, "--json", *settings)
    run = start("orchestrate", "--task", "What is 6 times 7?", *given).wait(3600)
    assert run.json["error"] is None
    assert run.json["usage"]["calls"] > 0
    assert not run.json["usage"]["estimated"]
