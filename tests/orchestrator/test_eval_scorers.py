"""Each scorer on answers as models give them."""

import json
from contextlib import closing

import pytest
from human_eval.data import HUMAN_EVAL, read_problems

import qitos
from qitos.core.errors import UsageError
from qitos.engine.journal import fingerprint
from qitos.engine.workspace import Workspace
from qitos.testing import FakeCluster, ScriptedModel
from qitos_orchestrator.evaluation.graders import choose_scorer
from qitos_orchestrator.evaluation.tasks import Task
from support.lab import doubling, sums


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
        ("exact", "So the answer is No.", "No", 1),
        ("exact", "The answer is not Paris.", "Paris", 0),
        ("exact", 'Die Antwort ist "Paris". Es liegt an der Seine.', "Paris", 1),
        ("exact", "Hm.\nAnswer: Yahoo! Mail", "Yahoo! Mail", 1),
        ("exact", r"So $\boxed{\text{even}}$.", "even", 1),
        ("f1", "Hm. The answer is the New York Times.", ["New York", "Boston"], 0.8),
        ("f1", "北京市", "北京", 0.8),
        ("f1", "The", "the", 1),
        ("number", "The answer is 18. She sells 9 eggs at $2 each.", 18, 1),
        ("number", r"\boxed{4\pi}", 4, 0),
        ("number", r"\boxed{2\frac{1}{2}}", 2.5, 1),
        ("number", "7", r"Of 3 and 4 the sum is $\boxed{7}$.", 1),
        ("number", "Die Antwort ist 70.000 Euro.", 70000, 1),
        ("number", "70.5", 70500, 0),
        ("exact", "Hm.\nAnswer: 你好\uff0c世界", "你好\uff0c世界", 1),
        ("choice", "Antwort: C", "C", 1),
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


@pytest.fixture(scope="module")
def mathematics():
    with closing(choose_scorer("math")) as scorer:
        yield lambda answer, target: scorer.score(
            answer, scorer.prepared(Task(1, "q", target, {})), Workspace()
        )


@pytest.mark.parametrize(
    ("answer", "target", "score"),
    [
        (r"\boxed{0.5}", r"Halve it: $\boxed{\frac12}$.", 1),
        (r"\boxed{2\frac{1}{2}}", 2.5, 1),
        (r"\boxed{{(3, \dfrac{\pi}{2})}}", r"\left( 3, \frac{\pi}{2} \right)", 1),
        (r"It is $\boxed{-2}$ and $\boxed{1}$.", "1,-2", 1),
        ("The answer is sqrt(2)/2.", r"\frac{1}{\sqrt2}", 1),
        ("The answer is x**2 + 1", "1 + x^2", 1),
        ("Die Antwort ist $4π$.", r"4\pi", 1),
        ("The answer is 18 dollars.", "18", 1),
        ("Of 20 eggs she has 18 left in all.", "18", 1),
        ("1e3", "1000", 1),
        ("**1/2**", "0.5", 1),
        ("**Answer:** The area of triangle $ABC$ is $24$.", "24", 1),
        (r"The answer is $\frac{1}{2}$ since $x=3$.", "0.5", 1),
        (r"\boxed{45°}", r"45^\circ", 1),
        ("Answer: x² + 1", "x^2+1", 1),
        (r"\boxed{1.6e-19}", r"1.6\times 10^{-19}", 1),
        (r"\boxed{2\sqrt{3} \text{ cm}^2}", r"\sqrt{12}", 1),
        (r"\boxed{2c}", "2", 0),
        (r"\boxed{\frac{1}{2^{60}}}", r"\frac{1}{2^{61}}", 0),
        ("The answer is 5 million", "5", 0),
        (r"\boxed{East}", r"\text{east}", 1),
        (r"\boxed{4\pi}", "4", 0),
        (r"\boxed{(3,4)}", "(3,4]", 0),
        (r"\boxed{(1,2)}", "(2,1)", 0),
        (r"\boxed{0.000067}", ".0000672", 0),
        (r"\boxed{52_9}", "52_8", 0),
        (r"\boxed{listen}", "silent", 0),
    ],
)
def test_mathematics_is_compared_by_value(mathematics, answer, target, score):
    assert mathematics(answer, target).score == score


