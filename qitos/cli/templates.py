"""`qit new` and `qit list-templates`."""

import ast
import os
import re
import shlex
from importlib import resources
from pathlib import Path
from typing import Any

import click

from qitos.core.errors import UsageError


def templates_folder() -> Path:
    """A checkout's own files come first, since an editable install holds only an old copy."""
    root = Path(__file__).resolve().parents[2]
    if (root / "pyproject.toml").is_file() and (root / "templates" / "new_agent").is_dir():
        return root / "templates"
    return Path(str(resources.files("qitos_templates")))


def summaries() -> dict[str, str | None]:
    return {
        path.parent.name: ast.get_docstring(ast.parse(path.read_bytes()))
        for path in sorted(templates_folder().glob("*/__init__.py"))
    }


def list_templates() -> int:
    width = max(map(len, listed := summaries()))
    for name, summary in listed.items():
        click.echo(f"{name:{width}}  {summary}")
    folder = shlex.quote(str(templates_folder()))
    click.echo(
        f"\nTo change one, copy it: cp -r {folder}/NAME .\n"
        'To run it: qitos orchestrate --config NAME/config.yaml --task "..."\n'
        "To start an agent of your own: qit new --agent-name NAME",
        err=True,
    )
    return 0


def new(**flags: Any) -> int:
    from cookiecutter.generate import generate_files  # type: ignore[import-untyped]

    name, model = flags["agent_name"], flags["default_model"].strip()
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
        raise UsageError(
            f"{name!r:.80} cannot name an agent. Start with a letter, and use up to 64 ASCII "
            "letters, digits, _ and -, as in code_reviewer."
        )
    if not (model and model.isascii() and model.isprintable()):
        raise UsageError(f"{model!r:.80} cannot name a model. Give one such as gpt-4.1-mini.")
    parent = Path(os.path.expanduser(flags["output_dir"]))
    folder = parent / name
    if os.path.lexists(folder):
        raise UsageError(f"{folder} already exists. Choose another --agent-name or --output-dir.")
    words = "".join(word[:1].upper() + word[1:] for word in re.split("[_-]", name))
    values = flags | {"default_model": model, "class_name": words.removesuffix("Agent") + "Agent"}
    try:
        parent.mkdir(parents=True, exist_ok=True)
        # Not `cookiecutter()`, which would run any {{ }} in the user's text as a template.
        generate_files(templates_folder() / "new_agent", {"cookiecutter": values}, parent)
    except OSError as error:
        raise UsageError(
            f"Cannot write {folder}: {error.strerror}. Choose another --output-dir."
        ) from None
    click.echo(folder)
    click.echo(
        f"Next:\n  cd {shlex.quote(str(folder))}\n  pytest\n"
        '  qitos orchestrate --config configs/default.yaml --task "..."\n'
        "  qitos eval --config eval_config.yaml",
        err=True,
    )
    return 0
