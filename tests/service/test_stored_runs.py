"""`--store`: files stay out of Redis, and any host finds any finished run."""

import json
import os
import re
import shutil
import threading
from contextlib import contextmanager

import pytest

import qitos as package
from qitos import Client, QitosError
from qitos.cluster.bucket import Bucket
from qitos.cluster.records import RunRecord, RunSpec
from qitos.cluster.store import Store
from qitos.cluster.store_url import folder_of
from qitos.engine.blobs import Contents
from qitos_orchestrator.finished import FinishedRuns
from support.cli import invoke, refusal
from support.magentic import one_round, two_rounds
from support.processes import eventually, free_port
from support.s3 import KEY, SECRET


@pytest.fixture(autouse=True)
def own_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def folder_url(tmp_path):
    return (tmp_path / "store").as_uri()


@pytest.fixture
def host(monkeypatch, tmp_path):
    """`host("b")` goes to the host of that name, whose history is empty at first."""
    return lambda name: monkeypatch.setenv("QITOS_HOME", str(tmp_path / f"home-{name}"))


@pytest.fixture
def away(store_url, s3_server_if_any):
    """Within `with away():` the store does not work."""

    @contextmanager
    def unmounted():
        folder = folder_of(store_url)
        aside = folder.rename(folder.with_name("aside"))
        folder.touch()
        yield
        folder.unlink()
        aside.rename(folder)

    return s3_server_if_any.away if s3_server_if_any else unmounted


@pytest.fixture
def s3_server_if_any(request, store_url):
    return None if folder_of(store_url) else request.getfixturevalue("s3_server")


def printed(*arguments):
    result = invoke(*arguments, "--json")
    assert result.stdout, result.stderr
    return json.loads(result.stdout)


def listed(store):
    return [(run["run_id"], run["status"]) for run in printed("runs", "--store", store)]


def joined(start, url, role, *more, **options):
    command = start(role, "--redis", url, *more, **options)
    with Client(url) as client:
        pool = "orchestrators" if role == "orchestrator" else "default"
        pools = lambda: client.status()["pools"]  # noqa: E731
        eventually(lambda: any(one["name"] == pool and one["processes"] for one in pools()))
    return command


def test_other_hosts_show_resume_and_fork_a_run_with_no_redis(store_url, serve, host, tmp_path):
    endpoint, store = serve(two_rounds()), ("--store", store_url)
    (tmp_path / "in.txt").write_text("hi")
    first = ("orchestrate", "--task", "go", "--file", "in.txt", "--run-id", "r", "--max-steps", 1)
    host("a")
    ended, exported = printed(*first, *store), invoke("export", "r").stdout
    host("b")
    assert "its store with --store" in refusal("show", "r")
    assert printed("show", "r", *store) == ended
    assert invoke("export", "r", *store).stdout == exported
    assert listed(store_url) == [("r", "incomplete")]

    assert printed("resume", "r", "--max-steps", 9, *store)["usage"]["calls"] == len(endpoint.log)
    assert len(endpoint.requests_for("magentic.plan")) == 1
    assert len(endpoint.requests_for("specialist.coder")) == 4
    host("a")  # Its history is behind, and it remembers the store.
    assert printed("show", "r")["status"] == "completed"
    assert listed(store_url) == [("r", "completed")]

    host("c")
    paid = len(endpoint.log)
    fork = printed("fork", "r", "--at", 2, "--run-id", "f", *store)
    assert fork["usage"]["calls"] == len(endpoint.log) - paid == 5
    host("d")
    assert listed(store_url) == [("f", "completed"), ("r", "completed")]
    assert invoke("show", "f", "--out", "out", *store).exit_code == 0
    assert {"0.txt", "1.txt"} < set(os.listdir("out"))
    with Client(store=store_url) as client:
        assert client.get("f").files() == {"in.txt": b"hi", "0.txt": b"", "1.txt": b""}
        assert list(client.get("f").events())[-1].kind == "ended"
    assert "<html" in invoke("export", "f", "--html", *store).stdout


