"""Code changes under a run. What was finished stands, and jobs go to the code that fits."""

import json
import signal
from string import Template

import pytest

from qitos import Action, Client, ToolRegistry, runtime
from qitos.engine.inline import inline_runtime
from support.cli import invoke
from support.fanning import Hold, echo, times_asked
from support.processes import eventually, living

slow = pytest.mark.slow

SHOP = Template("""
from pathlib import Path

from qitos import Action, AgentModule, Decision, ToolRegistry, job, runtime, tool
from wording import SYSTEM


@tool
def refund(order: int):
    with Path("refunds").open("a") as ledger:
        print(order, runtime().idempotency_key, file=ledger)
    return "refunded"


def serve():
    runtime().ask("shop", "read", system=SYSTEM)
    $step
    runtime().call_tool(ToolRegistry([refund]), Action("refund", {"order": $order}))
    return runtime().ask("shop", "reply", system=SYSTEM) + SYSTEM


@job
def clerk(briefing):
    return serve()


class Shop(AgentModule):
    def needs(self):
        return ()

    def decide(self, state, observation):
        if results := observation["action_results"]:
            return Decision.final(results[0])
        if observation["task"] == "job":
            return Decision.act([clerk(SYSTEM)])
        return Decision.final(serve())
""")
EXTRA_STEP = 'runtime().ask("shop", "check")'


class Shop:
    def __init__(self, folder, url, start):
        self.folder, self.url, self._start = folder, url, start
        self.pools = {}
        self.write()

    def write(self, system="v1", step="", order=17):
        (self.folder / "wording.py").write_text(f"SYSTEM = {system!r}\n")
        (self.folder / "shop.py").write_text(SHOP.substitute(step=step, order=order))

    def start(self, *arguments):
        # Python takes a file for unchanged if it has the same size within the same second.
        quick_edits = {"PYTHONPYCACHEPREFIX": "", "PYTHONDONTWRITEBYTECODE": "1"}
        return self._start(*arguments, "--redis", self.url, "--app", "shop", env=quick_edits)

    def deploy(self, *roles, **code):
        for role in self.pools.keys() & set(roles):
            assert self.pools[role].send(signal.SIGTERM).wait().code == 0
        self.write(**code)
        self.pools |= {role: self.start(role, "--grace", 0.1) for role in roles}
        eventually(lambda: all("slots on" in pool.stderr for pool in self.pools.values()))

    def order(self, where, *more):
        agent = ("--agent", "shop:Shop", "--task", where, "--run-id", "r", "--json")
        return self.start("orchestrate", *agent, *more)

    def refunds(self):
        return [line.split()[0] for line in (self.folder / "refunds").read_text().splitlines()]

    def result(self):
        with Client(self.url) as client:
            return client.get("r").result(60)

    def status(self):
        return json.loads(invoke("status", "--json", "--redis", self.url).stdout)


@pytest.fixture
def shop(tmp_path, redis_url, start):
    return Shop(tmp_path, redis_url, start)


def up_to_the_refund(shop, serve, where):
    hold = Hold("reply")
    endpoint = serve({"*": lambda request: hold(_last(request))})
    shop.deploy("worker", "orchestrator")
    assert shop.order(where, "--detach").wait().code == 0
    hold.reached()
    return endpoint


def _last(request):
    return type("Said", (), {"text": request.messages[-1]["content"]})


@slow
@pytest.mark.parametrize("where", ["here", "job"])
def test_a_reworded_prompt_repeats_nothing(shop, serve, where):
    endpoint = up_to_the_refund(shop, serve, where)
    begun = json.loads(invoke("show", "r", "--json", "--redis", shop.url).stdout)["code"]
    shop.deploy("worker", "orchestrator", system="v2")
    assert shop.result().answer == "<reply>v2"
    assert (shop.refunds(), times_asked(endpoint)["read"]) == (["17"], 1)
    assert json.loads(invoke("show", "r", "--json", "--redis", shop.url).stdout)["code"] == begun
    (running,) = eventually(lambda: shop.status()["pools"][0]["versions"])
    assert begun.keys() == {"qitos", "shop"}
    assert running["code"]["shop"] != begun["shop"]


