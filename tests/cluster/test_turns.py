"""Runs take turns: in the queues, at an endpoint's limits, and at the sandbox."""

import random
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import fakeredis
import pytest
from rq import Queue
from rq.serializers import JSONSerializer

from apps.fanning import Fan
from qitos.cluster import Cluster
from qitos.cluster.address import Address
from qitos.cluster.records import RunRecord, RunSpec
from qitos.core.host import HostSettings, SandboxSettings
from qitos.models import OpenAICompatibleModel
from qitos.testing import FakeCluster
from support.fanning import echo
from support.processes import eventually


class Queues:
    """Jobs are named by their run and their number in it, as in `a3`."""

    def __init__(self, stores, bulk=False):
        self.stores, self.bulk = stores, bulk
        self.name = stores.jobs.queue("model", bulk)
        self.rq = Queue(self.name, connection=stores.address.client(), serializer=JSONSerializer)
        self._nonce = secrets.token_hex(4)

    def add(self, run, numbers):
        self.stores.runs.create(RunRecord.new(RunSpec(task="t", method="direct"), run))
        shared = {"run": run, "nonce": self._nonce, "lane": "model", "bulk": self.bulk, "label": ""}
        payloads = [shared | {"key": f"{run}{number}"} for number in numbers]
        self.stores.jobs.enqueue(payloads)
        return payloads

    def add_as_released(self, run, numbers):
        """qitos 0.1 wrote the job and RQ's list, and nothing else."""
        for number in numbers:
            job = f"{self._nonce}-{run}{number}"
            fields = {"status": "queued", "origin": self.name, "qitos_key": f"{run}{number}"}
            self.rq.connection.hset(f"rq:job:{job}", mapping=fields)
            self.rq.push_job_id(job)

    def claims(self, most):
        return self.stores.jobs.claim("worker", self.name, most)

    def take(self, most):
        return " ".join(claim.key for claim in self.claims(most))

    def listed(self):
        ask = self.rq.connection.hget
        return sorted(ask(f"rq:job:{job}", "qitos_key").decode() for job in self.rq.job_ids)


@pytest.fixture(params=["redis", "fakeredis"])
def queues(request, redis_url):
    server = fakeredis.FakeServer()
    real = request.param == "redis"
    with Cluster(Address.parse(redis_url) if real else Address.of_fake_server(server)) as stores:
        yield Queues(stores)


def test_a_small_run_waits_for_one_job_of_a_large_one(queues):
    queues.add("a", range(400))
    assert queues.take(8).endswith("a7")
    queues.add("b", [0])
    assert queues.take(3) == "a8 b0 a9"
    assert queues.listed() == sorted(f"a{number}" for number in range(10, 400))


def test_large_runs_share_evenly_and_keep_their_order(queues):
    for run in "abc":
        queues.add(run, range(50))
    queues.add("a", range(50))  # As after a lost reply.
    taken = " ".join(queues.take(most) for most in [1, 7, 64, 100])
    assert taken.split() == [f"{run}{number}" for number in range(50) for run in "abc"]
    assert queues.rq.count == 0


def test_a_job_that_comes_back_goes_first_also_after_a_cancel(queues):
    for run in "abc":
        queues.add(run, range(3))
    first, _ = queues.claims(2)
    queues.stores.jobs.settle("worker", first, "returned")
    queues.stores.runs.cancel("c")
    assert queues.listed() == ["a0", "a1", "a2", "b1", "b2"]
    assert queues.take(9) == "a0 a1 b1 a2 b2"


def test_evaluations_take_turns_and_each_keeps_its_samples_in_order(queues):
    bulk = Queues(queues.stores, bulk=True)
    for sample in ("eval-1-a", "eval-1-b", "eval-2-c"):
        bulk.add(sample, range(2))
    assert [key[-2:] for key in bulk.take(9).split()] == ["a0", "c0", "a1", "c1", "b0", "b1"]


def test_jobs_of_an_older_release_wait_no_longer_than_they_did(queues):
    queues.add_as_released("x", range(2))
    queues.add("a", range(2))
    queues.add_as_released("y", range(2))
    queues.add("b", range(3))
    taken = queues.take(20).split()
    assert taken[:2] == ["x0", "x1"]
    assert taken.index("y0") <= 4
    assert sorted(taken) == ["a0", "a1", "b0", "b1", "b2", "x0", "x1", "y0", "y1"]


def test_the_oldest_wait_is_that_of_the_oldest_job(queues):
    queues.add("a", range(2))
    time.sleep(0.3)
    queues.add("b", range(2))
    assert queues.take(2) == "a0 b0"
    (status,) = (one for one in queues.stores.jobs.status() if one["name"] == queues.name)
    assert status["oldest_wait"] >= 0.3


