"""Builds deploy/Dockerfile, and puts each kind of deployment through what it must survive.

It pulls no image and calls no model. All of it happens in a temporary folder and in mount, PID and
network namespaces of its own, so nothing outlives it but the downloads that it keeps in .tools.
"""

import argparse
import json
import os
import re
import secrets
import shutil
import signal
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from deployments import DEPLOY, HOST_IMAGE, IMAGE, NEXT_IMAGE, Compose, Kubernetes, Systemd
from multi_host_demo import Relay, shell, wait_for
from private_podman import Podman
from stand_ins import add_stand_ins, machine_settings
from toolbox import ROOT, ensure_program, say

from qitos import Client, QitosError
from qitos.kit.sandbox.indexes import PROXIES
from qitos.kit.sandbox.warden.linux import call
from qitos.testing import ScriptedEndpoint

KINDS = {"compose": Compose, "kubernetes": Kubernetes, "systemd": Systemd}
PACKAGES = (
    *("podman", "runc", "netavark", "aardvark-dns", "catatonit"),
    *("iptables", "iproute2", "debootstrap"),
)
ENDPOINT = ("10.77.0.1", 8000)
CLONE_NEWNET = 0x40000000

APP = """
from qitos import AgentModule, Decision, job, runtime

@job
def twice(task):
    return [runtime().ask("first", "{words} " + task), runtime().ask("held", task)]

class Twice(AgentModule):
    def decide(self, state, observation):
        if results := observation["action_results"]:
            return Decision.final(results[0])
        return Decision.act([twice(observation["task"])])
"""
ATTEMPTS = f"""
import ctypes, json, os, socket, struct, subprocess

def works(action):
    try:
        return bool(action())
    except OSError:
        return False

can = dict(
    connect=works(lambda: socket.create_connection({ENDPOINT}, 5)),
    read=works(lambda: open("/etc/passwd")),
    write=works(lambda: open("/var/cache/qitos/outside", "w")),
    see_keys="OPENAI_API_KEY" in os.environ,
)
"""
PROGRAM = f"""```python{ATTEMPTS}
sets = ctypes.create_string_buffer(b"?" * 24)
ctypes.CDLL(None).capget(struct.pack("Ii", 0x20080522, 0), sets)
found = dict(can=can, uid=os.getuid(), capabilities=any(sets.raw))
found["total"] = sum(map(int, open("sales.csv")))
found["git"] = subprocess.getoutput("git ls-files")
json.dump(found, open("found.json", "w"))
```"""


class Script:
    """A coder runs PROGRAM. The second call of `Twice` stays open until `go_on` is set."""

    def __init__(self) -> None:
        self.open, self.go_on = threading.Event(), threading.Event()

    def held(self, request) -> str:
        self.open.set()
        self.go_on.wait()
        return "two"

    def replies(self) -> dict:
        going = {"is_request_satisfied": False, "is_in_loop": False, "is_progress_being_made": True}
        return {
            "magentic.facts": {"facts": ["sales.csv has the amounts"]},
            "magentic.plan": {"steps": ["Add them up"]},
            "magentic.progress": [
                going | {"assignments": [{"specialist": "coder", "instruction": "Add them up."}]},
                going | {"is_request_satisfied": True},
            ],
            "specialist.coder": [PROGRAM, "Wrote found.json."],
            "magentic.final": "Done.",
            "first": lambda request: request.messages[-1]["content"],
            "held": self.held,
        }


