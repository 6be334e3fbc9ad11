"""An evaluation in several processes does what it does in one."""

import json
import os
import re
import signal
import threading
import time
from datetime import date

import psutil
import pytest

from qitos import evaluate
from qitos.core.errors import AuthenticationFailed, QitosError
from qitos.core.model import Reply
from qitos.core.usage import Usage
from qitos.engine.journal import Entry
from qitos.service.evaluation import evaluator
from qitos.testing.endpoint import Raw
from qitos_orchestrator.evaluation import growth
from qitos_orchestrator.history import HistoryStore
from support.processes import eventually, is_alive

pytestmark = pytest.mark.slow

TASKS = [{"input": f"Say {n}.", "target": n} for n in range(24)]
WHEREABOUTS = "apps.eval_agents:Whereabouts"


def number_in(request):
    return re.search(r"Say (\d+)", request.text)[1]


def rows_in(folder):
    path = folder / "results.jsonl"
    lines = path.read_text().splitlines() if path.exists() else []
    return sorted(map(json.loads, lines), key=lambda row: (row["method"], row["id"]))


def stored(tmp_path, sql):
    with HistoryStore(tmp_path / ".qitos") as history:
        return [found for (found,) in history.query(sql)]


@pytest.fixture
def run(staffed_url, tmp_path):
    def run(endpoint, methods="direct", scorer="number", out="out", tasks=TASKS, **options):
        given = {"model": "m", "base_url": endpoint.url, "cluster": staffed_url, "drivers": 2}
        evaluate(tasks, methods, scorer, tmp_path / out, **given | options)
        return rows_in(tmp_path / out)

    return run


def test_the_rows_are_those_of_one_process(run, scripted_endpoint, tmp_path):
    verdict = '{"score": 0.5, "feedback": "Half."}'
    endpoint = scripted_endpoint({"eval.judge": verdict, "*": number_in})
    found = [
        [
            row | {"run_id": "", "seconds": 0}
            for row in run(endpoint, ["direct", "moa"], "judge", f"out{n}", drivers=n)
        ]
        for n in (1, 2)
    ]
    assert found[0] == found[1]
    assert [(row["score"], row["scoring_usage"]["calls"]) for row in found[1]] == [(0.5, 1)] * 48
    assert len(set(stored(tmp_path, "SELECT driver FROM runs"))) == 3


def test_agents_run_in_the_children_and_a_function_scores_in_the_command(
    run, scripted_endpoint, tmp_path, monkeypatch
):
    endpoint, seen = scripted_endpoint({"*": "Here."}, latency=0.05), []
    run(endpoint, WHEREABOUTS, lambda answer, *_: not seen.append(answer), window=5)
    assert (len(seen), len({*seen, os.getpid()})) == (24, 3)
    assert endpoint.max_in_flight <= 5
    assert not any(map(psutil.pid_exists, seen))

    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text("abc")
    tasks = [{"input": "Copy.", "target": "ABC", "note": "n", "files": "a.txt"}]
    (row,) = run(endpoint, "apps.eval_agents:Copier", "apps.eval_agents:copied", "files", tasks)
    assert row["score"] == 1


def test_the_total_cost_budget_holds(run, scripted_endpoint):
    endpoint = scripted_endpoint({"*": lambda request: Reply(number_in(request), Usage(1, 1, 0))})
    price = {"model.price": {"input": 1e6, "output": 0}}
    assert len(run(endpoint, settings=price, total_cost_budget=7)) == len(endpoint.log) == 7


def test_a_bad_key_stops_it_and_leaves_no_row(run, scripted_endpoint, tmp_path):
    with pytest.raises(AuthenticationFailed):
        run(scripted_endpoint({"*": Raw(401, "Wrong key.")}), window=4)
    assert not rows_in(tmp_path / "out")


def test_a_sample_that_kills_its_drivers_stops_it_with_the_cause(run, scripted_endpoint, redis_url):
    endpoint = scripted_endpoint({"*": "crash"})
    with pytest.raises(QitosError, match=r"3 processes died .* status 7"):
        run(endpoint, WHEREABOUTS, lambda *_: True, tasks=TASKS[:1], cluster=redis_url)
    assert len(endpoint.log) == 1


@pytest.mark.parametrize("given", [(1, 2), {1: 2}, date(2020, 1, 2), [1, 2]])
def test_an_agent_gets_its_settings_as_they_were_given(run, scripted_endpoint, caplog, given):
    options = {"tasks": TASKS[:3], "settings": {"given": given}}
    rows = run(scripted_endpoint({}), "apps.eval_agents:Telling", "exact", **options)
    assert [row["answer"] for row in rows] == [repr(given)] * 3
    assert ("Use lists" in caplog.text) == (given != [1, 2])