def test_no_job_is_lost_or_given_twice_whoever_else_changes_the_list(queues):
    chance, waiting = random.Random(13), set()
    for step in range(250):
        run, count = f"r{step}-", chance.randint(1, 6)
        act = chance.choice(["add", "add", "released", "claim", "claim", "stock", "cancel"])
        if act in ("add", "released"):
            (queues.add if act == "add" else queues.add_as_released)(run, range(count))
            waiting |= {f"{run}{number}" for number in range(count)}
        elif act == "claim":
            taken = queues.take(count).split()
            assert len(taken) == min(count, len(waiting))
            for key in taken:
                waiting.remove(key)
        elif act == "stock" and waiting:
            job = queues.rq.pop_job_id()
            waiting.remove(queues.rq.connection.hget(f"rq:job:{job}", "qitos_key").decode())
        elif waiting and queues.stores.runs.cancel(run := chance.choice(sorted(waiting))[:-1]):
            waiting = {key for key in waiting if not key.startswith(run)}
    assert queues.listed() == sorted(waiting)
    assert sorted(queues.take(999).split()) == sorted(waiting)


def test_no_operation_searches_a_long_queue(redis_server, redis_url):
    def searches():
        counts = redis_server.client.info("commandstats")
        return [counts.get(f"cmdstat_{one}", {}).get("calls") for one in ("lpos", "linsert")]

    with Cluster(Address.parse(redis_url)) as stores:
        queues, before = Queues(stores), searches()
        payloads = {run: queues.add(run, range(500)) for run in "abc"}
        stores.jobs.settle("worker", queues.claims(100)[0], "returned")
        stores.runs.cancel("b")
        assert all(stores.jobs.under_way(payloads["c"]))
        assert len(queues.claims(2000)) == 2 * 500 - 66
        assert searches() == before


@pytest.fixture
def fan_on():
    with ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor())

        def fan_on(endpoint, limits, **pool):
            cluster = stack.enter_context(FakeCluster(apps="apps.fanning", workers=1, **pool))
            model = OpenAICompatibleModel(model="m", base_url=endpoint.url, **limits)
            stores = stack.enter_context(Cluster(Address.of(cluster)))
            return stores, lambda task: threads.submit(Fan(model).run, task, cluster=cluster)

        yield fan_on


def jobs_in(stores, state):
    return sum(queue[state] for queue in stores.jobs.status())


@pytest.mark.parametrize(("limits", "slots"), [({}, 1), ({"max_in_flight": 1}, 64)])
def test_a_small_run_passes_a_large_one_at_the_slots_or_the_gate(
    fan_on, scripted_endpoint, limits, slots
):
    opened = threading.Event()
    endpoint = scripted_endpoint(
        {"*": lambda asked: opened.wait(100) and echo(asked)}, latency=0.03
    )
    stores, fan = fan_on(endpoint, limits, concurrency=slots)
    large = fan(",".join(f"n{number}" for number in range(40)))
    eventually(lambda: endpoint.log and jobs_in(stores, "running") == min(slots, 40))
    small = fan("small")
    eventually(lambda: jobs_in(stores, "running") + jobs_in(stores, "depth") == 41)
    opened.set()
    assert (small.result(45), bool(large.result(45))) == ("<<small 0>>", True)
    assert [one.messages[-1]["content"] for one in endpoint.log].index("small 0") < 10


def test_a_small_run_passes_a_large_one_at_the_sandbox(fan_on, scripted_endpoint, tmp_path):
    host = HostSettings(sandbox=SandboxSettings(backend="none", slots=1))
    stores, fan = fan_on(scripted_endpoint({"*": echo}), {}, host=host)
    go, log = tmp_path / "go", tmp_path / "log"
    large = fan(",".join([f"sh:until [ -e {go} ]; do sleep 0.05; done; echo large >>{log}"] * 24))
    eventually(lambda: jobs_in(stores, "running") == 24)
    small = fan(f"sh:echo small >>{log}")
    eventually(lambda: jobs_in(stores, "running") == 25)
    go.touch()
    assert small.result(45)
    assert large.result(45)
    assert log.read_text().split().index("small") < 10


@pytest.mark.parametrize("how", ["its worker dies", "it is handed back"])
def test_a_job_is_not_queued_again_once_its_run_has_ended(queues, how):
    """After a deploy no worker might fit it, and it would wait for ever."""
    queues.add("a", [0])
    queues.add("b", [0])
    claims = queues.claims(2)
    queues.stores.runs.cancel("a")
    if how == "its worker dies":
        queues.stores.pools.bury("worker")
    else:
        for claim in claims:
            queues.stores.jobs.settle("worker", claim, "returned")
    assert queues.take(2) == "b0"