def expect(claim: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise SystemExit(f"FAILED {claim}\nWanted {wanted!r}, and found {found!r}.")
    print(f"ok     {claim}", flush=True)


class Trial:
    def __init__(self, deployment, client: Client, script: Script, endpoint: ScriptedEndpoint):
        self.deployment, self.client = deployment, client
        self.script, self.endpoint = script, endpoint

    def start(self) -> None:
        hosts = {pool["name"]: pool["hosts"] for pool in self.client.status()["pools"]}
        wanted = {"orchestrators": 1, "default": self.deployment.workers}
        expect("the orchestrator and every worker have joined, and are healthy", hosts, wanted)
        found = json.loads(self.deployment.in_worker("qitos", "doctor", "--json"))
        sandbox = next(one for one in found if one["check"] == "sandbox")
        expect(f"`qitos doctor` passes: {sandbox['text'].split('.')[0]}", sandbox["verdict"], "ok")

    def sandbox(self) -> None:
        (sales := Path("sales.csv")).write_text("120\n30\n")
        run = self.client.submit("Add up the sales.", files=[sales], run_id="sales")
        result = run.result(120)
        expect("a detached run completes", (result.status, result.error), ("completed", None))
        files = run.files()
        if "found.json" not in files:
            raise SystemExit(f"FAILED: {self.endpoint.requests_for('specialist')[-1].messages[-1]}")
        found = json.loads(files["found.json"])
        expect("its program read and wrote files", found["total"], 150)
        expect("it had git", found["git"], "sales.csv")
        rights = (found["uid"], found["capabilities"])
        expect("it ran as user 10001, with no capability", rights, (10001, False))
        expect("it had no network, outside files or keys", set(found["can"].values()), {False})
        free = self.deployment.in_worker("python", "-c", f"{ATTEMPTS}print(json.dumps(can))")
        expect("outside the sandbox it has them all", set(json.loads(free).values()), {True})

    def store(self) -> None:
        def listed() -> str:
            return self.deployment.in_worker("qitos", "runs", "--json")

        wait_for("the run is in the store", lambda: '"sales"' in listed())
        print("ok     a worker reads the run that the orchestrator put in the store")

    def _open_call(self, task: str):
        self.script.open.clear()
        self.script.go_on.clear()
        run = self.client.submit(task, agent="twice")
        wait_for("a job of my_app has a call open", self.script.open.is_set)
        return run

    def _ends_well(self, claim: str, run, prompt: str) -> None:
        result = run.result(120)
        _, task = prompt.split()
        asked = [one.role for one in self.endpoint.log if task in str(one.messages)]
        wanted = ([prompt, "two"], None, ["first", "held"])
        expect(claim, (result.answer, result.error, asked), wanted)

    def deploy(self) -> None:
        def workers_drain() -> bool:
            pools = self.client.status()["pools"]
            return any(pool["draining"] for pool in pools if pool["name"] == "default")

        run = self._open_call("#deploy")
        with ThreadPoolExecutor() as threads:
            deploying = threads.submit(self.deployment.deploy)
            try:
                wait_for("the old workers drain", lambda: deploying.done() or workers_drain())
                time.sleep(15)  # Longer than an engine waits by default before it kills.
            finally:
                self.script.go_on.set()
            deploying.result()
        self._ends_well("a deploy with a call open repeats no call", run, "Old #deploy")
        drivers = [event for event in run.events() if event.kind == "driving"]
        expect("the new orchestrator took the run over", len(drivers), 2)

    def outage(self) -> None:
        run = self._open_call("#outage")
        self.deployment.kill_redis()
        self.script.go_on.set()
        wait_for("every pool is unhealthy", lambda: not any(self.deployment.health()))
        self.deployment.start_redis()
        wait_for("every pool is healthy", lambda: all(self.deployment.health()))
        self._ends_well("the new code keeps a reply that came without Redis", run, "New #outage")
        tasks = sorted(one.task for one in self.client.runs())
        expect("Redis has every run", tasks, ["#deploy", "#outage", "Add up the sales."])


def try_out(kind: str, podman: Podman, relay: socketserver.TCPServer) -> None:
    print(f"\n{kind}", flush=True)
    script, password = Script(), secrets.token_hex(24)
    model = {
        "QITOS_MODEL": "scripted",
        "OPENAI_BASE_URL": "http://{}:{}/v1".format(*ENDPOINT),
        "OPENAI_API_KEY": "scripted",
    }
    deployment = KINDS[kind](podman, model | {"REDIS_PASSWORD": password})
    with ScriptedEndpoint(script.replies()) as endpoint:
        relay.endpoint_port = endpoint.port
        try:
            deployment.up()
            wait_for("every pool is healthy", lambda: all(deployment.health()))
            url = f"redis://:{password}@{deployment.redis}:6379/0"
            with Client(url, model="scripted", base_url=model["OPENAI_BASE_URL"]) as client:
                trial = Trial(deployment, client, script, endpoint)
                trial.start()
                trial.sandbox()
                if deployment.has_store:
                    trial.store()
                trial.deploy()
                trial.outage()
        except (SystemExit, QitosError, TimeoutError):
            for name in podman("ps", "--all", "--format={{.Names}}").split():
                say(f"--- The log of {name} ends:")
                subprocess.run(["podman", "logs", "--tail=20", name], stdout=sys.stderr)
            raise
        finally:
            script.go_on.set()
            deployment.down()


def build(podman: Podman) -> None:
    say("Building the stand-ins and deploy/Dockerfile")
    add_stand_ins(podman)
    ensure_program("docker-compose")
    recipe = (DEPLOY / "Dockerfile").read_text()
    podman.build("qitos:local", recipe, ROOT, *machine_settings(podman.folder))


def try_all(podman: Podman, kinds: list[str]) -> None:
    (app := podman.folder / "app").mkdir(exist_ok=True)
    (recipe,) = re.findall(
        r"```dockerfile(.+?)```", (ROOT / "docs/deployment.md").read_text(), re.S
    )
    for image, words in ((IMAGE, "Old"), (NEXT_IMAGE, "New")):
        (app / "my_app.py").write_text(APP.format(words=words))
        podman.build(image, recipe, app)
    if "systemd" in kinds:
        podman.build("host", HOST_IMAGE, DEPLOY / "systemd", *machine_settings(podman.folder))
    # Only the builds needed the machine's network.
    call("unshare", CLONE_NEWNET)
    for name in PROXIES:
        os.environ.pop(name, None)
    shell(f"ip link set lo up; ip addr add {ENDPOINT[0]}/32 dev lo")
    shell("mount -t tmpfs none /run")
    os.chdir(podman.folder)
    os.environ["QITOS_HOME"] = str(podman.folder / "home")
    relay = socketserver.ThreadingTCPServer(ENDPOINT, Relay)
    relay.daemon_threads = True
    threading.Thread(target=relay.serve_forever, daemon=True).start()
    for kind in kinds:
        try_out(kind, podman, relay)


def require_tools() -> None:
    if not shutil.which("dpkg-query") or os.geteuid():
        raise SystemExit("This needs root, on Debian 12 or newer. A virtual machine will do.")
    query = ("dpkg-query", "--show", "--showformat=${Package} ${db:Status-Status}\\n", *PACKAGES)
    states = subprocess.run(query, capture_output=True, text=True).stdout.splitlines()
    if missing := [name for name in PACKAGES if f"{name} installed" not in states]:
        install = f"apt-get install --no-install-recommends {' '.join(missing)}"
        raise SystemExit(f"Some packages are missing. Install them: apt-get update && {install}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=KINDS, help="may be repeated")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.inside:
        podman = Podman(given.inside)
        build(podman)
        try_all(podman, given.only or list(KINDS))
        return 0
    require_tools()
    # Compose would prefer the user's own settings and keys to ours.
    theirs = ("QITOS_", "OPENAI_", "ANTHROPIC_", "GEMINI_", "AZURE_", "AWS_", "REDIS_")
    engines = ("COMPOSE_", "DOCKER_", "CONTAINER_")
    env = {name: text for name, text in os.environ.items() if not name.startswith(theirs + engines)}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="qitos-deploy-") as folder:
        isolation = ("unshare", "--mount", "--pid", "--mount-proc", "--kill-child")
        # The shell is process 1, and reaps the containers' monitors.
        inside = ("sh", "-c", '"$@"; exit', "sh", sys.executable, *sys.argv, f"--inside={folder}")
        return subprocess.run([*isolation, *inside], env=env).returncode


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
