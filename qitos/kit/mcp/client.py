"""Calls to a server from any thread, over one connection that reconnects when it is lost."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any, TypeVar

from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from qitos.core.cancel import CancelToken
from qitos.core.errors import ToolError, UsageError
from qitos.core.host import McpServer
from qitos.core.limits import MIB
from qitos.core.loop import BackgroundLoop
from qitos.core.text import shorten
from qitos.kit.mcp.connection import MAX_EVENT_BYTES, THREAD, McpConnection
from qitos.kit.mcp.results import shown_result
from qitos.kit.mcp.settings import without_secrets

T = TypeVar("T")

_PROBE_SECONDS = 2
_MAY_HAVE_ACTED = "It may have carried out the call."
_lock = threading.Lock()
_servers: dict[tuple[str, str], "Server"] = {}
_loop = cache(lambda: BackgroundLoop(THREAD, keep_alive=_servers))


def shared_server(name: str, settings: McpServer) -> "Server":
    with _lock:
        return _servers.setdefault((name, settings.model_dump_json()), Server(name, settings))


class Server:
    def __init__(self, name: str, settings: McpServer, stderr: str = os.devnull) -> None:
        """`stderr` is the file for what a stdio server prints, which may hold secrets."""
        self._name, self._settings, self._stderr = name, settings, stderr
        self._loop: BackgroundLoop = _loop()
        self._connection: McpConnection | None = None
        self._holders: set[asyncio.Task[None]] = set()

    def tools(self, cancel: CancelToken) -> list[dict[str, Any]]:
        """The `name`, `description` and `parameters` of each tool that the model may call."""
        listed = self._loop.run(self._request(_all_tools), cancel)
        names, wanted = [one.name for one in listed], self._settings.tools
        if unknown := [name for name in wanted if name not in names]:
            raise UsageError(
                f"The MCP server {self._name} has no tool {unknown[0]!r}. Correct "
                f"`mcp_servers.{self._name}.tools`. It has: {', '.join(names)}."
            )
        return [
            {
                "name": one.name,
                "description": self._clean(one.description or ""),
                "parameters": self._clean(one.input_schema),
            }
            for one in listed
            if one.name in (wanted or names)
        ]

    def call(self, tool: str, arguments: dict[str, Any], cancel: CancelToken) -> str:
        if self._settings.tools and tool not in self._settings.tools:  # From a replayed list.
            raise ToolError(f"This host's settings do not allow the tool {tool!r}.")
        request = self._request(lambda client: client.call_tool(tool, arguments))
        return shown_result(self._loop.run(request, cancel), self._clean)

    def _clean(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._clean(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._clean(item) for item in value]
        return without_secrets(self._settings, value) if isinstance(value, str) else value

    def _connect(self) -> McpConnection:
        if self._connection is None or self._connection.retired:
            self._connection = McpConnection(self._settings, self._stderr)
            self._holders.add(self._connection.task)  # The loop refers to tasks only weakly.
            self._connection.task.add_done_callback(self._holders.discard)
        return self._connection

    async def _request(self, ask: Callable[[Client], Awaitable[T]], again: bool = True) -> T:
        connection = self._connect()
        try:
            async with connection.client() as client:
                try:
                    return await asyncio.wait_for(ask(client), self._settings.timeout)
                except TimeoutError:
                    if not await _responds(client):
                        connection.retire()
                    raise
        except Exception as error:
            if connection.refusal or isinstance(error, ConnectionClosedError):
                connection.retire()
            if again and connection.has_opened and isinstance(error, SessionNotFoundError):
                connection.retire()
                return await self._request(ask, again=False)  # Nothing was done, so this is safe.
            fault = self._fault(error, connection)
            raise ToolError(f"The MCP server {self._name} {fault}") from None

    def _fault(self, error: BaseException, connection: McpConnection) -> str:
        """Describe `error` without its message, which may hold a secret URL or command."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        seconds = self._settings.timeout if connection.has_opened else connection.start_seconds
        late = f"did not answer within {seconds:g} seconds."
        if connection.refusal in (401, 403):
            return f"answered with HTTP status {connection.refusal}. Check its `headers`."
        if not connection.has_opened:
            if connection.refusal:
                return f"answered with HTTP status {connection.refusal}. Check its `url`."
            if isinstance(error, TimeoutError):
                return f"{late} Check its settings, or raise its `timeout`."
            if self._settings.url:
                return "cannot be reached. Check that it runs, and its `url` and `headers`."
            return "did not start. `qitos doctor` on its host shows what it printed."
        if isinstance(error, TimeoutError):
            return f"{late} {_MAY_HAVE_ACTED}"
        if isinstance(error, ConnectionClosedError):
            return f"went away during the call. {_MAY_HAVE_ACTED} The next call connects again."
        if (connection.refusal or 0) >= 429:
            return f"answered with HTTP status {connection.refusal}. {_MAY_HAVE_ACTED}"
        if isinstance(error, MCPError) and error.code == types.CONNECTION_CLOSED:
            most = f"{MAX_EVENT_BYTES // MIB} MiB"
            return f"sent a reply that is broken, or larger than {most}. {_MAY_HAVE_ACTED}"
        if isinstance(error, MCPError):
            return f"refused the call: {shorten(self._clean(error.message), 2000)}"
        return f"sent a reply that cannot be used ({type(error).__name__}). {_MAY_HAVE_ACTED}"


async def _all_tools(client: Client) -> list[types.Tool]:
    page = await client.list_tools()
    tools = list(page.tools)
    while page.next_cursor:
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    return tools


async def _responds(client: Client) -> bool:
    """Whether the server still answers. If only one tool was slow, we keep the connection."""
    try:
        await asyncio.wait_for(client.list_tools(), _PROBE_SECONDS)
    except Exception:
        return False
    return True
