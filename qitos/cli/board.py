"""`qitos board` and `qitos export --html`."""

import asyncio
import socket
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

from aiohttp import web

from qitos.cli.listening import announce, listen, spelled_host, token_in
from qitos.config.arguments import Arguments
from qitos.core.errors import ClusterError, UsageError
from qitos.core.terminal import say
from qitos.core.watchdog import breathing
from qitos.servers.board.actions import Actions
from qitos.servers.board.guard import Guard
from qitos.servers.board.run_view import export_html
from qitos.servers.board.server import board_app
from qitos.service.runs import Service

_FOR_VIEWING = {"redis", "prefix", "store", "config"}


async def _serve(app: web.Application, listener: socket.socket) -> None:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()


def _viewer(flags: Arguments) -> Service:
    """With no patience, a page says at once that Redis is away, and history still shows."""
    try:
        return Service.at(flags, patience=0)
    except ClusterError as error:
        say(f"warning: {error} Until it answers, the board shows history.")
        return Service.at(flags, patience=0, lazily=True)


def board(
    host: str,
    port: int,
    names: Sequence[str] = (),
    read_only: bool = False,
    detach: bool = False,
    **flags: Any,
) -> int:
    host, own_token = spelled_host(host), token_in("QITOS_BOARD_TOKEN")
    guard = Guard(host, own_token, names)
    with listen(host, port) as listener, _viewer(flags) as service:
        if detach and service.cluster is None:
            raise UsageError("--detach needs a cluster. Give --redis URL.")
        actions = Actions(service, flags, detach, read_only)
        if flags.keys() - _FOR_VIEWING:  # Otherwise it must start without a model's keys.
            with redirect_stdout(sys.stderr):
                actions.menu()
        say(f"Showing {' and '.join(service.places)}. Stop with Ctrl-C.")
        if own_token:
            say("The page asks for the value of QITOS_BOARD_TOKEN.")
        query = {"token": guard.token} if guard.token and not own_token else {}
        announce(host, listener, "/", **query)
        with suppress(KeyboardInterrupt), redirect_stdout(sys.stderr), breathing():
            asyncio.run(_serve(board_app(service, guard, actions), listener))
        for run_id in actions.driven_here:
            say(f"Interrupted. No finished call is lost. Go on with: qitos resume {run_id}")
    return 0


def export(run_id: str, **flags: Any) -> int:
    with Service.at(flags) as service:
        html = export_html(service.find(run_id)).encode()
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(html)
        return 0
    path = Path(f"{run_id}.html")
    try:
        with path.open("xb") as file:
            file.write(html)
    except OSError as error:
        raise UsageError(
            f"Cannot write {path}: {error.strerror}. Name another file with `> FILE`."
        ) from None
    print(path)
    return 0
