"""Declares `new` and `list-templates`. Nothing here is slow to import."""

from typing import Any

import click

from qitos.cli.flags import COUNT, option
from qitos.cli.launch import launch


@click.command(context_settings={"show_default": True})
@option("--agent-name", "NAME", "Names the agent and its folder.", required=True)
@option("--agent-description", "TEXT", "What it does.", default="Answers questions.")
@option("--author", "TEXT", "Who writes it.", default="")
@option("--default-model", "NAME", "The model in its configs.", default="gpt-4.1-mini")
@option("--max-steps", "N", "Steps of its loop.", type=COUNT, default=10)
@option("--output-dir", "DIR", "Where its folder goes.", default=".")
def new(**given: Any) -> None:
    """Start an agent project, with configs and tests."""
    launch("templates:new", **given)


@click.command("list-templates")
def list_templates() -> None:
    """List the method templates, and say where they are."""
    launch("templates:list_templates")
