"""Redis fails over, refuses writes or fills up. The endpoint's log shows what was paid for."""

import json
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest

from apps.fanning import Fan
from qitos import Client
from qitos.cluster import Cluster
from qitos.cluster.address import Address
from qitos.cluster.records import RunRecord, RunSpec
from qitos.core.cancel import CancelToken
from qitos.core.errors import ClusterError, UsageError
from qitos.core.host import FileCacheSettings
from qitos.core.limits import MIB
from qitos.core.release import VERSION
from qitos.engine import events
from qitos.engine.blobs import SpooledBlobs, digest_of
from qitos.engine.journal import Entry
from qitos.engine.workspace import Workspace
from support.cli import invoke
from support.fanning import APP, Hold, fan, times_asked
from support.processes import RedisServer, eventually, free_port, get
from support.replication import Replicated

ANSWER = "<<a 0> <a 1> <a 2>>"
THREE_CALLS = ("--set", "calls=3")
slow = pytest.mark.slow


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path, "--lua-time-limit", 20) as server:
        yield server


@pytest.fixture
def pair(tmp_path):
    with Replicated(tmp_path) as pair:
        yield pair


@pytest.fixture
def background():
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)


def new_run(run_id):
    return RunRecord.new(RunSpec(task="t", method="direct"), run_id)


def warning(key, size=1):
    return Entry.of(key, events.Warned(message="x" * size))


def submit(client, endpoint, task, **more):
    own = {"agent": Fan, "model": "m", "base_url": endpoint.url}
    return client.submit(task, **own, settings={"calls": 3}, **more)


@slow
def test_every_connection_follows_a_failover(pair, tmp_path, start, scripted_endpoint, background):
    hold = Hold("a 1", "b 1")
    endpoint = scripted_endpoint({"*": hold})
    (tmp_path / "given").write_text("file")
    cluster = ("--redis", pair.url)
    worker = start("worker", *cluster, *APP)
    start("orchestrator", *cluster, *APP)
    attached = start(*fan(endpoint, "a", *cluster, *THREE_CALLS))
    with Client(pair.url) as client:
        files = [tmp_path / "given"]
        assert submit(client, endpoint, "sh:cat given", files=files).result().answer == "<file>"
        waiting = background(submit(client, endpoint, "b").result, 60)
        hold.reached()

        pair.fail_over()
        old = pair.replica.client
        old.replicaof("127.0.0.1", free_port())  # A reader that stayed would learn nothing more.
        hold.release()
        assert attached.wait().json["answer"] == ANSWER
        assert waiting.result().answer == "<<b 0> <b 1> <b 2>>"
        later = submit(client, endpoint, "sh:rev given", files=files, stream=True)
        assert "token" in {event.kind for event in later.events()}
        assert later.result().answer == "<elif>"
        eventually(lambda: sum(int(one["idle"]) < 2 for one in old.client_list()) == 1)
    assert set(times_asked(endpoint).values()) == {1}
    assert "Traceback" not in worker.stderr


def test_a_reader_leaves_a_replica_that_answers_it(pair):
    with Cluster(Address.parse(pair.url)) as reader:
        pair.fail_over()
        pair.replica.client.replicaof("127.0.0.1", free_port())
        with Cluster(Address.parse(pair.url)) as writer:
            record = writer.runs.create(new_run("r"))
            writer.runs.journal("r", record.nonce).put(warning("w"))
        assert eventually(lambda: reader.runs.journal("r").get("w"))


def test_a_command_on_a_replica_says_so(pair):
    for stale in ("yes", "no"):
        pair.replica.client.config_set("replica-serve-stale-data", stale)
        refused = invoke("runs", "--redis", pair.replica.url)
        assert "is a replica, not the primary" in refused.stderr
        pair.replica.client.replicaof("127.0.0.1", free_port())


def test_doctor_says_what_redis_could_lose(pair):
    def findings():
        return invoke("doctor", "--redis", pair.url, "--sandbox", "none").stdout

    pair.primary.client.config_set("maxmemory-policy", "volatile-lru")
    said = findings()
    assert f"the replica 127.0.0.1:{pair.replica.port} follows" in said
    assert "min-replicas-to-write is 0" in said
    assert "eviction could drop" in said
    pair.primary.client.config_set("min-replicas-to-write", 1)
    assert "min-replicas-to-write" not in findings()


def test_a_failover_that_is_too_quick_for_an_outage_takes_no_lease(pair):
    with Cluster(Address.parse(pair.url)) as first:
        record = new_run("r")
        first.runs.acquire(record, "first", "fence", True)
        first.jobs.sweep()
        first.runs.read("r")
        pair.primary.client.hset("qitos:run:r", "lease", 1)  # Its driver waits for a dead socket.
        pair.caught_up()
        pair.lose_primary()
    with Cluster(Address.parse(pair.url)) as second:
        assert second.runs.acquire(record, "second", "other", True).outcome == "held"


