"""Declares `board`, which is also the `qita` command. Nothing here is slow to import."""

from typing import Any

import click

from qitos.cli import flags
from qitos.cli.launch import launch


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@flags.listening(8765)
@flags.cluster
def board(**given: Any) -> None:
    """Show runs, evaluations and the cluster in a browser."""
    launch("board:board", **given)
