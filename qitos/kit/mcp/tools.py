"""A server's tools, as a model calls them."""

from typing import TYPE_CHECKING, Any

from qitos.core.errors import ToolError, UsageError
from qitos.core.schema import Parameters, identifiers
from qitos.core.tool import Tool
from qitos.engine.runtime import runtime
from qitos.kit.mcp.settings import require_usable

if TYPE_CHECKING:
    from qitos.kit.mcp.client import Server


def mcp_tools(server: str) -> list[Tool]:
    """The tools of a server in the host's settings. Call it during a run, as in `init_state`.

    The list is journaled, so a replay builds the same prompt even if the server's tools changed.
    """
    current = runtime()
    try:
        listed = current.record("mcp_tools", lambda: _reach(server).tools(current.cancel), server)
    except ToolError as error:
        current.warn(str(error))
        raise
    by_name = {one["name"]: one for one in listed}
    return [_McpTool(server, word, by_name[name]) for word, name in identifiers(by_name).items()]


def _reach(name: str) -> "Server":
    settings = runtime().host.mcp_servers.get(name)
    if settings is None:
        raise UsageError(
            f"This host has no MCP server {name!r}. Name it under `mcp_servers` in the config "
            "of every worker."
        )
    require_usable(name, settings)
    from qitos.kit.mcp.client import shared_server

    return shared_server(name, settings)


class _McpTool(Tool):
    def __init__(self, server: str, name: str, listed: dict[str, Any]) -> None:
        def call(**arguments: Any) -> str:
            return _reach(server).call(listed["name"], arguments, runtime().cancel)

        super().__init__(call, name, " ".join(listed["description"].split()))
        # OpenAI refuses an object schema without `properties`.
        self.parameters = Parameters({"properties": {}} | listed["parameters"])

    def _validated(self, given: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        return [], given  # The server validates the values.