def test_a_cluster_keeps_files_out_of_redis_and_runs_after_it(
    store_url, redis_url, redis_server, start, serve, host, tmp_path
):
    endpoint, content = serve(two_rounds()), os.urandom(3_000_000)
    mounted = store_url
    if folder_of(store_url):  # The worker has it at another path.
        folder_of(store_url).mkdir()
        (tmp_path / "mount").symlink_to(folder_of(store_url))
        mounted = (tmp_path / "mount").as_uri()
    worker = joined(start, redis_url, "worker", env={"QITOS_STORE": mounted})
    driver = joined(start, redis_url, "orchestrator", "--store", store_url)
    host("elsewhere")
    received = lambda: redis_server.client.info("stats")["total_net_input_bytes"]  # noqa: E731
    before = received()
    with Client(redis_url, store=store_url) as client, Client(redis_url) as plain:
        run = client.submit("go", files={"big.bin": content}, run_id="r", max_steps=1)
        assert run.result(60).stop_reason == "max_steps"
        assert received() - before < len(content) / 3
        assert run.files() == {"big.bin": content, "0.txt": b""}
        with pytest.raises(QitosError, match=r"keeps its files in a store.*--store"):
            plain.get("r").files()
        assert plain.submit("go", files={"a": "b"}, run_id="plain").result(60).answer

        eventually(lambda: len(listed(store_url)) == 2)
        prefix = redis_url.rpartition("=")[2]
        keys = redis_server.client.keys(f"{prefix}:run*")
        assert keys
        redis_server.client.delete(*keys)
        assert client.get("plain").files() == {"a": b"b", "0.txt": b"", "1.txt": b""}
        assert [one.run_id for one in client.runs()] == ["plain", "r"]
        assert run.resume(max_steps=9).result(60).status == "completed"
        assert len(endpoint.requests_for("magentic.plan")) == 2
        assert run.fork(at=2).result(60).usage.calls == 5
        assert run.files()["big.bin"] == content
    for secret in (KEY, SECRET):
        assert secret not in worker.stderr + driver.stderr


@pytest.mark.parametrize("has", ["none", "another"])
def test_a_worker_without_the_store_is_named_before_any_call(
    has, folder_url, redis_url, start, serve, tmp_path
):
    endpoint = serve(two_rounds())
    other = ["--store", (tmp_path / "other").as_uri()] * (has == "another")
    joined(start, redis_url, "worker", *other)
    place = ("--redis", redis_url, "--store", folder_url)
    error = printed("orchestrate", "--task", "go", *place)["error"]
    assert re.search(f"in a store, and worker .+ has {has}. Give .* --store", error)
    assert not endpoint.log
    [*_, warning] = [one for one in printed("doctor", *place) if one["check"] == "store"]
    assert "lack this store" in warning["text"]


def test_processes_that_come_later_refuse_for_themselves(folder_url, redis_url, start, serve, host):
    endpoint = serve({"direct": "42"})
    task = ("orchestrate", "--task", "go", "--method", "direct", "--redis", redis_url, "--json")
    waiting = start(*task, "--store", folder_url, "--run-id", "r")
    eventually(lambda: "No worker" in waiting.stderr)
    joined(start, redis_url, "worker")
    assert "keeps its files in a store" in waiting.wait().json["error"]
    joined(start, redis_url, "orchestrator")
    with Client(redis_url, store=folder_url) as client:
        assert "keeps its files in a store" in client.submit("go", "direct").result(60).error
    host("b")
    assert "keeps its files in a store" in refusal("resume", "r", "--redis", redis_url)
    assert not endpoint.log


def test_an_outage_at_the_end_loses_nothing(store_url, away, serve, start, host):
    answering = threading.Event()
    endpoint = serve({"direct": lambda request: answering.wait(100) and "42"})
    task = ("orchestrate", "--task", "go", "--method", "direct", "--run-id", "r")
    host("a")
    command = start(*task, "--store", store_url)
    eventually(lambda: endpoint.log)
    with away():
        answering.set()
        assert (command.wait().code, command.stdout) == (0, "42\n")
        assert command.stderr.count("Finished runs wait in") == 1
        assert printed("show", "r", "--store", store_url)["answer"] == "42"
    host("b")
    assert listed(store_url) == []
    host("a")
    invoke("runs", "--store", store_url)
    host("b")
    assert listed(store_url) == [("r", "completed")]


def test_the_answer_is_printed_while_the_store_hangs(folder_url, serve, start):
    answering = threading.Event()
    endpoint = serve({"direct": lambda request: answering.wait(100) and "42"})
    task = ("orchestrate", "--task", "go", "--method", "direct", "--store", folder_url)
    command = start(*task, env={"PYTHONUNBUFFERED": ""})
    eventually(lambda: endpoint.log)
    (label := folder_of(folder_url) / "store.json").unlink()
    os.mkfifo(label)  # Opening it never returns, as on a mount that has lost its server.
    answering.set()
    eventually(lambda: command.stdout == "42\n")


