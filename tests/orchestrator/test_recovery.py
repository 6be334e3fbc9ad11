"""Real processes are killed, paused and cut off. The endpoint's log shows what was paid for."""

import signal
import time
from contextlib import suppress

import psutil
import pytest

from qitos import Client
from qitos_orchestrator.history import HistoryStore
from support.cli import invoke
from support.fanning import APP, Hold, echo, fan, times_asked
from support.processes import RedisServer, eventually, is_alive, living

pytestmark = pytest.mark.slow

ANSWER = "<<a 0> <a 1> <a 2>>"
THREE_CALLS = ("--set", "calls=3")


def serving_process(pool):
    return eventually(
        lambda: living(pool.descendants(), lambda one: "qitos.hosting.process" in one.cmdline())
    )[0]


def pause(process):
    """Its threads run on until one of them has taken the signal."""
    process.suspend()
    eventually(lambda: process.status() == psutil.STATUS_STOPPED)
    return process


def kill_host(pool):
    """As when the machine dies: no supervisor is left to report it."""
    process = serving_process(pool)
    pool.send(signal.SIGKILL)
    with suppress(psutil.NoSuchProcess):  # It also ends by itself once its supervisor has gone.
        process.kill()


def in_history(folder, run_id="r"):
    """HistoryStore is written in batches, so it may learn of a run after the endpoint has."""
    with HistoryStore(folder / ".qitos") as history:
        return history.find(run_id)


def calls_in_history(folder):
    stored = in_history(folder)
    return stored and stored.record.usage.calls


def assert_only_the_open_call_was_repeated(endpoint):
    asked = times_asked(endpoint)
    assert (asked["a 0"], asked["a 1"], asked["a 2"]) == (1, 2, 1)
    assert (
        len({one.request_id for one in endpoint.log if one.messages[-1]["content"] == "a 1"}) == 1
    )


def test_a_dead_workers_job_goes_on_elsewhere(redis_url, start, scripted_endpoint):
    hold = Hold("a 1")
    endpoint = scripted_endpoint({"*": hold})
    doomed = start("worker", "--redis", redis_url, *APP)
    run = start(*fan(endpoint, "a", "--redis", redis_url, *THREE_CALLS))
    hold.reached()
    kill_host(doomed)
    start("worker", "--redis", redis_url, *APP)
    assert run.wait().json["answer"] == ANSWER
    assert "lost its worker" in run.stderr
    assert_only_the_open_call_was_repeated(endpoint)


def test_a_paused_worker_that_wakes_changes_and_sends_nothing(redis_url, start, scripted_endpoint):
    late, summing = Hold("a 1"), Hold("<a 0> <a 1> <a 2>")

    def reply(request):
        first_try = request.text == "a 1" and times_asked(endpoint)["a 1"] == 1
        return late(request) and "stale" if first_try else summing(request)

    endpoint = scripted_endpoint({"*": reply})
    sleeper = start("worker", "--redis", redis_url, *APP)
    run = start(*fan(endpoint, "a", "--redis", redis_url, "--run-id", "r", *THREE_CALLS))
    late.reached()
    paused = pause(serving_process(sleeper))
    late.release()
    start("worker", "--redis", redis_url, *APP)
    summing.reached()
    paused.resume()
    assert sleeper.send(signal.SIGTERM).wait().code == 0
    summing.release()
    assert run.wait().json["answer"] == ANSWER
    assert_only_the_open_call_was_repeated(endpoint)
    assert "stale" not in invoke("export", "r").stdout


def test_a_job_that_kills_its_worker_fails_alone(qitos, scripted_endpoint, tmp_path):
    deaths = tmp_path / "deaths"

    def slower_than_the_deaths(request):
        eventually(lambda: deaths.exists() and len(deaths.read_text().split()) > 2, 90)
        return echo(request)

    run = qitos(*fan(scripted_endpoint({"*": slower_than_the_deaths}), f"a,die:{deaths}"))
    neighbour, killer = run.json["state"]["results"]
    assert neighbour == "<a 0>"
    assert "keeps killing the process" in killer
    assert len(deaths.read_text().split()) == 4


def test_a_child_that_cannot_start_counts_as_no_death_of_its_job(
    redis_url, start, scripted_endpoint, tmp_path
):
    (tmp_path / "fussy.py").write_text(
        "import pathlib\n"
        "if pathlib.Path('broken').exists():\n"
        "    print('refused', flush=True)\n"
        "    raise OSError\n"
    )
    holds = [Hold("a 0")]
    endpoint = scripted_endpoint({"*": lambda request: holds[-1](request)})
    given = ("worker", "--redis", redis_url, *APP, "--app", "fussy")
    pool = start(*given)
    run = start(*fan(endpoint, "a", "--redis", redis_url))
    for last in (False, True):
        holds[-1].reached()
        holds.append(Hold() if last else Hold("a 0"))
        doomed, pool = pool, start(*given)
        serving_process(pool)
        eventually(lambda: len(pools(redis_url)[0]["versions"][0]["processes"]) == 2)
        if last:
            (tmp_path / "broken").touch()
        serving_process(doomed).kill()
        doomed.send(signal.SIGTERM).wait()
    eventually(lambda: pool.stderr.count("refused") > 2)
    (tmp_path / "broken").unlink()
    assert run.wait().json["answer"] == "<<a 0>>"


