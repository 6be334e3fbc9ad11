"""The code under test is the workspace's copy, and git shows what the run changed."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from qitos.core.host import HostSettings, SandboxSettings
from qitos.engine.inline import inline_runtime
from qitos.kit.judging import run_check
from qitos.kit.running import run_in_sandbox

MODULE = "VALUE = {!r}\ndef main():\n    print(VALUE)\n"
PYPROJECT = """
[build-system]
requires = []
build-backend = "hatchling.build"
[project]
name = "my-shop"
version = "1.2"
scripts = {{shop = "shop:main"}}
[tool.hatch.build.targets.wheel]
packages = ["{package}"]
dev-mode-dirs = ["{parent}"]
"""
SETUP_PY = """
from setuptools import setup
setup(name="my-" + "shop", version="1.2", packages=["shop"], package_dir={{"shop": "{package}"}},
      entry_points={{"console_scripts": ["shop=shop:main"]}})
"""
EVERY_WAY = """
cd /
python -c 'import shop; shop.main()'
env -i "$(python -c 'import sys; print(sys.executable)')" -I -c 'import shop; shop.main()'
shop
python -c 'from importlib.metadata import version; print(version("my-shop"))'
python -c 'import shop.old' 2>/dev/null || echo deleted
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def project(package, builder="pyproject.toml"):
    text = PYPROJECT if builder == "pyproject.toml" else SETUP_PY
    return {
        builder: text.format(package=package, parent=Path(package).parent),
        f"{package}/__init__.py": MODULE.format("installed"),
        f"{package}/old.py": "",
    }


def installed(files, how, tmp_path):
    """An interpreter that has the project, by this environment's pip and build backends."""
    write(tmp_path / "checkout", files)
    venv.create(tmp_path / "venv", symlinks=True)
    python = str(tmp_path / "venv/bin/python")
    pip = ["-m", "pip", "install", "--no-index", "--no-build-isolation", "--ignore-installed"]
    argv = {"plain": [*pip, "."], "editable": [*pip, "-e", "."], "develop": ["setup.py", "develop"]}
    env = {"PYTHONPATH": sysconfig.get_path("purelib"), "PIP_CONFIG_FILE": "/dev/null"}
    subprocess.run([python, *argv[how]], cwd=tmp_path / "checkout", env=env, check=True)
    return python


def host(**settings):
    return HostSettings(sandbox=SandboxSettings(**settings))


def shell(command, timeout=None):
    return run_in_sandbox("sh", command, timeout)["output"]


@pytest.mark.parametrize(
    ("package", "builder", "how"),
    [
        ("shop", "pyproject.toml", "plain"),
        ("shop", "pyproject.toml", "editable"),
        ("src/shop", "pyproject.toml", "plain"),
        ("src/shop", "pyproject.toml", "editable"),
        ("code/py/shop", "pyproject.toml", "plain"),
        ("code/py/shop", "pyproject.toml", "editable"),
        ("shop", "setup.py", "develop"),
    ],
)
def test_the_workspaces_copy_is_what_runs(package, builder, how, tmp_path):
    files = project(package, builder)
    settings = host(python=installed(files, how, tmp_path))
    for top in ("", "one down/"):
        given = {top + name: text for name, text in files.items()}
        with inline_runtime(files=given, host=settings) as run:
            start = run.files
            shell(f"cd './{top}{package}'; rm old.py; sed -i.b s/installed/edited/ *.py; rm *.b")
            assert shell(EVERY_WAY).split() == ["edited"] * 3 + ["1.2", "deleted"]
            changed = [Path(path).name for path in run.files.changed_since(start)]
            assert changed == ["__init__.py", "old.py"]


def test_a_check_fails_on_the_workspace_where_the_installed_copy_would_pass(tmp_path):
    files = project("src/shop")
    settings = host(python=installed(files, "plain", tmp_path))
    check = "python -c 'import shop; assert shop.VALUE == \"installed\"'"
    for value, score in (("installed", 1), ("broken", 0)):
        given = files | {"src/shop/__init__.py": MODULE.format(value)}
        with inline_runtime(files=given, host=settings) as run:
            assert run.run(run_check(check, ""))["score"] == score


def test_a_project_that_was_never_installed_is_imported():
    with inline_runtime(files=project("src/shop")):
        code = "import shop, pytest, sys; shop.main(); print(sys.version)"
        assert run_in_sandbox("python", code)["output"] == f"installed\n{sys.version}\n"


def test_a_file_that_only_the_build_makes_is_lent_and_not_kept(tmp_path):
    files = project("src/shop")
    python = installed(files | {"src/shop/_version.py": "print('built')"}, "plain", tmp_path)
    with inline_runtime(files=files, host=host(python=python)) as run:
        assert shell("python -m shop._version; git status --short") == "built\n"
        assert run.files.paths() == sorted(files)


def test_git_compares_with_the_starting_files():
    with inline_runtime(files={"a.txt": "one\r\n", "b.txt": "", ".gitignore": "b.txt\n"}) as run:
        assert shell("git status --short; echo two >> a.txt; rm b.txt; touch c.txt") == ""
        assert shell("git status --short") == " M a.txt\n D b.txt\n?? c.txt\n"
        assert shell("git diff a.txt").endswith(" one\r\n+two\n")
        assert shell("git stash -q; cat a.txt; git stash pop -q") == "one\r\n"
        assert "Commits do not outlast" in shell("git commit -qam fix")
        assert "files are back" in shell("git stash -q")
        assert shell("git status --short") == " M a.txt\n D b.txt\n?? c.txt\n"
        assert run.files.paths() == [".gitignore", "a.txt", "c.txt"]


def test_a_repository_that_code_makes_is_not_kept():
    with inline_runtime() as run:
        assert run_in_sandbox("sh", "git init -q && touch a")["returncode"] == 0
        assert run.files.paths() == ["a"]


def test_a_models_timeout_is_capped_and_the_checks_is_not():
    with inline_runtime(host=host(timeout=0.1, max_timeout=0.2, check_timeout=100)) as run:
        assert "takes a larger `timeout`, up to 0.2" in shell("sleep 60")
        assert "limit of 0.2 s reached.]\n[The timeout of 100 s was" in shell("sleep 60", 100)
        assert run.run(run_check("sleep 0.5", ""))["score"] == 1


def test_the_overlay_follows_the_projects_and_survives_what_code_does_to_it():
    project = {"p/pyproject.toml": "[project]\nname = 'p'", "p/src/first.py": "", "p/x": ""}
    with inline_runtime(files=project):
        for command in (
            "python -c 'import first' && rm -r $TMPDIR/env/lib",
            "python -c 'import first' && ! python -c 'import second'",
            "mkdir -p q/src; touch q/setup.py q/src/second.py",
            "python -c 'import first, second'",
        ):
            assert run_in_sandbox("sh", command)["returncode"] == 0, command
