"""Running, resuming and scoring evaluations, through `qitos.evaluate`."""

import base64
import csv
import json
import re
import threading
from pathlib import Path

import pytest

import qitos
from qitos.core.errors import AuthenticationFailed, RequestRejected, UsageError
from qitos.core.model import Reply
from qitos.core.usage import Usage
from qitos.recipes.methods import METHODS
from qitos.testing import ScriptedEndpoint
from qitos.testing.endpoint import Delayed, Raw
from support.agreeable import reply_to
from support.lab import PRICE, Lab, doubling, one_token, sums
from support.native import picture
from support.processes import eventually, free_port


def test_every_sample_has_a_row_and_usage_equals_the_endpoints_log(lab):
    found = lab(methods=["direct", "moa"], repeats=2, settings={"proposer_count": 2})
    assert len({(row["id"], row["method"], row["repeat"]) for row in lab.rows()}) == 12
    assert [(one["n"], one["score"], one["usage"]["calls"]) for one in found.values()] == [
        (6, 1, 6),
        (6, 1, 18),
    ]
    for kind in ("input_tokens", "output_tokens"):
        logged = sum(getattr(request, kind) for request in lab.endpoint.log)
        assert sum(one["usage"][kind] for one in found.values()) == logged
    assert json.loads((lab.out / "summary.json").read_text())["methods"] == found
    assert lab(methods=["direct", "moa"], repeats=2, settings={"proposer_count": 2}) == found
    assert lab.calls == 24


def test_a_row_leads_to_its_task_and_the_home_to_the_folder(lab, tmp_path):
    lab()
    tasks = map(json.loads, (lab.out / "tasks.jsonl").read_text().splitlines())
    assert {task["id"]: task["input"] for task in tasks}[lab.rows()[2]["id"]] == "Double 2."
    (entry,) = (tmp_path / ".qitos" / "evaluations").iterdir()
    assert Path(json.loads(entry.read_text())["folder"]) == lab.out
    lab.out = lab.out.rename(tmp_path / "moved")
    lab()
    assert (Path(json.loads(entry.read_text())["folder"]), lab.calls) == (lab.out, 3)


def test_arms_take_turns_and_have_their_own_settings_and_models(lab):
    methods = ["few=moa", {"name": "many", "method": "moa", "proposer_count": 3}]
    found = lab(sums(2), methods, model=["x", "y"], window=1, settings={"few.proposer_count": 1})
    calls = {name: one["usage"]["calls"] for name, one in found.items()}
    assert calls == {"few@x": 4, "few@y": 4, "many@x": 8, "many@y": 8}
    assert "".join(request.model for request in lab.endpoint.log) == "xxyyxxxxyyyy" * 2


def test_a_team_is_set_only_in_the_arms_that_have_one(lab):
    lab.reply = reply_to
    found = lab(sums(1), ["direct", "magentic-one"], settings={"specialists": "analyst"})
    assert [one["errors"] for one in found.values()] == [0, 0]
    assert "web_surfer" not in str(lab.endpoint.requests_for("magentic.plan")[0].messages)


def test_an_evaluation_grows_without_paying_twice(lab):
    lab(limit=2)
    lab(repeats=2)
    assert lab.calls == 6
    assert list(lab(methods="again=direct", repeats=2)) == ["direct", "again"]
    assert (lab.calls, len(lab.rows())) == (12, 12)


def test_a_folder_of_version_1_grows_with_a_warning_about_its_prompts(lab, caplog):
    caplog.set_level("INFO", "qitos")
    lab(sums(2))
    path = lab.out / "evaluation.json"
    manifest = json.loads(path.read_text())
    del manifest["releases"]
    path.write_text(json.dumps(manifest | {"version": 1}))
    lab(sums(2))
    assert "0.1.0" not in caplog.text
    assert lab(sums(3))["direct"]["n"] == lab.calls == 3
    assert "qitos 0.1.0 began this evaluation" in caplog.text


def test_a_torn_or_missing_row_comes_back_from_history(lab):
    lab()
    before, results = lab.rows(), lab.out / "results.jsonl"
    first, second, _ = results.read_text().splitlines()
    results.write_text(f"{first}\n{second[:50]}")
    lab()
    assert (lab.rows(), lab.calls) == (before, 3)


