"""What comes in from a user's git checkout, and the patch that goes back."""

import hashlib
import json
import os
import subprocess

import pytest

from qitos.core.errors import ToolError
from qitos.engine.inputs import gather
from qitos.engine.workspace import Workspace
from qitos.testing import inline_runtime
from qitos_orchestrator.output import write_output


def sh(folder, script):
    """`put` makes files, with their folders."""
    put = 'put() { for f; do mkdir -p "$(dirname "$f")"; echo "$f" > "$f"; done; }'
    git = 'git() { command git -c user.name=t -c user.email=t@example.com "$@"; }'
    command = ["sh", "-ec", f"{put}\n{git}\n{script}"]
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture
def repo(tmp_path):
    sh(tmp_path, "git init -q repo")
    return tmp_path / "repo"


def changed(files, script):
    with inline_runtime() as root:
        root.files = files
        with root.checkout() as folder:
            sh(folder, script)
        return root.files


def links(files):
    return {path: file.link for path, file in files.entries().items() if file.link}


def test_a_checkout_brings_what_its_tests_need_and_no_more(repo):
    needed = ["data/kept.log", "build/kept", "p/_version.py", "p/fast.cpython-311-linux.so"]
    unwanted = ["x.log", "build/lib/p/fast.so", "build/x", "p/local_settings.py", "p/key.pem"]
    unwanted += ["env/pyvenv.cfg", "env/lib/x.py", "notes", "p/mine.so", ".coverage", ".env"]
    (repo / ".gitignore").write_text("*.log\nbuild/\n_version.py\n*.so\nlocal_*\n*.pem\n")
    sh(repo, f"put {' '.join(needed + unwanted)}; git add -f data build/kept .env")
    sh(repo, "mkdir -p .git/info; printf 'notes\nmine.so\n' > .git/info/exclude")
    assert gather([f"{repo}/."]).paths() == sorted([".gitignore", *needed])
    assert gather([repo / "data"]).paths() == ["data/kept.log"]
    sh(repo, "git commit -qm x; git worktree add -q ../other; cd ../other; put notes")
    assert gather([f"{repo}/../other/."]).paths() == ["build/kept", "data/kept.log"]


def test_the_patch_holds_only_what_was_meant(repo, tmp_path):
    sh(repo, "put a.py old.log; echo '*.log' > .gitignore; git add -f .; git commit -qm x")
    before = gather([f"{repo}/."])
    litter = ".coverage .mypy_cache/x .ruff_cache/x .hypothesis/x src/p.egg-info/x v/pyvenv.cfg v/x"
    after = changed(before, f"put {litter} report.log new.py; echo 1 | tee -a a.py >> old.log")
    assert after.meant_changes(before) == ["a.py", "new.py", "old.log"]
    (remark,) = write_output(tmp_path / "out", "", before, after)
    assert remark.endswith("not in the patch, as ignored or private: report.log.")
    status = sh(repo, "git apply ../out/changes.patch; git status --short --ignored")
    assert status.splitlines() == [" M a.py", " M old.log", "?? new.py"]
    assert (tmp_path / "out/report.log").read_text() == "report.log\n"
    assert not (tmp_path / "out/.coverage").exists()


def test_links_survive_a_run_and_its_patch(repo, tmp_path):
    sh(repo, "put d/a b c e/x; for n in stays moves goes to-file to-dir; do ln -s d/a $n; done")
    sh(repo, "ln -s ../nowhere d/dangling; ln -s d folder; git add .; git commit -qm x")
    before = gather([f"{repo}/."])
    assert changed(before, "true").digest == before.digest
    after = changed(
        before,
        """ln -sf b moves; rm -r goes to-file to-dir c e; put to-file to-dir/x; ln -s b c
        ln -s d e; ln -s "$PWD/b" d/absolute; ln -s circle circle; echo more >> folder/a""",
    )
    assert links(after) == {
        **{"stays": "d/a", "moves": "b", "folder": "d", "d/dangling": "../nowhere"},
        **{"c": "b", "e": "d", "d/absolute": "../b", "circle": "circle"},
    }
    assert all(map(after.read, after.paths()))
    write_output(tmp_path / "out", "", before, after)
    sh(repo, "git apply ../out/changes.patch")
    assert gather([f"{repo}/."]).digest == after.digest
    assert links(gather([f"{tmp_path}/out/."])) == links(after)


def test_no_link_or_chain_of_links_leads_out(tmp_path):
    script = "put d/a; ln -s . top; ln -s top/.. chain; ln -s ../.. d/up; ln -s d/../d/a detour"
    files = changed(Workspace(), f"{script}; ln -s {tmp_path} absolute")
    assert links(files) == {"top": ".", "detour": "d/a"}
    forged = json.dumps({"version": 2, "files": {"x": ["0", 2, False, ".."]}}).encode()
    files.blobs.put_blobs({"forged": forged})
    with pytest.raises(ToolError, match="leads out"):
        Workspace(files.blobs, "forged").save(tmp_path)
    assert os.listdir(tmp_path) == []


def test_links_merge():
    base = gather({"a": "0", "d/x": "0"})
    scripts = ["ln -s a l; rm -r d; ln -s . d", "ln -s d/x l; put d/x"]
    merged, conflicts = base.merged([changed(base, script) for script in scripts])
    assert merged.read("d/x") == b"d/x\n"
    aside = {one.saved_as: {"d": ".", "l": "d/x"}[one.path] for one in conflicts if one.saved_as}
    assert links(merged) == {"l": "a"} | aside
    assert len(aside) == 2


def test_a_workspace_without_links_keeps_its_released_digest():
    content = hashlib.sha256(b"x").hexdigest()
    manifest = f'{{"files": {{"a": ["{content}", 1, false]}}, "version": 1}}'
    assert gather({"a": "x"}).digest == hashlib.sha256(manifest.encode()).hexdigest()
