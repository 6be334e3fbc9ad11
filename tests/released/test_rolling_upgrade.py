"""The release's own pools, taken from git, are replaced one by one while runs are under way."""

import io
import os
import signal
import subprocess
import tarfile
import threading
from collections import Counter
from pathlib import Path

import pytest

from qitos import Client
from released.script import CHECK, FILES, TASK, reply
from support.processes import RedisServer, eventually

pytestmark = pytest.mark.slow

RELEASE = "2797fa0"
METHODS = ("magentic-one", "reflexion")


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The environment in which a command is the release's."""
    folder, checkout = tmp_path_factory.mktemp("release"), Path(__file__).parents[2]
    command = ["git", "-C", checkout, "archive", RELEASE, "qitos", "workers", "orchestrator"]
    archived = subprocess.run(command, capture_output=True, check=False)
    if archived.returncode:
        pytest.skip(f"This checkout's history lacks {RELEASE}.")
    with tarfile.open(fileobj=io.BytesIO(archived.stdout)) as archive:
        archive.extractall(folder, filter="data")
    places = [folder, folder / "workers", folder / "orchestrator", os.environ["PYTHONPATH"]]
    return {"PYTHONPATH": os.pathsep.join(map(str, places))}


@pytest.mark.timeout(240)
@pytest.mark.parametrize("order", [("worker", "orchestrator"), ("orchestrator", "worker")])
def test_runs_under_way_finish_and_pay_once(release, order, serve, start, qitos, tmp_path):
    permits = threading.Semaphore(0)
    endpoint = serve({"*": lambda request: permits.acquire(timeout=200) and reply(request)})
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)

    def let_through(calls):
        answered = sum(one.status == 200 for one in endpoint.log)
        permits.release(calls)
        eventually(lambda: sum(one.status == 200 for one in endpoint.log) >= answered + calls)

    with RedisServer(tmp_path) as server, Client(server.url) as client:
        cluster = ("--redis", server.url)

        def submit(method, name, **options):
            task = ("--task", TASK, "--file", *FILES, "--verify", CHECK, "--method", method)
            done = qitos("orchestrate", *task, "--detach", "--run-id", name, *cluster, **options)
            assert done.code == 0, done.stderr
            return client.get(name)

        def pool(role, age, **env):
            return start(role, *cluster, env=env | {"QITOS_HOME": str(tmp_path / age)})

        old = {role: pool(role, "old", **release) for role in order}
        runs = [submit(method, f"old-{method}", env=release) for method in METHODS]
        let_through(6)
        shown = qitos("status", *cluster, "--json").json["pools"]
        assert [one["qitos"] for pool in shown for one in pool["versions"]] == [None, None]
        runs.append(submit(METHODS[0], "new"))
        for role in order:
            pool(role, "new")
            eventually(lambda: server.client.scard("rq:workers") == 3)
            let_through(2)
            old[role].send(signal.SIGTERM)
            while old[role].process.poll() is None:
                if any(one.status is None for one in endpoint.log):
                    let_through(1)
                threading.Event().wait(0.2)
        assert not all(run.status() == "completed" for run in runs[:2])
        permits.release(1000)
        results = [run.result(90) for run in runs]
        assert [(one.status, one.error) for one in results] == [("completed", None)] * 3
        assert [run.files() for run in runs] == [{"n.txt": b"3\n"}] * 3
        assert len(endpoint.log) == sum(one.usage.calls for one in results)
        old_calls, new_calls = (
            Counter(event.data["role"] for event in run.events() if event.kind == "call")
            for run in (runs[0], runs[2])
        )
        assert old_calls == new_calls
