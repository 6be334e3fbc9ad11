"""A replica that was cut off becomes the primary, and so lacks the last writes."""

import signal
from contextlib import closing

import pytest

from apps.fanning import Fan
from qitos import Client
from qitos.cluster import Cluster
from qitos.cluster.address import Address
from qitos.cluster.records import RunRecord, RunSpec
from qitos.core.errors import ClusterError
from qitos.engine.blobs import Contents, digest_of
from qitos.engine.journal import keep_blobs
from qitos_orchestrator.history import HistoryStore
from qitos_orchestrator.restoring import Restorer
from support.fanning import APP, Hold, fan, times_asked
from support.processes import RedisServer, eventually
from support.replication import Replicated

ANSWER = "<<a 0> <a 1> <a 2>>"


@pytest.fixture
def pair(tmp_path):
    with Replicated(tmp_path) as pair:
        yield pair


def wait_until_heard(redis, calls):
    eventually(lambda: redis.hget("qitos:run:r", "calls") == b"%d" % calls)
    eventually(lambda: not any(map(redis.xlen, redis.keys("qitos:inbox:*"))))


@pytest.mark.slow
def test_a_job_that_is_queued_again_finds_what_its_driver_heard(pair, start, scripted_endpoint):
    hold = Hold("a 2")
    endpoint = scripted_endpoint({"*": hold})
    redis, cluster = pair.primary.client, ("--redis", pair.url)
    redis.set("rq:suspended", 1)
    worker = start("worker", *cluster, *APP)
    run = start(*fan(endpoint, "a", *cluster, "--run-id", "r", "--set", "calls=3"))
    eventually(lambda: redis.llen("rq:queue:qitos.model"))
    pair.cut_off_replica()
    for server in (pair.replica, pair.primary):
        server.client.delete("rq:suspended")
    hold.reached()
    wait_until_heard(redis, 2)
    pair.lose_primary()
    assert run.wait().json["answer"] == ANSWER
    assert times_asked(endpoint) == {"a 0": 1, "a 1": 1, "a 2": 2, ANSWER[1:-1]: 1}
    assert pair.primary.client.hget("qitos:run:r", "calls") == b"4"
    assert "Traceback" not in worker.stderr


@pytest.mark.slow
@pytest.mark.parametrize("kept", ["nothing", "its submission"])
def test_a_detached_run_goes_on_at_another_host(kept, pair, tmp_path, start, scripted_endpoint):
    hold = Hold("a 2")
    endpoint = scripted_endpoint({"*": hold})
    (given := tmp_path / "given").write_text("file")
    redis, cluster = pair.primary.client, ("--redis", pair.url)
    start("worker", *cluster, *APP)
    with Client(pair.url) as client:
        if kept == "nothing":
            pair.cut_off_replica()
        model = {"model": "m", "base_url": endpoint.url, "settings": {"calls": 3}}
        run = client.submit("a,sh:cat given", files=[given], run_id="r", agent=Fan, **model)
        if kept != "nothing":
            pair.cut_off_replica()
        first = start("orchestrator", *cluster, *APP)
        hold.reached()
        wait_until_heard(redis, 2)
        pair.lose_primary()
        redis = pair.primary.client
        redis.set("rq:suspended", 1)
        with Client(pair.url) as reader:
            assert reader.get("r").status() in ("queued", "running")
        eventually(lambda: redis.hget("qitos:run:r", "calls") == b"2")
        eventually(lambda: redis.llen("rq:queue:qitos.runs"))
        first.send(signal.SIGTERM).wait()
        hold.release()
        redis.delete("rq:suspended")
        start("orchestrator", *cluster, *APP, env={"QITOS_HOME": str(tmp_path / "elsewhere")})
        assert run.result(60).answer == "<<a 0> <a 1> <a 2> | file>"
    assert (times_asked(endpoint)["a 0"], times_asked(endpoint)["a 1"]) == (1, 1)


@pytest.mark.slow
def test_runs_that_had_just_ended_stay_so(pair, start, scripted_endpoint):
    hold = Hold("a 1", "b 1")
    endpoint = scripted_endpoint({"*": hold})
    start("worker", "--redis", pair.url, *APP)
    start("orchestrator", "--redis", pair.url, *APP)
    with Client(pair.url) as client:
        model = {"model": "m", "base_url": endpoint.url, "settings": {"calls": 3}}
        kept, cancelled = (client.submit(task, run_id=task, agent=Fan, **model) for task in "ab")
        hold.reached()
        pair.cut_off_replica()
        cancelled.cancel()
        eventually(lambda: not pair.primary.client.hexists("qitos:run:b", "fence"))
        hold.release()
        ending = kept.result(60)
        paid = times_asked(endpoint)
        pair.lose_primary()
        assert kept.result(60) == ending
        assert cancelled.result(60).status == "cancelled"
    assert times_asked(endpoint) == paid


@pytest.mark.parametrize("let_go", ["before", "after"])
def test_only_a_run_that_was_being_driven_comes_back(let_go, pair, tmp_path):
    record, files = RunRecord.new(RunSpec(task="t", method="direct"), "r"), {digest_of(b"x"): b"x"}
    with (
        Cluster(Address.parse(pair.url)) as cluster,
        HistoryStore(tmp_path / "home") as history,
        closing(cluster.runs.inbox("driver", print)) as inbox,
    ):
        history.save_run(record, "driver")
        history.save_entry(record.nonce, keep_blobs(files, Contents(files), history))
        with closing(Restorer(cluster, history, "driver", inbox, None)) as restorer:
            restorer.hold(record.nonce, "fence", detached=True)
            if let_go == "before":  # Another has ended it since, and it has been collected.
                restorer.let_go("fence")
            pair.fail_over()
            cluster.runs.forget("other")
            assert inbox.failovers
            if let_go == "after":
                restorer.let_go("fence")
        assert cluster.jobs.depth(["qitos.runs"]) == (let_go == "after")
        for key in ("qitos:run:r", "qitos:run:r:entries", "qitos:files"):
            assert pair.primary.client.exists(key) == (let_go == "after")


def test_a_driver_that_lost_a_run_or_waited_for_it_cannot_put_it_back(redis_url):
    record = RunRecord.new(RunSpec(task="t", method="direct"), "r")
    with Cluster(Address.parse(redis_url)) as cluster:

        def acquire(driver, revive=False, lease=10):
            return cluster.runs.acquire(record, driver, driver, revive, lease).outcome

        assert acquire("frozen", lease=0) == "created"
        assert (acquire("next"), acquire("waiting")) == ("acquired", "held")
        cluster.runs.finish(record.changed(status="completed"), "next")
        cluster.runs.forget("r")
        for driver in ("frozen", "waiting"):
            cluster.runs.put_back(record, driver)
            assert (acquire(driver), cluster.runs.read("r")) == ("gone", None)
        assert acquire("frozen", revive=True) == "created"


def test_a_driver_gives_up_on_a_redis_that_stays_full(tmp_path):
    with RedisServer(tmp_path) as server, Cluster(Address.parse(server.url), 0.5) as cluster:

        def refusal():
            try:
                cluster.runs.renew([("r", "fence")])
            except ClusterError as error:
                return str(error)

        server.client.config_set("maxmemory", 1)
        assert refusal() is None
        assert "out of memory" in eventually(refusal)
        server.client.config_set("maxmemory", 0)
        eventually(lambda: refusal() is None)
