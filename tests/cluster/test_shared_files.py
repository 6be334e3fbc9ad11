"""Files in Redis: once for the cluster, for as long as a run holds them, and never in the way."""

import json
import os
import sys
import time
from contextlib import closing
from itertools import takewhile

import pytest

from qitos.cluster import Cluster
from qitos.cluster.address import Address
from qitos.cluster.local import LocalSetup
from qitos.cluster.records import RunRecord, RunSpec
from qitos.core.cancel import CancelToken
from qitos.core.errors import TooLarge, UsageError
from qitos.core.limits import MIB
from qitos.engine.blobs import Contents, MissingBlob, digest_of
from qitos.engine.inputs import gather
from qitos.recipes.methods import built_in_catalog
from qitos.testing import ScriptedEndpoint
from qitos_orchestrator.history import HistoryStore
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


def test_a_run_that_begins_again_at_once_keeps_its_files(stores):
    holding(stores, "again", {"a": "1"})
    end(stores, "again")
    files = holding(stores, "again", {"a": "1"})
    time.sleep(2.2)  # The files of a run that is gone last two seconds.
    assert files.read("a") == b"1"


def test_a_file_that_changed_on_its_way_spoils_no_later_copy(stores, tmp_path):
    content, path = os.urandom(6 * MIB), tmp_path / "big"
    path.write_bytes(content)
    files, empty = gather([path]), holding(stores, "r", {})
    with HistoryStore(tmp_path / "home") as history:
        for store in (empty.blobs, history):
            path.write_bytes(content[::-1])
            with pytest.raises(UsageError, match="changed while it was read"):
                files.copied_to(store)
            path.write_bytes(content)
            assert files.copied_to(store).digest_of("big") == digest_of(content)
            assert digest_of(store.get_blob(digest_of(content))) == digest_of(content)


@pytest.fixture
def fan(server, start, qitos, tmp_path, monkeypatch):
    """`fan(task, ...)` runs shell jobs as the run `r`, on a real worker."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    start("worker", "--redis", server.url, "--app", "apps.fanning")
    eventually(lambda: server.client.scard("rq:workers:qitos.code"))
    with ScriptedEndpoint({"sum": lambda request: request.text}) as endpoint:
        run = ("orchestrate", "--agent", "apps.fanning:Fan", "--run-id", "r", "--model", "m")
        yield lambda *more: qitos(*run, "--base-url", endpoint.url, "--task", *more)


def test_a_run_whose_inputs_never_reached_redis_resumes(server, fan, qitos, tmp_path):
    (tmp_path / "big").write_bytes(os.urandom(12 * MIB))
    server.client.config_set("maxmemory", 12 * MIB)
    refused = fan("sh:wc -c < big", "--file", "big", "--redis", server.url)
    assert "go on with: qitos resume r" in refused.stderr
    server.client.config_set("maxmemory", 0)
    assert qitos("resume", "r").stdout.strip() == str(12 * MIB)


def test_resume_gives_redis_the_files_that_it_has_evicted(server, fan, qitos, tmp_path):
    assert fan("sh:echo 1 > a,sh:echo 2 > b", "--max-steps", 1, "--redis", server.url).code == 3
    server.client.delete("qitos:files")
    assert qitos("resume", "r", "--max-steps", 2).code == 0
    elsewhere = {"QITOS_HOME": str(tmp_path / "elsewhere")}
    qitos("show", "r", "--redis", server.url, "--out", "out", env=elsewhere)
    assert [(tmp_path / "out" / name).read_text() for name in "ab"] == ["1\n", "2\n"]


def test_the_wait_before_a_resume_is_not_the_time_of_a_run_with_files(fan, qitos, tmp_path):
    (tmp_path / "a").write_text("1")
    run = ("sh:cat a", "--file", "a", "--json", "--max-steps")
    fan(*run, 1)
    ended = fan(*run, 2).json
    entries = [json.loads(line) for line in qitos("export", "r").stdout.splitlines()[1:]]
    held = sorted(one["at"] for one in entries if one["kind"] in ("driving", "ended"))
    assert ended["seconds"] == pytest.approx(held[1] - held[0] + held[3] - held[2], abs=0.01)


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


def test_history_keeps_nothing_of_a_copy_that_proved_damaged(tmp_path):
    content = os.urandom(6 * MIB)
    digest = digest_of(content)

    class Damaged(Contents):
        def chunks(self, digests):
            yield from takewhile(lambda chunk: not chunk.last, super().chunks(digests))
            raise MissingBlob("It is damaged.")

    with HistoryStore(tmp_path) as history:
        with pytest.raises(MissingBlob):
            history.take([digest], Damaged({digest: content[::-1]}))
        history.put_blobs({digest: content})
        assert history.get_blob(digest) == content
