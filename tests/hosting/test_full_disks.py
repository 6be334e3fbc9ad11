"""A disk fills in the middle of a run. The endpoint's log shows what was paid for."""

import json
import os
import re
import secrets
import signal
import threading
from urllib.request import urlopen

import pytest

from apps.fanning import Fan
from qitos import Client, QitosError
from support.fanning import APP, Hold, echo, fan
from support.hosts import SmallDisk
from support.processes import QITOS, eventually, free_port, get, is_alive

pytestmark = pytest.mark.slow

TWENTY_CALLS = ("--run-id", "r", "--set", "calls=20")
SHELL = "qitos.kit.tools.code:run_shell"
JOBS = "a,b,c"
ALL_CALLS = 3 * 20 + 1


@pytest.fixture
def disk(tmp_path):
    with SmallDisk(tmp_path / "disk") as small:
        yield small


@pytest.fixture
def home(disk):
    return {"QITOS_HOME": str(disk.path / "home")}


def filling(disk, at, reply=echo):
    """A script that fills the disk while its request number `at` is open."""
    asked, lock = [], threading.Lock()

    def script(request):
        with lock:
            asked.append(request)
            if len(asked) == at:
                disk.fill()
        return reply(request)

    return script


def test_an_embedded_run_stops_spending_and_keeps_its_last_replies(
    disk, home, qitos, scripted_endpoint
):
    endpoint = scripted_endpoint({"*": filling(disk, at=10)}, latency=0.1)
    run = qitos(*fan(endpoint, JOBS, *TWENTY_CALLS), env=home)
    assert (run.code, run.json["status"]) == (1, "failed"), run.stderr
    assert "history.db: its disk is full" in run.json["error"]
    assert "qitos resume r" in run.stderr
    assert run.json["usage"]["calls"] == len(endpoint.log) < 30

    stopped_at = len(endpoint.log)
    assert [one["run_id"] for one in qitos("runs", "--json", env=home).json] == ["r"]
    refused = qitos("resume", "r", env=home)
    assert (refused.code, len(endpoint.log)) == (1, stopped_at)
    assert "its disk is full" in refused.stderr

    disk.free()
    assert qitos("resume", "r", "--json", env=home).json["usage"]["calls"] == ALL_CALLS
    assert len(endpoint.log) == ALL_CALLS
    assert (disk.path / "home" / "reserve").stat().st_size == 0


def test_an_answer_that_history_cannot_take_is_printed(disk, home, qitos, scripted_endpoint):
    endpoint = scripted_endpoint({"*": filling(disk, at=2)})
    run = qitos(*fan(endpoint, "a", "--run-id", "r"), env=home)
    assert (run.code, run.json["answer"]) == (0, "<<a 0>>")
    assert run.stderr.count("its disk is full") == 1
    disk.free()
    assert qitos("resume", "r", "--json", env=home).json["answer"] == "<<a 0>>"
    assert len(endpoint.log) == 2


def test_a_client_gets_the_cause_and_then_the_answer(disk, home, scripted_endpoint, monkeypatch):
    monkeypatch.setenv("QITOS_HOME", home["QITOS_HOME"])
    script = {"fan": filling(disk, at=3), "sum": filling(disk, at=1)}
    endpoint = scripted_endpoint(script, latency=0.1)
    with Client(model="m", base_url=endpoint.url) as client:
        run = client.submit("a", agent="apps.fanning:Fan", settings={"calls": 10})
        with pytest.raises(QitosError, match="its disk is full"):
            run.result(60)
        disk.free()
        result = run.resume().result(60)
        assert (result.status, result.usage.calls, len(endpoint.log)) == ("completed", 11, 11)
        assert sum(event.kind == "call" for event in run.events()) == 11


def test_on_a_cluster_redis_keeps_what_was_paid(disk, home, staffed_url, qitos, scripted_endpoint):
    endpoint, name = (
        scripted_endpoint({"*": filling(disk, at=10)}, latency=0.05),
        secrets.token_hex(),
    )
    more = ("--set", "calls=20", "--run-id", name, "--redis", staffed_url)
    run = qitos(*fan(endpoint, JOBS, *more), env=home)
    assert "its disk is full" in run.json["error"]
    assert not endpoint.requests_for("sum")
    elsewhere = qitos("resume", name, "--json", "--redis", staffed_url, *APP)
    assert elsewhere.json["status"] == "completed"
    assert len(endpoint.log) == ALL_CALLS


