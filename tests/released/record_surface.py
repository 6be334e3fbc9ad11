"""Writes `surface.json`. Run it with a Python that has the release installed:

PYTHONPATH=tests ../released/.venv/bin/python -P -m released.record_surface ../released [DOCS]...

DOCS are folders of further Markdown whose imports must work, such as the QitOS API's reference.
"""

import importlib
import json
import re
import sys
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name

import qitos
from released.surface import describe, describe_scripts

IMPORT = re.compile(r"from (qitos[\w.]*) import (?:\(([^)]*)\)|([\w, ]+))")
DOTTED = re.compile(r"\bqitos(?:\.\w+)+")
NAMED_IN_PROSE = [
    "qitos.cli:_METHOD_TEMPLATES",
    "qitos.core.model:ModelSpec",  # Its fields are the keywords of `OpenAICompatibleModel`.
    "qitos.core.model:ModelRequest",
    "qitos.core.usage:Usage",
]
HANDED_OUT = {
    "qitos.engine.runtime:Runtime": "ask ask_json checkout fan_out files record run",
    "qitos.engine.workspace:Workspace": "paths read save",
    "qitos.engine.jobs:JobResult": "error files value",
}
"""Classes that users are given and never import, with the members that they use."""
MADE_BY_US = ["qitos.client:RunHandle", "qitos.client:AsyncRunHandle", "qitos.kit.sandbox:Sandbox"]
"""Their constructors take internal objects, so only their members are recorded."""


def defined_in(module, names):
    homes = {name: getattr(getattr(module, name, None), "__module__", "") for name in names}
    return {f"{module.__name__}:{name}" for name in names if homes[name] == module.__name__}


def documented(text):
    """Imports, dotted paths, and words in backticks that a documented module defines."""
    paths = {
        f"{module}:{name.split()[0]}"
        for module, *listed in IMPORT.findall(text)
        for name in "".join(listed).split(",")
        if name.strip()
    }
    for dotted in set(DOTTED.findall(text)):
        try:
            paths |= defined_in(importlib.import_module(dotted), re.findall(r"`(\w+)[`(]", text))
        except ImportError:
            paths.add(":".join(dotted.rsplit(".", 1)))
    return paths


def exported(checkout):
    paths = set()
    for root in (checkout, checkout / "workers", checkout / "orchestrator"):
        for file in root.glob("qitos*/**/*.py"):
            if re.search(r"^__all__", file.read_text(), re.M):
                name = ".".join(file.relative_to(root).with_suffix("").parts)
                module = importlib.import_module(name.removesuffix(".__init__"))
                paths |= {f"{module.__name__}:{one}" for one in module.__all__}
    for file in checkout.glob("templates/*/agent.py"):
        module = importlib.import_module(f"templates.{file.parent.name}.agent")
        paths |= defined_in(module, [name for name in vars(module) if name[0] != "_"])
    return paths


def main(checkout, *further):
    sys.path.append(str(checkout))
    folders = [*(checkout / name for name in ("docs", "examples", "templates", "deploy")), *further]
    text = (checkout / "README.md").read_text()
    for file in (file for folder in folders for file in folder.rglob("*") if file.is_file()):
        with suppress(UnicodeError):
            text += file.read_text()
    names = {}
    for path in sorted({*documented(text), *exported(checkout), *NAMED_IN_PROSE}):
        if not (found := describe(path)):
            print(f"Skipped {path}, which the release does not have.")
        names |= found
    for path, used in HANDED_OUT.items():
        names |= {f"{path}.{one}": describe(path)[f"{path}.{one}"] for one in used.split()}
    names |= dict.fromkeys([*HANDED_OUT, *MADE_BY_US], "")
    flags = resolve_name(f"{qitos.evaluate.__module__}:_OPTIONS")
    surface = {
        "commands": describe_scripts(checkout),
        "evaluate_keywords": sorted(flags.keys() - {"set", "models", "as_json"}),
        "names": names,
    }
    target = Path(__file__).with_name("surface.json")
    target.write_text(json.dumps(surface, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
