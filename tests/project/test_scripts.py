"""The Makefile and scripts, run in a copy of the project where qitos and Ollama are stand-ins."""

import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pytest
import yaml

ROOT = Path(__file__).resolve().parents[2]
WITH_MODEL = [sys.executable, "scripts/with_model.py"]

QITOS = """
import json, os, shutil, sys
report = {"argv": sys.argv[1:], "env": dict(os.environ), "redis": shutil.which("redis-server")}
print(json.dumps(report))
"""

OLLAMA = """
import json, os, socket, sys
if sys.argv[1] == "create":
    converted = os.path.join(os.path.dirname(sys.argv[-1]), "model.gguf")
    sys.exit(0 if os.path.getsize(converted) else "Error: empty")
host, port = os.environ["OLLAMA_HOST"].split(":")
print(json.dumps(dict(os.environ)), flush=True)
server = socket.create_server((host, int(port)))
while True:
    server.accept()[0].close()
"""

# Takes a moment to wind down on a signal, and exits with 7 if the model is still up by then.
WAITING_COMMAND = """
import os, signal, socket, sys, time, urllib.parse
port = urllib.parse.urlsplit(os.environ["OPENAI_BASE_URL"]).port
def wind_down(*_):
    time.sleep(0.3)
    socket.create_connection(("127.0.0.1", port)).close()
    sys.exit(7)
signal.signal(signal.SIGINT, wind_down)
signal.signal(signal.SIGTERM, wind_down)
print(port, flush=True)
time.sleep(60)
"""


def write_program(path: Path, python_source: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-c", python_source])} "$@"\n')
    path.chmod(0o755)


@pytest.fixture(autouse=True)
def project(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """A project that is already set up, as the working directory, with nothing configured."""
    root = tmp_path / "my project"
    shutil.copytree(ROOT / "scripts", root / "scripts")
    for name in ["Makefile", "pyproject.toml", "constraints.txt"]:
        shutil.copy2(ROOT / name, root)
    write_program(root / ".venv/bin/qitos", QITOS)
    write_program(root / ".venv/bin/uv", "print('uv was run')")
    (root / ".venv/bin/python").symlink_to(sys.executable)
    (root / ".venv/installed").touch()
    write_program(root / ".tools/redis-server/bin/redis-server", "")
    write_program(root / ".tools/ollama/bin/ollama", OLLAMA)
    (root / ".tools/model").mkdir()
    (root / ".tools/model/imported").touch()
    monkeypatch.chdir(root)
    for name in list(os.environ):
        if name.startswith(("QITOS_", "OPENAI_", "MAKE")) or name in {"TASK", "ARGS"}:
            monkeypatch.delenv(name)
    return root


def run(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True)


def make_run(*variables: str) -> Any:
    """What the stand-in qitos saw. Parsing it also proves that nothing else is on stdout."""
    result = run("make", "run", *variables)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@contextmanager
def started(*command: str) -> Iterator[subprocess.Popen[str]]:
    """Start a command in a process group of its own, as a terminal would."""
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


def first_line(process: subprocess.Popen[str]) -> str:
    assert process.stdout
    return process.stdout.readline().strip()


def listening(port: int | None) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_run_has_a_default_task_and_redis_on_path() -> None:
    seen = make_run()
    task = "What is the sum of all prime numbers below 1000?"
    assert seen["argv"] == ["orchestrate", "--task", task]
    assert seen["redis"]


@pytest.mark.parametrize(
    "task",
    [
        'It\'s "$5" or $$6, 100% # café \\n * a=b; c && d\\',
        "$(x) ${HOME} $(shell touch evaluated) $(error evaluated) $(unclosed",
        "`touch evaluated`",
        "first line\n\tsecond line\n",
        "--model",
    ],
)
def test_task_arrives_verbatim(task: str, monkeypatch: pytest.MonkeyPatch) -> None:
    assert make_run(f"TASK={task}")["argv"] == ["orchestrate", "--task", task]
    monkeypatch.setenv("TASK", task)
    assert make_run()["argv"] == ["orchestrate", "--task", task]
    assert not Path("evaluated").exists()


def test_args_are_split_but_not_evaluated() -> None:
    seen = make_run("ARGS=--file 'my notes.txt' --set price=$5 --out `pwd`/$(x)*")
    assert seen["argv"][3:] == [
        *["--file", "my notes.txt"],
        *["--set", "price=$5"],
        *["--out", "`pwd`/$(x)*"],
    ]


def test_unbalanced_quote_in_args_is_explained() -> None:
    result = run("make", "run", "ARGS=--file 'notes")
    assert result.returncode != 0
    assert result.stderr.startswith("Cannot split ARGS")


@pytest.mark.parametrize(
    "setting",
    [
        "QITOS_MODEL=mine",
        "OPENAI_BASE_URL=http://127.0.0.1:1/v1",
        "OPENAI_API_KEY=key",
        "QITOS_CONFIG=mine.yaml",
        "ARGS=--model mine",
        "ARGS=--json --base-url=http://127.0.0.1:1/v1",
        "ARGS=--config mine.yaml",
    ],
)
def test_configured_endpoint_is_used_instead(setting: str, monkeypatch: pytest.MonkeyPatch) -> None:
    name, _, value = setting.partition("=")
    monkeypatch.setenv(name, value)
    assert make_run()["env"][name] == value
    assert not Path(".tools/model/ollama.log").exists()


def test_local_model_is_private_and_stopped_afterwards(project: Path) -> None:
    client = make_run()["env"]
    server = json.loads(Path(".tools/model/ollama.log").read_text())
    settings = yaml.safe_load(Path(client["QITOS_CONFIG"]).read_text())
    url = urlsplit(client["OPENAI_BASE_URL"])
    assert server["OLLAMA_HOST"] == url.netloc == f"127.0.0.1:{url.port}"
    assert server["OLLAMA_NO_CLOUD"] == "1"
    assert Path(server["HOME"]).is_relative_to(project / ".tools")
    assert settings["model"]["context_window"] == int(server["OLLAMA_CONTEXT_LENGTH"])
    assert not listening(url.port)


def test_wrapper_prefers_a_configured_endpoint_only_if_asked(
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    monkeypatch.setenv("QITOS_MODEL", "mine")
    assert run(*WITH_MODEL, "--if-needed", "printenv", "QITOS_MODEL").stdout == "mine\n"
    assert run(*WITH_MODEL, "printenv", "QITOS_MODEL").stdout == "smollm2-1.7b\n"


@pytest.mark.parametrize(
    ("command", "code"),
    [(["sh", "-c", "exit 3"], 3), (["sh", "-c", "kill $$"], 143), (["./missing"], 127)],
)
def test_exit_code_is_passed_on(command: list[str], code: int) -> None:
    assert run(*WITH_MODEL, *command).returncode == code


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)]
)
def test_signalled_command_winds_down_before_the_model_stops(send: Any, number: int) -> None:
    with started(*WITH_MODEL, sys.executable, "-c", WAITING_COMMAND) as wrapper:
        port = int(first_line(wrapper))
        send(wrapper.pid, number)
        assert wrapper.wait() == 7
        assert not listening(port)


