"""A real MCP server: on stdio, or with `--port N` on streamable HTTP."""

import asyncio
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Annotated, Literal

from mcp import types
from mcp.server import MCPServer, _streamable_http_modern
from mcp.server.mcpserver import Context, Image
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, Field

server = MCPServer("shop", log_level="ERROR")
_streamable_http_modern._SSE_PING_INTERVAL = 0.2  # A slower reply is streamed. By default, 15 s.


class Line(BaseModel):
    item: str
    count: int = 1


@server.tool()
def order(
    lines: list[Line],
    customer: Annotated[str, Field(description="The customer's number.")],
    speed: Literal["slow", "fast"] = "slow",
) -> str:
    """Place an order."""
    return f"{sum(line.count for line in lines)} items for {customer!r}, {speed}"


@server.tool(name="process.id")
def process_id() -> int:
    return os.getpid()


@server.tool()
def log_in(context: Context) -> str:
    """Fails, and quotes the token as careless servers do."""
    header = getattr(context.request_context.request, "headers", {}).get("authorization", "")
    token = os.environ.get("SHOP_TOKEN") or header.removeprefix("Bearer ")
    raise ToolError(f"{token} ({len(token)} long) has expired; key: {os.getenv('OPENAI_API_KEY')}")


@server.tool()
def picture() -> Image:
    return Image(data=b"not really", format="png")


@server.tool()
def echo(result: dict) -> types.CallToolResult:
    return types.CallToolResult.model_validate(result)


@server.tool()
async def large(size: int) -> str:
    await asyncio.sleep(0.5)  # Long enough for the reply to come by SSE.
    return "x" * size


@server.tool()
def die() -> str:
    os._exit(1)


@server.tool()
async def wait(mark: str) -> str:
    Path(mark).write_text("waiting")
    try:
        await asyncio.sleep(600)
    finally:
        Path(mark).write_text("stopped")


@server.tool()
async def hang(mark: str) -> str:
    """Stops the whole server, which then does not notice the end of its input either."""
    child = subprocess.Popen(["sleep", "600"])
    Path(mark).write_text(f"{os.getpid()} {child.pid}")
    time.sleep(600)


if __name__ == "__main__":
    if "--port" in sys.argv:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[-1]))
    else:
        server.run()
