"""`qitos serve`."""

import asyncio
import os
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

from aiohttp import web

from qitos.cli.listening import announce, listen, spelled_host, token_in
from qitos.cluster.queues import RUNS_LANE
from qitos.core.errors import UsageError
from qitos.core.resources import fit_slots
from qitos.core.terminal import say
from qitos.core.watchdog import breathing
from qitos.servers.access import Access
from qitos.servers.chat.desk import Desk
from qitos.servers.chat.menu import ChatMenu
from qitos.servers.chat.server import chat_app
from qitos.service.background import BackgroundService

_TOKEN_VARIABLES = ("QITOS_SERVE_TOKEN", "QITOS_BOARD_TOKEN")


async def _serve(desk: Desk, access: Access, listener: socket.socket, grace: float) -> None:
    signals: asyncio.Queue[None] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
    app = chat_app(desk, access)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, handler_cancellation=True)
    await runner.setup()
    await web.SockSite(runner, listener, backlog=4096).start()
    await signals.get()
    desk.is_closing = True
    if desk.unfinished:
        say(f"Finishing {desk.unfinished} open requests. Signal again to stop at once.")
    deadline = asyncio.get_running_loop().time() + grace
    while desk.unfinished and signals.empty() and asyncio.get_running_loop().time() < deadline:
        await asyncio.sleep(0.05)
    await desk.close()
    await runner.cleanup()


def serve(
    host: str,
    port: int,
    max_requests: int,
    grace: float,
    names: Sequence[str] = (),
    detach: bool = False,
    **flags: Any,
) -> int:
    variable = next((name for name in _TOKEN_VARIABLES if os.environ.get(name, "").strip()), None)
    host, most = spelled_host(host), fit_slots(max_requests)
    access = Access(host, token_in(variable) if variable else None, names)
    with redirect_stdout(sys.stderr):
        menu = ChatMenu(flags, slots=most)
    address, store = menu.shared.address, menu.shared.store
    if detach and address is None:
        raise UsageError("--detach needs a cluster. Give --redis URL.")
    with listen(host, port) as listener, BackgroundService(address, detach, store) as service:
        with redirect_stdout(sys.stderr):
            menu.check(service)
        say(f"Serving {', '.join(menu.names)}. Stop with Ctrl-C.")
        if detach and service.cluster and not service.cluster.pools.workers_on(RUNS_LANE):
            say("No orchestrator is running, so requests wait. Start one: qitos orchestrator")
        if detach and menu.shared.models.default is None:
            say("With no --model here, a request's temperature and max_tokens are ignored.")
        if access.token:
            say(f"The API key is {f'the value of {variable}' if variable else access.token}")
        announce(host, listener, "/v1")
        with redirect_stdout(sys.stderr), breathing():
            asyncio.run(_serve(Desk(service, menu, most), access, listener, grace))
    return 0
