"""`qitos board` and `qitos export --html`."""

import asyncio
import os
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from aiohttp import web
from yarl import URL

from qitos.core.errors import UsageError
from qitos.core.terminal import say
from qitos.servers.board.guard import Guard, is_loopback
from qitos.servers.board.run_view import export_html
from qitos.servers.board.server import board_app
from qitos.service.runs import Service

_SHORTEST_TOKEN = 16


def _token() -> str | None:
    token = os.environ.get("QITOS_BOARD_TOKEN", "").strip()
    if token and not (len(token) >= _SHORTEST_TOKEN and token.isascii() and token.isprintable()):
        raise UsageError(
            f"QITOS_BOARD_TOKEN needs at least {_SHORTEST_TOKEN} ASCII characters. "
            "Unset it to get a random token."
        )
    return token or None


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise UsageError(
            f"Cannot listen on {host}, port {port}: {cause}. Choose another --port or --host."
        ) from None


async def _serve(app: web.Application, listener: socket.socket) -> None:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()


def board(host: str, port: int, names: Sequence[str] = (), **flags: Any) -> int:
    host, own_token = host.strip("[]").lower() or "0.0.0.0", _token()
    guard = Guard(host, own_token, names)
    # With no patience, a page says at once that Redis is away, and history still shows.
    with (
        _listen(host, port) as listener,
        Service.at(flags, patience=0) as service,
    ):
        shown = socket.gethostname() if host in ("0.0.0.0", "::") else host
        url = URL.build(scheme="http", host=shown, port=listener.getsockname()[1], path="/")
        say(f"Showing {' and '.join(service.places)}. Stop with Ctrl-C.")
        if own_token:
            say("Add ?token= and the value of QITOS_BOARD_TOKEN to this link.")
        elif guard.token:
            url = url.with_query(token=guard.token)
        if not is_loopback(host):
            say("This is plain HTTP. On a network that you do not trust, use an SSH tunnel or TLS.")
        print(url, flush=True)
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
