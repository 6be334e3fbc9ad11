"""Runs the commands that the files in deploy/ contain, with only their places changed."""

import json
import os
import re
import shlex
import shutil
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import openai
import pytest
import redis
import yaml
from rq import Queue

from qitos import Client
from qitos.cluster.queues import JOB_LANES
from support.fanning import echo
from support.processes import QITOS, eventually, free_port, get

pytestmark = pytest.mark.slow

DEPLOY = Path(__file__).parents[2] / "deploy"
PASSWORD = "0123abcd"
ROLES = ("redis", "orchestrator", "worker")


@dataclass
class Service:
    command: list[str]
    url: str | None = None
    stop_within: int | None = None


def filled(text):
    """As Compose, Kubernetes and systemd put in their variables."""
    text = re.sub(r"\$[{(](REDIS_PASSWORD|REDISCLI_AUTH)\b[^})]*[})]", PASSWORD, text)
    return text.replace("${REDIS_BIND}", "127.0.0.1")


def entry_point(role):
    (listed,) = re.findall(r"^ENTRYPOINT (.+)", (DEPLOY / "Dockerfile").read_text(), re.M)
    return [] if role == "redis" else json.loads(listed)


def compose_services():
    return yaml.safe_load(filled((DEPLOY / "compose.yaml").read_text()))["services"]


def manifests(name):
    return list(yaml.safe_load_all(filled((DEPLOY / "kubernetes" / f"{name}.yaml").read_text())))


def from_compose(role):
    service = compose_services()[role]
    grace = service.get("stop_grace_period")
    return Service(
        entry_point(role) + service["command"],
        service["environment"].get("QITOS_REDIS_URL"),
        grace and int(grace.removesuffix("s")),
    )


def from_kubernetes(role):
    pod = manifests(role)[-1]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    environment = {one["name"]: one.get("value") for one in container["env"]}
    return Service(
        entry_point(role) + container["args"],
        environment.get("QITOS_REDIS_URL"),
        pod.get("terminationGracePeriodSeconds"),
    )


def from_systemd(role):
    text = filled((DEPLOY / "systemd" / f"qitos-{role}.service").read_text()).replace("\\\n", " ")
    unit = dict(re.findall(r"^(\w+)=(.*)", text, re.M))
    assert role in ("redis", "serve") or unit["KillMode"] == "mixed"
    url = f"redis://:{PASSWORD}@redis:6379/0"  # From /etc/qitos/env.
    return Service(shlex.split(unit["ExecStart"]), url, int(unit.get("TimeoutStopSec", 0)))


def value_of(flag, command):
    return command[command.index(flag) + 1]


def healthy(port):
    return get(port, "/healthz")[0] == 200


@pytest.mark.parametrize("role", [*ROLES, "serve"])
def test_kubernetes_runs_the_commands_that_compose_does(role):
    assert from_kubernetes(role) == from_compose(role)


@pytest.mark.parametrize("role", ROLES[1:])
def test_kubernetes_restarts_no_pool_for_a_redis_outage(role):
    (container,) = manifests(role)[-1]["spec"]["template"]["spec"]["containers"]
    restarting = [container.get(probe) for probe in ("livenessProbe", "startupProbe")]
    assert "healthz" not in str(restarting)
    assert container["readinessProbe"]["httpGet"]["path"] == "/healthz"


def test_the_trial_says_what_it_needs(start, tmp_path):
    (query := tmp_path / "dpkg-query").write_text("#!/bin/sh\necho runc installed\n")
    query.chmod(0o755)
    script = str(DEPLOY.parent / "scripts" / "try_deploy.py")
    done = start(script, program=[sys.executable], env={"PATH": str(tmp_path)}).wait()
    assert done.code == 1
    needs = "needs root" if os.geteuid() else "install --no-install-recommends podman netavark"
    assert needs in done.stderr