def test_an_orchestrator_hands_its_run_on_and_catches_up_when_there_is_room(
    disk, home, redis_url, start, qitos, scripted_endpoint
):
    endpoint = scripted_endpoint({"*": filling(disk, at=10)}, latency=0.05)
    start("worker", "--redis", redis_url, *APP)
    port = free_port()
    full = start("orchestrator", "--redis", redis_url, *APP, "--metrics-port", port, env=home)
    assert qitos(*fan(endpoint, JOBS, *TWENTY_CALLS, "--redis", redis_url, "--detach")).code == 0
    eventually(lambda: "its disk is full" in full.stderr and len(endpoint.log) == ALL_CALLS - 1)
    with Client(redis_url) as client:
        eventually(lambda: client.get("r").status() == "queued")
        eventually(lambda: "its disk is full" in get(port, "/healthz")[1])
        disk.free()
        assert client.get("r").result(60).status == "completed"
    assert len(endpoint.log) == ALL_CALLS
    shown = lambda: qitos("show", "r", "--json", env=home).json  # noqa: E731
    assert eventually(lambda: (run := shown())["answer"] and run)["usage"]["calls"] == ALL_CALLS


@pytest.mark.parametrize(("count", "size"), [(1, 20_000_000), (40, 500_000)])
def test_files_that_do_not_fit_fail_their_own_run_only(
    count, size, disk, home, redis_url, start, scripted_endpoint, tmp_path
):
    files = [tmp_path / f"{number}.bin" for number in range(count)]
    for file in files:
        file.write_bytes(os.urandom(size))
    model = {"model": "m", "base_url": scripted_endpoint({"*": echo}).url}
    start("worker", "--redis", redis_url, *APP)
    small = start("orchestrator", "--redis", redis_url, *APP, env=home)
    with Client(redis_url, **model) as client:
        large = client.submit("a", agent=Fan, files=files)
        assert (result := large.result(60)).status == "failed"
        assert re.search(r"do not fit in .*history.db: they need 3\d MiB", str(result.error))
        assert sum(one.stat().st_size for one in disk.path.glob("home/history.db*")) < 1_000_000
        assert client.submit("b", agent=Fan).result(60).answer == "<<b 0>>"
        small.send(signal.SIGTERM).wait()
        start("orchestrator", "--redis", redis_url, *APP)
        assert large.resume().result(60).answer == "<<a 0>>"


@pytest.mark.parametrize("on_the_disk", ["home", "out"])
def test_an_evaluation_stops_and_goes_on(
    on_the_disk, disk, home, qitos, scripted_endpoint, tmp_path
):
    tasks = [{"input": f"Say {n}.", "target": n} for n in range(60)]
    (tmp_path / "tasks.json").write_text(json.dumps(tasks))
    script = filling(disk, 10, lambda request: re.search(r"Say (\d+)", request.text)[1])
    endpoint = scripted_endpoint({"*": script}, latency=0.1)
    out, env = (disk.path / "out", {}) if on_the_disk == "out" else ("out", home)
    command = ["eval", "tasks.json", "--method", "direct", "--scorer", "number", "--out", out]
    command += ["--json", "--model", "m", "--base-url", endpoint.url, "--max-in-flight", 4]
    first = qitos(*command, env=env)
    assert first.code == 1
    assert re.search(f"Error: Cannot write to {disk.path}.*: its disk is full", first.stderr)
    assert len(endpoint.log) < 40
    disk.free()
    scores = qitos(*command, env=env).json["methods"]["direct"]
    assert (scores["n"], scores["score"], len(endpoint.log)) == (60, 1, 60)


def test_a_full_output_folder_and_log_lose_no_answer(disk, qitos, scripted_endpoint):
    endpoint = scripted_endpoint({"*": filling(disk, at=1)})
    logged = ["sh", "-c", f'exec "$@" 2>>{disk.path}/log', "sh", *QITOS]
    (disk.path / "log").write_bytes(bytes(4090))
    run = qitos(*fan(endpoint, "a", "--run-id", "r", "--out", disk.path / "out"), program=logged)
    assert (run.code != 0, run.json["answer"]) == (True, "<<a 0>>")
    assert "its disk is full" in qitos("show", "r", "--out", disk.path / "more").stderr
    disk.free()
    assert qitos("show", "r", "--out", disk.path / "again").code == 0
    assert (disk.path / "again" / "answer.md").read_text() == "<<a 0>>\n"


def react(endpoint, *more):
    model = ("--model", "m", "--base-url", endpoint.url, "--set", "model.native_tools=false")
    return (
        "orchestrate",
        "--method",
        "react",
        "--task",
        "Go.",
        "--run-id",
        "r",
        "--json",
        *model,
        *more,
    )


