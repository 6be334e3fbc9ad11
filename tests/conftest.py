import os
import runpy
import secrets
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest

from qitos.core.tuning import tune_interpreter
from qitos.models import OpenAICompatibleModel
from qitos.testing import FakeCluster, ScriptedEndpoint, ScriptedModel
from support.processes import Command, RedisServer, eventually
from support.s3 import BUCKET, S3Server

tune_interpreter()
# A shell has its background jobs ignore SIGINT, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
TESTS = Path(__file__).parent
GUARD = TESTS / "support" / "guard"
OWN_VARIABLES = ("QITOS_", "OPENAI_", "ANTHROPIC_", "GEMINI_", "AZURE_OPENAI_", "AWS_")
APPS = [f"apps.{path.stem}" for path in sorted((TESTS / "apps").glob("*.py"))]
"""Every module in `tests/apps`. The workers of the `runner` fixture have them all."""


@pytest.fixture(scope="session", autouse=True)
def loopback_only(tmp_path_factory):
    """No test, nor any Python process that it starts, may look up or connect to another host."""
    log = tmp_path_factory.mktemp("guard") / "refused"
    runpy.run_path(str(GUARD / "sitecustomize.py"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REFUSED_HOSTS_LOG", str(log))
        inherited = filter(None, [os.environ.get("PYTHONPATH")])
        patch.setenv("PYTHONPATH", os.pathsep.join([str(GUARD), str(TESTS), *inherited]))
        yield
    assert not log.exists(), f"a test tried to reach {log.read_text().split()}"


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keep the tests' files and environments out of the developer's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def own_settings(request, monkeypatch, tmp_path):
    """Keep the developer's endpoint, cluster and history out of every test."""
    if not request.node.get_closest_marker("model"):
        for name in [name for name in os.environ if name.startswith(OWN_VARIABLES)]:
            monkeypatch.delenv(name)
    monkeypatch.setenv("QITOS_HOME", str(tmp_path / ".qitos"))


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    """An empty cluster of this test's own, on the shared server."""
    return f"{redis_server.url}?prefix=t{secrets.token_hex(4)}"


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3_url(s3_server, own_settings, monkeypatch):
    """An empty store of this test's own. The guard cannot see its client, which is not Python."""
    for name, value in s3_server.environment().items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/t{secrets.token_hex(4)}/qitos"


@pytest.fixture(params=["file", pytest.param("s3", marks=pytest.mark.slow)])
def store_url(request, tmp_path):
    is_s3 = request.param == "s3"
    return request.getfixturevalue("s3_url") if is_s3 else (tmp_path / "the store").as_uri()


@pytest.fixture
def start(tmp_path):
    """`start("worker", ...)` runs a command in the background until the test ends."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            Command(*arguments, **{"cwd": tmp_path} | options)
        )


@pytest.fixture
def serve(monkeypatch, scripted_endpoint):
    """Makes a script the configured model."""

    def start(replies):
        endpoint = scripted_endpoint(replies)
        monkeypatch.setenv("QITOS_MODEL", "scripted")
        monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
        return endpoint

    return start


@pytest.fixture
def qitos(start):
    """`qitos("runs")` runs a command to its end, in the test's own folder."""
    return lambda *arguments, **options: start(*arguments, **options).wait()


@pytest.fixture(scope="session")
def staffed_url(redis_server, loopback_only):
    """A cluster with two real worker processes, shared by the tests that leave them be."""
    url = f"{redis_server.url}?prefix=staffed"
    apps = [part for app in APPS for part in ("--app", app)]
    unset = {name: "" for name in os.environ if name.startswith(OWN_VARIABLES)}
    with Command("worker", "--redis", url, "--processes", 2, *apps, env=unset):
        eventually(lambda: redis_server.client.scard("rq:workers:staffed.model") == 2)
        yield url


class Runner:
    """Runs agents against scripted replies, on one of the three runtimes."""

    def __init__(self, cluster, stack):
        self.cluster = cluster
        self._stack = stack
        self._over_http = isinstance(cluster, str)

    def model(self, script):
        """The llm to give an agent. `requests` then shows what it was asked."""
        if not self._over_http:
            self._script = ScriptedModel(script)
            return self._script
        endpoint = self._stack.enter_context(ScriptedEndpoint(script))
        self._script = endpoint.script
        return OpenAICompatibleModel(model="scripted", base_url=endpoint.url)

    def requests(self, role=None):
        """Of the latest `model`, in order of arrival."""
        return self._script.requests_for(role) if role else self._script.requests

    def run(self, agent, task="the task", **options):
        return agent.run(task, return_state=True, cluster=self.cluster, **options)


@pytest.fixture(scope="session")
def shared_fake_cluster():
    with FakeCluster(apps=APPS) as cluster:
        yield cluster


@pytest.fixture(params=["inline", "fakeredis", "redis"])
def runner(request):
    source = {"fakeredis": "shared_fake_cluster", "redis": "staffed_url"}.get(request.param)
    with ExitStack() as stack:
        yield Runner(source and request.getfixturevalue(source), stack)
