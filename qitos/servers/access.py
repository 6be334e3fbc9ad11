"""Who may talk to one of our servers."""

import ipaddress
import secrets
import socket
from collections.abc import Sequence
from urllib.parse import urlsplit

from aiohttp import web


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


class Access:
    server = "This server"

    def __init__(self, host: str, token: str | None = None, names: Sequence[str] = ()) -> None:
        """A server that others can reach, directly or by a proxy's name, always has a token."""
        self._exposed = not is_loopback(host)
        self.token = token or (secrets.token_urlsafe(24) if self._exposed or names else None)
        own = [host, socket.gethostname()] if self._exposed else []
        self._names = {name.lower() for name in [*names, *own]}

    def _is_ours(self, authority: str) -> bool:
        """Any port will do, since a tunnel may change it. Only a name can be rebound in DNS."""
        try:
            parts = urlsplit(f"//{authority}")
            host, _ = parts.hostname or "", parts.port  # Reading the port checks it.
        except ValueError:
            return False
        return is_loopback(host) or host in self._names or bool(self._exposed and _address(host))

    def is_token(self, given: str | None) -> bool:
        expected = (self.token or "").encode(errors="replace")
        return bool(given) and secrets.compare_digest(str(given).encode(errors="replace"), expected)

    def bears_token(self, request: web.Request) -> bool:
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        return self.token is None or self.is_token(bearer)

    def check_source(self, request: web.Request) -> None:
        host = request.headers.get("Host", "").lower()
        if not self._is_ours(host):
            raise web.HTTPForbidden(
                text=f"{self.server} does not answer to this host name. Add it with --server-name."
            )
        origin = request.headers.get("Origin")
        foreign = origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}")
        # Another site may link to a page. It may not fetch data, with or without an Origin.
        site = request.headers.get("Sec-Fetch-Site", "none")
        if foreign or (request.path != "/" and site not in ("none", "same-origin")):
            raise web.HTTPForbidden(text=f"{self.server} does not answer other sites.")
