"""Files in Redis: once for the cluster, for as long as a run holds them, and never in the way."""

import json
import os
import sys
from contextlib import closing

import pytest

from qitos.cluster import Cluster
from qitos.cluster.address import Address
from qitos.cluster.local import LocalSetup
from qitos.cluster.records import RunRecord, RunSpec
from qitos.core.cancel import CancelToken
from qitos.core.errors import TooLarge
from qitos.core.limits import MIB
from qitos.engine.blobs import MissingBlob, digest_of
from qitos.engine.inputs import gather
from qitos.recipes.methods import built_in_catalog
from qitos.testing import ScriptedEndpoint
from qitos_workers.executor import Executor
from support.processes import RedisServer, eventually, free_port

ROOT = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path) as own:
        yield own


@pytest.fixture
def stores(server):
    with Cluster(Address.parse(server.url)) as opened:
        yield opened


def holding(stores, run_id, files):
    record = stores.runs.create(RunRecord.new(RunSpec(task="t", method="direct"), run_id))
    return gather(files).copied_to(stores.runs.journal(run_id, record.nonce))


def end(stores, run_id):
    stores.runs.cancel(run_id)
    stores.runs.forget(run_id)


def stored_bytes(server):
    return sum(map(len, server.client.hvals("qitos:files")))


def received(server):
    return server.client.info("stats")["total_net_input_bytes"]


def test_content_is_stored_once_and_goes_with_its_last_run(server, stores):
    common = {f"{n}": f"{n}" for n in range(1500)} | {"big": os.urandom(3 * MIB)}
    first = holding(stores, "first", common | {"own": os.urandom(MIB), "text": "ab" * 4 * MIB})
    assert 4 * MIB < stored_bytes(server) < 4.5 * MIB
    before = received(server)
    second = holding(stores, "second", common)
    assert received(server) - before < 0.5 * MIB
    before = received(server)
    holding(stores, "third", common)
    assert received(server) - before < 5000

    def swept_to(size):
        stores.jobs.sweep()
        return stored_bytes(server) < size

    end(stores, "first")
    end(stores, "third")
    eventually(lambda: swept_to(3.5 * MIB))
    with pytest.raises(MissingBlob):
        first.read("own")
    assert (second.read("big"), second.read("7")) == (common["big"], b"7")

    kept = holding(stores, "small", {"a": "7"})
    end(stores, "second")
    eventually(lambda: swept_to(1000))
    assert kept.read("a") == b"7"
    end(stores, "small")
    eventually(lambda: not server.client.keys("qitos:files*"))  # With nobody sweeping.


def test_files_that_do_not_fit_leave_redis_usable(server, stores):
    kept = holding(stores, "kept", {"a": "1"})
    server.client.config_set("maxmemory", 30 * MIB)
    with pytest.raises(TooLarge, match="--store"):
        holding(stores, "huge", {"a": "1", "big": os.urandom(40 * MIB)})
    assert stored_bytes(server) < 1000
    assert kept.read("a") == b"1"


@pytest.mark.parametrize("version", [1, 3])
def test_an_older_driver_finds_whole_files_beside_its_run(server, stores, version):
    files = {f"{n}": f"{n}".encode() for n in range(300)}
    rows = {path: [digest_of(content), len(content), False] for path, content in files.items()}
    manifest = json.dumps({"version": 1, "files": rows}, sort_keys=True).encode()
    record = stores.runs.create(RunRecord.new(RunSpec(task="t", method="direct"), "old"))
    blobs = {digest_of(content): content for content in [*files.values(), manifest]}
    server.client.hset("qitos:run:old:blobs", mapping=blobs)
    payload = {"version": version, "run": "old", "nonce": record.nonce, "key": "1#a", "label": "x"}
    payload |= {"kind": "code.execute", "args": ["sh", "cat 1 2 3 4 > new"], "kwargs": {}}
    payload |= {"lane": "code", "files": digest_of(manifest), "budget": {}, "bulk": False}
    payload |= {"models": {"default": None, "roles": {}}}
    payload |= {"review": [], "options": {}, "inputs": "", "standing": {}}
    with closing(Executor(stores, LocalSetup(built_in_catalog()), "worker")) as executor:
        executor.perform(payload, CancelToken())
    entries = {one.kind: one.data for one in stores.runs.journal("old").entries()}
    found = server.client.hgetall("qitos:run:old:blobs")
    after = json.loads(found[entries["job"]["files"].encode()])
    assert (after["version"], len(after["files"])) == (1, 301)
    assert found[after["files"]["new"][0].encode()] == b"1234"
    assert entries["blobs"] == {"digests": sorted([entries["job"]["files"], digest_of(b"1234")])}


def test_a_damaged_cache_is_fetched_again(server, start, qitos, tmp_path):
    cache = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    start("worker", "--redis", server.url, "--app", "apps.fanning", env=cache)
    eventually(lambda: server.client.scard("rq:workers:qitos.code"))
    (tmp_path / "a.txt").write_text("right")
    with ScriptedEndpoint({"sum": lambda request: request.text}) as endpoint:
        run = ("orchestrate", "--redis", server.url, "--agent", "apps.fanning:Fan", "--task")
        run += ("sh:cat a.txt", "--file", "a.txt", "--model", "m", "--base-url", endpoint.url)
        for _ in range(2):
            assert qitos(*run).stdout.strip() == "right"
            for path in (tmp_path / "cache").rglob("*"):
                if path.is_file():
                    path.write_text("wrong")


@pytest.mark.slow
def test_a_slow_link_costs_no_lease_and_cancel_frees_the_worker(server, stores, start, tmp_path):
    port = free_port()
    proxy = [sys.executable, "-m", "benchmarks.proxy"]
    start(port, server.port, 0.001, 8_000_000, program=proxy, cwd=ROOT)
    far, app = f"redis://127.0.0.1:{port}/0", ("--app", "apps.fanning")
    start("worker", "--redis", far, "--concurrency", 1, *app)
    eventually(lambda: server.client.scard("rq:workers:qitos.code"))
    with ScriptedEndpoint({"sum": "done"}) as endpoint:

        def writing(megabytes):
            run = ("orchestrate", "--redis", server.url, "--run-id", megabytes, "--out", megabytes)
            run += ("--agent", "apps.fanning:Fan", "--model", "m", "--base-url", endpoint.url)
            return start(*run, "--task", f"sh:head -c {megabytes}000000 /dev/urandom > big")

        writing(200)  # 200 s on this link.
        eventually(lambda: stored_bytes(server) > MIB)
        assert stores.runs.cancel("200")
        assert writing(12).wait().stdout == "done\n"  # It takes longer than a lease lasts.
    assert (tmp_path / "12/big").stat().st_size == 12_000_000
    assert "recovered" not in {entry.kind for entry in stores.runs.journal("12").entries()}