@slow
@pytest.mark.parametrize(
    ("where", "change", "now"),
    [("here", {"step": EXTRA_STEP}, "call shop"), ("job", {"order": 18}, "tool refund(order=18)")],
)
def test_another_path_stops_the_run_until_the_old_code_is_back(shop, serve, where, change, now):
    endpoint = up_to_the_refund(shop, serve, where)
    shop.deploy("worker", "orchestrator", system="v2", **change)
    stopped = shop.result()
    assert stopped.status == "failed"
    assert f"was the tool refund(order=17), and is now the {now}." in stopped.error
    assert "may repeat the finished refund(order=17)" in stopped.error
    shop.deploy("worker")
    assert shop.start("resume", "r", "--json").wait().json["answer"] == "<reply>v1"
    assert (shop.refunds(), times_asked(endpoint)["read"]) == (["17"], 1)


@slow
@pytest.mark.parametrize("where", ["here", "job"])
def test_a_persons_resume_takes_the_new_path_and_keeps_what_stood(shop, serve, where):
    endpoint = up_to_the_refund(shop, serve, where)
    shop.deploy("worker", "orchestrator", system="v2", order=18)
    assert shop.result().status == "failed"
    with Client(shop.url) as client:
        assert client.get("r").resume().result(60).answer == "<reply>v2"
    assert (shop.refunds(), times_asked(endpoint)["read"]) == (["17", "18"], 1)


@slow
def test_work_on_a_path_that_a_person_left_does_not_stand_later(shop, serve):
    holds = [Hold("reply"), Hold("check")]
    endpoint = serve({"*": lambda request: holds[0](_last(request))})
    run = shop.order("here")
    shop.deploy("worker")
    holds[0].reached()
    run.send(signal.SIGINT).wait()
    holds.pop(0)
    shop.deploy("worker", "orchestrator", step=EXTRA_STEP, order=18)
    with Client(shop.url) as client:
        client.get("r").resume()
    holds[0].reached()
    shop.deploy("orchestrator", step=EXTRA_STEP, order=18)
    assert shop.result().status == "completed"
    assert (shop.refunds(), times_asked(endpoint)["read"]) == (["17", "18"], 1)


@slow
def test_a_worker_with_an_older_app_takes_no_job_of_the_run(shop, serve):
    endpoint = serve({"*": lambda request: echo(_last(request))})
    shop.deploy("worker")
    eventually(lambda: any(pool["processes"] for pool in shop.status()["pools"]))
    shop.write(system="v2")
    run = shop.order("job")
    eventually(lambda: "so it waits" in run.stderr)
    (waiting,) = [one for queue in shop.status()["queues"] for one in queue["set_aside"]]
    shown = invoke("status", "--redis", shop.url).stdout
    assert f"1 job only for shop {waiting['code']['shop']}" in shown
    assert not endpoint.log
    shop.start("worker")
    assert run.wait().json["answer"] == "<reply>v2"


@slow
def test_a_run_moves_on_when_only_its_workers_are_deployed(shop, serve):
    endpoint = up_to_the_refund(shop, serve, "job")
    shop.deploy("worker", system="v2")
    assert shop.result().answer == "<reply>v2"
    assert (shop.refunds(), times_asked(endpoint)["read"]) == (["17"], 1)
    assert "so the run goes on with shop" in invoke("show", "r", "--redis", shop.url).stdout


@slow
def test_a_run_moves_on_though_its_driver_never_saw_the_old_worker(shop, serve):
    hold = Hold("reply")
    serve({"*": lambda request: hold(_last(request))})
    orchestrator = shop.start("orchestrator", "--lease", 120)
    shop.order("job", "--detach").wait()
    eventually(lambda: "No worker serves" in invoke("show", "r", "--redis", shop.url).stdout)
    paused = orchestrator.descendants()
    for process in paused:
        process.suspend()
    shop.deploy("worker")
    hold.reached()
    shop.deploy("worker", system="v2")
    for process in paused:
        process.resume()
    assert (shop.result().answer, shop.refunds()) == ("<reply>v2", ["17"])