def test_a_worker_restores_its_entries_and_a_driver_hears_despite_an_earlier_clock(pair):
    heard = []
    with Cluster(Address.parse(pair.url)) as cluster:
        record = new_run("r")
        cluster.runs.acquire(record, "driver", "fence", True)
        job = SimpleNamespace(run_id="r", nonce=record.nonce, version=4)
        journal = cluster.runs.worker_journal(job, FileCacheSettings(), CancelToken(), True, None)
        pair.cut_off_replica()
        ahead = f"{int(time.time() + 300) * 1000}-0"
        message = {"run": "r", "entry": warning("ahead").encoded}
        pair.primary.client.xadd("qitos:inbox:driver", message, ahead)
        with closing(cluster.runs.inbox("driver", lambda run, entry: heard.append(entry.key))):
            journal.put_blobs({digest_of(b"file"): b"file"})
            journal.put(warning("lost"))
            eventually(lambda: "lost" in heard)
            pair.lose_primary()
            journal.put(warning("after"))
            eventually(lambda: "after" in heard)
        assert cluster.runs.journal("r").get("lost")
        assert cluster.runs.journal("r").get_blob(digest_of(b"file")) == b"file"


def test_a_run_whose_end_was_lost_is_queued_again_when_its_job_is_settled(pair):
    with Cluster(Address.parse(pair.url)) as cluster:
        record, queue = cluster.runs.submit(new_run("r"), Workspace(SpooledBlobs())), "qitos.runs"
        (claim,) = cluster.jobs.claim("driver", queue, 1)
        cluster.runs.acquire(record, "driver", "fence", False)
        pair.cut_off_replica()
        assert cluster.runs.finish(record.changed(status="completed"), "fence")
        pair.lose_primary()
        cluster.jobs.settle("driver", claim, "finished")
        assert cluster.jobs.depth([queue]) == 1


def lack_replicas(server, folder, background):
    if server.client.info()["redis_version"].startswith("6."):
        pytest.skip("Redis 6 lets scripts write without replicas.")
    server.client.config_set("min-replicas-to-write", 1)
    return "min-replicas-to-write", lambda: server.client.config_set("min-replicas-to-write", 0)


def fail_to_save(server, folder, background):
    (folder / "dump.rdb").mkdir()
    server.client.config_set("save", "1000 1")
    server.client.bgsave()
    eventually(lambda: server.client.info()["rdb_last_bgsave_status"] == "err")
    return "cannot save its data", lambda: server.client.config_set("save", "")


def run_a_long_script(server, folder, background):
    looping = background(server.client.eval, "while true do end", 0)
    eventually(lambda: background(server.client.ping).exception())
    return "busy with a script", lambda: (server.client.script_kill(), looping.exception())


@pytest.mark.parametrize("fault", [lack_replicas, fail_to_save, run_a_long_script])
def test_a_refusal_is_waited_out_or_explained(fault, server, tmp_path, background, caplog):
    address = Address.parse(server.url)
    with Cluster(address) as patient, Cluster(address, patience=0) as hasty:
        journal = patient.runs.journal("r", patient.runs.create(new_run("r")).nonce)
        cause, mend = fault(server, tmp_path, background)
        journal.note(warning("first"))
        storing = background(journal.put, warning("second"))
        eventually(lambda: cause in caplog.text)
        with pytest.raises(ClusterError, match=cause):
            hasty.runs.create(new_run("other"))
        assert not storing.done()
        assert cause in patient.trouble()
        mend()
        storing.result(30)
        assert patient.trouble() is None
        server.client.script_flush()
        journal.put(warning("third"))
        assert [entry.key for entry in journal.entries()] == ["first", "second", "third"]


@slow
def test_the_health_check_says_why_redis_lets_no_job_start(server, tmp_path, start, background):
    port = free_port()

    def health():
        return "{} {}".format(*get(port, "/healthz"))

    start("worker", "--redis", server.url, "--metrics-port", port)
    eventually(lambda: health().startswith("200"))
    server.client.config_set("maxmemory", 1)
    eventually(lambda: re.match("503 .* is out of memory", health()))
    server.client.config_set("maxmemory", 0)
    eventually(lambda: health().startswith("200"))
    cause, _ = fail_to_save(server, tmp_path, background)
    assert cause in eventually(lambda: (said := health()).startswith("503") and said)