def test_a_comparison_that_never_ends_is_stopped(mathematics, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("qitos_orchestrator.evaluation.math_scorer.SECONDS", 1)
        with pytest.raises(TimeoutError):
            mathematics(r"\boxed{9^{9^{9^{9}}} + 1}", "2")
    assert mathematics(r"\boxed{1 + 1}", "2").score == 1


def test_a_choice_may_be_given_by_its_text():
    task = Task(1, "q", "B", {}, choices=["A cat", "Vitamin C", "B"])
    grades = [
        choose_scorer("choice").score(reply, task, Workspace())
        for reply in ("The answer is vitamin C.", "A cat", "B", "E")
    ]
    assert [one.extracted for one in grades] == ["B", "A", "B", None]


@pytest.mark.parametrize("name", ["exact", "includes", "f1", "number"])
def test_a_letter_stands_for_its_choice_under_any_scorer(name):
    task, scorer = Task(1, "q", "10", {}, choices=["10", "7"]), choose_scorer(name)
    replies = ("The answer is A.", "10", "The answer is B) 7")
    assert [scorer.score(one, task, Workspace()).score for one in replies] == [1, 1, 0]


def test_several_scorers_and_named_scores_with_groups(lab):
    def form(answer, target, sample, files):
        return {"brief": len(answer) < 9, "number": 0.5} | ({"even": 1} if target else {})

    lab.reply = lambda request: "No idea." if "Double 3" in request.text else doubling
    data = [row | {"about": {"size": "big" if row["target"] > 2 else "small"}} for row in sums(4)]
    one = lab(data, scorer=["number", "exact", form], group_by="About.Size")["direct"]
    row, *_, lost = lab.rows()
    clash = "test_eval_scorers:form.number"
    assert row["scores"] == {"number": 1, "exact": 0, "brief": 1, clash: 0.5}
    assert (row["score"], row["extracted"], row["unanswered"]) == (1, "0", False)
    assert (lost["extracted"], lost["unanswered"], one["unanswered"]) == (None, True, 1)
    named = {name: (found["score"], found["tasks"]) for name, found in one["scores"].items()}
    assert (named["number"], named["exact"], named["even"]) == ((0.75, 4), (0, 4), (1, 3))
    big, small = one["groups"]["About.Size"].values()
    assert (big["score"], small["score"], small["tasks"]) == (0.5, 1, 2)
    assert small["ci"][0] < 0.5
    assert "scores.brief" in (lab.out / "results.csv").read_text()
    assert "<h2>By About.Size</h2>" in (lab.out / "report.html").read_text()


def test_a_second_scorer_neither_pays_the_judge_again_nor_takes_its_score_away(lab):
    lab.reply = lambda request: {"score": 1} if request.role == "eval.judge" else doubling
    lab(scorer="judge")
    one = lab(scorer=["judge", lambda *given: 1 / 0], rescore=True)["direct"]
    assert (one["score"], one["errors"], lab.calls) == (1, 3, 6)


def test_an_older_folder_keeps_its_questions_and_its_scores_and_says_so(lab, caplog):
    """Its rows are those of `number`'s first rules, which took the last number."""
    lab.reply = lambda request: f"The answer is {doubling(request)[6:]} Not 9."
    data = [row | {"Body": "Some context."} for row in sums(3)]
    lab(data, limit=2, leave_out="Body")
    scorer = {"name": "number", "source": "1"}
    manifest = json.loads((path := lab.out / "evaluation.json").read_text())
    path.write_text(json.dumps(manifest | {"version": 3, "scorer": scorer}))
    rows = [
        {key: one for key, one in row.items() if key not in ("scores", "extracted", "unanswered")}
        | {"score": 0.0, "scoring": fingerprint([fingerprint(scorer), task["target"], task])}
        for row, task in zip(lab.rows(), data, strict=False)
    ]
    (lab.out / "results.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for _ in range(2):
        caplog.clear()
        assert lab(data)["direct"]["passed"] == 1
        for text in (caplog.text, (lab.out / "report.html").read_text()):
            assert "An older qitos scored 2 of 3 rows" in text
            assert "left a part of each question out" in text
    assert "context" not in str(lab.endpoint.log[-1].messages)
    with pytest.raises(UsageError, match="task t0 has changed"):
        lab([data[0] | {"target": 5}, *data[1:]])
    assert (lab(data, rescore=True)["direct"]["passed"], lab.calls) == (3, 3)
    assert "older qitos scored" not in (lab.out / "summary.json").read_text()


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
    "a fence that it never opened": (f"{RIGHT}```\nThat doubles it.", CHECK, 1),
    "a fence that it never closed": (f"Here:\n```python\n{RIGHT}", CHECK, 1),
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


def test_the_tests_get_their_imports_and_a_function_its_head(tmp_path):
    row = {"prompt": "from math import tau\ndef turn():\n", "entry_point": "turn"}
    row |= {"test_imports": ["import cmath"], "test_list": ["assert cmath.tau == turn()"]}
    assert code_scores(tmp_path, [row], "return tau", template="Go on: {{ prompt }}") == {"1": 1}


def test_a_scorer_may_be_async():
    async def same(answer, target, sample, files):
        return answer == target

    assert choose_scorer(same).score("a", Task(1, "q", "a", {}), Workspace()).score == 1
