"""`qitos eval` and `qitos compare` as commands."""

import json
import re
import threading

import pytest

from qitos import compare, evaluate
from qitos.core.errors import UsageError
from qitos.engine.journal import Entry
from qitos.testing import FakeCluster, ScriptedEndpoint, ScriptedModel
from qitos_orchestrator.history import HistoryStore
from support.cli import invoke
from support.processes import eventually

pytestmark = pytest.mark.slow

TASKS = [{"input": f"Say {n}.", "target": n} for n in range(24)]


def number_in(request):
    return int(re.search(r"Say (\d+)", request.text)[1])


def calls_in_history(folder):
    with HistoryStore(folder / ".qitos") as history:
        stored = history.query("SELECT entry FROM entries")
    return sum(Entry.decode(entry).kind == "call" for (entry,) in stored)


@pytest.fixture
def data(tmp_path):
    (tmp_path / "tasks.json").write_text(json.dumps(TASKS))
    return "tasks.json"


def test_after_a_kill_the_same_command_pays_for_no_finished_call(data, start, qitos, tmp_path):
    released = threading.Event()

    def aggregate(request):
        if number_in(request) >= 20:
            released.wait(60)
        return str(number_in(request))

    with ScriptedEndpoint({"moa.propose": "Hm.", "moa.aggregate": aggregate}) as endpoint:
        command = ["eval", data, "--method", "moa", "--scorer", "number", "--out", "out", "--json"]
        command += ["--model", "scripted", "--base-url", endpoint.url, "--max-in-flight", 6]
        first, results = start(*command), tmp_path / "out" / "results.jsonl"
        eventually(lambda: len(endpoint.log) == 96 and results.read_text().count("\n") == 20)
        eventually(lambda: calls_in_history(tmp_path) == 92)
        with pytest.raises(UsageError, match="Another `qitos eval` is writing"):
            evaluate(TASKS, "moa", "number", tmp_path / "out", model="m", base_url=endpoint.url)
        first.send().wait()
        with HistoryStore(tmp_path / ".qitos") as history:
            assert len(history.runs("status = 'running'")) == 4
        eventually(lambda: not endpoint.in_flight)
        released.set()
        second = qitos(*command)
    assert second.code == 0, second.stderr
    one = second.json["methods"]["moa"]
    assert (one["n"], one["score"], one["usage"]["calls"]) == (24, 1, 96)
    assert sum(request.status == 200 for request in endpoint.log) == 96
    assert len({request.request_id for request in endpoint.log}) == 96
    assert endpoint.max_in_flight <= 6


def test_workers_get_the_variables_that_a_scorers_module_sets(
    data, qitos, scripted_endpoint, tmp_path
):
    sets = "import os\nos.environ['GREETING'] = 'hello'\n"
    (tmp_path / "marks.py").write_text(f"{sets}def score(answer, *_): return answer == 'hello'\n")
    endpoint = scripted_endpoint({})
    command = ["eval", data, "--limit", 1, "--agent", "apps.mirror:Greeter", "--out", "out"]
    model = ["--model", "scripted", "--base-url", endpoint.url]
    [arm] = qitos(*command, *model, "--scorer", "marks:score", "--json").json["methods"].values()
    assert arm["score"] == 1


def test_orchestrators_finish_a_detached_evaluation(
    data, start, qitos, staffed_url, redis_server, tmp_path
):
    with ScriptedEndpoint({"direct": lambda request: str(number_in(request))}) as endpoint:
        command = ["eval", data, "--method", "direct", "--scorer", "number", "--out", "out"]
        command += ["--model", "scripted", "--base-url", endpoint.url, "--redis", staffed_url]
        handed = qitos(*command, "--detach")
        assert (handed.code, len(endpoint.log)) == (0, 0)
        assert "Detached: 24 samples" in handed.stderr
        pool = start("orchestrator", "--redis", staffed_url, env={"QITOS_HOME": "elsewhere"})
        eventually(lambda: len(endpoint.log) == 24)
        model = {"model": "scripted", "base_url": endpoint.url}
        summary = evaluate(
            TASKS, "direct", "number", tmp_path / "out", cluster=staffed_url, **model
        )
        pool.send(15).wait()
    one = summary["methods"]["direct"]
    assert (one["n"], one["score"], one["usage"]["calls"], len(endpoint.log)) == (24, 1, 24, 24)
    assert not redis_server.client.keys("staffed:run:eval-*")


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Evaluations whose model is right on the first so many tasks."""
    root = tmp_path_factory.mktemp("evaluations")
    changed = [TASKS[0] | {"input": "Say 0!"}, *TASKS[1:20]]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("QITOS_HOME", str(root / "home"))
        for name, right, tasks in (("low", 8, TASKS), ("near", 10, changed), ("high", 22, TASKS)):
            model = ScriptedModel({"*": lambda r, right=right: str(min(number_in(r), right - 1))})
            with FakeCluster(model) as cluster:
                evaluate(tasks, "direct", "number", root / name, cluster=cluster)
    return root


def test_compare_pairs_by_task_and_says_what_the_data_can_tell(folders, monkeypatch):
    monkeypatch.chdir(folders)
    printed = invoke("compare", "low", "near", "high", "--json", "--html", "all.html")
    close, clear, _ = json.loads(printed.stdout)["pairs"]
    assert (close["tasks"], close["difference"], close["better"]) == (19, 2 / 19, None)
    assert [task["input"] for task in close["disagreements"]] == ["Say 8.", "Say 9."]
    assert (clear["difference"], clear["better"]) == (14 / 24, "high/direct")
    assert "left out 1 task whose" in printed.stderr
    assert "high/direct is better" in (folders / "all.html").read_text()

    text = invoke("compare", "low", "near").stdout
    assert "cannot tell them apart" in text
    assert "9: low/direct 0, near/direct 1: Say 8." in text


@pytest.mark.parametrize(("name", "message"), [("low", "only one method"), (".", "has no eval")])
def test_compare_needs_two_methods(folders, name, message):
    with pytest.raises(UsageError, match=message):
        compare(folders / name)