CHANGES = [
    ({"model": "other"}, "model.model was scripted and is now other"),
    ({"settings": {"model.temperature": 1}}, "model.temperature was not set"),
    ({"token_budget": 5}, "max_tokens"),
    ({"dataset": [sums(3)[0] | {"input": "Double 7."}, *sums(3)[1:]]}, "task t0 have changed"),
    ({"dataset": [sums(3)[0] | {"target": 1}, *sums(3)[1:]]}, "task t0 has changed.*--rescore"),
    ({"scorer": "exact"}, "was number and is now exact.*--rescore"),
    ({"limit": 2}, "no longer has task t2"),
]


def test_a_change_is_refused_and_touches_nothing(lab):
    lab()
    before = {path: path.read_bytes() for path in lab.out.iterdir()}
    for change, message in CHANGES:
        with pytest.raises(UsageError, match=message):
            lab(**change)
        assert {path: path.read_bytes() for path in lab.out.iterdir()} == before
    assert lab.calls == 3


def test_rescoring_needs_neither_model_nor_history(lab, monkeypatch, tmp_path):
    lab()
    monkeypatch.setenv("QITOS_HOME", str(tmp_path / "elsewhere"))
    assert lab(scorer="exact", rescore=True)["direct"]["score"] == 0
    changed = [row | {"target": "it is 2"} for row in sums(3)]
    assert lab(changed, scorer="exact", rescore=True)["direct"]["passed"] == 1
    assert lab(changed, scorer="exact")["direct"]["passed"] == 1
    assert lab.calls == 3


def test_errors_and_truncations_count_apart_and_only_errors_are_retried(lab):
    trouble = {
        "Double 1": RequestRejected("No."),
        "Double 2": Reply("It is 4", Usage(1, 1, 1), truncated=True),
        "Double 3": "7",
    }
    lab.reply = lambda request: next(
        (reply for text, reply in trouble.items() if text in request.text), doubling
    )
    one = lab(sums(4))["direct"]
    counts = [one[name] for name in ("n", "passed", "wrong", "errors", "truncated")]
    assert (counts, one["score"]) == ([4, 1, 1, 1, 1], 0.25)
    lab.reply = doubling
    assert lab(sums(4))["direct"]["errors"] == 1
    one = lab(sums(4), retry_errors=True)["direct"]
    assert (one["n"], one["errors"], one["score"], lab.calls) == (4, 0, 0.5, 5)


def test_a_scorers_exception_errors_the_row_and_a_retry_only_scores(lab):
    broken = {"t1"}

    def scorer(answer, target, sample, files):
        return 1 / (sample["id"] not in broken)

    assert lab(scorer=scorer)["direct"]["errors"] == 1
    row = lab.rows()[1]
    assert (row["status"], row["score"], row["answer"]) == ("failed", 0, "It is 2.")
    assert "ZeroDivisionError" in row["error"]
    broken.clear()
    assert lab(scorer=scorer, retry_errors=True)["direct"]["score"] == 1
    assert ({row["status"] for row in lab.rows()}, lab.calls) == ({"completed"}, 3)


def test_a_bad_key_stops_everything_and_leaves_no_row(lab):
    lab.reply = lambda request: doubling if lab.calls < 3 else AuthenticationFailed("Expired.")
    with pytest.raises(AuthenticationFailed):
        lab(sums(9), window=1)
    assert (len(lab.rows()), lab.calls) == (2, 3)
    lab.reply = doubling
    assert (lab(sums(9))["direct"]["score"], lab.calls) == (1, 10)


def test_an_endpoint_that_goes_away_only_pauses(tmp_path, shared_fake_cluster):
    # The third request stays open until the endpoint goes, so the evaluation cannot end before.
    replies = [doubling, doubling, Delayed(600, "late"), *[doubling] * 24]
    endpoint = ScriptedEndpoint({"*": replies}, port=free_port())
    lab, found = Lab(tmp_path, shared_fake_cluster, endpoint), {}
    # With no patience of its own, a single run would fail at once.
    options = {"window": 2, "settings": {"model.retry_for": 0}}
    evaluating = threading.Thread(target=lambda: found.update(lab(sums(12), **options)))
    with endpoint:
        evaluating.start()
        eventually(lambda: lab.calls >= 3)
    evaluating.join(0.7)
    assert evaluating.is_alive()
    with endpoint:
        evaluating.join()
    assert (found["direct"]["n"], found["direct"]["score"]) == (12, 1)


def test_a_mistyped_endpoint_is_refused_and_one_without_a_model_list_is_not(lab):
    with pytest.raises(UsageError, match="Is the server running"):
        lab(base_url=f"http://127.0.0.1:{free_port()}/v1")
    with ScriptedEndpoint({"*": doubling}, models=Raw(501)) as endpoint:
        assert lab(base_url=endpoint.url)["direct"]["score"] == 1


