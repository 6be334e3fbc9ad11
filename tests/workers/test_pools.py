"""Scaling, sharing and watching pools, with real Redis and, where it matters, real processes."""

import json
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from apps.fanning import Fan
from qitos.cli import main, pools
from qitos.cluster import Cluster
from qitos.cluster.address import Address
from qitos.cluster.records import RunRecord, RunSpec
from qitos.config.process import ProcessSettings
from qitos.core.errors import RequestRejected, UsageError
from qitos.core.host import HostSettings, SandboxSettings
from qitos.engine.inputs import gather
from qitos.hosting.in_process import threaded_node
from qitos.models import OpenAICompatibleModel
from qitos_workers.autoscaler import Autoscaler
from qitos_workers.monitor import serving
from support.fanning import APP, Hold, echo, times_asked
from support.processes import RedisServer, eventually, free_port, get

pytestmark = pytest.mark.slow

REFUSAL = RequestRejected("[red]No.\x1b[2J")


class Rig:
    def __init__(self, url, stack):
        self.url = url
        self.stores = stack.enter_context(Cluster(Address.parse(url)))
        self._stack = stack
        self._threads = ThreadPoolExecutor()
        stack.callback(self._cancel_runs)

    def _cancel_runs(self):
        for record in self.stores.runs.latest(99):
            self.stores.runs.cancel(record.run_id)
        self._threads.shutdown(wait=False)

    def node(self, **fields):
        """A worker or orchestrator on threads of this process."""
        settings = ProcessSettings(redis=self.url, apps=["apps.fanning"], **fields)
        self._stack.enter_context(threaded_node(settings, settings.local()))

    def add_code_pool(self):
        """`Fan` has a code job, so it does not start before some pool serves those."""
        self.node(lanes=("code",), pool="runners", slots=1)

    def fan(self, endpoint, task, **limits):
        """Starts a single run, as `qitos orchestrate` does."""
        agent = Fan(OpenAICompatibleModel(model="m", base_url=endpoint.url, **limits))
        return self._threads.submit(agent.run, task, cluster=self.url, return_state=True)

    def evaluate(self, endpoint, samples, **limits):
        """Starts runs of an evaluation, each with one job."""
        model = OpenAICompatibleModel(model="m", base_url=endpoint.url, **limits).spec
        for number in range(samples):
            spec = RunSpec(task=f"sample {number}", method="direct", model=model, bulk=True)
            self.stores.runs.submit(RunRecord.new(spec), gather(None))

    def pool(self, name="default"):
        return next((one for one in self.stores.pools.status()["pools"] if one["name"] == name), {})

    def queue(self, kind, bulk=False):
        name = self.stores.jobs.queue(kind, bulk)
        return next(one for one in self.stores.pools.status()["queues"] if one["name"] == name)

    def becomes(self, name="default", **fields):
        eventually(lambda: fields.items() <= self.pool(name).items())

    def scale(self, pool, size):
        pools.scale(pool, size, redis=self.url)


@pytest.fixture
def cluster(redis_url):
    with ExitStack() as stack:
        yield Rig(redis_url, stack)


def metric(port, name, **labels):
    families = text_string_to_metric_families(get(port, "/metrics")[1])
    samples = [one for family in families for one in family.samples if one.name == name]
    return sum(one.value for one in samples if labels.items() <= one.labels.items())


@pytest.mark.timeout(240)
def test_scaling_spreads_over_hosts_and_repeats_no_call(cluster, start, qitos, scripted_endpoint):
    hold = Hold("a 0", "b 0", "c 0")
    endpoint = scripted_endpoint({"*": hold})
    # The grace period is for SIGTERM. A process that is scaled away takes the time it needs.
    options = ("--redis", cluster.url, "--kinds", "model", "--concurrency", 1, "--grace", 0.01)
    hosts = [start("worker", *options, *APP) for _ in range(2)]
    cluster.add_code_pool()
    cluster.becomes(hosts=2, processes=2)
    run = cluster.fan(endpoint, "a,b,c,d")
    scaled = qitos("scale", "default", 3, "--redis", cluster.url)
    assert (scaled.code, scaled.stdout) == (0, "The pool default goes to 3 processes on 2 hosts.\n")
    hold.reached()
    assert sorted(len(host.descendants()) for host in hosts) == [1, 2]

    cluster.scale("default", 0)
    cluster.becomes(processes=0, draining=3, busy=3, scaled_to=0)
    hold.release()
    eventually(lambda: not any(host.descendants() for host in hosts))
    assert cluster.queue("model")["depth"] == 1
    with pytest.raises(UsageError, match=r"no live pool 'gpu'\. Its pools are: default\."):
        cluster.scale("gpu", 1)

    assert hosts[0].send(signal.SIGTERM).wait().code == 0
    cluster.scale("default", None)
    assert run.result().state.results == ["<a 0>", "<b 0>", "<c 0>", "<d 0>"]
    assert set(times_asked(endpoint).values()) == {1}
    cluster.becomes(hosts=1, processes=1, scaled_to=None, restarts=0)