def test_a_run_that_is_cancelled_without_a_driver_reaches_the_store(
    folder_url, redis_url, serve, host, tmp_path
):
    serve({})
    (tmp_path / "in.txt").write_text("hi")
    cluster = ("--redis", redis_url, "--store", folder_url)
    invoke("orchestrate", "--task", "go", "--file", "in.txt", "--run-id", "r", "--detach", *cluster)
    host("b")
    assert invoke("cancel", "r", *cluster).exit_code == 0
    host("c")
    assert listed(folder_url) == [("r", "cancelled")]
    serve(two_rounds())
    resumed = ("resume", "r", "--base-url", os.environ["OPENAI_BASE_URL"], "--out", "out")
    assert printed(*resumed, "--store", folder_url)["status"] == "completed"
    assert (tmp_path / "out/in.txt").read_text() == "hi"
    assert listed(folder_url) == [("r", "completed")]


def test_a_run_waits_through_an_outage_for_its_files(store_url, away, serve, start):
    gone = threading.Event()

    def coder(request):
        return "done" if len(request.messages) > 2 else gone.wait(100) and "```sh\ncp a b\n```"

    endpoint = serve(one_round(("coder", "copy"), coder=coder))
    with Client(store=store_url) as client:
        run = client.submit("go", files={"a": os.urandom(8).hex()})
        eventually(lambda: endpoint.requests_for("specialist.coder"))
        with away():
            gone.set()
            with pytest.raises(TimeoutError):
                run.result(4)
        assert run.result(60).status == "completed"
        assert run.files()["a"] == run.files()["b"]
    assert len(endpoint.requests_for("specialist.coder")) == 2


def test_a_run_that_an_outage_outlasts_resumes_without_paying_again(
    store_url, away, serve, monkeypatch
):
    # On fakeredis the workers are threads, and so share this patience.
    monkeypatch.setattr("qitos.cluster.store_blobs._PATIENCE", 0)
    folders = [one for one in os.get_exec_path() if not shutil.which("redis-server", path=one)]
    monkeypatch.setenv("PATH", os.pathsep.join(folders))
    gone = threading.Event()

    def coder(request):
        return "done" if len(request.messages) > 2 else gone.wait(100) and "```sh\necho >b\n```"

    endpoint = serve(one_round(("coder", "write"), coder=coder))
    with Client(store=store_url) as client:
        run = client.submit("go")
        eventually(lambda: endpoint.requests_for("specialist.coder"))
        with away():
            gone.set()
            assert "Cannot use the store" in run.result(60).error
        assert run.resume().result(60).usage.calls == len(endpoint.log)
        assert run.files() == {"b": b"\n"}
    assert len(endpoint.requests_for("specialist.coder")) == 2


def test_a_long_conversation_and_its_state_come_back_whole(folder_url, serve, host):
    def reply(request):
        turn = len(endpoint.log)
        return "Final Answer: read" if turn > 5 else f"Action: page(number={turn}, size=4000)"

    endpoint, store = serve({"*": reply}), ("--store", folder_url)
    react = ("--method", "react", "--tool", "apps.reading:page", "--run-id", "r")
    ended = printed("orchestrate", "--task", "Read.", *react, *store)
    assert len(json.dumps(ended["state"])) > 16_000
    exported = invoke("export", "r").stdout
    host("b")
    assert printed("runs", *store) == [printed("show", "r", *store)] == [ended]
    assert invoke("export", "r", *store).stdout == exported


def test_two_clusters_may_use_one_id(folder_url, serve, host):
    endpoint = serve({"direct": lambda request: request.text[-1]})
    task = ("orchestrate", "--method", "direct", "--run-id", "r", "--store", folder_url, "--task")
    for name in "ab":
        host(name)
        assert printed(*task, name)["answer"] == name
    host("a")
    assert printed("show", "r", "--store", folder_url)["answer"] == "a"
    host("c")
    assert [run["answer"] for run in printed("runs", "--store", folder_url)] == ["b", "a"]
    assert printed(*task, "b")["answer"] == "b"
    assert len(endpoint.log) == 2


def test_a_list_reads_only_the_newest_and_a_late_copy_undoes_nothing(store_url, monkeypatch):
    runs, spec = FinishedRuns(Store(store_url)), RunSpec(task="t", method="direct")
    for number in range(120):
        record = RunRecord(run_id=f"r{number}", created=1e9 + number, spec=spec)
        runs.save(record.changed(status="completed", seconds=2), [], Contents({}))
    runs.save(record.changed(status="failed", seconds=1), [], Contents({}))
    read, plain = [], Bucket.read
    monkeypatch.setattr(Bucket, "read", lambda *given: read.append(given[1]) or plain(*given))
    with Client(store=store_url) as client:
        assert [one.run_id for one in client.runs(3)] == ["r119", "r118", "r117"]
        assert sum(name.startswith("newest") for name in read) == 3
        assert client.runs(1)[0].status == client.get("r119").status() == "completed"
        for unknown in ("r", "../newest", "a b"):
            with pytest.raises(QitosError, match="There is no run"):
                client.get(unknown)


