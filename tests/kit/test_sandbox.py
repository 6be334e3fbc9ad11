import os
import re
import select
import socket
import subprocess
import sys
import tempfile
import threading
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from qitos.core.cancel import CancelToken
from qitos.core.errors import Cancelled, QitosError, ToolError, UsageError
from qitos.core.host import SandboxSettings
from qitos.kit.sandbox import Execution, SandboxUnavailable, backends, open_sandbox, selection
from qitos.kit.sandbox.warden import linux

CONFINING = ["namespaces", "sandlock", "bubblewrap", "sandbox-exec"]
confining = pytest.mark.parametrize("backend", CONFINING)
every_backend = pytest.mark.parametrize("backend", [*CONFINING, "none"])

# Leaves a child and a daemon behind, and makes the file `started` once both run.
SPAWN = """
import os, time
ready, tell = os.pipe()
for daemon in (False, True):
    if os.fork() == 0:
        if daemon:
            os.setsid()
            if os.fork():
                os._exit(0)
        os.write(tell, b".")
        time.sleep(30)
        os._exit(0)
    os.read(ready, 1)
print("spawned")
open("started", "w").close()
"""


@pytest.fixture(autouse=True)
def own_slots(monkeypatch):
    """Share no slots with whatever else runs on this host."""
    with tempfile.TemporaryDirectory() as temp:
        monkeypatch.setenv("TMPDIR", temp)
        monkeypatch.setattr(tempfile, "tempdir", temp)
        yield
        wait_until(lambda: not list(Path(temp).glob("qitos-*/bin")))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def nothing_opened(monkeypatch):
    monkeypatch.setattr(selection, "_opened", {})


def sandbox(backend="auto", **settings):
    if backend in CONFINING and not backends.candidates(backend)[0].installed():
        pytest.skip(f"{backend} is not installed")
    try:
        return open_sandbox(SandboxSettings(backend=backend, **settings))
    except SandboxUnavailable as error:
        # With `auto` this fails, so some confining backend is always exercised.
        refused = re.search(
            "needs Linux|unshare: |bwrap: .*(namespace|uid map|RTM_NEWADDR)", str(error)
        )
        if refused and backend != "auto":
            pytest.skip(f"this kernel refuses {backend}")
        raise


def python(box, code, folder, **options):
    return box.run("python", code, folder, CancelToken(), **options)


def sh(box, code, folder):
    return box.run("sh", code, folder, CancelToken())


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def running_in(folder):
    return [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(folder.resolve())]


def allowed(box, folder, **attempts):
    """The names of the expressions that raise no OSError in the sandbox."""
    code = f"""
import os
from _socket import *
for name, attempt in {attempts!r}.items():
    try:
        eval(attempt)
        print(name)
    except OSError:
        pass
"""
    result = python(box, code, folder)
    assert result.ok, result.output
    return result.output.split()


def test_auto_finds_a_confining_backend_once():
    with ThreadPoolExecutor(4) as pool:
        [box] = set(pool.map(lambda _: sandbox(), range(4)))
    assert box.name in CONFINING


@every_backend
def test_python_works_in_the_folder_and_leaves_only_its_own_files(backend, folder):
    (folder / "main.py").write_text("def fail():\n    raise ValueError('no')\n")
    code = r"""import os, sys, main
print("out"); print("err", file=sys.stderr); os.write(1, b"\xff\n")
print(repr(sys.stdin.read()), os.getcwd(), os.path.expanduser("~"))
open("made.txt", "w").write("é")
main.fail()
"""
    result = python(sandbox(backend), code, folder)
    assert (result.returncode, result.ok, result.timed_out) == (1, False, False)
    assert result.output.startswith("out\nerr\n\ufffd\n'' . $TMPDIR\nTraceback")
    assert 'File "_code.py", line 5, in <module>\n    main.fail()' in result.output
    assert 'File "./main.py", line 2, in fail' in result.output
    assert sorted(os.listdir(folder)) == ["made.txt", "main.py"]


@confining
def test_the_shell_is_bash_with_the_chosen_python(backend, folder):
    code = """
    for name in python python3; do $name -c 'import sys; print(sys.prefix)'; done
    [[ -w $(mktemp) ]] && cat <(yes | head -1) >/dev/stderr
    exit 3
    """
    expected = Execution(3, f"{sys.prefix}\n{sys.prefix}\ny\n", timed_out=False)
    assert sh(sandbox(backend), code, folder) == expected


