"""Every run ends, whatever its code is doing, and its pool gets the slot back."""

import json
import signal
import sqlite3
import time

import psutil
import pytest

from apps.hanging import Hanger
from qitos import Action, Client, RunOptions, RuntimeBudget, ToolRegistry, job, runtime, tool
from qitos.core.errors import UsageError
from qitos.engine.inline import inline_runtime
from qitos.models import OpenAICompatibleModel
from qitos.testing import FakeCluster, ScriptedModel
from qitos.testing.scripted import Delayed
from support.cli import invoke
from support.fanning import Hold, echo, times_asked
from support.processes import eventually, free_port, get, is_alive

APP = ("--app", "apps.hanging")
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def hung(tmp_path, monkeypatch):
    """The ids of the processes in which code has begun to hang."""
    log = tmp_path / "hangs"
    log.touch()
    monkeypatch.setenv("HANG_LOG", str(log))
    return lambda: [int(line.split()[0]) for line in log.read_text().splitlines()]


def hanger(task, *more):
    return ("orchestrate", "--agent", "apps.hanging:Hanger", "--task", task, "--json", *more)


def health(port):
    status, said = get(port, "/healthz")
    return status and json.loads(said)["state"]


@pytest.mark.parametrize(
    "task", ["here/limited/spin", "here/limited/retry", "here/limited_async/-", "job/limited/sleep"]
)
def test_a_tool_fails_at_its_time_limit_and_the_run_goes_on(task):
    model = ScriptedModel({"*": echo})
    assert "was stopped at its time limit of 0.5 s" in Hanger(llm=model).run(task)
    assert len(model.requests) == 2


def test_the_runs_limits_serve_where_code_has_none():
    agent = Hanger(llm=ScriptedModel({"*": echo}))
    answer = agent.run("job/unlimited/retry", options=RunOptions(tool_timeout=0.2))
    assert "unlimited was stopped at its time limit of 0.2 s" in answer
    answer = agent.run("job/unlimited/retry", options=RunOptions(job_timeout=0.2))
    assert "in_job was stopped at its time limit of 0.2 s" in answer


@pytest.mark.parametrize("decorator", [tool, job])
@pytest.mark.parametrize("timeout", [0, -1, "5", float("nan")])
def test_a_limit_must_be_a_positive_number(decorator, timeout):
    with pytest.raises(UsageError, match="timeout must be"):
        decorator(timeout=timeout)(print)


def test_waiting_for_a_model_counts_against_no_limit_of_the_run(scripted_endpoint):
    def ask():
        return runtime().ask("any", "Well?")

    endpoint = scripted_endpoint({"*": Delayed(1.5, "At last.")})
    model = OpenAICompatibleModel(model="m", base_url=endpoint.url)
    with inline_runtime(model, options=RunOptions(tool_timeout=0.5)) as root:
        assert root.call_tool(ToolRegistry([ask]), Action("ask")) == "At last."


def test_a_tools_own_limit_ends_a_loop_of_model_calls(scripted_endpoint):
    @tool(timeout=0.5)
    def poll():
        while True:
            runtime().ask("any", "Yet?")

    endpoint = scripted_endpoint({"*": Delayed(0.3, "No.")})
    with inline_runtime(OpenAICompatibleModel(model="m", base_url=endpoint.url)) as root:
        assert "time limit" in str(root.call_tool(ToolRegistry([poll]), Action("poll")))
    assert len(endpoint.log) < 10


@slow
def test_a_tool_that_returns_after_its_run_has_ended_is_not_repeated(hung):
    cluster = FakeCluster(ScriptedModel({"*": echo}), "apps.hanging")
    with cluster, Client(cluster) as client:
        run = client.submit("job/unlimited/slow", agent="hanger")
        eventually(hung)
        run.cancel()
        eventually(lambda: "tool" in [event.kind for event in run.events()])
        assert "returned on" in run.resume().result(60).answer
    assert len(hung()) == 1


def test_a_tool_stays_on_the_thread_that_made_its_connection():
    database = sqlite3.connect(":memory:")

    @tool(timeout=60)
    def query():
        return database.execute("SELECT 7").fetchone()[0]

    with inline_runtime() as root:
        assert root.call_tool(ToolRegistry([query]), Action("query")) == 7
    database.close()


def test_the_time_budget_ends_a_hang_in_a_plain_run():
    agent = Hanger(llm=ScriptedModel({"*": echo}))
    result = agent.run(
        "here/decide/retry", budget=RuntimeBudget(max_seconds=0.3), return_state=True
    )
    assert (result.stop_reason, result.answer) == ("time_budget", "the best so far")


@pytest.mark.parametrize("where", ["here", "job"])
def test_a_thread_that_cannot_be_ended_is_left_and_no_call_is_repeated(where, hung):
    model = ScriptedModel({"*": echo})
    cluster = FakeCluster(model, "apps.hanging", workers=1, concurrency=1)
    with cluster, Client(cluster) as client:
        result = client.submit(f"{where}/limited/in C", agent="hanger").result(60)
    assert "time limit" in result.answer
    assert (len(model.requests), len(hung())) == (2, 1)


