"""What `board` and `serve` share: a socket, a token, and the address to print."""

import os
import socket

from yarl import URL

from qitos.core.errors import UsageError
from qitos.core.terminal import say
from qitos.servers.access import is_loopback

_SHORTEST_TOKEN = 16


def token_in(variable: str) -> str | None:
    token = os.environ.get(variable, "").strip()
    if token and not (len(token) >= _SHORTEST_TOKEN and token.isascii() and token.isprintable()):
        raise UsageError(
            f"{variable} needs at least {_SHORTEST_TOKEN} ASCII characters. "
            "Unset it to get a random token."
        )
    return token or None


def spelled_host(host: str) -> str:
    return host.strip("[]").lower() or "0.0.0.0"


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise UsageError(
            f"Cannot listen on {host}, port {port}: {cause}. Choose another --port or --host."
        ) from None


def announce(host: str, listener: socket.socket, path: str, **query: str) -> None:
    if not is_loopback(host):
        say("This is plain HTTP. On a network that you do not trust, use an SSH tunnel or TLS.")
    shown = socket.gethostname() if host in ("0.0.0.0", "::") else host
    port = listener.getsockname()[1]
    print(URL.build(scheme="http", host=shown, port=port, path=path, query=query), flush=True)
