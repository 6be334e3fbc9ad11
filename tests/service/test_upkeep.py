"""Tags, `usage`, `delete` and `prune`."""

import json
import os
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest

import qitos
from qitos import Client, QitosError
from qitos.cluster.store import Store
from qitos.cluster.store_blobs import StoreBlobs
from qitos.cluster.store_holds import Holds
from qitos.core import clock
from qitos.core.errors import UsageError
from qitos.core.model import Reply
from qitos.core.usage import Usage
from qitos.engine.blobs import digest_of
from qitos.service import cleanup
from qitos.service.moments import moment
from qitos.testing.scripted import Delayed
from qitos_orchestrator.history import HistoryStore, default_home
from qitos_orchestrator.locks import is_held, run_lock
from support.cli import invoke, refusal
from support.processes import RedisServer, eventually

PAID = Reply("Final Answer: 42", Usage(1, 1000, 100))
PRICE = {"model.price": {"input": 1000, "output": 10_000}}
"""So each call costs 2."""
SECRET = "walrus-7f3a"
ROWS = [{"input": f"q{n}", "target": 42} for n in range(3)]


@pytest.fixture(autouse=True)
def own_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def printed(*arguments):
    return json.loads(invoke(*arguments, "--json").stdout)


def ended(handle):
    assert handle.result(60).status == "completed"
    return handle


def size_of(folder):
    return sum(one.stat().st_size for one in folder.glob("history.db*"))


def holds(folder, text):
    return any(text.encode() in one.read_bytes() for one in folder.rglob("*") if one.is_file())


def blobs_in(url):
    return {name.rpartition("/")[2] for name in Store(url).bucket.walk("blobs")}


def test_usage_counts_each_paid_call_once(serve, tmp_path):
    endpoint = serve({"*": PAID})
    with Client() as client:
        run = ended(client.submit("t", "moa", settings=PRICE, tags={"team": "a"}))
        ended(run.fork(2, tags={"team": "b"}))
        ended(client.submit("t", "direct", model="unpriced"))
    arms = [{"name": f"v{n}", "method": "vote", "n": n} for n in (2, 3)]
    options = {"settings": PRICE, "share_calls": True, "tags": {"team": "e"}}
    assert qitos.evaluate(ROWS, arms, "number", "out", **options)["tags"] == {"team": "e"}

    def calls(*arguments):
        return {name: one["calls"] for name, one in printed("usage", *arguments)["groups"].items()}

    total = printed("usage")["total"]
    assert total["calls"] == len(endpoint.log) == 4 + 1 + 1 + 9
    assert (total["input_tokens"], total["cost"], total["known_cost"]) == (15_000, None, 28)
    assert calls("--by", "tag:team") == {"e": 9, "a": 4, "b": 1, "(none)": 1}
    assert calls("--by", "Model") == {"scripted": 14, "unpriced": 1}
    assert calls("--by", "method") == {"vote": 9, "moa": 5, "direct": 1}
    assert calls("--by", "role", "--tag", "team=a") == {"moa.propose": 3, "moa.aggregate": 1}
    assert printed("usage", "--since", "1h")["total"] == total
    assert printed("usage", "--since", "0s")["total"]["calls"] == 0
    assert invoke("usage").stdout.splitlines()[-1].endswith("over 28.0000")
    assert [one["run_id"] for one in printed("runs", "--tag", "team=a")] == [run.run_id]
    assert len(printed("runs", "--tag", "team=e", "--limit", 4)) == 4
    assert "not by 'user'" in refusal("usage", "--by", "user")


def test_since_goes_by_each_call(serve):
    serve({"*": PAID})
    with Client() as client:
        run = client.submit("t", "moa", max_steps=1)
        run.result(60)
        between = clock.now()
        ended(run.resume(max_steps=5))
        since = timedelta(seconds=clock.now() - between)
        assert list(client.usage("role", since)["groups"]) == ["moa.aggregate"]
        assert client.prune(since + timedelta(milliseconds=1)).deleted == []


@pytest.mark.parametrize("given", ["30d", "30 Days", "720h", "43200min", timedelta(30)])
def test_an_age_has_many_spellings(given):
    assert clock.now() - moment(given) == pytest.approx(30 * 86_400, abs=60)


@pytest.mark.parametrize("given", ["30", "6M", "1mo", "-3d", "", "1/2/2026", "2999-01-01", 30])
def test_an_unclear_age_is_refused(given):
    with pytest.raises(UsageError, match="neither an age"):
        moment(given)


def test_delete_gives_the_disk_back_and_keeps_what_a_fork_holds(serve):
    serve({"direct": "ok"})
    home, big = default_home(), os.urandom(3_000_000)
    with Client() as client:
        run = ended(client.submit(SECRET, "direct", {"big.bin": big}, "r"))
        fork, other = ended(run.fork(1)), ended(client.submit("other", "direct", {"a.txt": "a"}))
        done = invoke("delete", "r")
        assert (done.exit_code, done.stdout) == (0, "r\n")
        assert "that other runs hold too" in done.stderr
        assert "no run 'r'" in refusal("show", "r")
        assert fork.files() == {"big.bin": big}
        assert client.delete(fork.run_id).freed_bytes > 3_000_000
        assert size_of(home) < 300_000
        assert not holds(home, SECRET)
        assert other.files() == {"a.txt": b"a"}
        assert (
            ended(client.submit("new", "direct", {"big.bin": big}, "r")).files()["big.bin"] == big
        )