def pools(url):
    with Client(url) as client:
        return client.status()["pools"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_an_embedded_run_resumes(tmp_path, start, qitos, scripted_endpoint, number):
    hold = Hold("a 1")
    endpoint = scripted_endpoint({"*": hold})
    run = start(*fan(endpoint, "a", "--run-id", "r", *THREE_CALLS))
    hold.reached()
    eventually(lambda: calls_in_history(tmp_path) == 1)
    started = run.descendants()
    run.send(number).wait()
    eventually(lambda: not any(map(is_alive, started)))
    if number == signal.SIGINT:
        assert run.code == 130
        assert "qitos resume r" in run.stderr
    resumed = qitos("resume", "r", "--json")
    assert (resumed.code, resumed.json["answer"]) == (0, ANSWER)
    assert resumed.json["usage"]["calls"] == 4
    assert_only_the_open_call_was_repeated(endpoint)


def test_resume_collects_what_workers_finished_meanwhile(
    staffed_url, start, qitos, scripted_endpoint, tmp_path
):
    hold = Hold("a 1")
    endpoint = scripted_endpoint({"*": hold})
    run = start(*fan(endpoint, "a", "--redis", staffed_url, "--run-id", "meanwhile", *THREE_CALLS))
    hold.reached()
    eventually(lambda: in_history(tmp_path, "meanwhile"))
    assert "Another command is driving" in invoke("resume", "meanwhile").stderr
    run.send(signal.SIGKILL).wait()
    hold.release()
    eventually(lambda: times_asked(endpoint)["a 2"])
    assert qitos("resume", "meanwhile", "--json").json["answer"] == ANSWER
    assert set(times_asked(endpoint).values()) == {1}


def test_orchestrators_take_over_and_never_drive_together(
    redis_url, start, qitos, scripted_endpoint
):
    hold = Hold("a 1")
    endpoint = scripted_endpoint({"*": hold})
    start("worker", "--redis", redis_url, *APP)
    first = start("orchestrator", "--redis", redis_url, *APP, env={"QITOS_HOME": "first"})
    detached = qitos(*fan(endpoint, "a", "--redis", redis_url, "--detach", *THREE_CALLS))
    assert detached.code == 0
    hold.reached()
    paused = pause(serving_process(first))
    hold.release()
    start("orchestrator", "--redis", redis_url, *APP, env={"QITOS_HOME": "second"})
    with Client(redis_url) as client:
        handle = client.get(detached.json["run_id"])
        assert handle.result(60).answer == ANSWER
        paused.resume()
        assert first.send(signal.SIGTERM).wait().code == 0
        assert [event.kind for event in handle.events()].count("ended") == 1
    assert set(times_asked(endpoint).values()) == {1}


@pytest.mark.parametrize("appendonly", ["yes", "no"])
def test_a_run_outlives_a_redis_restart(tmp_path, start, scripted_endpoint, appendonly):
    hold = Hold("a 1")
    endpoint = scripted_endpoint({"*": hold})
    (tmp_path / "notes.txt").write_text("kept")
    with RedisServer(tmp_path, "--appendonly", appendonly, "--appendfsync", "always") as server:
        start("worker", "--redis", server.url, *APP)
        given = ("--run-id", "r", "--file", "notes.txt", "--out", "out", *THREE_CALLS)
        run = start(*fan(endpoint, "a", "--redis", server.url, *given))
        hold.reached()
        eventually(lambda: calls_in_history(tmp_path) == 1)
        server.kill()
        eventually(lambda: "Lost the connection" in run.stderr)
        hold.release()
        if appendonly == "yes":
            server.start()
        else:
            # If the run were restored first, the lost job could make its next call beside the
            # new one, until its worker's next renewal.
            driver = pause(psutil.Process(run.process.pid))
            client = server.start().client
            (worker,) = eventually(lambda: client.smembers("rq:workers"))
            eventually(lambda: client.hget(worker, "state") == b"idle")
            driver.resume()
        assert run.wait().json["answer"] == ANSWER
    asked = times_asked(endpoint)
    assert (asked["a 0"], asked["a 2"]) == (1, 1)
    assert asked["a 1"] == 1 or appendonly == "no"
    assert (tmp_path / "out" / "notes.txt").read_text() == "kept"


def test_a_job_that_redis_takes_for_new_finds_the_calls_restored_meanwhile(
    tmp_path, start, scripted_endpoint
):
    holds = [Hold("a 2")]
    endpoint = scripted_endpoint({"*": lambda request: holds[-1](request)})
    with RedisServer(tmp_path) as server:
        cluster = ("--redis", server.url)
        server.client.set("rq:suspended", 1)
        doomed = start("worker", *cluster, *APP)
        run = start(*fan(endpoint, "a", *cluster, "--run-id", "r", *THREE_CALLS))
        eventually(lambda: server.client.llen("rq:queue:qitos.model"))
        server.client.save()  # All that Redis will remember: the job, still queued.
        server.client.delete("rq:suspended")
        holds[0].reached()
        eventually(lambda: calls_in_history(tmp_path) == 2)
        run.send().wait()
        kill_host(doomed)
        server.kill()

        holds.append(Hold("a 0"))
        server.start().client.delete("rq:suspended")
        start("worker", *cluster, *APP)
        holds[1].reached()
        resumed = start("resume", "r", "--json")
        eventually(lambda: server.client.hget("qitos:run:r", "calls") == b"2")
        holds[1].release()
        assert resumed.wait().json["answer"] == ANSWER
    assert times_asked(endpoint)["a 1"] == 1


def test_an_outage_longer_than_the_lease_moves_no_job(tmp_path, start, scripted_endpoint):
    hold = Hold("a 1")
    endpoint = scripted_endpoint({"*": hold})
    with RedisServer(tmp_path) as server:
        start("worker", "--redis", server.url, *APP)
        run = start(*fan(endpoint, "a", "--redis", server.url, *THREE_CALLS))
        hold.reached()
        server.process.send_signal(signal.SIGSTOP)
        time.sleep(30)
        server.process.send_signal(signal.SIGCONT)
        eventually(lambda: "is back" in run.stderr)
        time.sleep(1)  # Two sweeps.
        hold.release()
        assert run.wait().json["answer"] == ANSWER
    assert set(times_asked(endpoint).values()) == {1}


def test_sigterm_drains_a_worker(redis_url, start, scripted_endpoint):
    hold = Hold("a 0")
    endpoint = scripted_endpoint({"*": hold})
    worker = start("worker", "--redis", redis_url, "--concurrency", 1, *APP)
    start(*fan(endpoint, "a,b", "--redis", redis_url, *THREE_CALLS))
    hold.reached()
    worker.send(signal.SIGTERM)
    eventually(lambda: "takes no more work" in worker.stderr)
    hold.release()
    assert worker.wait().code == 0
    assert times_asked(endpoint) == {"a 0": 1, "a 1": 1, "a 2": 1}


def sleeping(command):
    return living(command.descendants(), lambda one: one.name() == "sleep")


@pytest.mark.parametrize("embedded", [False, True])
def test_cancel_stops_open_requests_and_code(
    redis_url, start, scripted_endpoint, tmp_path, embedded
):
    hold = Hold("a 0")
    endpoint = scripted_endpoint({"*": hold})
    place = () if embedded else ("--redis", redis_url)
    run = start(*fan(endpoint, "sh:sleep 987,a", "--run-id", "r", *place))
    host = run if embedded else start("worker", *place, *APP)
    hold.reached()
    (program,) = eventually(lambda: sleeping(host))
    eventually(lambda: in_history(tmp_path))
    assert invoke("cancel", "r").exit_code == 0
    assert (run.wait().code, run.json["status"]) == (1, "cancelled")
    eventually(lambda: endpoint.log[0].hung_up and not is_alive(program))
    assert len(endpoint.log) == 1


def test_cancel_drops_the_queued_jobs_of_both_kinds(redis_url, start, scripted_endpoint, tmp_path):
    hold = Hold("a 0")
    endpoint = scripted_endpoint({"*": hold})
    cluster = ("--redis", redis_url)
    # Jobs keep their order only within a kind, so each kind gets one slot of its own.
    _, code = (
        start("worker", *cluster, "--kinds", kind, "--concurrency", 1, *APP)
        for kind in ("model", "code")
    )
    run = start(*fan(endpoint, "sh:sleep 987,a,sh:sleep 988,b", "--run-id", "r", *cluster))
    hold.reached()
    (program,) = eventually(lambda: sleeping(code))
    eventually(lambda: in_history(tmp_path))
    assert invoke("cancel", "r").exit_code == 0
    assert (run.wait().code, run.json["status"]) == (1, "cancelled")
    eventually(lambda: endpoint.log[0].hung_up and not is_alive(program))
    # A later run goes through the same two slots, behind anything that was left in the queues.
    assert start(*fan(endpoint, "sh:true,c", *cluster)).wait().code == 0
    assert "b 0" not in times_asked(endpoint)