@pytest.mark.parametrize(
    ("variable", "action", "tool"),
    [
        ("TMPDIR", "scribble()", "apps.tinkering:scribble"),
        ("TMPDIR", 'run_shell(command="echo written")', SHELL),
        ("XDG_CACHE_HOME", 'run_shell(command="echo written")', SHELL),
    ],
)
def test_a_full_folder_is_not_shown_to_the_model(
    variable, action, tool, disk, qitos, scripted_endpoint, tmp_path
):
    (tmp_path / "notes.txt").write_text("words " * 10_000)
    replies = iter([f"Action: {action}", f"Action: {action}", "Final Answer: done"])
    endpoint = scripted_endpoint({"*": filling(disk, 2, lambda request: next(replies))})
    env = {variable: str(disk.path)}
    run = qitos(*react(endpoint, "--tool", tool, "--file", "notes.txt"), env=env)
    assert (run.json["status"], len(endpoint.log)) == ("failed", 2), run.stderr
    assert str(disk.path) in run.json["error"]
    disk.free()
    assert qitos("resume", "r", "--json", env=env).json["answer"] == "done"
    *_, last = endpoint.log
    assert "written" in last.messages[-1]["content"]


def test_a_worker_whose_disk_fills_leaves_the_job_to_another(
    disk, redis_url, start, scripted_endpoint
):
    endpoint, app = scripted_endpoint({"*": filling(disk, at=1)}), ("--app", "apps.tinkering")
    start("worker", "--redis", redis_url, *app, env={"TMPDIR": str(disk.path)})
    run = start(*fan(endpoint, "a", "--agent", "apps.tinkering:Scribbler", "--redis", redis_url))
    eventually(lambda: f"no space left in {disk.path}" in run.stderr)
    start("worker", "--redis", redis_url, *app)
    assert (run.wait().json["answer"], len(endpoint.log)) == ("<<a>written>", 2)


def test_a_program_that_fills_the_disk_itself_is_the_models_business(
    disk, qitos, scripted_endpoint
):
    flood = "sh:head -c 99000000 /dev/zero >$TMPDIR/flood"
    run = qitos(*fan(scripted_endpoint({"*": echo}), flood), env={"TMPDIR": str(disk.path)})
    assert run.json["status"] == "completed"
    assert "No space left on device" in run.json["answer"]


def test_the_file_cache_gives_way_to_a_checkout(disk, qitos, scripted_endpoint, tmp_path):
    endpoint, env = scripted_endpoint({"*": echo}), {"XDG_CACHE_HOME": str(disk.path)}
    for name in "abc":  # Each leaves two checkouts of 5 MB on a disk of 16.
        (tmp_path / name).write_bytes(os.urandom(5_000_000))
        run = qitos(*fan(endpoint, f"sh:wc -c {name}", "--file", name), env=env)
        assert f"5000000 {name}" in run.json["answer"], run.stderr


@pytest.mark.parametrize("ending", ["in order", "killed"])
def test_a_read_only_home_is_read(ending, disk, home, start, qitos, scripted_endpoint):
    endpoint = scripted_endpoint({"*": (hold := Hold("b 0"))})
    assert qitos(*fan(endpoint, "a", "--run-id", "first"), env=home).code == 0
    if ending == "killed":  # Its last rows stay in SQLite's log.
        second = start(*fan(endpoint, "b", "--run-id", "second"), env=home)
        eventually(lambda: len(qitos("runs", "--json", env=home).json) == 2)
        started = second.descendants()
        second.send().wait()
        eventually(lambda: not any(map(is_alive, started)))
        (disk.path / "home" / "history.db-shm").unlink()
    hold.release()
    disk.make_read_only()
    assert len(qitos("runs", "--json", env=home).json) == 1 + (ending == "killed")
    assert qitos("show", "first", "--json", env=home).json["answer"] == "<<a 0>>"
    assert "<<a 0>>" in qitos("export", "first", env=home).stdout
    board = start("board", "--port", 0, env=home)
    url = eventually(lambda: re.search(r"http://[\d.]+:\d+", board.stdout + board.stderr))[0]
    with urlopen(f"{url}/api/runs") as listed:
        assert b'"first"' in listed.read()
    asked, refused = len(endpoint.log), qitos(*fan(endpoint, "c"), env=home)
    assert (refused.code, len(endpoint.log)) == (2, asked)
    assert refused.stderr.endswith("Read-only file system. Set QITOS_HOME.\n")