@confining
def test_everyday_libraries_work(backend, folder):
    pytest.importorskip("pandas")
    (folder / "test_it.py").write_text("""
import mimetypes, multiprocessing, multiprocessing.pool, subprocess
import numpy, pandas

def test_it():
    assert pandas.DataFrame(numpy.eye(2) @ numpy.eye(2)).sum().sum() == 2
    assert mimetypes.guess_type("a.csv")[0] == "text/csv"
    assert subprocess.check_output(["echo", "a"]) == b"a\\n"
    for kind in (multiprocessing.Pool, multiprocessing.pool.ThreadPool):
        with kind(2) as pool:
            assert pool.map(abs, [-1]) == [1]
""")
    result = sh(sandbox(backend), "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q", folder)
    assert "1 passed" in result.output
    assert os.listdir(folder) == ["test_it.py"]


@confining
def test_outside_files_are_out_of_reach(backend, folder, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("secret")
    (folder / "link").symlink_to(secret)
    box = sandbox(backend)
    assert allowed(
        box,
        folder,
        inside="open('new', 'w')",
        read=f"open('{secret}')",
        write=f"open('{secret}', 'r+')",
        remove=f"os.remove('{secret}')",
        symlink="open('link')",
        hard_link=f"os.link('{secret}', 'hard')",
        project=f"open('{__file__}')",
        package=f"open('{pytest.__file__}', 'a')",
    ) == ["inside"]
    # These may succeed, in the sandbox's own /tmp.
    allowed(box, folder, write=f"open('{secret}', 'w')", create=f"open('{tmp_path}/new', 'w')")
    assert secret.read_text() == "secret"
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("backend", ["namespaces", "sandlock", "bubblewrap"])
def test_file_modes_and_shared_memory_are_private(backend, folder, tmp_path):
    box = sandbox(backend)
    check = f"from {linux.__name__} import *; exit(not can_isolate_mounts())"
    if subprocess.run([sys.executable, "-c", check]).returncode:
        pytest.skip("this host allows no mount namespace")
    (tmp_path / "secret").touch()
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as shared:
        attempts = {"mode": f"os.chmod('{tmp_path}/secret', 0)", "shm": f"open('{shared.name}')"}
        assert allowed(box, folder, **attempts) == []


@confining
def test_nothing_reaches_our_sockets_or_process(backend, folder):
    stream, datagram = (f"{tempfile.gettempdir()}/{name}" for name in "sd")
    addresses = [
        (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
        (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
        (socket.AF_UNIX, socket.SOCK_STREAM, stream),
        (socket.AF_UNIX, socket.SOCK_DGRAM, datagram),
    ]
    if sys.platform == "linux":
        addresses.append((socket.AF_UNIX, socket.SOCK_STREAM, "\0" + stream))
    listeners, sends = [], {}
    for number, (family, kind, address) in enumerate(addresses):
        listeners.append(listener := socket.socket(family, kind))
        listener.bind(address)
        action = "sendto(b'x', "
        if kind == socket.SOCK_STREAM:
            listener.listen()
            action = "connect("
        sends[f"send{number}"] = f"socket({family:d}, {kind:d}).{action}{listener.getsockname()!r})"
    ours = {"signal": f"os.kill({os.getpid()}, 0)", "env": f"open('/proc/{os.getpid()}/environ')"}
    try:
        # A datagram may be sent, to the sandbox's own loopback. What counts is that none arrives.
        assert set(allowed(sandbox(backend), folder, **sends, **ours)) <= {"send1"}
        assert select.select(listeners, [], [], 0)[0] == []
        assert allowed(sandbox("none"), folder, **sends) == list(sends)
    finally:
        for listener in listeners:
            listener.close()


@every_backend
def test_no_variable_or_descriptor_is_inherited(backend, folder, monkeypatch):
    monkeypatch.setenv("SOME_KEY", "secret")
    box = sandbox(backend)
    with socket.socket() as ours:
        ours.set_inheritable(True)
        attempts = {f"fd{number}": f"os.fstat({number})" for number in range(2, 256)}
        assert allowed(box, folder, **attempts) == ["fd2"]
    assert "secret" not in sh(box, "env", folder).output


@every_backend
def test_what_a_program_leaves_running_is_killed(backend, folder):
    assert python(sandbox(backend), SPAWN, folder) == Execution(0, "spawned\n", timed_out=False)
    assert running_in(folder) == []


@every_backend
def test_time_limit(backend, folder):
    result = python(sandbox(backend), "print('so far'); 10 ** 10**8", folder, timeout=2.5)
    assert result == Execution(137, "so far\n[Killed: time limit of 2.5 s reached.]\n", True)
    assert running_in(folder) == []


@every_backend
def test_memory_processes_and_output_are_limited(backend, folder):
    box = sandbox(backend, memory_mb=100, max_processes=5, max_output=100)

    memory = "import os, time; os.fork(); data = b'x' * (60 << 20); time.sleep(30)"
    assert python(box, memory, folder).output == "[Killed: memory limit of 100 MiB reached.]\n"

    forks = sh(box, "echo so far; for i in {1..7}; do sleep 30 & done; wait", folder)
    assert forks == Execution(137, "so far\n[Killed: process limit of 5 reached.]\n", False)

    flood = sh(box, "echo first; yes", folder)
    assert flood.output.startswith("first\ny\n")
    assert flood.output.endswith("y\n[Killed: output limit of 64 MiB reached.]\n")
    assert len(flood.output) < 300
    assert running_in(folder) == []


def test_what_is_printed_during_the_kill_is_left_out(folder):
    # The others speak once the first process is gone.
    code = """
import os, time
alive, held = os.pipe()
if os.fork():
    time.sleep(30)
os.close(held)
for _ in range(200):
    if not os.fork():
        break
else:
    print("so far", flush=True)
os.read(alive, 1)
os.write(1, b"my parent died")
"""
    result = python(sandbox("none", max_processes=300), code, folder, timeout=2.5)
    assert result.output == "so far\n[Killed: time limit of 2.5 s reached.]\n"


def test_long_output_keeps_its_head_and_tail(folder):
    result = sh(sandbox("none", max_output=20), "seq 100000", folder)
    assert result.ok
    assert re.fullmatch(r"1\n2\n.*characters cut.*\n100000\n", result.output, re.S)


@pytest.mark.parametrize("command", ["seq 1000000", "seq 1000000 | tr '\\n' ' '"])
def test_cut_output_says_how_to_read_on(command, folder):
    box, whole = sandbox(max_output=1000), subprocess.check_output(command, shell=True, text=True)
    head, pipe = re.match(
        r"(.*)\n\[\.\.\. .*`(.*)`", sh(box, command, folder).output, re.S
    ).groups()
    rest = sh(box, f"({command}) {pipe}", folder).output
    assert len(rest) > 400
    assert whole.startswith(head)
    assert whole[len(head) :].lstrip("\n").startswith(rest[:400])


def test_file_size_limit(folder):
    result = sh(sandbox(), "dd if=/dev/zero of=big bs=1 count=1 seek=2200000000", folder)
    assert result.output.endswith("[Killed: file size limit of 2048 MiB reached.]\n")


@every_backend
def test_a_crash_is_named(backend, folder):
    result = sh(sandbox(backend), "kill -SEGV $$", folder)
    assert result == Execution(139, "[Killed: SIGSEGV.]\n", timed_out=False)


@every_backend
def test_cancelling_kills_and_raises_the_reason(backend, folder):
    box, cancel = sandbox(backend), CancelToken()
    with ThreadPoolExecutor() as pool:
        run = pool.submit(box.run, "python", SPAWN + "time.sleep(30)", folder, cancel)
        wait_until((folder / "started").exists)
        assert len(running_in(folder)) >= 3
        cancel.cancel(reason := Cancelled())
        assert run.exception(10) is reason
    assert running_in(folder) == []


@every_backend
def test_programs_die_with_their_caller_and_hold_a_slot_until_then(backend, folder):
    sandbox(backend)
    script = f"""
from pathlib import Path
from qitos.core.cancel import CancelToken
from qitos.core.host import SandboxSettings
from qitos.kit.sandbox import open_sandbox
box = open_sandbox(SandboxSettings(backend={backend!r}))
box.run("python", {SPAWN + "time.sleep(30)"!r}, Path({str(folder)!r}), CancelToken())
"""
    with subprocess.Popen([sys.executable, "-c", script]) as caller, ThreadPoolExecutor() as pool:
        try:
            wait_until((folder / "started").exists)
            waiting = pool.submit(sh, sandbox("none", slots=1), "true", folder)
            with pytest.raises(TimeoutError):
                waiting.result(0.1)
        finally:
            caller.kill()
        assert waiting.result(10).ok
    wait_until(lambda: not running_in(folder))


def test_waiting_for_a_slot_is_cancellable_and_not_timed(folder):
    box, cancel = sandbox("none", slots=1), CancelToken()
    with ThreadPoolExecutor(3) as pool:
        pool.submit(sh, box, "touch started; until [ -e go ]; do sleep 0.02; done", folder)
        wait_until((folder / "started").exists)
        cancelled = pool.submit(box.run, "sh", "touch ran", folder, cancel)
        patient = pool.submit(box.run, "sh", "true", folder, CancelToken(), 1.5)
        time.sleep(1.6)
        cancel.cancel(Cancelled())
        assert isinstance(cancelled.exception(10), Cancelled)
        (folder / "go").touch()
        assert patient.result().ok
    assert not (folder / "ran").exists()


def test_many_threads_share_the_slots(folder):
    box, together = sandbox(slots=1), threading.Barrier(16)

    def run(number):
        together.wait()
        return sh(box, f"mkdir alone && echo {number} && rmdir alone", folder).output

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(run, range(16))) == [f"{number}\n" for number in range(16)]


def test_a_lost_warden_is_reported_and_replaced(folder):
    box = sandbox("none")
    with ThreadPoolExecutor() as pool:
        run = pool.submit(sh, box, "echo $PPID > pid; mv pid warden; exec sleep 5", folder)
        wait_until((folder / "warden").exists)
        psutil.Process(int((folder / "warden").read_text())).kill()
        assert isinstance(run.exception(10), ToolError)
    assert sh(box, "true", folder).ok


@confining
def test_a_project_environment_is_usable_and_the_project_is_not(
    backend, folder, tmp_path, monkeypatch, nothing_opened
):
    project = tmp_path / "my project"
    venv.create(project, symlinks=True)
    (project / ".env").write_text("KEY=secret")
    [packages] = project.glob("lib/*/site-packages")
    (packages / "editable.pth").write_text(str(project))
    for name, requires in {"wanted": "Dragged_In>=1", "dragged_in": "wanted; extra=='a'"}.items():
        (packages / f"{name}.py").touch()
        (info := packages / f"{name}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nRequires-Dist: {requires}\n")
        (info / "RECORD").write_text(f"{name}.py,,\n")
    monkeypatch.chdir(project)
    box = sandbox(backend, python="bin/python")
    attempts = {"package": "__import__('wanted')", "env": f"open('{project}/.env')"}
    assert allowed(box, folder, **attempts) == ["package"]
    assert re.fullmatch(r"Python 3\.\d+ with the standard library and wanted\.", box.describe())


def test_the_description_leaves_out_our_plumbing():
    words = set(re.findall(r"\w+", sandbox("none").describe()))
    assert "pytest" in words
    assert not words & {"qitos", "rq", "redis", "hiredis", "openai", "sandlock", "pip", "pluggy"}


def test_python_may_be_a_name_on_the_path(folder, monkeypatch, nothing_opened):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable))
    result = python(sandbox("none", python="python3"), "import sys; print(sys.prefix)", folder)
    assert result.output == f"{sys.prefix}\n"


