"""A checkout that was kept is the same as a new one, and the cache stays within its size."""

import os
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from qitos import HostSettings, RunOptions
from qitos.core.errors import TooLarge, UsageError
from qitos.core.limits import MIB
from qitos.core.options import FileLimits
from qitos.engine.blobs import SpooledBlobs
from qitos.engine.checkout import _last_used, checked_out
from qitos.engine.file_cache import FileCache
from qitos.engine.inputs import gather
from qitos.engine.journal import MemoryJournal
from qitos.engine.workspace import Workspace
from qitos.kit.running import run_in_sandbox
from qitos.testing import inline_runtime

FILES = {"a/x": "1", "a/y": "2", "b/x": "3", "b/y": "4", "top": "5"}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/qitos/files"


class CountingJournal(MemoryJournal):
    def __init__(self):
        super().__init__()
        self.read, self.written = [], []

    def chunks(self, digests):
        for chunk in super().chunks(digests):
            self.read.append(chunk.data)
            yield chunk

    def take(self, digests, source):
        self.written += map(source.get_blob, digests)
        super().take(digests, source)


def after(script, files=FILES, **more):
    with inline_runtime(files=files, **more) as root:
        with root.checkout() as folder:
            subprocess.run(["sh", "-ec", script], cwd=folder, check=True)
        return root.files


def on_disk(files=FILES):
    """Everything that a program could see of a checkout, apart from times."""
    with inline_runtime(files=files) as root, root.checkout() as folder:
        return {
            str(path.relative_to(folder)): (
                stat.filemode(path.lstat().st_mode),
                (path.read_text(), path.stat().st_nlink) if path.is_file() else None,
                os.listxattr(path) if hasattr(os, "listxattr") else None,
            )
            for path in [folder, *folder.rglob("*")]
        }


@pytest.mark.parametrize(
    "script",
    [
        "echo new > new; mkdir -p c/d empty; rm top; echo more >> a/x",
        "cp -p top stamp; printf 6 > top; touch -r stamp top; rm stamp",
        "mv a swap; mv b a; mv swap b",
        "rm -r a; ln -s b a; rm top; mkdir top",
        "ln -f a/x a/y; ln top b/linked; chmod +x b/x; chmod 600 b/y",
        "mkdir -p a/__pycache__/locked; mkfifo pipe; ln -s /etc out; chmod 0 a/__pycache__/* a .",
    ],
)
def test_one_run_leaves_nothing_for_the_next(cache, script):
    new = on_disk()
    assert after(script).digest != gather(FILES).digest or "mkfifo" in script
    assert len(list((cache / "idle").iterdir())) == 1
    assert on_disk() == new


@pytest.mark.skipif(not hasattr(os, "setxattr"), reason="needs extended attributes")
def test_attributes_do_not_carry_over():
    new = on_disk()
    with inline_runtime(files=FILES) as root, root.checkout() as folder:
        for name in (".", "a", "top"):
            try:
                os.setxattr(folder / name, "user.secret", b"1")
            except OSError:
                pytest.skip("this file system has none")
    assert on_disk() == new


def test_a_change_that_keeps_size_and_time_is_seen():
    on_disk()
    changed = after("cp -p top stamp; printf 6 > top; touch -r stamp top; rm stamp")
    assert changed.read("top") == b"6"


def test_only_what_changed_moves():
    files, journal = {f"src/{n % 30}/{n}.py": f"{n}\n" for n in range(1000)}, CountingJournal()
    with inline_runtime(files=files, journal=journal) as root:
        start = root.files
        for turn in range(3):
            journal.read, journal.written = [], []
            with root.checkout() as folder:
                (folder / "src/0/0.py").write_text(f"turn {turn}")
        assert journal.read == [b"turn 1"]
        assert b"turn 2" in journal.written
        assert sum(map(len, journal.written)) < 300
        assert root.files.changed_since(start) == ["src/0/0.py"]
        assert root.files.with_files({"src/0/0.py": b"0\n"}).digest == start.digest


def test_a_snapshot_of_changes_is_whole_in_another_process(tmp_path, start):
    files = {f"{n}": f"{n}" for n in range(300)}
    copy = after("rm 0; echo new > 1; mkdir empty; ln -s 2 link", files).copied_to(MemoryJournal())
    for digest, content in copy.blobs.blobs.items():
        (tmp_path / digest).write_bytes(content)
    program = f"""
from pathlib import Path
from qitos.engine.workspace import Workspace
files = Workspace(digest="{copy.digest}")
files.blobs.put_blobs({{one.name: one.read_bytes() for one in Path().glob("?" * 64)}})
files.save("out")"""
    assert start("-c", program, program=["python"]).wait().code == 0
    saved = {one.name: one.is_dir() or one.read_text() for one in (tmp_path / "out").iterdir()}
    del files["0"]
    assert saved == files | {"1": "new\n", "empty": True, "link": "2"}


def test_checkouts_in_use_are_apart():
    with inline_runtime(files=FILES) as one, one.checkout() as folder:
        (folder / "top").write_text("mine")
        assert after("true").read("top") == b"5"