def test_model_stops_when_the_wrapper_is_killed() -> None:
    with started(*WITH_MODEL, sys.executable, "-c", WAITING_COMMAND) as wrapper:
        port = int(first_line(wrapper))
        wrapper.kill()
        deadline = time.monotonic() + 10
        while listening(port):
            assert time.monotonic() < deadline
            time.sleep(0.05)


def test_server_that_cannot_start_points_to_its_log(project: Path) -> None:
    write_program(project / ".tools/ollama/bin/ollama", "raise SystemExit('broken')")
    result = run(*WITH_MODEL, "true")
    assert result.returncode == 1
    assert Path(result.stderr.partition("See ")[2].strip()).read_text() == "broken\n"


def test_failed_import_is_picked_up_without_downloading_again() -> None:
    Path(".tools/model/imported").unlink()
    converted = Path(".tools/model/work/model.gguf")
    converted.parent.mkdir()
    converted.touch()
    assert "could not import the model: empty" in run(*WITH_MODEL, "true").stderr

    converted.write_text("weights")
    assert run(*WITH_MODEL, "true").returncode == 0
    assert not converted.exists()
    assert "Importing" not in run(*WITH_MODEL, "true").stderr


def test_only_the_tests_get_the_models_that_call_tools_and_see() -> None:
    for folder in ["smollm3", "smolvlm"]:
        converted = Path(".tools/model", folder, "work/model.gguf")
        converted.parent.mkdir(parents=True)
        converted.write_text("weights")
    assert "TEST_MODELS_URL" not in make_run()["env"]

    result = run(*WITH_MODEL, "--for-tests", "printenv", "TEST_MODELS_URL")
    imported = [line.split()[1] for line in result.stderr.splitlines() if "Importing" in line]
    assert imported == ["smollm3-3b", "smolvlm-256m"]
    assert result.stdout.startswith("http://127.0.0.1:")
    assert "Importing" not in run(*WITH_MODEL, "--for-tests", "true").stderr


def test_serve_model_refuses_a_taken_port_and_serves_on_a_free_one() -> None:
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        command = ["make", "serve-model", f"MODEL_PORT={port}"]
        assert f"Cannot listen on port {port}" in run(*command).stderr
    with started(*command) as make:
        assert first_line(make) == f"export OPENAI_BASE_URL=http://127.0.0.1:{port}/v1"
        assert listening(port)
        os.killpg(make.pid, signal.SIGINT)
        make.wait()
        assert not listening(port)


@pytest.mark.parametrize("changed", ["pyproject.toml", "constraints.txt"])
def test_setup_is_redone_once_after_a_change(changed: str) -> None:
    for name in ["pyproject.toml", "constraints.txt", "scripts/requirements.txt"]:
        os.utime(name, (1000, 1000))
    os.utime(".venv/installed", (2000, 2000))
    assert run("make", "setup").stderr == ""
    os.utime(changed, (3000, 3000))
    result = run("make", "setup")
    assert "uv was run" in result.stderr
    assert result.stdout == ""
    assert run("make", "setup").stderr == ""


def test_old_python_is_explained(project: Path) -> None:
    shutil.rmtree(".venv")
    python_3_9 = """
import sys
sys.version_info = (3, 9)
print("Python 3.9") if sys.argv[1] == "--version" else exec(sys.argv[2])
"""
    write_program(project / "old-python", python_3_9)
    result = run("make", "setup", "PYTHON=./old-python")
    assert "needs Python 3.11 or newer" in result.stderr
    assert "Python 3.9" in result.stderr
    assert not Path(".venv").exists()


def test_lock_names_no_addresses() -> None:
    assert "://" not in (ROOT / "constraints.txt").read_text()
