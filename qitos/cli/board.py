"""`qitos board` and `qitos export --html`."""

import asyncio
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from aiohttp import web

from qitos.cli.listening import announce, listen, spelled_host, token_in
from qitos.core.errors import UsageError
from qitos.core.terminal import say
from qitos.servers.board.guard import Guard
from qitos.servers.board.run_view import export_html
from qitos.servers.board.server import board_app
from qitos.service.runs import Service


async def _serve(app: web.Application, listener: socket.socket) -> None:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()


def board(host: str, port: int, names: Sequence[str] = (), **flags: Any) -> int:
    host, own_token = spelled_host(host), token_in("QITOS_BOARD_TOKEN")
    guard = Guard(host, own_token, names)
    # With no patience, a page says at once that Redis is away, and history still shows.
    with listen(host, port) as listener, Service.at(flags, patience=0) as service:
        say(f"Showing {' and '.join(service.places)}. Stop with Ctrl-C.")
        if own_token:
            say("Add ?token= and the value of QITOS_BOARD_TOKEN to this link.")
        query = {"token": guard.token} if guard.token and not own_token else {}
        announce(host, listener, "/", **query)
        with suppress(KeyboardInterrupt):
            asyncio.run(_serve(board_app(service, guard), listener))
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