@slow
@pytest.mark.parametrize("how", ["sleep", "regex", "in C"])
def test_the_time_budget_ends_a_command(serve, qitos, how):
    serve({"*": echo})
    run = qitos(*hanger(f"here/decide/{how}", "--time-budget", 3))
    assert (run.json["status"], run.json["answer"]) == ("incomplete", "the best so far")
    assert invoke("show", run.json["run_id"], "--json").exit_code == 0
    assert "Traceback" not in run.stderr


@slow
def test_a_command_gets_past_a_tool_that_holds_its_main_thread(serve, qitos):
    endpoint = serve({"*": echo})
    run = qitos(*hanger("here/limited/in C"))
    assert (run.code, "time limit" in run.json["answer"], len(endpoint.log)) == (0, True, 2)


@slow
def test_cancel_frees_the_slot_and_the_process_is_replaced_after_its_neighbour(
    redis_url, serve, start, qitos, hung
):
    neighbour = Hold("after: returned on qitos-job")
    endpoint = serve({"*": neighbour})
    cluster = ("--redis", redis_url)
    pool = start("worker", *cluster, "--concurrency", 2, *APP)
    beside = start(*hanger("job/job/no", *cluster))
    neighbour.reached()
    run = start(*hanger("job/unlimited/sleep", *cluster, "--run-id", "r"))
    eventually(lambda: len(hung()) == 2)
    assert invoke("cancel", "r", *cluster).exit_code == 0
    assert run.wait().json["status"] == "cancelled"
    assert "time limit of 0.5 s" in qitos(*hanger("job/limited_job/sleep", *cluster)).json["answer"]

    eventually(lambda: "holds code that will not stop" in pool.stderr)
    old = psutil.Process(hung()[0])
    neighbour.release()
    assert beside.wait().json["status"] == "completed"
    assert times_asked(endpoint)["after: returned on qitos-job"] == 1
    eventually(lambda: not is_alive(old))
    assert qitos(*hanger("job/job/no", *cluster)).code == 0


@slow
def test_detached_runs_end_whatever_their_driver_does(redis_url, serve, start, qitos, hung):
    serve({"*": echo})
    start("worker", "--redis", redis_url, *APP)
    start("orchestrator", "--redis", redis_url, "--concurrency", 1, *APP)
    with Client(redis_url) as client:

        def submit(how, **options):
            return client.submit(f"here/decide/{how}", agent="hanger", **options)

        cancelled = submit("sleep")
        eventually(hung)
        cancelled.cancel()
        late, exited, crashed = submit("sleep", time_budget=1), submit("exit"), submit("segfault")
        assert (late.result(60).status, late.result().answer) == ("incomplete", "the best so far")
        assert (exited.result(60).status, exited.result().error) == ("failed", "SystemExit: 3")
        assert crashed.result(90).status == "failed"
        assert f"(signal {signal.SIGSEGV:d})" in crashed.result().error
        assert submit("no").result(60).status == "completed"
    kept = qitos("show", crashed.run_id, "--json", "--redis", f"{redis_url}-none").json
    assert (kept["status"], kept["usage"]["calls"]) == ("failed", 1)


@slow
def test_a_frozen_process_fails_the_health_check_and_is_replaced(redis_url, serve, start, hung):
    serve({"*": echo})
    port = free_port()
    pool = start("worker", "--redis", redis_url, "--metrics-port", port, *APP)
    run = start(*hanger("job/limited/regex", "--redis", redis_url))
    eventually(hung)
    eventually(lambda: health(port) == "no process is serving")
    eventually(lambda: "does not respond" in pool.stderr)
    assert "time limit" in run.wait().json["answer"]  # Alone in a process, it can be interrupted.
    assert health(port) == "ok"


@slow
def test_a_pool_whose_processes_keep_dying_fails_the_health_check(redis_url, start, tmp_path):
    (tmp_path / "dying.py").write_text(
        "import os, sys, threading\n"
        "if sys.argv[0].endswith('process.py'):\n"
        "    threading.Timer(1.5, os._exit, [1]).start()\n"
    )
    port = free_port()
    start("worker", "--redis", redis_url, "--metrics-port", port, "--app", "dying")
    eventually(lambda: health(port) == "its processes keep dying")


@slow
def test_a_busy_process_keeps_its_job_and_a_lost_host_does_not(redis_url, serve, start):
    hold = Hold("before")
    endpoint = serve({"*": hold})
    first = start("worker", "--redis", redis_url, *APP)
    run = start(*hanger("job/job/no", "--redis", redis_url))
    hold.reached()
    second = start("worker", "--redis", redis_url, *APP)
    eventually(lambda: "slots on" in second.stderr)
    host = [psutil.Process(first.process.pid), *psutil.Process(first.process.pid).children()]
    for process in host[1:]:
        process.suspend()
    time.sleep(6.5)  # Past the lease, but its supervisor vouches for it.
    assert times_asked(endpoint)["before"] == 1
    for process in host:
        process.kill()
    assert run.wait().json["status"] == "completed"
    assert "lost its worker" in run.stderr
