"""The Python that runs model-written code: where it is, what it needs, what it can import."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qitos.core.errors import UsageError
from qitos.kit.sandbox.backends import outermost, system_paths

GUEST = Path(__file__).with_name("guest")
MAX_LISTED = 30

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"

# Listed for the model even when they are installed only as dependencies.
_STAPLES = {
    *("bs4", "lxml", "matplotlib", "networkx", "numpy", "openpyxl", "pandas", "pdfplumber"),
    *("PIL", "pytest", "scipy", "sklearn", "sympy", "torch"),
}
_TOOLING = re.compile(
    r"qitos|pip|setuptools|wheel|uv|build|hatchling|ruff|mypy|import-linter|(types|pytest)-.*"
)


@dataclass(frozen=True)
class Programs:
    """The interpreter and shell that run code, by their paths inside the sandbox."""

    python: str | None
    """An image may have none."""
    shell: str
    path: str
    readable: tuple[str, ...]
    """The host's paths that they need to read."""
    image: str | None = None
    """The id of the image that they are in."""
    made: Path | None = None
    """After a set-up command, the folder of the files that it added to the workspace."""

    @classmethod
    def on_host(cls, setting: str | None) -> "Programs":
        command = setting or sys.executable
        found = shutil.which(os.path.expanduser(command))
        if found is None:
            raise _not_working(command, "there is no such program")
        # Do not resolve links: Python finds its virtual environment from the link's location.
        layout = _layout(os.path.abspath(found))
        python = layout["executable"]
        readable = outermost([*system_paths(), *layout["readable"], *_link_chain(python)])
        shell = shutil.which("bash", path=SYSTEM_PATH) or "/bin/sh"
        return cls(python, shell, f"{layout['scripts']}:{SYSTEM_PATH}", tuple(readable))


def description(survey: dict[str, Any]) -> str:
    """One line for a prompt, from the output of `guest/survey.py`."""
    modules = _worth_knowing(survey["distributions"])
    extras = f"and {', '.join(modules)}" if modules else "only"
    return f"Python {survey['version']} with the standard library {extras}."


def _layout(executable: str) -> dict[str, Any]:
    try:
        done = subprocess.run(
            [executable, "-I", "-B", str(GUEST / "survey.py"), "layout"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=60,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _not_working(executable, str(error)) from None
    try:
        answer = json.loads(done.stdout.splitlines()[-1])
    except (IndexError, ValueError):
        answer = None
    if done.returncode or not isinstance(answer, dict):
        complaint = done.stderr.strip().rpartition("\n")[2][:200]
        raise _not_working(executable, complaint or "it does not run Python code")
    return answer


def _not_working(command: str, why: str) -> UsageError:
    return UsageError(
        f"{command} is not a working Python interpreter: {why.rstrip('.')}. "
        "Give --python the name or path of Python 3.8 or later."
    )


def _link_chain(path: str) -> list[str]:
    chain = [path]
    while os.path.islink(path):
        folder = os.path.realpath(os.path.dirname(path))
        path = os.path.normpath(os.path.join(folder, os.readlink(path)))
        chain.append(path)
    return chain


def _worth_knowing(distributions: list[dict[str, Any]]) -> list[str]:
    """The import names of `_STAPLES`, and of packages that are not just dependencies."""
    dependencies = _dependencies(distributions)
    chosen: set[str] = set()
    for each in distributions:
        project, modules = _project(each["name"]), each["modules"]
        chosen.update(_STAPLES.intersection(modules))
        if project not in dependencies and not _TOOLING.fullmatch(project):
            namesakes = [module for module in modules if _project(module) == project]
            chosen.update(namesakes or [m for m in modules if m not in ("test", "tests")][:2])
    ranked = sorted(chosen, key=lambda module: (module not in _STAPLES, module))
    return sorted(ranked[:MAX_LISTED], key=str.lower)


def _dependencies(distributions: list[dict[str, Any]]) -> set[str]:
    """The projects that another requires, outright or in an extra that a third one asks for."""
    requirements = [
        (_project(each["name"]), text) for each in distributions for text in each["requires"]
    ]
    wanted_extras = {
        (_project(text), extra.strip())
        for _, text in requirements
        for extras in re.findall(r"\[(.*?)\]", text)
        for extra in extras.split(",")
    }
    return {
        _project(text)
        for owner, text in requirements
        if owner == "qitos"
        or all((owner, e) in wanted_extras for e in re.findall(r"extra *== *.([\w.-]+)", text))
    }


def _project(requirement: str) -> str:
    """The normalised project name that a requirement starts with."""
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()
