"""Each scorer on answers as models give them."""

import json

import pytest
from human_eval.data import HUMAN_EVAL, read_problems

import qitos
from qitos.engine.workspace import Workspace
from qitos.testing import FakeCluster, ScriptedModel
from qitos_orchestrator.evaluation.graders import choose_scorer
from qitos_orchestrator.evaluation.tasks import Task


@pytest.mark.parametrize(
    ("name", "answer", "target", "score"),
    [
        ("exact", " New  york.\n", "New York", 1),
        ("exact", "It is Paris", "Paris", 0),
        ("exact", "The answer is Paris", "Paris", 1),
        ("exact", "It lies on the Seine.\nThe answer is **Paris**.\n", "Paris", 1),
        ("exact", "Not Paris.\nFinal Answer: Lyon", "Paris", 0),
        ("exact", "NYC", ["New York", "nyc"], 1),
        ("exact", None, "None", 0),
        ("includes", "It is PARIS, I think", "Paris", 1),
        ("includes", "Lyon", "Paris", 0),
        ("number", "3 boxes make $1,234.", "1234", 1),
        ("number", "18.0", 18, 1),
        ("number", r"\boxed{18} after 3 steps", "18", 1),
        ("number", "18, or rather 19", "18", 0),
        ("number", "-5", "5", 0),
        ("number", "-5", "-$5.00", 1),
        ("number", "0.75", r"\frac{3}{4}", 1),
        ("number", "12", "12 apples", 1),
        ("number", "1/2", 0.5, 1),
        ("number", "10000000001", "10,000,000,000", 0),
        ("number", "No idea", "0", 0),
        ("choice", "The answer is (B).", "b", 1),
        ("choice", "A cat would pick C", "A", 0),
    ],
)
def test_matching(name, answer, target, score):
    scorer = choose_scorer(name)
    task = scorer.prepared(Task(1, "q", target, {}))
    assert scorer.score(answer, task, Workspace()).score == score


def code_scores(out, dataset, reply, **options):
    with FakeCluster(ScriptedModel({"direct": reply})) as cluster:
        qitos.evaluate(dataset, "direct", "code", out, cluster=cluster, **options)
    rows = [json.loads(line) for line in (out / "results.jsonl").read_text().splitlines()]
    assert {row["status"] for row in rows} == {"completed"}
    return {row["id"]: row["score"] for row in rows}


def test_humaneval_works_as_published(tmp_path):
    """`scripts/check_humaneval.py` does the same for all 164."""

    def canonical(request):
        assert "def check(" not in request.text
        problems = read_problems().values()
        return next(
            p["canonical_solution"] for p in problems if p["prompt"].strip() in request.text
        )

    assert list(code_scores(tmp_path / "a", HUMAN_EVAL, canonical, limit=2).values()) == [1] * 2
    assert list(code_scores(tmp_path / "b", HUMAN_EVAL, "    pass\n", limit=2).values()) == [0] * 2


RIGHT, WRONG = "def twice(n):\n    return 2 * n\n", "def twice(n):\n    return n\n"
CHECK = "def check(candidate):\n    assert candidate(2) == 4\n"
PYTEST = "def test_it():\n    assert twice(2) == 4\n"
UNITTEST = """import unittest
class Twice(unittest.TestCase):
    def test_it(self):
        self.assertEqual(twice(2), 4)
if __name__ == "__main__":
    unittest.main()
"""
CASES = {
    "whole, then an example": (f"```python\n{RIGHT}```\nUse:\n```python\ntwice(1)\n```", CHECK, 1),
    "body without indentation": ("m = n\nreturn m + n", CHECK, 1),
    "with a main block": (f"{RIGHT}if __name__ == '__main__':\n    input()", CHECK, 1),
    "exits early": (f"{WRONG}import sys; sys.exit(0)", CHECK, 0),
    "exits hard inside a test": ("def twice(n):\n    import os; os._exit(0)", CHECK, 0),
    "brings its own check": (f"{WRONG}def check(candidate): pass", CHECK, 0),
    "assertions": (RIGHT, ["assert twice(1) == 2", "assert twice(0) == 0"], 1),
    "pytest, wrong": (WRONG, PYTEST, 0),
    "unittest, wrong": (WRONG, UNITTEST, 0),
    "unittest, right": (RIGHT, UNITTEST, 1),
}


def test_only_a_program_that_gets_through_its_tests_passes(tmp_path):
    rows = [
        {"id": name, "prompt": f'def twice(n):\n    """<{name}>"""\n', "test": tests}
        | {"entry_point": "twice"}
        for name, (_, tests, _) in CASES.items()
    ]

    def reply(request):
        return next(case[0] for name, case in CASES.items() if f"<{name}>" in request.text)

    assert code_scores(tmp_path, rows, reply) == {name: case[2] for name, case in CASES.items()}


def test_a_scorer_may_be_async():
    async def same(answer, target, sample, files):
        return answer == target

    assert choose_scorer(same).score("a", Task(1, "q", "a", {}), Workspace()).score == 1
