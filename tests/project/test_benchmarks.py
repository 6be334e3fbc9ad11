"""The benchmark refuses work that was not done, and its inputs are what it says they are."""

import json
import sys
import time
import zlib

import pytest
from redis import Redis

from benchmarks import script
from benchmarks.__main__ import ROWS
from benchmarks.cluster import Link, proxied
from benchmarks.contestants import MOA, PEER_PYTHON, Work, evaluate
from benchmarks.endpoint import scripted_endpoint
from benchmarks.peers.library import read_book
from benchmarks.processes import ROOT, BenchmarkError, Watch, run
from benchmarks.repository import write_repository
from benchmarks.rows.journal import distinct_text
from benchmarks.rows.roles import ceilings
from support.processes import Command


def reply_to(request):
    return script.reply(b"", json.dumps(request).encode())


def conversation(turns):
    """An honest agent's last request."""
    messages = [{"role": "user", "content": script.reading(7, turns)}]
    request = {"messages": messages, "tools": [{"function": {"name": "read_book"}}]}
    for _ in range(turns):
        kind, message = reply_to(request)
        assert kind == "read"
        (call,) = message["tool_calls"]
        result = read_book(**json.loads(call["function"]["arguments"]))
        messages.append({"role": "assistant", **message})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return request


@pytest.mark.parametrize("turns", [30, 100])
def test_a_whole_conversation_gets_the_answer_and_is_100_kb_of_real_text(turns):
    request = conversation(turns)
    assert reply_to(request) == ("answer", {"content": "7"})
    assert 100_000 < distinct_text(request) < 110_000
    assert len(zlib.compress(json.dumps(request).encode())) > 20_000


@pytest.mark.parametrize(
    "shorten",
    [
        lambda request: request.pop("tools"),
        lambda request: request["messages"].pop(1),
        lambda request: request["messages"].pop(2),
        lambda request: request["messages"].__delitem__(slice(1, 3)),
        lambda request: request["messages"][1].update(content=None),
        lambda request: request["messages"][2].update(content=read_book(7, 0, 100)),
    ],
    ids=["tools", "call", "result", "turn", "thought", "result's end"],
)
def test_a_conversation_with_a_part_left_out_gets_no_answer(shorten):
    request = conversation(30)
    shorten(request)
    assert reply_to(request)[0] == "incomplete"


@pytest.mark.parametrize(
    ("printed", "kind"), [("3\n50", "answer"), ("3\n49", "incomplete"), ("2\n3\n50", "incomplete")]
)
def test_a_sample_must_see_every_file_and_only_its_own_mark(printed, kind):
    task, result = script.marking(3, 50), {"role": "tool", "content": printed}
    assert reply_to({"messages": [{"role": "user", "content": task}, result]})[0] == kind


def test_a_contestant_that_makes_other_calls_fails():
    fewer = Work("", "moa", MOA.task, {"propose": 2, "aggregate": 1})
    with scripted_endpoint() as endpoint, pytest.raises(BenchmarkError, match="made the calls"):
        evaluate("qitos", endpoint, tasks=1, in_flight=4, work=fewer)


def test_the_repository_has_its_size_and_compresses_like_source(tmp_path):
    write_repository(tmp_path, 500)
    paths = list(tmp_path.rglob("*.py"))
    contents = {path.read_bytes() for path in paths}
    size = sum(map(len, contents))
    assert (len(contents), size) == (500, pytest.approx(2e6, rel=0.01))
    assert len({path.parent for path in paths}) > 80
    assert 2 < size / sum(len(zlib.compress(one)) for one in contents) < 5


@pytest.mark.parametrize("link", [Link(round_trip=0.1), Link(bits_a_second=8e6)])
def test_a_link_carries_all_and_is_no_faster_than_it_says(link, redis_server):
    sent = bytes(range(250)) * 400
    with proxied(redis_server.port, link) as port, Redis("127.0.0.1", port) as far:
        far.ping()
        started = time.monotonic()
        assert far.execute_command("ECHO", sent) == sent
        assert time.monotonic() - started >= 0.1


def test_a_watch_tells_a_command_from_its_children(tmp_path):
    child = "import time\nheld = b'x' * 10**8\nwhile time.process_time() < 0.6: pass"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    watch = Watch()
    run([sys.executable, "-c", parent], tmp_path, watch=watch)
    assert watch.own_cpu_seconds < 0.4 < watch.children_cpu_seconds
    assert 1e8 < watch.largest < watch.together


def test_only_drivers_and_workers_spread_over_the_cores():
    seconds = {"The command": 1e-4, "Driving processes": 2e-3, "Workers": 1e-3, "Redis": 1e-4}
    rates = {"the command": 10_000, "Redis": 10_000, "64 cores": 20_000}
    assert ceilings(seconds) == pytest.approx(rates)


@pytest.mark.slow
@pytest.mark.parametrize("row", ROWS)
def test_each_row_runs_at_a_small_scale(row):
    if row == "magentic" and not PEER_PYTHON.exists():
        pytest.skip("`make bench` installs AutoGen")
    options = ("--rows", row, "--peers", "", "--scale", 0.01)
    with Command(*options, cwd=ROOT, program=(sys.executable, "-m", "benchmarks")) as command:
        assert command.wait().code == 0, command.stderr
        assert "| Work | Measured |" in command.stdout
