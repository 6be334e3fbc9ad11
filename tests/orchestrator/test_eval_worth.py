"""Sweeps, shared calls, voting's curve, and the gate for CI."""

import json
import re
import threading
from collections import Counter
from itertools import count, permutations

import pytest

import qitos
from qitos.core.model import Reply
from qitos.core.usage import Usage
from qitos_orchestrator.evaluation.majority import scores_by_votes
from support.cli import invoke
from support.lab import PRICE, doubling, one_token, sums


def never_the_same():
    numbers = count(1000)
    return lambda request: Reply(f"The answer is {next(numbers)}.", Usage(1, 1, 0))


def summary_of(lab):
    return json.loads((lab.out / "summary.json").read_text())


def test_a_sweep_makes_arms_of_the_methods_that_take_its_key(lab):
    found = lab(sums(1), ["direct", "vote"], sweep=["n=1,3", "vote.model=x, y"])
    calls = {name: one["usage"]["calls"] for name, one in found.items()}
    assert calls == {"direct": 1} | {f"vote[n={n},model={m}]": n for n in (1, 3) for m in "xy"}
    assert Counter(one.model for one in lab.endpoint.log) == {"scripted": 1, "x": 4, "y": 4}


def test_an_arms_own_setting_beats_a_sweep_for_all(lab):
    found = lab(sums(1), ["vote", "wide=vote"], sweep="n=1,2", settings={"wide.n": 3})
    assert list(found) == ["vote[n=1]", "vote[n=2]", "wide"]


def test_shared_calls_are_paid_once_and_counted_in_each_arm(lab):
    lab.reply = never_the_same()
    options = {"share_calls": True, "repeats": 2, "settings": PRICE}
    found = lab(sums(3), "vote", sweep="n=3,1,5", **options)
    assert [one["usage"]["cost"] for one in found.values()] == [18, 6, 30]
    assert [one["shared_usage"]["cost"] for one in found.values()] == [0, 6, 18]
    assert lab.calls == 30
    # All replies differ, so each vote goes to its first sample.
    answers = Counter((row["id"], row["repeat"], row["answer"]) for row in lab.rows())
    assert (len({answer for *_, answer in answers}), set(answers.values())) == (6, {3})
    lab(sums(3), "vote", sweep="n=7", total_cost_budget=42.5, **options)
    assert (len(lab.rows()), lab.calls) == (24, 42)


def test_only_the_same_request_to_the_same_model_is_shared(lab):
    lab.reply = lambda request: {"score": 1} if "judge" in request.role else doubling
    warm = {"method": "direct", "temperature": 0.7}
    arms = [
        warm,
        {"method": "best-of-n", "n": 2},
        "cold=direct",
        warm | {"name": "b", "model": "b"},
    ]
    found = lab(sums(1), arms, share_calls=True)
    assert [one["shared_usage"]["calls"] for one in found.values()] == [0, 1, 0, 0]
    lab(sums(1), [warm | {"name": "without the flag"}])
    assert lab.calls == 5


@pytest.mark.parametrize(
    ("groups", "drawn"),
    [
        ([[1, 1, 1], [0, 0]], 5),
        ([[1, 0], [0, 0], [1]], 6),
        ([[0.5], [0, 0, 0], [1, 1]], 6),
        ([], 2),
    ],
)
def test_the_curve_is_the_mean_over_every_draw(groups, drawn):
    samples = [(n, score) for n, group in enumerate(groups) for score in group]
    samples += [None] * (drawn - len(samples))

    def voted(order):
        cast = list(filter(None, order))
        votes = Counter(group for group, _ in cast)
        return max(cast, key=lambda one: votes[one[0]], default=(0, 0))[1]

    draws = [list(map(voted, permutations(samples, k))) for k in range(1, drawn + 1)]
    assert scores_by_votes(groups, drawn) == pytest.approx([sum(one) / len(one) for one in draws])


def three_in_five():
    """Of each task's five votes, three are right. `direct` does as its prompt's end says."""
    asked, lock = Counter(), threading.Lock()

    def reply(request):
        if request.role == "direct":
            right, tokens = re.fullmatch(r"(\d+)-(\d+)", request.text.split("|")[-1]).groups()
            return Reply(doubling(request) if int(right) else "-1", Usage(1, int(tokens), 0))
        with lock:
            asked[request.text] += 1
            return one_token(request) if asked[request.text] <= 3 else Reply("-1", Usage(1, 1, 0))

    return reply