def test_a_user_who_may_not_write_can_read(server):
    redis = server.client
    with Cluster(Address.parse(server.url)) as cluster:
        record = cluster.runs.create(new_run("r"))
        cluster.runs.journal("r", record.nonce).put(warning("w"))
        cluster.runs.cancel("r")
    # Whoever may write would replace or prune each of these.
    redis.hset("qitos:pulse", "primary", "earlier")
    redis.zadd("qitos:runs", {"expired": 1})
    redis.sadd("qitos:pools", "gone")
    redis.sadd("rq:workers:qitos.model", "rq:worker:gone")
    redis.zadd("qitos:aside:qitos.model", {"qitos.model@5": 1})
    redis.execute_command("ACL SETUSER reader on >secret ~* &* +@all -@write")
    url = server.url.replace("//", "//reader:secret@")
    for command in (["runs"], ["status"], ["show", "r"], ["export", "r"]):
        assert (done := invoke(*command, "--redis", url)).exit_code == 0, done.stderr
    with Client(url) as client, Cluster(Address.parse(url)) as cluster:
        assert [event.kind for event in client.get("r").events()] == ["warning"]
        assert cluster.jobs.depth(["qitos.model"]) == 0
        with pytest.raises(ClusterError, match="refused a command"):
            cluster.runs.create(new_run("other"))
    assert invoke("status", "--redis", server.url).exit_code == 0
    assert not redis.exists("qitos:pools", "rq:workers:qitos.model", "qitos:aside:qitos.model")


@pytest.mark.parametrize(
    ("about", "fits"),
    [
        ({"qitos": VERSION, "code": {"shop": "new", "other": "x"}}, True),
        ({"qitos": VERSION}, True),
        ({"qitos": VERSION, "code": {"shop": "old"}}, False),
        ({}, False),
    ],
)
def test_status_tells_of_jobs_set_aside_only_if_no_process_fits(about, fits, server):
    redis, queue = server.client, "qitos.model@5,shop=new"
    redis.rpush(f"rq:queue:{queue}", "job")
    redis.zadd("qitos:aside:qitos.model", {queue: 1})
    redis.sadd("rq:workers:qitos.model", "rq:worker:w")
    redis.hset("rq:worker:w", "qitos", json.dumps(about))
    shown = invoke("status", "--redis", server.url).stdout
    assert ("holds 1 job only for shop new" not in shown) == fits


@slow
def test_work_under_way_ends_in_a_full_redis_and_the_rest_waits(
    server, start, scripted_endpoint, background
):
    hold = Hold(*(f"{name} 1" for name in "abcde"))
    endpoint = scripted_endpoint({"*": hold})
    cluster = ("--redis", server.url)
    worker = start("worker", *cluster, *APP)
    start("orchestrator", *cluster, *APP)
    attached = start(*fan(endpoint, "a", *cluster, *THREE_CALLS))
    with Client(server.url) as client:
        runs = [submit(client, endpoint, task) for task in ("b,c", "d", "e")]
        hold.reached()
        server.client.config_set("maxmemory", 1)
        late = background(submit, client, endpoint, "f")
        assert runs.pop().cancel()
        time.sleep(12)  # Longer than any lease.
        assert invoke("status", *cluster).exit_code == 0
        hold.release()
        assert attached.wait().json["answer"] == ANSWER
        assert [run.result(60).status for run in runs] == ["completed"] * 2
        assert not late.done()

        server.client.config_set("maxmemory", 0)
        assert late.result(30).result(60).answer == "<<f 0> <f 1> <f 2>>"
    assert set(times_asked(endpoint).values()) == {1}
    assert attached.stderr.count("out of memory") == 1
    assert worker.stderr.count("out of memory") == 2  # Its supervisor and its process.


def test_jobs_start_in_a_full_redis_only_up_to_a_bound(server):
    with Cluster(Address.parse(server.url), patience=0.3) as cluster:
        record = cluster.runs.create(new_run("r"))
        journal, queue = cluster.runs.journal("r", record.nonce), cluster.jobs.queue("model")
        job = {"run": "r", "nonce": record.nonce, "lane": "model", "bulk": False, "label": "x"}
        server.client.setrange("ballast", 40 * MIB, "x")
        server.client.config_set("maxmemory", server.client.info()["used_memory"] - MIB)
        with pytest.raises(ClusterError, match="out of memory"):
            cluster.runs.create(new_run("other"))
        journal.put_blobs({"a" * 64: b"small"})
        cluster.jobs.enqueue([job | {"key": "1"}, job | {"key": "2"}])
        assert eventually(lambda: cluster.jobs.claim("w", queue, 1))

        for number in range(12):
            journal.put(warning(f"{number}", MIB))
        assert not cluster.jobs.claim("w", queue, 1)
        server.client.config_set("maxmemory", 0)
        assert cluster.jobs.claim("w", queue, 1)