def test_the_total_budget_holds_however_wide_the_window(lab):
    lab.reply = one_token
    one = lab(sums(20), total_cost_budget=7, settings=PRICE)["direct"]
    assert (one["n"], one["pending"], one["usage"]["cost"], lab.calls) == (7, 13, 7, 7)
    assert lab(sums(20), total_cost_budget=9, settings=PRICE)["direct"]["n"] == lab.calls == 9
    with pytest.raises(UsageError, match="needs a price"):
        lab(total_cost_budget=7)


def test_a_budget_applies_to_each_sample(lab):
    lab.reply = one_token
    one = lab(methods="moa", token_budget=1, settings={"proposer_count": 1})["moa"]
    assert (one["incomplete"], one["score"], lab.calls) == (3, 1, 3)


def test_targets_reach_only_the_judge_whose_cost_is_apart_and_paid_once(lab):
    verdict = {"feedback": "Half.", "score": 0.5}
    lab.reply = lambda request: verdict if request.role == "eval.judge" else doubling
    data = [row | {"target": f"secret-{row['id']}"} for row in sums(2)]
    one = lab(data, scorer="judge", judge_model="wise")["direct"]
    assert (one["score"], one["usage"]["calls"], one["scoring_usage"]["calls"]) == (0.5, 2, 2)
    seen = {(one.role, one.model, "secret" in str(one.body)) for one in lab.endpoint.log}
    assert seen == {("direct", "scripted", False), ("eval.judge", "wise", True)}
    assert lab(data, scorer="judge", judge_model="wise", rescore=True)["direct"] == one
    assert lab.calls == 4


@pytest.mark.parametrize("method", METHODS)
def test_a_rows_picture_reaches_every_method_and_the_judge(lab, tmp_path, method):
    (tmp_path / "a.png").write_bytes(picture())
    (data := tmp_path / "data.json").write_text('[{"input": "Colour?", "files": ["a.png"]}]')
    lab.reply = reply_to
    lab(data, method, "judge")
    assert [row["score"] for row in lab.rows()] == [1]
    assert lab.endpoint.log[-1].role == "eval.judge"
    encoded = base64.b64encode(picture()).decode()
    assert {json.dumps(one.body).count(encoded) for one in lab.endpoint.log} == {1}


def test_a_judge_that_was_cut_off_is_asked_again_on_a_retry(lab):
    verdict = Reply('{"feedback": "It', Usage(1, 1, 1), truncated=True)
    lab.reply = lambda request: verdict if request.role == "eval.judge" else doubling
    assert lab(sums(1), scorer="judge")["direct"]["errors"] == 1
    verdict = {"feedback": "Right.", "score": 1}
    assert lab(sums(1), scorer="judge", retry_errors=True)["direct"]["score"] == 1
    assert len(lab.endpoint.requests_for("direct")) == 1


def test_a_sample_gets_its_files_and_the_scorer_the_final_ones(lab, tmp_path):
    (tmp_path / "a.txt").write_text("ay")
    rows = [
        {"input": "Copy.", "target": "AY", "files": ["a.txt"], "note": "disk"},
        {"input": "Copy.", "target": "no", "files": {"b.txt": "bee"}, "note": "inline"},
    ]
    (data := tmp_path / "data.json").write_text(json.dumps(rows))
    arguments = (data, "apps.eval_agents:Copier", "apps.eval_agents:copied")
    lab(*arguments, settings={"copier.suffix": "!"})
    assert [(row["answer"], row["score"], row["feedback"]) for row in lab.rows()] == [
        ("a.txt!", 1, "disk: ['a.txt', 'copy.txt']"),
        ("b.txt!", 0, "inline: ['b.txt', 'copy.txt']"),
    ]
    (tmp_path / "a.txt").write_text("changed")
    with pytest.raises(UsageError, match="files of task 1 have changed"):
        lab(*arguments, settings={"copier.suffix": "!"})


def test_a_yaml_file_holds_it_all_and_flags_beat_it(lab, tmp_path):
    (tmp_path / "sums.csv").write_text("Question,Answer\nDouble 2.,4\nDouble 3.,6\nDouble 4.,8\n")
    (config := tmp_path / "eval.yaml").write_text(
        f"""
        dataset: sums.csv
        models:
          a: {{model: big, base_url: '{lab.endpoint.url}'}}
          b: {{model: small, base_url: '{lab.endpoint.url}'}}
        model: a
        methods: [direct, {{method: moa, model: b, proposer_count: 1}}]
        scorer: number
        limit: 1
        out: out
        """
    )
    qitos.evaluate(config, cluster=lab.cluster, limit=2)
    used = [(row["model"], row["usage"]["calls"], row["score"]) for row in lab.rows()]
    assert used == [("big", 1, 1)] * 2 + [("small", 2, 1)] * 2