def test_each_method_is_set_against_voting_at_its_own_cost(lab):
    lab.reply = three_in_five()
    arms = {"good": "1-3", "bad": "0-2", "dear": "1-9", "dear and bad": "0-9"}
    methods = [
        {
            "name": name,
            "method": "direct",
            "prompts": {"kit.task_with_texts": f"{{{{ task }}}}|{how}"},
        }
        for name, how in arms.items()
    ]
    data = [row | {"files": {"a.txt": "a"}} for row in sums(40)]
    lab(data, ["vote", *methods], settings=PRICE)
    voting = summary_of(lab)["voting"]
    curve = [(one["spent"], round(one["score"], 6)) for one in voting["curves"]["vote"]]
    assert (voting["unit"], curve) == ("cost", [(1, 0.6), (2, 0.6), (3, 0.7), (4, 0.7), (5, 1)])
    verdicts = [one["verdict"] for one in voting["methods"].values()]
    assert verdicts == ["better", "worse", "out_of_range", "worse"]
    good = voting["methods"]["good"]
    assert (round(good["difference"], 6), good["comparisons"]) == (0.3, 4)
    page = (lab.out / "report.html").read_text()
    assert ("<polyline" in page, "add a vote with n=9" in page) == (True, True)
    assert qitos.compare(lab.out)["voting"] == voting


def test_a_scorer_that_may_cost_scores_the_votes_only_if_asked(lab):
    lab.reply, scored = never_the_same(), []

    def scorer(answer, target, sample, files):
        scored.append(answer)
        return 1

    lab(sums(1), "vote", scorer)
    assert (len(scored), summary_of(lab)["voting"]) == (1, None)
    lab(sums(1), "vote", scorer, rescore=True, score_votes=True)
    assert (len(scored), len(summary_of(lab)["voting"]["curves"]["vote"])) == (6, 5)


def test_the_best_of_several_votes_counts_whatever_a_second_scorer_does(lab):
    lab.reply = lambda request: "-1" if request.temperature == 2 else doubling
    scorers = ["number", lambda answer, target, sample, files: 1 / target]
    lab(sums(4), ["vote", "direct"], scorers, sweep="vote.temperature=2,1", settings={"n": 2})
    found = summary_of(lab)["voting"]["methods"]["direct"]
    assert (found["vote"], found["difference"]) == ("vote[temperature=1]", 0)


def test_votes_that_were_not_drawn_or_not_judged_give_no_curve(lab, tmp_path, caplog):
    lab.reply = one_token
    lab(sums(1), "vote", token_budget=2, max_in_flight=1)
    assert (summary_of(lab)["voting"], "vote gives no curve" in caplog.text) == (None, True)
    lab.out, lab.reply, replies = tmp_path / "judged", never_the_same(), []

    def flaky(answer, target, sample, files):
        replies.append(answer)
        return 1 / (len(replies) != 2)

    assert lab(sums(1), "vote", flaky, score_votes=True)["vote"]["errors"] == 1
    assert summary_of(lab)["voting"] is None
    lab(sums(1), "vote", flaky, score_votes=True, retry_errors=True)
    curve = summary_of(lab)["voting"]["curves"]["vote"]
    assert [one["score"] for one in curve] == [1] * 5
    lab(sums(1), "vote", [flaky, "exact"], rescore=True)
    assert summary_of(lab)["voting"]["curves"]["vote"] == curve


def test_the_gate_fails_only_on_a_namesake_that_is_shown_to_be_worse(lab, tmp_path):
    def evaluated(name, wrong, methods="direct", data=None, **options):
        lab.out = tmp_path / name
        lab.reply = lambda request: (
            "-1" if int(re.search(r"\d+", request.text)[0]) < wrong else one_token
        )
        lab(data or sums(24), methods, **options)
        return str(lab.out)

    before, near, worse = evaluated("before", 0), evaluated("near", 2), evaluated("worse", 12)
    ended = [invoke("compare", *pair, "--fail-if-worse") for pair in permutations((before, worse))]
    assert [one.exit_code for one in ended] == [1, 0]
    assert f"Worse than before: {worse}/direct" in ended[0].stderr
    assert qitos.compare(before, near, fail_if_worse=True)["worse"] == []
    reworded = evaluated("reworded", 12, template="Please. {{ input }}")
    assert qitos.compare(before, reworded, fail_if_worse=True)["worse"] == [f"{reworded}/direct"]
    changed = [row | {"input": f"{row['input']}!"} for row in sums(22)] + sums(24)[22:]
    for message, folders in {
        "2 tasks in common, and 22": [evaluated("changed", 22, data=changed)],
        "takes two folders": [near, worse],
        "has a namesake": [evaluated("other", 0, "other=direct")],
        "scored by number and exact": [evaluated("exact", 0, scorer="exact")],
        "is unfinished": [evaluated("part", 0, total_cost_budget=2, settings=PRICE)],
    }.items():
        refused = invoke("compare", before, *folders, "--fail-if-worse")
        assert (refused.exit_code, message in refused.stderr) == (2, True)
