"""Declares `board`, which is also the `qita` command. Nothing here is slow to import."""

from typing import Any

import click

from qitos.cli import flags
from qitos.cli.flags import option
from qitos.cli.launch import launch


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@option("--port", "PORT", "0 takes any free one.", type=click.IntRange(0, 65535), default=8765)
@option("--host", "ADDRESS", "Any but loopback demands a token.", default="127.0.0.1")
@option("--server-name names", "NAME", "A further name by which it is reached.", multiple=True)
@flags.cluster
def board(**given: Any) -> None:
    """Show runs, evaluations and the cluster in a browser."""
    launch("board:board", **given)
