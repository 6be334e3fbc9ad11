"""docs/api.md is what the code gives today, and has every name that the docs import."""

import re
import runpy
from pathlib import Path
from pkgutil import resolve_name

ROOT = Path(__file__).parents[2]
SCRIPT = runpy.run_path(str(ROOT / "scripts" / "api_reference.py"))


def test_the_page_is_up_to_date():
    assert SCRIPT["PAGE"].read_text() == SCRIPT["page"](), "Run `make api`."


def test_docs_and_examples_import_only_declared_names():
    declared = [
        resolve_name(f"{module}:{name}")
        for modules in SCRIPT["declared"]().values()
        for module, names in modules.items()
        for name in names
    ]
    files = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*.py")]
    imported = {
        f"{module}:{name}"
        for file in files
        for module, names in re.findall(r"from (qitos[\w.]*) import ([\w, ]+)", file.read_text())
        for name in names.split(", ")
    }
    assert "qitos:AgentModule" in imported
    undeclared = [path for path in imported if resolve_name(path) not in declared]
    assert undeclared == [], "Add them to SECTIONS in scripts/api_reference.py."