@pytest.mark.parametrize(("size", "limit"), [(10, 1), (MIB, 1), (4 * MIB, 24 * MIB)])
def test_files_that_could_fit_wait_for_room(size, limit, server, background, caplog):
    content = os.urandom(size)
    with Cluster(Address.parse(server.url)) as cluster:
        journal = cluster.runs.journal("r", cluster.runs.create(new_run("r")).nonce)
        server.client.setrange("ballast", 18 * MIB, "x")
        server.client.config_set("maxmemory", limit)
        storing = background(journal.put_blobs, {"a" * 64: content})
        eventually(lambda: "out of memory" in caplog.text)
        assert not storing.done()
        server.client.delete("ballast")
        server.client.config_set("maxmemory", 24 * MIB)
        storing.result(30)
        assert journal.get_blob("a" * 64) == content


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("redis+sentinel://:secret@a:1,b/main/2", "redis+sentinel://a:1,b/main/2"),
        ("rediss+sentinel://me:secret@[::1]:1,[::1]/m", "rediss+sentinel://[::1]:1,[::1]/m"),
        ("redis+sentinel://a/m?sentinel_password=secret&prefix=p", "redis+sentinel://a/m?prefix=p"),
    ],
)
def test_a_sentinel_url_is_shown_without_its_passwords(url, shown):
    assert str(Address.parse(url)) == shown == str(Address.parse(shown))


@pytest.mark.parametrize(
    "rest",
    [
        *(":secret@a", ":secret@a/", ":sec/secret@a/m", ":secret?@a/m"),
        *("a:secret/m", "a/m/x", ":secret@a,b:99999/m"),
    ],
)
def test_a_mistyped_sentinel_url_is_not_echoed(rest):
    with pytest.raises(UsageError, match=r"redis\+sentinel://") as refusal:
        Address.parse(f"redis+sentinel://{rest}")
    assert "secret" not in str(refusal.value)


@slow
@pytest.mark.parametrize("how", ["killed", "frozen", "ordered"])
def test_runs_follow_the_sentinels(how, tmp_path, start, scripted_endpoint):
    hold, last = Hold("a 1"), Hold("a 2")
    endpoint = scripted_endpoint({"*": lambda request: hold(request) and last(request)})
    with Replicated(tmp_path, password="secret1") as pair:
        sentinels = pair.sentinels(3, password="secret2")
        hosts = ",".join(f"127.0.0.1:{one.port}" for one in sentinels)
        url = f"redis+sentinel://:secret1@{hosts}/main/0?sentinel_password=secret2"
        worker = start("worker", "--redis", url, *APP)
        run = start(*fan(endpoint, "a", "--redis", url, "--run-id", "r", *THREE_CALLS))
        hold.reached()
        pair.caught_up()
        if how == "ordered":
            sentinels[1].client.sentinel_failover("main")
        else:
            sentinels[0].kill()
            pair.primary.process.send_signal(signal.SIGKILL if how == "killed" else signal.SIGSTOP)
        eventually(lambda: pair.replica.client.info()["role"] == "master")
        hold.release()  # An ordered failover leaves the old primary taking writes just now.
        eventually(lambda: pair.replica.client.hget("qitos:run:r", "calls") == b"2")
        last.release()
        assert run.wait().json["answer"] == ANSWER
        again = start(*fan(endpoint, "b", "--redis", url))
        assert again.wait().json["answer"] == "<<b 0>>"
    assert set(times_asked(endpoint).values()) == {1}
    stored = b"".join(path.read_bytes() for path in (tmp_path / ".qitos").glob("history.db*"))
    assert b"+sentinel" in stored
    assert "secret" not in worker.stderr + run.stderr + run.stdout
    assert b"secret" not in stored


@slow
def test_what_is_wrong_with_a_sentinel_url_is_said(tmp_path):
    with Replicated(tmp_path, password="secret1") as pair:
        (sentinel,) = pair.sentinels(1, password="secret2")
        host, login = f"127.0.0.1:{sentinel.port}", "?sentinel_password=secret2"
        for rest, cause in {
            f":secret1@{host}/main": "sentinel_password=",
            f":secret1@{host}/main{login}x": "sentinel_password=",
            f":secret1@{host}/main?sentinel_pasword=secret2": "'sentinel_pasword'",
            f":secret1x@{host}/main{login}": "://:PASSWORD@",
            f":secret1@{host}/mine{login}": "no working primary called 'mine'",
            f":secret1@127.0.0.1:{free_port()}/main{login}": "Connection refused",
        }.items():
            said = invoke("status", "--redis", f"redis+sentinel://{rest}").stderr
            assert cause in said
            assert "secret" not in said
        for db in "01":
            said = invoke("status", "--redis", f"redis://:secret2@{host}/{db}").stderr
            assert "For a sentinel, give redis+sentinel://" in said
        url = f"redis+sentinel://:secret1@{host},127.0.0.1:{free_port()}/main{login}"
        sentinel.client.sentinel_set("main", "quorum", 2)
        said = invoke("doctor", "--redis", url, "--sandbox", "none").stdout
        assert "NOQUORUM" in said
        assert "cannot be asked" in said
        assert "secret" not in said
