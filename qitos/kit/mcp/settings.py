"""Checks that this host can run an MCP server, and hides the secrets in its settings."""

import os
import re
import shutil
from importlib.util import find_spec
from urllib.parse import parse_qsl

from qitos.core.errors import UsageError
from qitos.core.host import McpServer
from qitos.kit.tools.documents.source import missing_extra

_SHORTEST_SECRET = 8


def program_of(server: McpServer) -> str | None:
    return shutil.which(os.path.expanduser(server.command or ""), path=server.env.get("PATH"))


def require_usable(name: str, server: McpServer) -> None:
    """Raise `UsageError`, which ends the run, since every later call would fail too."""
    if not find_spec("mcp"):
        raise UsageError(str(missing_extra("mcp", f"The MCP server {name}")))
    if server.command and not program_of(server):
        raise UsageError(
            f"The program in `mcp_servers.{name}.command` is not on this host. Give a program "
            "on PATH or its whole path, and put its arguments in `args`."
        )


def without_secrets(server: McpServer, text: str) -> str:
    """Servers quote tokens and addresses in their errors, and whatever they say is journaled."""
    url = server.url or ""
    values = [url, *server.env.values(), *server.headers.values()]
    values += [value.rpartition(" ")[2] for value in server.headers.values()]  # After `Bearer`.
    values += [value for _, value in parse_qsl(url.partition("?")[2])]
    values += re.findall(r"://[^/:]*:([^/@]+)@", " ".join(values))  # Passwords in addresses.
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= _SHORTEST_SECRET:
            text = text.replace(value, "[hidden]")
    return text
