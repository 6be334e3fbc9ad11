"""`Client`, `AsyncClient`, and the example service on top of them."""

import asyncio
import json
import runpy
import signal
from pathlib import Path

import pytest
from aiohttp.test_utils import TestClient, TestServer

from qitos import AsyncClient, Client, QitosError, RuntimeBudget
from qitos.testing import ScriptedModel
from qitos.testing.scripted import Delayed
from support.magentic import DONE, ledger, one_round
from support.processes import eventually

SERVICE = Path(__file__).parents[2] / "examples" / "service.py"


@pytest.fixture
def cluster(fake_cluster):
    coder = ["```sh\ntr a-z A-Z < in.txt > out.txt\n```", "done"]
    return fake_cluster(ScriptedModel(one_round(("coder", "shout"), coder=coder)))


def test_a_run_gives_its_result_files_and_events(cluster, capsys):
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    with Client(cluster) as client:
        run = client.submit("shout", files={"in.txt": "hi"})
        events = list(run.events())
        result = run.result()
        assert (run.status(), result.answer, result.usage.calls) == ("completed", "the answer", 7)
        assert run.files() == {"in.txt": b"hi", "out.txt": b"HI"}
        assert [event.id for event in events] == list(range(1, len(events) + 1))
        assert [event.kind for event in events].count("call") == 7
        assert list(client.get(run.run_id).events(after=5)) == events[5:]
        assert not run.cancel()
    assert tuple(capsys.readouterr()) == ("", "")
    assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]


def test_submitting_an_id_again_returns_that_run(cluster):
    with Client(cluster) as client:
        handles = [client.submit("shout", run_id="once") for _ in range(3)]
        handles[0].result()
        assert client.submit("shout", run_id="once").result() == handles[1].result()
    assert len(cluster.model.requests_for("magentic.plan")) == 1


def test_a_run_can_be_waited_for_and_cancelled(fake_cluster):
    model = ScriptedModel({"*": Delayed(100, "late")})
    with Client(fake_cluster(model)) as client:
        run = client.submit("wait")
        eventually(lambda: model.requests)
        with pytest.raises(TimeoutError, match="still running"):
            run.result(timeout=0)
        assert run.cancel()
        assert list(run.events())[-1].kind == "ended"
        assert run.result().status == "cancelled"


def test_a_budget_travels_with_the_run(cluster):
    with Client(cluster) as client:
        result = client.submit("shout", budget=RuntimeBudget(max_tokens=1)).result()
    assert (result.status, result.stop_reason) == ("incomplete", "token_budget")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"task": " "}, "task is empty"),
        ({"task": "x" * (2**20 + 1)}, "larger than the limit"),
        ({"task": "t", "method": "magic"}, "no method 'magic'"),
        ({"task": "t", "run_id": "a/b"}, "not a run id"),
        ({"task": "t", "settings": {"max_stals": 1}}, "max_stals"),
        ({"task": "t", "settings": {"max_stalls": 0}}, "max_stalls=0"),
        ({"task": "t", "settings": {"specialists": "coder"}}, "list of names"),
        ({"task": "t", "method": "moa", "settings": {"quorum": 4}}, "quorum of 4"),
    ],
)
def test_a_bad_submission_is_refused_at_once(shared_fake_cluster, arguments, message):
    with Client(shared_fake_cluster) as client, pytest.raises(QitosError, match=message):
        client.submit(**arguments)


def test_a_run_has_the_agents_and_tools_of_the_orchestrators_apps(fake_cluster):
    replies = one_round(("scribe", "note"), scribe="noted") | {"agent": "alone"}
    model = ScriptedModel(replies)
    with Client(fake_cluster(model, apps=["apps.team"])) as client:
        assert client.submit("go").result().state["latest_report"] == "noted"
        team = model.requests[0].text
        assert [name in team for name in ("coder", "stock_of", "write_note")] == [1, 1, 0]
        assert client.submit("go", agent="scribe").result().answer == "alone"
        assert "--app" in client.submit("go", agent="nobody").result().error
        chosen = client.submit("go", settings={"specialists": ["scribe"]}).result()
        assert (chosen.status, "coder" in model.requests[-1].text) == ("completed", False)


def test_the_async_client_does_the_same(cluster):
    async def use():
        async with AsyncClient(cluster) as client:
            run = await client.submit("shout", files={"in.txt": "hi"})
            kinds = [event.kind async for event in (await client.get(run.run_id)).events()]
            return kinds[-1], (await run.result()).answer, (await run.files())["out.txt"]

    assert asyncio.run(use()) == ("ended", "the answer", b"HI")


def test_the_example_service_submits_and_streams(cluster):
    async def use():
        app = runpy.run_path(str(SERVICE))["make_app"](cluster)
        async with TestClient(TestServer(app)) as web:
            assert (await web.post("/runs", json={"task": "shout", "run_id": "r"})).status == 202
            stream = await (await web.get("/runs/r/events", headers={"Last-Event-ID": "2"})).text()
            events = [json.loads(line[6:]) for line in stream.splitlines() if line[:5] == "data:"]
            assert (events[0]["id"], events[-1]["kind"]) == (3, "ended")
            assert (await (await web.get("/runs/r")).json())["answer"] == "the answer"
            assert (await web.get("/runs/other")).status == 404
            assert (await web.post("/runs", json={"task": ""})).status == 400
            assert (await web.post("/runs", data='{"task": "x"}')).status == 415

    asyncio.run(use())


def test_the_example_service_keeps_tenants_apart(fake_cluster):
    example = runpy.run_path(str(SERVICE))
    advice = {"summary": "late", "next_steps": ["call"]}
    looking = ["Action: list_orders()", "Final Answer: looked"]
    script = one_round(("tool_user", "look"), tool_user=looking)
    script["magentic.progress"] = [ledger(("tool_user", "look")), DONE, DONE]
    cluster = fake_cluster(ScriptedModel(script | {"output": advice}), [example["list_orders"]])

    async def use():
        server = TestServer(example["make_app"](cluster))
        async with TestClient(server, headers={"X-Tenant": "acme"}) as web:
            await web.post("/runs", json={"task": "orders?", "run_id": "r"})
            assert (await (await web.get("/runs/r")).json())["run_id"] == "r"
            assert "anvil" in cluster.model.requests_for("specialist")[-1].text
            other = {"headers": {"X-Tenant": "demo"}}
            assert (await web.get("/runs/r", **other)).status == 404
            asked = await web.post("/runs/r/follow-ups", json={"task": "and?", "typed": True})
            followed = await web.get(f"/runs/{(await asked.json())['run_id']}")
            assert (await followed.json())["answer"] == advice
            spent = [await (await web.get("/usage", **whose)).json() for whose in ({}, other)]
            assert [one["total"]["calls"] for one in spent] == [len(cluster.model.requests), 0]
            assert (await web.delete("/runs/r")).status == 204
            assert (await web.get("/runs/r")).status == 404

    asyncio.run(use())