def test_detached_runs_are_collected_by_the_same_call(lab):
    lab.reply = lambda request: AuthenticationFailed("Expired.")

    def stopped():
        try:
            lab(detach=True, window=1)
        except AuthenticationFailed:
            return True
        return False

    eventually(stopped)
    lab.reply = doubling
    eventually(lambda: not stopped() and len(lab.rows()) == 3)
    assert [row["score"] for row in lab.rows()] == [1, 1, 1]
    assert sum(request.status == 200 for request in lab.endpoint.log) == 3


def test_text_stays_text_in_the_spreadsheet_and_the_page(lab):
    texts = ["=1+1", "@SUM(A1)", "007", "1/2", "March 3", "12345678901234567890", "TRUE"]
    replies = [*texts, "18", 'ünï, "q"\nx', "\ud800"]
    markup = "<script>alert(1)</script>"
    data = [{"input": f"{n} {markup}", "target": "18"} for n in range(len(replies))]
    lab.reply = lambda request: (
        replies[int(re.search(r"(\d+) <s", request.text)[1])]
        if request.role == "direct"
        else RequestRejected(markup)
    )
    lab(data, ["direct", {"name": markup, "method": "self-refine"}], "exact", window=1)
    with (lab.out / "results.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = [row["answer"] for row in csv.DictReader(file) if row["method"] == "direct"]
    assert cells[:-1] == [*(f"'{text}" for text in texts), *replies[-3:-1]]
    page = (lab.out / "report.html").read_text()
    assert "<script" not in page
    assert page.count("&lt;script&gt;alert(1)") > 3
    assert not re.search(r"(src|href)=", page)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["direct", "direct"]}, "Two arms are named direct"),
        ({"methods": []}, "at least one --method"),
        ({"settings": {"lats.width": 2}}, "names no arm"),
        ({"settings": {"width": 2}}, "Unknown setting 'width'"),
        ({"methods": [{"method": "moa", "proposer_cont": 2}]}, "Did you mean 'proposer_count'"),
        ({"scorer": "fuzzy"}, "no scorer 'fuzzy'"),
        ({"scorer": lambda answer: 1}, r"\(answer, target, sample, files\)"),
        ({"repeats": 0}, "repeats"),
        ({"scorer": ["exact", "exact"]}, "Two scorers are named exact"),
        ({"group_by": "topic"}, "no column 'topic'"),
        ({"sweep": "temperature"}, "takes KEY=A,B,C"),
        ({"sweep": "temperature=1,1"}, "a value twice"),
        ({"sweep": "temperature=0,1", "settings": {"temperature": 1}}, "swept and also set"),
        ({"sweep": {"temperature": range(10**9)}}, "over 100 arms"),
        ({"sweep": "width=1,2"}, "Unknown setting 'width'"),
        ({"visible_tests": 1}, "needs --scorer code"),
        ({"detach": True, "share_calls": True}, "Leave out --detach or"),
        ({"detach": True, "cluster": None}, "needs a cluster"),
        ({"detach": True, "total_cost_budget": 1}, "--cost-budget instead"),
        ({"out": "/dev/null/out"}, "Check --out"),
    ],
)
def test_bad_settings_are_refused_before_any_call(lab, options, message):
    with pytest.raises(UsageError, match=message):
        lab(**options)
    assert (lab.calls, lab.out.exists()) == (0, False)


def test_two_agents_of_one_name_are_refused(lab, tmp_path):
    for version in ("draft_one", "draft_two"):
        (tmp_path / f"{version}.py").write_text("import qitos\nclass Mine(qitos.AgentModule): pass")
    arms = [f"{version}={tmp_path}/draft_{version}.py:Mine" for version in ("one", "two")]
    with pytest.raises(UsageError, match="both named 'mine'"):
        lab(methods=arms)


def test_files_that_are_not_ours_or_of_a_newer_format_are_left_alone(lab):
    lab.out.mkdir()
    (lab.out / "results.jsonl").write_text("mine")
    with pytest.raises(UsageError, match="not an evaluation's"):
        lab()
    (lab.out / "evaluation.json").write_text('{"version": 99}')
    with pytest.raises(UsageError, match="newer qitos"):
        lab()
    assert (lab.out / "results.jsonl").read_text() == "mine"
