"""One connection to a server, from its start to its end."""

import asyncio
import logging
import os
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import anyio
import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from qitos.core.host import McpServer
from qitos.core.limits import MIB
from qitos.kit.mcp import keeper
from qitos.kit.mcp.settings import program_of

THREAD = "qitos-mcp"
MAX_EVENT_BYTES = 64 * MIB
"""Room for the largest result, which many servers send twice: as text and as data."""
_START_SECONDS = 30


def _from_another_thread(record: logging.LogRecord) -> bool:
    return record.threadName != THREAD


def _silence_libraries() -> None:
    """Drop the MCP and HTTP libraries' logs on our thread: they hold URLs and messages."""
    for name in list(logging.root.manager.loggerDict):
        if name.startswith(("mcp", "httpx", "httpcore")) or name == "client":
            logging.getLogger(name).addFilter(_from_another_thread)


class McpConnection:
    """Holds the client in a dedicated task, because one task must both open and close it."""

    def __init__(self, settings: McpServer, stderr: str) -> None:
        self._settings, self._stderr = settings, stderr
        self.retired = False
        """It takes no new calls, and closes after its last."""
        self.refusal: int | None = None
        """The HTTP status of the latest reply, if that was an error."""
        self.start_seconds = max(settings.timeout, _START_SECONDS)
        self._users = 0
        self._client: Client | BaseException | None = None
        self._opened = asyncio.Event()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + self.start_seconds)
        self.task = asyncio.create_task(self._hold())

    @asynccontextmanager
    async def client(self) -> AsyncIterator[Client]:
        self._users += 1
        try:
            await self._opened.wait()
            if not isinstance(self._client, Client):
                raise self._client or TimeoutError()
            yield self._client
        finally:
            self._users -= 1
            if self.retired:
                self.retire()

    @property
    def has_opened(self) -> bool:
        return isinstance(self._client, Client)

    def retire(self) -> None:
        self.retired = True
        if not self._users:
            self._scope.cancel()

    async def _hold(self) -> None:
        try:
            with self._scope:
                async with Client(self._transport(), cache=None) as self._client:
                    self._scope.deadline = float("inf")
                    self._opened.set()
                    await anyio.sleep_forever()
        except Exception as error:
            self._client = self._client or error
        finally:
            self.retired = True
            self._opened.set()

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        """Relay incoming messages, so that we notice when an idle server disconnects."""
        async with AsyncExitStack() as stack:
            incoming, outgoing = await self._streams(stack)
            send, receive = anyio.create_memory_object_stream[Any]()

            async def relay() -> None:
                with send:
                    async for message in incoming:
                        await send.send(message)
                    self.retire()

            stack.enter_context(receive)
            relaying = asyncio.create_task(relay())
            relaying.add_done_callback(lambda task: task.cancelled() or task.exception())
            stack.callback(relaying.cancel)
            yield receive, outgoing

    async def _streams(self, stack: AsyncExitStack) -> Any:
        settings = self._settings
        if settings.url:
            http = httpx2.AsyncClient(
                headers=settings.headers, timeout=None, event_hooks={"response": [self._note]}
            )
            await stack.enter_async_context(http)
            transport = streamable_http_client(
                settings.url,
                http_client=http,
                max_sse_event_size=MAX_EVENT_BYTES,
                keep_open_on_network_error=True,
            )
        else:
            kept = [keeper.__file__, str(os.getpid()), program_of(settings) or "", *settings.args]
            transport = stdio_client(
                StdioServerParameters(
                    command=sys.executable, args=["-I", "-S", *kept], env=settings.env
                ),
                stack.enter_context(open(self._stderr, "w")),  # noqa: SIM115
            )
        _silence_libraries()
        return await stack.enter_async_context(transport)

    async def _note(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self.refusal = response.status_code if response.status_code >= 300 else None
