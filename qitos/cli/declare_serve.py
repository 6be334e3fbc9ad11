"""Declares `serve`. Nothing here is slow to import."""

from typing import Any

import click

from qitos.cli import flags
from qitos.cli.flags import COUNT, option
from qitos.cli.launch import launch


@click.command(context_settings={"show_default": True})
@flags.listening(8766)
@option("--max-requests", "N", "Open at once. Any more get a 429.", type=COUNT, default=1000)
@option(
    "--grace", "SECONDS", "Time to finish after SIGTERM.", type=click.FloatRange(0), default=600
)
@click.option("--detach", is_flag=True, help="Hand the runs to `qitos orchestrator`.")
@flags.method_code
@flags.particulars
@flags.endpoint
@flags.running
def serve(**given: Any) -> None:
    """Offer each method and --app agent as a model, on an OpenAI-compatible endpoint.

    Budgets apply to each request: by default 2,000,000 tokens and one hour.
    """
    launch("serve:serve", **given)
