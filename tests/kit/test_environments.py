"""Set-up commands, images and users' own sandboxes."""

import http.server
import os
import shutil
import socket
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
from pydantic import ValidationError

from qitos.core.cancel import CancelToken
from qitos.core.errors import Cancelled, UsageError
from qitos.core.host import HostSettings, SandboxSettings
from qitos.core.options import RunOptions
from qitos.engine.inline import inline_runtime
from qitos.kit.running import describe_sandbox, run_in_sandbox
from qitos.kit.sandbox import Environment, Execution, backends, open_sandbox
from qitos.testing import ScriptedEndpoint
from support.own_sandbox import Parrot, Stamped
from support.processes import eventually, free_port

# A build backend in the project itself, so that installing it needs no index.
BACKEND = """
import os, zipfile

def build(folder, files):
    files["shop-1.dist-info/METADATA"] = "Metadata-Version: 2.1\\nName: shop\\nVersion: 1\\n"
    files["shop-1.dist-info/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n"
    files["shop-1.dist-info/RECORD"] = ""
    with zipfile.ZipFile(folder + "/shop-1-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    open("src/shop/made.py", "w").close()
    return "shop-1-py3-none-any.whl"

def build_wheel(folder, *_, **__):
    return build(folder, {"shop/__init__.py": open("src/shop/__init__.py").read()})

def build_editable(folder, *_, **__):
    return build(folder, {"shop.pth": os.path.abspath("src")})
"""
PROJECT = {
    "backend.py": BACKEND,
    "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\n'
    'backend-path = ["."]\n[project]\nname = "shop"\nversion = "1"\n',
    "src/shop/__init__.py": "VALUE = 'first'\n",
}


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    """An empty cache, on a host whose pip has no index."""
    for name in [n for n in os.environ if n.startswith("PIP_") or n.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/qitos/environments"


@pytest.fixture
def wheels(tmp_path):
    (folder := tmp_path / "wheels").mkdir()
    with zipfile.ZipFile(folder / "extra-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("extra.py", "VALUE = 'extra'")
        wheel.writestr(
            "extra-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: extra\nVersion: 1"
        )
        wheel.writestr("extra-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("extra-1.dist-info/RECORD", "")
    return folder


@pytest.fixture
def index(wheels, monkeypatch):
    """The wheels over HTTP on loopback. Gives the port."""
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=wheels)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("PIP_FIND_LINKS", f"http://localhost:{server.server_port}/")
        yield server.server_port
        server.shutdown()


def imported(name, paths):
    """An image of these paths of the host, with the libraries that they need."""
    if not shutil.which("podman"):
        pytest.skip("podman is not installed")
    binaries = [file for path in paths for file in [path, *Path(path).glob("lib-dynload/*.so")]]
    linked = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout.split()
    libraries = {word for word in linked if word.startswith("/") and not word.endswith(":")}
    left_out = [
        f"--exclude={name}" for name in ("test", "site-packages", "config-3*", "*.opt-?.pyc")
    ]
    tar = ["tar", "-chf-", "--hard-dereference", *left_out, *paths, *libraries]
    name = f"localhost/qitos-test-{name}-{os.getpid()}"
    path = f"ENV=PATH={Path(sys.base_prefix, 'bin')}:/usr/bin:/bin"
    with subprocess.Popen(tar, stdout=subprocess.PIPE) as files:
        subprocess.run(["podman", "import", "-c", path, "-", name], stdin=files.stdout, check=True)
    yield name
    subprocess.run(["podman", "rmi", name], check=True)  # Fails if a container was left behind.


TOOLS = ["/bin/sh", *filter(None, map(shutil.which, ["cat", "sleep", "touch", "sed", "mkdir"]))]


@pytest.fixture(scope="module")
def image():
    library = os.path.dirname(os.__file__)
    yield from imported("python", [*TOOLS, f"{sys.base_prefix}/bin/python3", library])


@pytest.fixture(scope="module")
def bare_image():
    yield from imported("bare", TOOLS)


def run_with(files=None, setup=None, image=None, **settings):
    host = HostSettings(sandbox=SandboxSettings(**settings))
    return inline_runtime(files=files, host=host, options=RunOptions(setup=setup, image=image))


def shell(command):
    return run_in_sandbox("sh", command)["output"]


def connect(port):
    return f"python -c 'import socket; exit(socket.socket().connect_ex((\"127.0.0.1\", {port})))'"


@pytest.mark.parametrize("where", ["auto", "namespaces", "sandlock", "image"])
def test_only_the_set_up_has_the_network_and_it_has_no_secrets(
    where, index, tmp_path, monkeypatch, request
):
    monkeypatch.setenv("SOME_KEY", "secret")
    (tmp_path / "secret").write_text("secret")
    if where == "image":
        place = {"image": request.getfixturevalue("image")}
    elif any(backend.installed() for backend in backends.candidates(where)):
        place = {"backend": where}
    else:
        pytest.skip(f"{where} is not installed")
    setup = f"pip install extra -e . && echo [$SOME_KEY$(cat {tmp_path}/secret)] > seen"
    with run_with(PROJECT, setup, **place) as run:
        assert "standard library and extra" in describe_sandbox()
        assert shell("cat seen; sed -i s/first/edited/ src/shop/__init__.py") == "[]\n"
        code = "import extra, shop.made; print(extra.VALUE, shop.VALUE)"
        assert run_in_sandbox("python", code)["output"] == "extra edited\n"
        assert run_in_sandbox("sh", connect(index))["returncode"] in (13, 111)  # Refused.
        spoil = "import extra; open(extra.__file__, 'a')"
        assert run_in_sandbox("python", spoil)["returncode"] == 1
        assert shell("echo $PIP_FIND_LINKS") == "\n"
        assert run.files.paths() == sorted(PROJECT)


def test_a_plain_install_by_the_set_up_gives_way_to_the_workspace():
    with run_with(PROJECT, "pip install ."):
        shell("sed -i s/first/edited/ src/shop/__init__.py")
        code = "cd /; python -c 'import shop; print(shop.VALUE)'; cd - >/dev/null; git status -s"
        assert shell(code) == "edited\n M src/shop/__init__.py\n"


def test_a_set_up_adds_to_a_chosen_python_and_reads_pips_files(
    wheels, tmp_path, monkeypatch, cache
):
    (tmp_path / "pip.conf").write_text(f"[global]\nfind-links = {wheels}\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "")
    for name in ("test_a.py", "test_b.py"):
        files = {name: "import extra\ndef test(): pass"}
        with run_with(files, "pip install 'extra>=1'", python=sys.executable):
            assert "1 passed" in shell("PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q")
    assert len(list(cache.glob("*/ready"))) == 1  # The command does not depend on the files.


def test_a_set_up_runs_once_for_each_set_of_inputs_among_processes():
    script = """
import sys
from qitos.core.options import RunOptions
from qitos.engine.inline import inline_runtime
from qitos.kit.running import run_in_sandbox
options = RunOptions(setup="echo $(cat a) $TMPDIR > id")
with inline_runtime(files={"a": sys.argv[1]}, options=options):
    print(run_in_sandbox("sh", "cat id")["output"])
"""
    argvs = [[sys.executable, "-c", script, content] for content in "112"]
    with ThreadPoolExecutor(3) as pool:
        first, same, other = pool.map(partial(subprocess.check_output, text=True), argvs)
    assert first == same
    assert (first[0], other[0]) == ("1", "2")


def test_a_failed_set_up_shows_its_output_without_passwords_and_is_not_kept(monkeypatch, cache):
    monkeypatch.setenv("PIP_INDEX_URL", "http://me:hunter2@localhost/simple")
    failure = r"exit code 3\. Fix --setup\. Its output:\nhttp://\*\*\*\*@localhost/simple$"
    with (
        run_with(setup="echo $PIP_INDEX_URL; exit 3", python=sys.executable),
        pytest.raises(UsageError, match=failure),
    ):
        describe_sandbox()
    assert not list(cache.glob("*/"))


def test_an_unwritable_cache_is_named(tmp_path, monkeypatch):
    (tmp_path / "cache").touch()
    with run_with(setup="true"), pytest.raises(UsageError, match="Set XDG_CACHE_HOME"):
        describe_sandbox()


def test_unused_environments_are_removed(cache):
    for name, age in (("old", 15), ("recent", 13)):
        (cache / name).mkdir(parents=True)
        (mark := cache / name / "ready").touch()
        os.utime(mark, (then := mark.stat().st_mtime - age * 86400, then))
    with run_with(setup="true", python=sys.executable):
        shell("true")
    assert [(cache / name).exists() for name in ("old", "recent")] == [False, True]


def test_an_image_confines(image, tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_KEY", "secret")
    monkeypatch.setenv("https_proxy", "secret")
    with socket.create_server(("127.0.0.1", 0)) as ours, run_with({"a": "1"}, image=image) as run:
        assert "with the standard library only" in describe_sandbox()
        code = f"echo $SOME_KEY$https_proxy; cat a >&2; touch b /tmp/b; [ -e {tmp_path} ] || exit 3"
        assert run_in_sandbox("sh", code) == {"returncode": 3, "output": "\n1"}
        assert "Read-only" in shell("touch /bin/b")
        assert run_in_sandbox("sh", connect(ours.getsockname()[1]))["returncode"] == 111
        assert run.files.paths() == ["a", "b"]


def test_an_image_has_the_same_limits(image, tmp_path):
    box = open_sandbox(SandboxSettings(memory_mb=100, max_processes=5), Environment(image=image))

    def run(language, code, timeout=None):
        return box.run(language, code, tmp_path, CancelToken(), timeout)

    assert run("sh", "sleep 60", 3) == Execution(
        137, "[Killed: time limit of 3 s reached.]\n", True
    )
    assert "memory limit" in run("python", "b'x' * (200 << 20)").output
    forks = run("sh", "for i in 1 2 3 4 5 6 7 8 9; do sleep 60 & done; wait")
    assert forks.output == "[Killed: process limit of 5 reached.]\n"
    assert "File too large" in run("python", "open('big', 'w').truncate(200 << 20)").output
    assert run("sh", "kill -SEGV $$") == Execution(139, "[Killed: SIGSEGV.]\n")
    cancel = CancelToken()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(box.run, "sh", "touch started; sleep 60", tmp_path, cancel)
        eventually((tmp_path / "started").exists)
        cancel.cancel(Cancelled())
        assert isinstance(waiting.exception(), Cancelled)
    assert not subprocess.check_output(["podman", "ps", "-aq", f"--filter=ancestor={image}"])


def test_an_image_without_python_has_a_shell_and_a_set_up(bare_image):
    with run_with({"a": "1"}, "mkdir modules; cat a a > modules/b", bare_image):
        assert "no Python" in describe_sandbox()
        assert shell("cat modules/b") == "11"
        assert run_in_sandbox("python", "1")["returncode"] == 127


def test_a_missing_image_or_engine_is_a_usage_error(bare_image, monkeypatch, tmp_path):
    missing = Environment(image=f"127.0.0.1:{free_port()}/missing")
    with pytest.raises(UsageError, match=r"cannot be pulled. Check --image(.|\n)*refused"):
        open_sandbox(SandboxSettings(engine="podman"), missing)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        with pytest.raises(UsageError, match="needs podman or docker"):
            open_sandbox(SandboxSettings(), missing)


def test_a_users_own_sandbox():
    with run_with(backend=Parrot):
        assert shell("hello") == "sh: hello"
    with run_with(setup="echo made > a", backend=Stamped, python=sys.executable):
        assert shell("cat a") == "stamped made\n"
    with (
        run_with(setup="true", backend="support.own_sandbox:Parrot"),
        pytest.raises(UsageError, match=r"takes \(settings, environment\)"),
    ):
        shell("true")
    with pytest.raises(UsageError, match="is not a Sandbox"):
        open_sandbox(SandboxSettings(backend="builtins:repr"))
    with pytest.raises(ValidationError, match=r"one of auto, .*module:Class"):
        SandboxSettings(backend="jail")


@pytest.fixture
def orchestrate(qitos):
    """Runs the command. Gives it, with the number of calls that it paid for as `calls`."""

    def run(*flags):
        with ScriptedEndpoint({"*": lambda request: "Final Answer: done"}) as endpoint:
            model = ("--model", "m", "--base-url", endpoint.url)
            done = qitos("orchestrate", "--task", "t", "--method", "reflexion", *model, *flags)
        done.calls = len(endpoint.script.requests)
        return done

    return run


def test_from_the_command_line(orchestrate, index):
    done = orchestrate("--setup", "pip install extra", "--verify", "python -c 'import extra'")
    assert (done.code, done.stdout) == (0, "done\n"), done.stderr
    failed = orchestrate("--setup", "pip install absent", "--verify", "true")
    assert "No matching distribution found for absent" in failed.stderr
    assert failed.code
    assert not failed.calls
    own = orchestrate("--sandbox", "support.own_sandbox:Parrot", "--verify", "false")
    assert own.code == 0, own.stderr


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (["--setup", "true"], "--allow-setup"),
        (["--image", "localhost/a"], "--allow-image localhost/a"),
    ],
)
def test_a_clusters_worker_refuses_by_default(flags, remedy, orchestrate, staffed_url):
    done = orchestrate("--redis", staffed_url, "--verify", "true", *flags)
    assert f"qitos worker {remedy}" in done.stderr
    assert done.code
    assert not done.calls


def test_a_clusters_worker_does_what_its_operator_allows(orchestrate, start, redis_url, bare_image):
    start("worker", "--redis", redis_url, "--allow-setup", "--allow-image", "localhost/qitos-*")
    flags = (
        "--redis",
        redis_url,
        "--setup",
        "touch made",
        "--verify",
        "[ -e made -a ! -e /usr/share ]",
    )
    done = orchestrate(*flags, "--image", bare_image)
    assert done.code == 0, done.stderr
    assert "allows only localhost/qitos-*" in orchestrate(*flags, "--image", "localhost/a").stderr
