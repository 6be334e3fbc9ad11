"""Python does what the commands do, on an embedded cluster and on a shared one alike."""

import asyncio
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import qitos
from apps.eval_agents import Copier
from apps.verify_checks import is_42
from qitos import AsyncClient, Client, QitosError, RuntimeBudget
from qitos.models import OpenAICompatibleModel
from qitos.testing import ScriptedModel
from qitos.testing.endpoint import Raw
from qitos.testing.scripted import Delayed
from qitos_orchestrator.live_run import LiveRun
from support.cli import invoke, refusal
from support.magentic import one_round, two_rounds
from support.processes import eventually

APPS = ["apps.eval_agents", "apps.verify_checks"]


@pytest.fixture(autouse=True)
def own_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def test_a_run_is_resumed_listed_forked_and_saved(served, tmp_path, capfd):
    client, endpoint = served(two_rounds())
    run = client.submit("go", files={"in.txt": "hi"}, budget=RuntimeBudget(max_steps=1))
    assert (run.result(60).stop_reason, set(run.files())) == ("max_steps", {"in.txt", "0.txt"})
    assert run.resume(max_steps=9).result(60).status == "completed"
    assert len(endpoint.requests_for("magentic.plan")) == 1
    assert len(endpoint.requests_for("specialist.coder")) == 4
    assert list(run.events())[-1].kind == "ended"

    paid = len(endpoint.log)
    assert run.resume().result(60).status == "completed"
    fork = run.fork(at=2, instruction="Be brief.", settings={"max_stalls": 5})
    result = fork.result(60)
    assert (result.status, result.state["max_stalls"]) == ("completed", 5)
    assert result.usage.calls == len(endpoint.log) - paid == 5
    assert "Be brief." in str(endpoint.log[paid].messages)
    fork.save(tmp_path / "out")
    assert {"in.txt", "0.txt", "1.txt", "answer.md"} < set(os.listdir(tmp_path / "out"))

    listed = [(one.run_id, one.method, one.task) for one in client.runs()]
    assert listed == [(fork.run_id, "magentic-one", "go"), (run.run_id, "magentic-one", "go")]
    assert len(client.runs(1)) == 1
    assert tuple(capfd.readouterr()) == ("", "")


def test_a_plan_is_rejected_and_then_edited(served):
    client, endpoint = served(one_round(("analyst", "think"), analyst="done"))
    run = client.submit("go", review_plan=True)
    [first] = eventually(run.questions)
    assert (first.topic, first.text, run.status()) == ("plan", "do it", "waiting")
    with pytest.raises(QitosError, match="Give one of"):
        run.review(edit="a", reject="b")
    run.review(reject="no guessing")
    eventually(run.questions)
    assert "no guessing" in str(endpoint.requests_for("magentic.plan")[1].messages)
    with pytest.raises(QitosError, match="no longer waits"):
        run.review(approve=True, question=first)
    run.review(edit="count\nreport")
    assert run.result(60).state["task_ledger"] == ["count", "report"]
    with pytest.raises(QitosError, match="nothing to review"):
        run.review(approve=True)


def test_a_cancelled_run_resumes_and_a_running_one_does_not(served):
    released = threading.Event()
    client, endpoint = served({"direct": lambda request: released.wait(100) and "now"})
    run = client.submit("go", "direct")
    eventually(lambda: endpoint.log)
    with pytest.raises(QitosError, match=r"under way|is driving"):
        run.resume()
    assert run.cancel()
    assert run.result(60).status == "cancelled"
    with pytest.raises(QitosError, match="keeps its method"):
        run.resume(method="moa")
    released.set()
    assert run.resume().result(60).answer == "now"


@pytest.mark.parametrize(
    "given",
    [{"verify": is_42}, {"settings": {"verify": "apps.verify_checks:is_42"}}],
    ids=["keyword", "settings"],
)
def test_a_verifier_chooses_the_answer(served, given):
    client, _ = served({"best_of_n.sample": ["41", "42", "43"]})
    given = given | {"settings": given.get("settings", {}) | {"n": 3}}
    assert client.submit("go", "best-of-n", **given).result(60).answer == "42"


def test_an_agent_class_gets_its_text_settings_as_text(served):
    client, _ = served({})
    run = client.submit("go", files={"a": "x"}, agent=Copier, settings={"suffix": "007"})
    assert run.result(60).answer == "a007"