@pytest.mark.parametrize("setting", ["no-such-python", "true", "echo", "/"])
def test_a_bad_python_is_a_usage_error(setting):
    with pytest.raises(UsageError, match="--python"):
        sandbox(python=setting)


@pytest.mark.parametrize(
    ("script", "fault"),
    [
        ('while [ "$1" != -- ]; do shift; done; shift; exec "$@"', "reading outside files"),
        ("exit 0", "does not run code"),
        ("echo no namespaces; exit 1", "no namespaces"),
        (None, "not installed"),
    ],
)
def test_a_backend_that_fails_the_probe_is_refused(
    script, fault, tmp_path, monkeypatch, nothing_opened
):
    if script:
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bwrap").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxUnavailable, match=f"tools are off.*{fault}.*--sandbox none") as no:
        open_sandbox(SandboxSettings(backend="bubblewrap"))
    assert type(QitosError.from_json(no.value.to_json())) is SandboxUnavailable


@pytest.mark.parametrize(("refused", "chosen"), [(1, "namespaces"), (2, "sandlock")])
def test_auto_falls_back(refused, chosen, monkeypatch, nothing_opened):
    sandbox(chosen)
    for kind in (backends.Bubblewrap, backends.Namespaces)[:refused]:
        monkeypatch.setattr(kind, "installed", lambda _: False)
    assert sandbox().name == chosen


@pytest.mark.parametrize("backend", ["namespaces", "bubblewrap"])
def test_what_test_suites_take_for_granted_works(backend, folder):
    code = r"""
import getpass, multiprocessing, os, pty, pwd, socket, subprocess
open("/tmp/made-in-a-sandbox", "x").close()
with socket.create_server(("localhost", 0)) as server:
    socket.create_connection(("localhost", server.getsockname()[1])).close()
socket.gethostbyname(socket.gethostname())
assert pwd.getpwnam(getpass.getuser()).pw_dir == os.path.expanduser("~")
assert os.isatty(pty.openpty()[1])
open("/tmp/\udcff", "w").close()
with multiprocessing.Manager() as manager:
    manager.dict()
subprocess.run("cd /tmp; git init -q; git commit -qm a --allow-empty", shell=True, check=True)
"""
    for _ in range(2):
        assert python(sandbox(backend), code, folder) == Execution(0, "")
    assert not os.path.exists("/tmp/made-in-a-sandbox")