@pytest.mark.parametrize("drivers", [1, 2])
def test_an_evaluations_samples_are_kept_but_not_listed(drivers, folder_url, serve, host, tmp_path):
    serve({"direct": "42"})
    (tmp_path / "a.txt").write_text("shared")
    rows = [{"input": f"q{n}", "target": "42", "files": ["a.txt"]} for n in range(5)]
    package.evaluate(rows, "direct", "exact", out="results", store=folder_url, drivers=drivers)
    host("b")
    assert listed(folder_url) == []
    lines = (tmp_path / "results" / "results.jsonl").read_text().splitlines()
    with Client(store=folder_url) as client:
        kept = [client.get(json.loads(line)["run_id"]).files() for line in lines]
    assert kept == [{"a.txt": b"shared"}] * 5


def test_the_file_and_the_environment_name_it_too(folder_url, serve, host, tmp_path, monkeypatch):
    serve({"direct": "42"})
    (tmp_path / "c.yaml").write_text(f"method: direct\nstore: {folder_url}/")
    run_id = printed("orchestrate", "--task", "go", "--config", "c.yaml")["run_id"]
    host("b")
    assert printed("show", run_id, "--config", "c.yaml")["answer"] == "42"
    (tmp_path / "own.yaml").write_text("agent: mine:Agent\nstore: its own parameter")
    assert printed("runs", "--config", "own.yaml") == []
    monkeypatch.setenv("QITOS_STORE", folder_url)
    assert printed("show", run_id)["answer"] == "42"
    assert [one["verdict"] for one in printed("doctor") if one["check"] == "store"] == ["ok"]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("bucket/prefix", "give s3://bucket/prefix or file:///absolute/path"),
        ("file://relative/path", "give s3://"),
        ("file://{tmp}/no/such", "No such file or directory. Check the path"),
        ("file://{tmp}/taken/store.json", "File exists"),
        ("file://{tmp}/taken", "another program's store.json"),
        ("file://{tmp}/newer", "Upgrade qitos"),
    ],
)
def test_a_wrong_url_is_refused_before_any_call(url, cause, serve, tmp_path, redis_url):
    endpoint, url = serve({"direct": "42"}), url.format(tmp=tmp_path)
    for name, label in {"taken": "[]", "newer": '{"version": 99}'}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "store.json").write_text(label)
    for command in (["orchestrate", "--task", "go"], ["runs"], ["worker", "--redis", redis_url]):
        result = invoke(*command, "--store", url)
        assert result.exit_code == 2
        assert cause in result.stderr
    assert not endpoint.log


@pytest.mark.slow
@pytest.mark.parametrize(
    ("url", "variables", "cause"),
    [
        ("s3://absent/x", {}, "NoSuchBucket"),
        (f"s3://{KEY}:{SECRET}@runs/x", {}, "Keys and an endpoint go in"),
        (None, {"AWS_SECRET_ACCESS_KEY": "wrong"}, "SignatureDoesNotMatch"),
        (None, {"AWS_ACCESS_KEY_ID": "wrong"}, "InvalidAccessKeyId"),
        (None, {"AWS_SESSION_TOKEN": ""}, "AWS_SESSION_TOKEN is empty"),
        (None, {"AWS_ENDPOINT_URL": "http://127.0.0.1:{port}"}, "Connection refused"),
    ],
)
def test_a_wrong_bucket_or_key_is_refused_before_any_call(
    url, variables, cause, s3_url, serve, monkeypatch
):
    endpoint = serve({"direct": "42"})
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(port=free_port()))
    for command in (["orchestrate", "--task", "go"], ["runs"]):
        message = refusal(*command, "--store", url or s3_url)
        assert cause in message
        assert not any(one in message for one in (KEY, SECRET, "127.0.0.1"))
    assert not endpoint.log


def test_a_folder_that_was_unmounted_takes_no_run(folder_url, serve, host):
    serve({"direct": "42"})
    folder = folder_of(folder_url)
    with Client(store=folder_url) as client:
        assert client.runs() == []
        mounted = folder.rename(folder.with_name("mounted"))
        folder.mkdir()
        client.submit("go", "direct", run_id="r").result(60)
    assert not (folder / "runs").exists()
    shutil.rmtree(folder)
    mounted.rename(folder)
    invoke("runs", "--store", folder_url)
    host("b")
    assert listed(folder_url) == [("r", "completed")]


def test_a_run_without_a_store_does_not_load_its_library(serve, qitos):
    serve({"direct": "42"})
    task = ("orchestrate", "--task", "go", "--method", "direct")
    done = qitos(*task, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.stdout == "42\n"
    assert "qitos_workers.executor" in done.stderr
    assert "obstore" not in done.stderr