@pytest.mark.parametrize("text", ["no", "007", "[a]"])
def test_an_evaluations_text_settings_stay_text(fake_cluster, tmp_path, text):
    (tmp_path / "a").write_text("x")
    rows = [{"input": "go", "target": f"a{text}", "files": ["a"]}]
    cluster = fake_cluster(ScriptedModel({}), APPS)
    qitos.evaluate(rows, Copier, "exact", "out", settings={"suffix": text}, cluster=cluster)
    assert json.loads((tmp_path / "out" / "results.jsonl").read_text())["answer"] == f"a{text}"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"token_budgt": 5}, "Did you mean 'token_budget'"),
        ({"verify": lambda answer: True}, "top level of a module"),
        ({"method": "moa", "specialists": ["coder"]}, "has no specialists"),
        ({"budget": 5}, "takes a RuntimeBudget"),
        ({"settings": ["n=3"]}, "takes a dict"),
        ({"settings": {"redis": "redis://127.0.0.1:1"}}, "another cluster"),
        ({"max_steps": 0}, "max_steps"),
        ({"model": ScriptedModel({})}, "FakeCluster"),
    ],
)
def test_what_a_run_cannot_honour_is_refused_before_any_call(served, flags, message):
    client, endpoint = served({})
    with pytest.raises(QitosError, match=message):
        client.submit("go", **flags)
    assert (endpoint.log, client.runs()) == ([], [])


def test_an_id_names_one_task_everywhere(scripted_endpoint, fake_cluster):
    endpoint = scripted_endpoint({"direct": "first"})
    model = OpenAICompatibleModel("m", endpoint.url)
    with Client(model=model) as client, ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda _: client.submit("a", "direct", run_id="r"), range(3)))
        assert [run.result(60).answer for run in runs] == ["first"] * 3
        with pytest.raises(QitosError, match="has another task"):
            client.submit("b", "direct", run_id="r")
    assert len(endpoint.log) == 1
    again = ("--task", "a", "--run-id", "r", "--model", "m", "--base-url", endpoint.url)
    assert "has another method" in refusal("orchestrate", *again)

    with Client(fake_cluster(model)) as client:
        client.submit("a", "direct", run_id="r").result(60)
        with pytest.warns(UserWarning, match="has another task"):
            assert client.submit("b", "direct", run_id="r").result(60).answer == "first"
    assert len(endpoint.log) == 2


def test_closing_an_embedded_client_leaves_its_runs_for_a_later_one(scripted_endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-another-endpoint")
    replies = one_round(("analyst", "think"), analyst=[Delayed(100, "late"), "done"])
    endpoint = scripted_endpoint(replies)
    model = OpenAICompatibleModel("m", endpoint.url, "own")
    threads = set(threading.enumerate())
    with Client() as client:
        run_id = client.submit("go", model=model).run_id
        eventually(lambda: endpoint.requests_for("specialist.analyst"))
    assert not [one for one in set(threading.enumerate()) - threads if "_drive" in one.name]
    assert json.loads(invoke("show", run_id, "--json").stdout)["status"] == "queued"
    with Client(model=model) as client:
        run = client.get(run_id)
        with pytest.raises(QitosError, match="Nothing drives"):
            run.result()
        assert run.resume().result(60).answer == "the answer"
    assert len(endpoint.requests_for("magentic.plan")) == 1
    assert {one.headers["Authorization"] for one in endpoint.log} == {"Bearer own"}


def test_a_client_of_a_cluster_reads_no_environment_and_writes_no_file(
    fake_cluster, monkeypatch, tmp_path
):
    cluster = fake_cluster(ScriptedModel(two_rounds()))
    monkeypatch.setenv("QITOS_MODEL", "not-this-one")
    monkeypatch.setenv("OPENAI_BASE_URL", "not a URL")
    with Client(cluster) as client:
        run = client.submit("go")
        assert run.result(60).status == run.fork(2).result(60).status == "completed"
        assert {queue["kind"] for queue in client.status()["queues"]} >= {"model", "runs"}
        with pytest.raises(QitosError, match="no live pool 'gpu'"):
            client.scale("gpu", 2)
    assert os.listdir(tmp_path) == []


def test_a_detached_runs_roles_hold_without_a_default_model(
    staffed_url, start, scripted_endpoint, tmp_path
):
    theirs, own = (scripted_endpoint({"*": name}) for name in ("theirs", "own"))
    models = {name: {"base_url": own.url} for name in ("a", "b")}
    (tmp_path / "c.yaml").write_text(json.dumps({"models": models, "roles": {"direct": "b"}}))
    start("orchestrator", "--redis", staffed_url, "--model", "m", "--base-url", theirs.url)
    task = ("--task", "go", "--method", "direct", "--config", "c.yaml")
    run_id = invoke("orchestrate", *task, "--redis", staffed_url, "--detach").stdout.strip()
    with Client(staffed_url) as client:
        assert client.get(run_id).result(60).answer == "own"
    assert ([one.model for one in own.log], theirs.log) == (["b"], [])


def test_the_async_client_steers_too(scripted_endpoint):
    endpoint = scripted_endpoint(two_rounds())

    async def use():
        async with AsyncClient(model="m", base_url=endpoint.url) as client:
            run = await client.submit("go", review_plan=True, max_steps=1)
            while not await run.questions():
                await asyncio.sleep(0.05)
            await run.review(approve=True)
            await run.result(60)
            await (await run.resume(max_steps=9)).result(60)
            await (await run.fork(at=2)).result(60)
            return [one.status for one in await client.runs()]

    assert asyncio.run(use()) == ["completed"] * 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"sandbox": "none"}, "sandbox is for `qitos worker`"),
        ({"settings": {"web.timeout": 3}}, "web.timeout is for `qitos worker`"),
        ({"base_url": "http://127.0.0.1:1/v1"}, "Give model= too"),
        ({"rpm": 5}, "Give model= too"),
        ({"model": "other"}, "base_url too"),
    ],
)
def test_what_would_not_reach_the_cluster_is_refused(shared_fake_cluster, flags, message):
    with Client(shared_fake_cluster) as client, pytest.raises(QitosError, match=message):
        client.submit("go", **flags)