def test_a_history_of_an_older_release_shrinks_too(serve):
    serve({"direct": "ok"})
    with Client() as client:
        ended(client.submit("t", "direct", {"big.bin": os.urandom(3_000_000)}, "r"))
    with closing(sqlite3.connect(default_home() / "history.db")) as database:
        database.executescript("PRAGMA auto_vacuum = 0; VACUUM")
    assert printed("delete", "r")["remark"] is None
    assert size_of(default_home()) < 300_000


def test_prune_keeps_live_runs_and_evaluations_and_says_so(serve, tmp_path):
    go_on = threading.Event()
    serve({"direct": "42", "react": lambda request: go_on.wait(60) and "Final Answer: ok"})
    qitos.evaluate(ROWS, "direct", "number", "out")
    with Client() as client:
        ended(client.submit("t", "direct", {"a.txt": "shared"}, "old"))
        live = client.submit("t", "react", {"a.txt": "shared"}, "live")
        assert "is kept. It is running" in refusal("delete", "old", "live")
        assert printed("prune", "--older-than", "1h")["deleted"] == []
        assert printed("prune", "--older-than", "0s", "--tag", "a=b")["deleted"] == []
        dry = printed("prune", "--older-than", "0s", "--dry-run")
        assert (dry["deleted"], len(dry["kept"]), len(client.runs())) == (["old"], 4, 2)
        done = invoke("prune", "--older-than", "0s")
        assert f"and 2 other runs: The evaluation in {tmp_path / 'out'} needs it" in done.stderr
        assert "Kept live: It is running" in done.stderr
        go_on.set()
        assert ended(live).files() == {"a.txt": b"shared"}
        shutil.rmtree("out")
        eventually(lambda: not client.prune("0s").kept)
    with closing(sqlite3.connect(default_home() / "history.db")) as database:
        for table in ("runs", "entries", "chunks", "holds"):
            assert database.execute(f"SELECT count(*) FROM {table}").fetchone() == (0,)


def test_a_blob_stays_for_a_run_that_has_found_it_and_has_no_journal_yet(serve, store_url):
    serve({"direct": "ok"})
    content = {digest_of(b"shared"): b"shared"}
    with Client(store=store_url) as client, HistoryStore(default_home()) as history:
        ended(client.submit("t", "direct", {"a.txt": "shared", "b.txt": "own"}, "r"))
        places = [history.files_of("starting"), StoreBlobs(Store(store_url), holder="starting")]
        for place in places:
            place.put_blobs(content)
        assert client.delete("r").shared_files == 1
        assert [place.get_blob(*content) for place in places] == [b"shared"] * 2
        assert blobs_in(store_url) == {*content}
        assert history.lacking([digest_of(b"own")])


def test_a_run_waits_for_a_sweep_of_its_blob_and_then_adds_it_again(store_url):
    store, content = Store(store_url), {digest_of(b"x"): b"x"}
    StoreBlobs(store).put_blobs(content)
    taking = threading.Thread(target=StoreBlobs(store, holder="n").put_blobs, args=(content,))
    with Holds(store).sweeping(content) as renew:
        StoreBlobs(store, holder="other").put_blobs({digest_of(b"y"): b"y"})
        taking.start()
        eventually(lambda: list(store.bucket.names("holds/n")))
        StoreBlobs(store).delete(list(content), renew)
    taking.join()
    assert StoreBlobs(store).get_blob(*content) == b"x"


def test_delete_reaches_redis_the_store_and_the_orchestrators(
    start, redis_server, redis_url, store_url, scripted_endpoint, tmp_path
):
    endpoint = scripted_endpoint({"direct": PAID, "react": Delayed(60, "late")})
    where = ["--redis", redis_url, "--store", store_url]
    start("worker", *where)
    model = ["--model", "m", "--base-url", endpoint.url]
    start("orchestrator", *where, *model, env={"QITOS_HOME": str(tmp_path / "theirs")})
    files = {f"{n}.txt": f"file {n}" for n in range(40)}
    with Client(redis_url, store=store_url) as client:
        live = client.submit("t", "react", files, "live")
        run = ended(client.submit(SECRET, "direct", files | {"own.txt": "own"}, SECRET))
        assert client.usage()["total"]["calls"] == 1
        assert client.delete(run.run_id).shared_files == 40
        with pytest.raises(QitosError, match="no run"):
            client.get(SECRET)
        assert not redis_server.client.keys(f"*{SECRET}*")
        jobs = redis_server.client.keys("rq:job:*")
        assert SECRET.encode() not in {redis_server.client.hget(one, "qitos_run") for one in jobs}
        assert digest_of(b"own") not in blobs_in(store_url)
        assert len(live.files()) == 40
        eventually(lambda: not holds(tmp_path / "theirs", SECRET))
        live.cancel()
        client.delete("live")
    bucket = Store(store_url).bucket
    left = [*bucket.walk("runs"), *bucket.walk("newest"), *bucket.walk("holds")]
    assert (left, blobs_in(store_url)) == ([], set())