def test_a_pool_follows_its_backlog_up_and_down(cluster, start, scripted_endpoint):
    hold = Hold("a 0", "b 0", "c 0", "d 0")
    endpoint = scripted_endpoint({"*": hold})
    growth = ("--concurrency", 2, "--max-processes", 2, "--shrink-after", 0.1)
    start("worker", "--redis", cluster.url, "--kinds", "model", *growth, *APP)
    cluster.add_code_pool()
    run = cluster.fan(endpoint, "a,b,c,d,e,f,g")
    hold.reached()
    cluster.becomes(processes=2, wanted=2, busy=4)
    hold.release()
    assert len(run.result().state.results) == 7
    cluster.becomes(processes=1, draining=0)
    assert set(times_asked(endpoint).values()) == {1}


def test_the_autoscaler_ignores_a_blip_and_shrinks_one_process_at_a_time():
    scaler = Autoscaler(1, 4, slots=10, shrink_after=30)
    looks = {0: 99, 1: 0, 2: 25, 3: 25, 4: 99, 5: 99, 6: 0, 35: 0, 36: 0, 37: 0, 66: 0}
    sizes = [scaler.follow(jobs, now) for now, jobs in looks.items()]
    assert sizes == [1, 1, 1, 3, 3, 4, 4, 4, 3, 3, 2]
    later = {70: 20, 97: 0, 127: 0, 999: 0}
    assert [scaler.follow(jobs, now) for now, jobs in later.items()] == [2, 2, 1, 1]


def test_a_single_run_passes_an_evaluation_that_holds_every_slot(cluster, scripted_endpoint):
    released = threading.Event()
    endpoint = scripted_endpoint({"direct": lambda _: released.wait(100) and "slow", "*": echo})
    cluster.node(slots=4)
    cluster.node(lanes=("runs",), pool="orchestrators")
    cluster.evaluate(endpoint, 12)
    eventually(lambda: cluster.queue("model", bulk=True)["depth"] == 8 and len(endpoint.log) == 4)
    assert cluster.fan(endpoint, "a,b").result(45).answer == "<<a 0> | <b 0>>"
    assert len(endpoint.requests_for("direct")) == 4
    assert cluster.queue("model", bulk=True)["depth"] == 8
    released.set()
    eventually(lambda: len(endpoint.requests_for("direct")) == 12)


def test_a_single_run_passes_an_evaluation_at_the_gate(cluster, redis_server, scripted_endpoint):
    turns = threading.Semaphore(0)
    endpoint = scripted_endpoint(
        {"direct": lambda _: turns.acquire(timeout=100) and "slow", "*": echo}
    )
    for _ in range(3):
        cluster.node(slots=4)
    cluster.node(lanes=("runs",), pool="orchestrators")
    cluster.evaluate(endpoint, 16, max_in_flight=1)
    eventually(lambda: cluster.pool()["busy"] == 12)
    (line,) = eventually(
        lambda: redis_server.client.keys(f"{cluster.stores.address.prefix}:gate:*:line")
    )
    eventually(lambda: redis_server.client.zcard(line) == 3)

    # Each worker has one request in line, and three more behind it. Ours is next all the same.
    run = cluster.fan(endpoint, "a", max_in_flight=1)
    eventually(lambda: redis_server.client.zcard(line) == 4)
    turns.release()
    eventually(lambda: len(endpoint.log) > 1)
    assert [one.role for one in endpoint.log[:2]] == ["direct", "fan"]
    turns.release(16)
    assert run.result(45).answer == "<<a 0>>"


def test_pools_serve_only_their_kinds(cluster, scripted_endpoint):
    cluster.node(lanes=("model",), pool="thinkers")
    cluster.add_code_pool()
    hold = Hold("a 0", "b 0")
    endpoint = scripted_endpoint({"*": hold})
    run = cluster.fan(endpoint, "a,b,sh:echo ran")
    hold.reached()
    cluster.becomes("thinkers", kinds=["model"], busy=2)
    cluster.becomes("runners", kinds=["code"], busy=0)
    hold.release()
    assert "ran" in run.result().state.results[2]