def test_a_model_objects_endpoint_and_key_serve_the_clients_other_models(
    scripted_endpoint, monkeypatch
):
    own, default = (scripted_endpoint({"direct": "hi"}) for _ in range(2))
    monkeypatch.setenv("OPENAI_BASE_URL", default.url)
    monkeypatch.setenv("OPENAI_API_KEY", "default")
    with Client(model=OpenAICompatibleModel("m", own.url, "own", temperature=0.9)) as client:
        for flags in (
            {},
            {"settings": {"model.temperature": 0.3}},
            {"model": "other"},
            {"models": {"big": {}}, "roles": {"direct": "big"}},
            {"base_url": default.url},
        ):
            client.submit("go", "direct", **flags).result(60)
    sent = [(one.model, one.body.get("temperature")) for one in own.log]
    assert sent == [("m", 0.9), ("m", 0.3), ("other", None), ("big", None)]
    assert {one.headers["Authorization"] for one in own.log} == {"Bearer own"}
    assert [one.headers["Authorization"] for one in default.log] == ["Bearer default"]
    for call in (lambda: client.submit("go"), client.runs):
        with pytest.raises(QitosError, match="is closed"):
            call()


def test_a_fork_has_the_keys_of_its_parents_config(scripted_endpoint, tmp_path):
    endpoint = scripted_endpoint({"direct": "hi"})
    model = {"model": "m", "base_url": endpoint.url}
    (tmp_path / "plain.yaml").write_text(json.dumps({"model": model}))
    (tmp_path / "keyed.yaml").write_text(json.dumps({"model": model | {"api_key": "own"}}))
    with Client(config="plain.yaml") as client:
        run_id = client.submit("go", "direct", config="keyed.yaml").result(60).run_id
        client.get(run_id).fork(1).result(60)
    assert [one.headers["Authorization"] for one in endpoint.log] == ["Bearer own"] * 2


def test_an_arm_or_an_agent_may_have_a_name_that_we_also_use(fake_cluster):
    model = ScriptedModel({"*": "4"})
    cluster = fake_cluster(model, [type("Odd", (Copier,), {"name": "team:a"})])
    rows = [{"input": "go", "target": "4"}]
    qitos.evaluate(
        rows, ["prompts=vote"], "exact", "out", settings={"prompts.n": 2}, cluster=cluster
    )
    assert len(model.requests) == 2
    with pytest.raises(QitosError, match="Unknown key 'set'"):
        qitos.evaluate(rows, ["vote"], "exact", "other", set=["n=2"], cluster=cluster)
    with Client(cluster) as client:
        assert client.submit("go", files={"a": ""}, agent="team:a").result(60).answer == "a"


def test_a_resume_that_catches_up_is_not_failed_by_the_old_failure(served, monkeypatch):
    denied = Raw(401, {"error": {"message": "bad key"}})
    client, endpoint = served({"direct": lambda request: "now" if endpoint.log[1:] else denied})
    run = client.submit("go", "direct")
    assert run.result(60).status == "failed"
    # The driver hears nothing, and so reads the whole journal to find its job's result.
    monkeypatch.setattr(LiveRun, "receive", lambda self, entry: None)
    assert run.resume().result(60).answer == "now"