@pytest.mark.parametrize(
    ("edit", "said"), [("'new'", "code of own has changed"), ("?", "Cannot import")]
)
def test_the_command_drives_an_agent_that_another_process_would_not_get(
    run, scripted_endpoint, tmp_path, monkeypatch, caplog, edit, said
):
    name = f"own_{len(edit)}"
    source = "from qitos import *\nclass Own(AgentModule):\n  def decide(self, *_):\n"
    source += "    return Decision.final({})\n"
    (tmp_path / f"{name}.py").write_text(source.format("'the old'"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(
        evaluator,
        "usable_cores",  # It is asked just before the processes start.
        lambda: (tmp_path / f"{name}.py").write_text(source.format(edit)) and 2,
    )
    rows = run(scripted_endpoint({}), f"{name}:Own", "exact", tasks=TASKS[:3])
    assert [row["answer"] for row in rows] == ["the old"] * 3
    assert said in caplog.text


def test_busy_processes_get_company_and_the_window_follows(
    run, scripted_endpoint, tmp_path, monkeypatch
):
    monkeypatch.setattr(evaluator, "usable_cores", lambda: 5)
    monkeypatch.setattr(growth, "BUSY", 0)
    opened = threading.Event()
    endpoint = scripted_endpoint({"*": lambda request: opened.wait(60) and number_in(request)})

    def open_when_grown():
        try:
            eventually(lambda: endpoint.in_flight == 2 * 64)
        finally:
            opened.set()

    threading.Thread(target=open_when_grown).start()
    rows = run(endpoint, cluster=None, drivers=None, repeats=40)
    assert [row["score"] for row in rows] == [1] * 960 == [1] * len(endpoint.log)
    assert endpoint.max_in_flight == 2 * 64
    assert len(set(stored(tmp_path, "SELECT driver FROM runs"))) == 3


class Halfway:
    """A command with two driving processes, and four samples that wait for their last call."""

    def __init__(self, start, scripted_endpoint, tmp_path, *flags):
        self.released = threading.Event()
        self.endpoint = scripted_endpoint({"moa.propose": "Hm.", "moa.aggregate": self._aggregate})
        (tmp_path / "tasks.json").write_text(json.dumps(TASKS))
        self.words = ["eval", "tasks.json", "--method", "moa", "--scorer", "number", "--json"]
        self.words += ["--out", "out", "--model", "m", "--base-url", self.endpoint.url]
        self.words += ["--drivers", 2, *flags]
        self.command = start(*self.words)
        eventually(lambda: len(self.endpoint.log) == 96 and len(rows_in(tmp_path / "out")) == 20)
        entries = lambda: map(Entry.decode, stored(tmp_path, "SELECT entry FROM entries"))  # noqa: E731
        eventually(lambda: sum(entry.kind == "call" for entry in entries()) == 92)
        self.family = self.command.descendants()

    def _aggregate(self, request):
        if int(number_in(request)) >= 20:
            self.released.wait(60)
        return number_in(request)

    def check(self, command):
        assert command.code == 0, command.stderr
        one = command.json["methods"]["moa"]
        assert (one["n"], one["score"], one["usage"]["calls"]) == (24, 1, 96)
        assert len(self.endpoint.requests_for("moa.propose")) == 72
        assert len(self.endpoint.requests_for("moa.aggregate")) <= 24 + 4
        assert "holds this run" not in command.stderr


@pytest.mark.parametrize(
    ("number", "shared"), [(signal.SIGINT, False), (signal.SIGKILL, False), (signal.SIGKILL, True)]
)
def test_the_children_end_with_the_command_and_no_finished_call_is_paid_again(
    start, qitos, scripted_endpoint, staffed_url, tmp_path, number, shared
):
    halfway = Halfway(start, scripted_endpoint, tmp_path, *["--redis", staffed_url] * shared)
    first = halfway.command.send(number).wait()
    eventually(lambda: not any(map(is_alive, halfway.family)))
    if number == signal.SIGINT:
        assert (first.code, "Traceback" in first.stderr) == (130, False)
        assert stored(tmp_path, "SELECT count(*) FROM runs WHERE status = 'queued'") == [4]
    halfway.released.set()
    halfway.check(qitos(*halfway.words))


def test_others_go_on_with_the_samples_of_a_killed_child(
    start, scripted_endpoint, staffed_url, tmp_path
):
    halfway = Halfway(start, scripted_endpoint, tmp_path, "--redis", staffed_url)
    driver = stored(tmp_path, "SELECT driver FROM runs WHERE status = 'running'")[0]
    children = sorted(halfway.family, key=lambda one: (one.create_time(), one.pid))
    children[int(driver[-1]) - 1].kill()
    eventually(lambda: len(halfway.endpoint.log) > 96)
    halfway.released.set()
    halfway.check(halfway.command.wait())
    assert "a driving process died" in halfway.command.stderr


def test_children_that_die_together_count_as_one_death(
    start, scripted_endpoint, staffed_url, tmp_path
):
    halfway = Halfway(start, scripted_endpoint, tmp_path, "--redis", staffed_url, "--drivers", 4)
    children = sorted(halfway.family, key=lambda one: (one.create_time(), one.pid))
    for child in children:
        child.suspend()
    for child in children:  # The command hears of one after another.
        child.kill()
        time.sleep(0.03)
    halfway.released.set()
    halfway.check(halfway.command.wait())


def test_a_childs_warnings_reach_the_terminal(qitos, scripted_endpoint, staffed_url, tmp_path):
    endpoint = scripted_endpoint({"*": [Raw(503, "Busy now."), "0"]})
    (tmp_path / "tasks.json").write_text(json.dumps(TASKS[:1]))
    words = ["eval", "tasks.json", "--method", "direct", "--scorer", "number", "--out", "out"]
    words += ["--model", "m", "--base-url", endpoint.url, "--redis", staffed_url, "--drivers", 2]
    done = qitos(*words)
    assert (done.code, "waiting: " in done.stderr) == (0, True)