def test_a_host_leaves_code_that_it_cannot_start_to_others(
    cluster, start, scripted_endpoint, tmp_path
):
    go = tmp_path / "go"
    (tmp_path / "host").mkdir()
    options = ("--kinds", "code", "--sandbox", "none", "--sandbox-slots", 1)
    start("worker", "--redis", cluster.url, *options, *APP, env={"TMPDIR": str(tmp_path / "host")})
    cluster.node(lanes=("model",), pool="thinkers")
    endpoint = scripted_endpoint({"*": echo})
    began = tmp_path / "began"
    slow = cluster.fan(endpoint, f"sh:touch {began}; until [ -e {go} ]; do sleep 0.05; done")
    eventually(began.exists)
    quick = cluster.fan(endpoint, ",".join(f"sh:echo {number}" for number in range(5)))
    eventually(lambda: cluster.queue("code")["oldest_wait"] > 1.5)
    assert (cluster.queue("code")["depth"], cluster.pool()["slots"]) == (5, 64)

    unconfined = HostSettings(sandbox=SandboxSettings(backend="none"))
    cluster.node(lanes=("code",), pool="others", host=unconfined)
    assert all(str(at) in said for at, said in enumerate(quick.result(45).state.results))
    assert not slow.done()
    go.touch()
    slow.result(45)


def test_status_shows_slots_backlog_and_failures(cluster, start, scripted_endpoint, capsys):
    hold = Hold("a 0")

    def reply(request):
        return REFUSAL if request.text == "bad 0" else hold(request)

    endpoint = scripted_endpoint({"*": reply})
    cluster.node(slots=1)
    run = cluster.fan(endpoint, "bad,a,b,c")
    hold.reached()
    cluster.becomes(busy=1)
    eventually(lambda: cluster.queue("model")["oldest_wait"] >= 1)

    pools.status(redis=cluster.url)
    printed = capsys.readouterr().out
    rows = [line.split() for line in printed.splitlines()]
    assert ["default", "model,code", "0", "1/1", "0", "1/1", "0"] in rows
    (model,) = [row for row in rows if row[:1] == [cluster.stores.jobs.queue("model")]]
    assert (model[1], model[2], model[4]) == ("2", "1", "1")
    assert model[3] > "0:00:00"
    failures = printed.partition("LATEST FAILURES")[2]
    assert "[red]No." in failures
    assert "\x1b" not in failures

    watching = start("status", "--watch", "--json", "--redis", cluster.url)

    def depths():
        lines = watching.stdout.split("\n")[:-1]
        return [json.loads(line)["queues"][0]["depth"] for line in lines]

    assert eventually(depths)[0] == 2
    hold.release()
    run.result()
    eventually(lambda: depths()[-1] == 0)
    assert watching.send(signal.SIGINT).wait().code == 0


def test_metrics_health_and_json_logs(start, scripted_endpoint, tmp_path):
    port = free_port()
    endpoint = scripted_endpoint({"*": lambda one: REFUSAL if one.text == "bad 0" else echo(one)})
    with RedisServer(tmp_path) as server:
        options = ("--kinds", "model", "--metrics-port", port, "--log-format", "json")
        worker = start("worker", "--redis", server.url, *options, *APP)
        eventually(lambda: get(port, "/healthz")[0] == 200)
        with ExitStack() as inner:
            cluster = Rig(server.url, inner)
            cluster.add_code_pool()
            cluster.fan(endpoint, "a,b,bad").result()
        eventually(lambda: metric(port, "qitos_jobs_total") == 3)
        assert metric(port, "qitos_jobs_total", outcome="failed") == 1
        assert metric(port, "qitos_model_requests_total", outcome="answered") == 2
        assert metric(port, "qitos_model_requests_total", outcome="failed") == 1
        assert metric(port, "qitos_model_tokens_total") > 0
        assert metric(port, "qitos_queue_failed", queue="qitos.model") == 1
        assert metric(port, "qitos_slots", pool="default") == 64
        assert get(port, "/")[0] == 404
        (listener,) = [
            one.laddr
            for one in psutil.Process(worker.process.pid).net_connections()
            if one.status == "LISTEN"
        ]
        assert listener == ("127.0.0.1", port)

        server.kill()
        eventually(lambda: get(port, "/healthz")[0] == 503)
        assert get(port, "/metrics")[0] == 200
        assert metric(port, "qitos_healthy") == 0
        server.start()
        eventually(lambda: get(port, "/healthz")[0] == 200)
        lines = [json.loads(line) for line in worker.stderr.splitlines()]
    (failure,) = [line for line in lines if "job" in line]
    assert (failure["level"], failure["pool"]) == ("warning", "default")
    assert failure["run"]


@pytest.mark.parametrize(
    ("typed", "complaint"),
    [
        ("scale default -1", "from 0 to 1024, or auto"),
        ("scale default 99999", "from 0 to 1024, or auto"),
        ("scale a:b 1", "letters, digits"),
        ("worker --kinds gpu", "model, code or model,code"),
        ("worker --kinds ,", "model, code or model,code"),
    ],
)
def test_bad_arguments_are_refused(typed, complaint):
    result = CliRunner().invoke(main, typed.split())
    assert result.exit_code == 2
    assert complaint in result.output


def test_a_taken_metrics_port_is_a_clear_error():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        second = serving(None, *taken.getsockname())
        with pytest.raises(UsageError, match="Give another --metrics-port"), second:
            pass