@pytest.mark.parametrize("victim", ["idle/*/tree/a/x", "idle/*/tree/b", "idle/*/index", "*"])
def test_any_of_the_cache_may_be_deleted(cache, victim):
    new = on_disk()
    for path in list(cache.glob(victim)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert on_disk() == new


def test_a_file_that_was_changed_while_idle_reaches_no_result(cache):
    def call():
        with inline_runtime(files=FILES) as root:
            return run_in_sandbox("sh", "cat a/x b/x")["output"], root.files.digest

    for look in (call, on_disk):
        right = look()
        for path in cache.glob("idle/*/tree/a/x"):
            path.write_text("9")
        assert look() == right


def test_a_block_that_fails_changes_nothing():
    with pytest.raises(subprocess.CalledProcessError):
        after("echo broken > top; false")
    assert on_disk()["top"][1] == ("5", 1)


def test_changes_past_a_limit_are_undone_and_the_checkout_is_kept(cache):
    new = on_disk()
    with pytest.raises(TooLarge):
        after(
            "rm top; for n in 1 2 3 4 5 6; do mkdir $n; touch $n/a $n/b; done",
            options=RunOptions(file_limits={"max_files": 5}),
        )
    assert len(list(cache.glob("idle/*/tree/*"))) == 2
    assert on_disk() == new


def test_the_cache_stays_within_its_size(cache):
    host = HostSettings(file_cache={"max_mb": 3}, sandbox={"backend": "none"})
    for size in (1, 1, 1, 1, 5):
        content = os.urandom(size * MIB)
        with inline_runtime(files={"data": content}, host=host):
            done = run_in_sandbox("sh", "wc -c < data; git status --short; git log --format=%s")
        assert done["output"].split() == [str(len(content)), "Start"]
        assert sum(one.stat().st_size for one in cache.rglob("*") if one.is_file()) <= 3 * MIB


def test_code_cannot_spoil_the_repository_for_the_next_call():
    host = HostSettings(sandbox={"backend": "none"})
    for script in ("rm -rf .git", "rm -f .git/objects/pack/*", "git config alias.st status"):
        with inline_runtime(files=FILES, host=host):
            assert run_in_sandbox("sh", script)["returncode"] == 0
        with inline_runtime(files=FILES, host=host):
            seen = run_in_sandbox("sh", "git fsck; git show HEAD:top; git config alias.st")
        assert seen["output"] == "5"


def test_without_a_writable_home_the_cache_is_temporary(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert after("echo 6 > top").read("top") == b"6\n"
    assert list(tmp_path.glob("qitos-files-*/idle/*"))


def test_a_file_that_changes_before_it_is_stored_is_refused(tmp_path):
    (tmp_path / "a").write_text("1")
    files, store = gather([tmp_path / "a"]), SpooledBlobs()
    (tmp_path / "a").write_text("2")
    with pytest.raises(UsageError, match="changed while it was read"):
        files.copied_to(store)
    (tmp_path / "a").write_text("1")
    assert files.copied_to(store).read("a") == b"1"


@pytest.mark.parametrize("size", [0, 256 * 1024 - 1, 256 * 1024, 512 * 1024, 2 * MIB + 1])
def test_a_file_of_any_number_of_chunks_is_whole(tmp_path, size):
    content = os.urandom(size)
    Workspace().with_files({"a": content, "copy": content}).save(tmp_path / "out")
    assert [one.read_bytes() for one in Path(tmp_path / "out").iterdir()] == [content] * 2


NAMES = st.sampled_from(["a", "b", "top", "a/x", "a/y", "b/x", "a/c", "a/c/d", "b/c", "new"])
COMMANDS = st.sampled_from(
    [
        *("echo $RANDOM >> {0}", "rm -rf {0}", "mv {0} {1}", "mkdir -p {0}", "ln -s {1} {0}"),
        *("cp -r {0} {1}", "chmod +x {0}", "ln {0} {1}", "mkdir {0}/__pycache__", ": > {0}"),
    ]
)
SCRIPTS = st.lists(st.builds(str.format, COMMANDS, NAMES, NAMES), max_size=5).map("; ".join)


@given(st.lists(st.tuples(SCRIPTS, st.integers(0, 4), st.booleans(), st.booleans()), max_size=5))
@settings(max_examples=40, deadline=None, suppress_health_check=list(HealthCheck))
def test_whatever_code_does_the_snapshot_and_the_next_checkout_are_true(steps):
    def listing(folder):
        found = (one for one in folder.rglob("*") if "__pycache__" not in one.parts)
        return {
            one.relative_to(folder): one.readlink()
            if one.is_symlink()
            else one.is_dir() or (one.read_bytes(), os.access(one, os.X_OK))
            for one in found
        }

    kept = FileCache(HostSettings().file_cache)
    with inline_runtime(files=FILES) as root:
        with root.checkout() as folder:
            states = [(root.files, listing(folder))]
        for script, back, trusting, in_another_process in steps:
            if in_another_process:
                _last_used.clear()
            root.files, expected = states[-1 - back % len(states)]
            with checked_out(root.files, kept, root.session.inputs, trusting) as checkout:
                assert listing(checkout.folder) == expected
                subprocess.run(["bash", "-c", script], cwd=checkout.folder, capture_output=True)
                left = listing(checkout.folder)
                states.append((checkout.captured(FileLimits()), left))
        for files, expected in states:
            with tempfile.TemporaryDirectory() as name:
                files.save(name)
                assert listing(Path(name)) == expected


def test_a_log_that_grows_before_it_is_stored_is_kept_as_it_was(tmp_path):
    (tmp_path / "run.log").write_text("one\n")
    files = gather([tmp_path / "run.log"])
    (tmp_path / "run.log").write_text("one\ntwo\n")
    assert files.copied_to(SpooledBlobs()).read("run.log") == b"one\n"