def test_files_leave_redis_with_their_last_run(fake_cluster, scripted_model):
    with Client(fake_cluster(scripted_model({"direct": "ok"}))) as client:
        runs = [ended(client.submit("t", "direct", {"a.txt": "a"})) for _ in range(2)]
        redis = client._cluster()._connection
        client.delete(runs[0].run_id)
        assert runs[1].files() == {"a.txt": b"a"}
        eventually(lambda: client.prune("0s").deleted == [runs[1].run_id])
        assert not redis.call("EXISTS", redis.key("files"))


def test_another_host_counts_and_prunes_what_the_store_has(serve, store_url, monkeypatch):
    serve({"direct": PAID})
    monkeypatch.setenv("QITOS_STORE", store_url)
    with Client() as client:
        for team in "ab":
            ended(client.submit("t", "direct", {"a.txt": team}, team, tags={"team": team}))
    assert printed("usage")["total"]["calls"] == 2
    monkeypatch.setenv("QITOS_HOME", "elsewhere")
    assert list(printed("usage", "--by", "tag:team", "--tag", "team=b")["groups"]) == ["b"]
    assert printed("prune", "--older-than", "0s", "--tag", "team=a")["deleted"] == ["a"]
    assert [one["run_id"] for one in printed("runs")] == ["b"]
    assert {digest_of(b"a"), digest_of(b"b")} & blobs_in(store_url) == {digest_of(b"b")}


def test_a_run_that_is_resumed_during_a_prune_is_kept_or_gone_whole(serve, monkeypatch):
    serve({"moa.propose": "p", "moa.aggregate": Delayed(60, "late")})
    with Client() as client, ThreadPoolExecutor() as threads:
        early, late = (client.submit("t", "moa", {"a": n}, n, max_steps=1) for n in "el")
        early.result(60), late.result(60)
        eventually(lambda: not client.prune("0s", dry_run=True).kept)
        erase, from_history, resuming = cleanup._erase, cleanup.erase_from_history, []

        def after_the_scan(*arguments):
            early.resume(max_steps=5)
            return erase(*arguments)

        def in_the_middle(*arguments):
            resuming.append(threads.submit(late.resume, max_steps=5))
            eventually(lambda: is_held(run_lock(default_home(), "l")))
            return from_history(*arguments)

        monkeypatch.setattr(cleanup, "_erase", after_the_scan)
        monkeypatch.setattr(cleanup, "erase_from_history", in_the_middle)
        done = client.prune("0s")
        assert (done.deleted, done.kept) == (["l"], {"e": "It has just been resumed."})
        assert early.files() == {"a": b"e"}
        assert "has just been deleted" in str(resuming[0].exception())


def test_what_was_handed_to_a_cluster_is_pruned_only_once_that_is_safe(
    serve, start, redis_url, tmp_path, monkeypatch
):
    endpoint = serve({"direct": "42"})
    monkeypatch.setenv("QITOS_REDIS_URL", redis_url)
    theirs = {"QITOS_HOME": str(tmp_path / "theirs")}
    start("worker"), start("orchestrator", env=theirs)
    qitos.evaluate(ROWS, "direct", "number", "out", detach=True)
    invoke("orchestrate", "--task", "t", "--method", "direct", "--run-id", "d", "--detach")

    def pruned_there():
        done = start("prune", "--older-than", "0s", "--json", env=theirs).wait().json
        return len(endpoint.log) == 4 and "d" not in done["kept"] and done["kept"]

    kept = eventually(pruned_there)
    eventually(lambda: len(pruned_there()) == 3 and start("show", "d", env=theirs).wait().code)
    assert all("detached evaluation" in why for why in kept.values())
    qitos.evaluate(ROWS, "direct", "number", "out")
    assert len(endpoint.log) == 4
    assert printed("prune", "--older-than", "0s")["deleted"] == ["d"]


def test_delete_does_not_lose_track_of_a_runs_cluster_or_store(serve, tmp_path, start):
    serve({"direct": "42"})
    own, other = ((tmp_path / name).as_uri() for name in ("own", "other"))
    with RedisServer(tmp_path, password="secret") as redis:
        url = redis.url.replace("//", "//:secret@")
        start("worker", "--redis", url, "--store", own)
        task = ["--task", "t", "--method", "direct", "--run-id", "r", "--store", own]
        invoke("orchestrate", *task, "--redis", url)
        assert "cannot be asked. Give it with --redis" in invoke("delete", "r").stderr
        assert printed("delete", "r", "--redis", url, "--store", other)["deleted"] == ["r"]
    assert list(Store(own).bucket.walk("runs")) == []