@pytest.mark.parametrize("read", [from_compose, from_systemd])
def test_the_commands_make_a_cluster_that_drains(read, start, scripted_endpoint, s3_url):
    port, stopping = free_port(), []

    def reply(request):
        if not stopping:  # With a call open, as in a rolling update.
            stopping.append(started["worker"].send(signal.SIGTERM))
            eventually(lambda: "takes no more work" in started["worker"].stderr)
        return echo(request)

    def here(words, ports):
        places = {"6379": port, "0.0.0.0": "127.0.0.1", "/data": ".", "/var/lib/qitos-redis": "."}
        return [str((places | ports).get(word, word)) for word in words]

    program, *arguments = here(read("redis").command, {})
    server = [shutil.which(Path(program).name), *arguments, "--bind", "127.0.0.1"]
    start(program=server)
    program, *arguments = here(compose_services()["redis"]["healthcheck"]["test"][1:], {})
    probe = {"program": [program, *arguments], "env": {"REDISCLI_AUTH": PASSWORD}}
    eventually(lambda: start(**probe).wait().code == 0)
    with redis.Redis("127.0.0.1", port) as stranger, pytest.raises(redis.AuthenticationError):
        stranger.ping()
    with redis.Redis("127.0.0.1", port, password=PASSWORD) as client:
        wanted = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
        assert client.config_get(*wanted) == wanted

    endpoint = scripted_endpoint({"*": reply})
    started, ports = {}, {}
    for role in ROLES[1:]:
        service, ports[role] = read(role), free_port()
        assert service.stop_within > int(value_of("--grace", service.command)) + 5
        moved = {value_of("--metrics-port", service.command): ports[role]}
        program, *arguments = here(service.command, moved)
        assert Path(program).name == "qitos"
        url = service.url.replace("redis:6379", f"127.0.0.1:{port}")
        env = {"QITOS_REDIS_URL": url, "QITOS_MODEL": "m", "OPENAI_BASE_URL": endpoint.url}
        env |= {"QITOS_STORE": s3_url, "QITOS_HOME": role}
        started[role] = start(*arguments, program=QITOS, env=env)
    eventually(lambda: all(map(healthy, ports.values())))
    _, *check = shlex.split(compose_services()["worker"]["healthcheck"]["test"])
    moved = [word.replace("9464", str(ports["worker"])) for word in check]
    assert start(*moved, program=[sys.executable]).wait().code == 0

    with Client(url) as client:
        assert client.submit("hello", method="direct").result(60).status == "completed"
    assert len(endpoint.log) == 1

    service, chat_port = read("serve"), free_port()
    assert service.stop_within > int(value_of("--grace", service.command)) + 5
    _, *arguments = here(service.command, {"8766": chat_port})
    # It needs no key and no home.
    server = start(
        *arguments, env=env | {"QITOS_SERVE_TOKEN": 2 * PASSWORD, "QITOS_HOME": "/proc/x"}
    )
    eventually(lambda: healthy(chat_port))
    start("worker", env=env)
    with openai.OpenAI(base_url=f"http://127.0.0.1:{chat_port}/v1", api_key=2 * PASSWORD) as api:
        api.chat.completions.create(model="direct", messages=[{"role": "user", "content": "hi"}])
    assert server.send(signal.SIGTERM).wait().code == 0
    started["orchestrator"].send(signal.SIGTERM)
    for command in started.values():
        assert command.wait().code == 0
        assert all(json.loads(line)["message"] for line in command.stderr.splitlines())
    assert start(*moved, program=[sys.executable]).wait().code == 1
    with Client(store=s3_url) as client:
        assert [run.task for run in client.runs()] == ["hi", "hello"]


def test_keda_counts_every_job_that_waits_or_runs_for_workers():
    spec = manifests("keda")[-1]["spec"]
    queues = [
        Queue(f"qitos.{lane}{bulk}", redis.Redis()) for lane in JOB_LANES for bulk in ("", ".bulk")
    ]
    keys = {key for queue in queues for key in (queue.key, queue.started_job_registry.key)}
    assert {trigger["metadata"]["listName"] for trigger in spec["triggers"]} == keys
    modifiers = spec["advanced"]["scalingModifiers"]
    assert modifiers["formula"].split(" + ") == [trigger["name"] for trigger in spec["triggers"]]
    assert modifiers["target"] == value_of("--concurrency", from_kubernetes("worker").command)
    assert spec["scaleTargetRef"]["name"] == manifests("worker")[0]["metadata"]["name"]
