"""Today's pools take over a Redis that qitos 0.1 left."""

import json

import pytest

from qitos import Client
from support.processes import RedisServer


@pytest.fixture
def url(recorded, tmp_path):
    with RedisServer(tmp_path) as server:
        for command in json.loads(recorded("redis.json")):
            server.client.execute_command(*command)
        yield server.url


def test_its_runs_open_and_go_on_without_paying_again(url, endpoint, start, qitos):
    with Client(url) as client:
        runs = {name: client.get(name) for name in ("waiting", "interrupted", "queued")}
        assert [run.status() for run in runs.values()] == ["waiting", "queued", "queued"]
        finished = client.get("finished")
        assert (finished.result().answer, finished.files()) == ("3", {"n.txt": b"3\n"})
        paid = [qitos("show", name, "--redis", url, "--json").json["usage"] for name in runs]
        assert [usage["calls"] > 0 for usage in paid] == [True, True, False]

        for pool in ("worker", "orchestrator"):
            start(pool, "--redis", url)
        assert qitos("review", "waiting", "--approve", "--redis", url).code == 0
        whole = finished.result().usage.calls
        for run in runs.values():
            result = run.result(60)
            assert (result.status, result.answer, result.usage.calls) == ("completed", "3", whole)
            assert run.files() == {"n.txt": b"3\n"}
    assert len(endpoint.log) == sum(whole - usage["calls"] for usage in paid)


def test_a_fork_pays_only_for_its_own_steps(url, endpoint, start, qitos):
    with Client(url) as client:
        for name in ("waiting", "interrupted", "queued"):
            client.get(name).cancel()
        events = list(client.get("finished").events())
    last = [one.id for one in events if one.kind == "ledger"][2] - 2  # Before its own call.
    start("worker", "--redis", url)
    fork = qitos("fork", "finished", "--at", 3, "--redis", url, "--json").json
    assert (fork["status"], fork["answer"]) == ("completed", "3")
    assert len(endpoint.log) == sum(one.kind == "call" for one in events[last:]) > 0