@slow
def test_a_draining_orchestrator_lets_go_of_a_run_that_waits_for_its_code(shop, serve):
    serve({"*": lambda request: echo(_last(request))})
    app = shop.folder / "shop.py"
    app.write_text(app.read_text().replace("return ()", "return [clerk]"))
    old = shop.start("orchestrator")
    eventually(lambda: any(pool["processes"] for pool in shop.status()["pools"]))
    shop.deploy("worker", system="v2")
    shop.order("job", "--detach").wait()
    eventually(lambda: "jobs need shop" in invoke("show", "r", "--redis", shop.url).stdout)
    assert old.send(signal.SIGTERM).wait(30).code == 0
    shop.start("orchestrator")
    assert shop.result().answer == "<reply>v2"


@slow
def test_an_embedded_run_goes_on_when_its_app_is_edited(shop, serve, start):
    hold = Hold("reply")
    serve({"*": lambda request: hold(_last(request))})
    run = start("orchestrate", "--agent", "shop:Shop", "--task", "job", "--json")
    hold.reached()
    shop.write(system="version 2")
    (worker,) = living(run.descendants(), lambda one: "qitos.hosting.process" in one.cmdline())
    worker.kill()
    assert (run.wait().json["answer"], shop.refunds()) == ("<reply>version 2", ["17"])


@slow
def test_a_job_that_ran_through_a_resume_is_not_run_afresh_by_a_deploy(shop, serve):
    hold = Hold("reply")
    endpoint = serve({"*": lambda request: hold(_last(request))})
    shop.deploy("worker")
    run = shop.order("job")
    hold.reached()
    run.send(signal.SIGINT).wait()
    resumed = shop.start("resume", "r", "--json")
    eventually(lambda: invoke("export", "r", "--redis", shop.url).stdout.count('"driving"') == 2)
    shop.deploy("worker", system="v2")
    assert resumed.wait().json["answer"] == "<reply>v2"
    assert (shop.refunds(), times_asked(endpoint)["read"]) == (["17"], 1)


@slow
def test_a_drain_lets_a_tool_finish_that_goes_on_to_ask_a_model(shop, serve):
    hold = Hold("first")
    endpoint = serve({"*": lambda request: hold(_last(request))})
    app, asking = shop.folder / "shop.py", "[runtime().ask('n', n) for n in ('first', 'second')]"
    app.write_text(app.read_text().replace('"refunded"', asking))
    shop.start("worker")
    old = shop.start("orchestrator")
    shop.order("here", "--detach").wait()
    hold.reached()
    old.send(signal.SIGTERM)
    eventually(lambda: "takes no more work" in old.stderr)
    hold.release()
    assert old.wait().code == 0
    assert "reply" not in times_asked(endpoint)
    shop.start("orchestrator")
    assert (shop.result().status, shop.refunds()) == ("completed", ["17"])


@slow
def test_a_tool_that_is_tried_again_has_the_same_key(redis_url, serve, start, tmp_path):
    serve({"*": echo})
    dies = "    if len(Path('refunds').read_text().split()) == 2: __import__('os')._exit(1)\n"
    shop = Shop(tmp_path, redis_url, start)
    app = tmp_path / "shop.py"
    app.write_text(app.read_text().replace('    return "refunded"', f'{dies}    return "ok"'))
    shop.start("worker")
    assert shop.order("job").wait().code == 0
    first, second = (tmp_path / "refunds").read_text().splitlines()
    assert first == second


def test_each_call_and_each_run_has_a_key_of_its_own():
    def key():
        return runtime().idempotency_key

    keys = []
    for _ in range(2):
        with inline_runtime(run_id="same") as root:
            keys += [root.call_tool(ToolRegistry([key]), Action("key")) for _ in range(2)]
    assert len(set(keys)) == 4
