"""Who may talk to the board. It shows every prompt, and can approve code."""

import ipaddress
import secrets
import socket
from collections.abc import Sequence
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

from qitos.servers.board.page import policy

_COOKIE = "qitos_board"


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


class Guard:
    def __init__(self, host: str, token: str | None = None, names: Sequence[str] = ()) -> None:
        """A board that others can reach, directly or by a proxy's name, always has a token."""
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

    def _is_token(self, given: str | None) -> bool:
        expected = (self.token or "").encode(errors="replace")
        return bool(given) and secrets.compare_digest(str(given).encode(errors="replace"), expected)

    def _check_source(self, request: web.Request) -> None:
        host = request.headers.get("Host", "").lower()
        if not self._is_ours(host):
            raise web.HTTPForbidden(
                text="The board does not answer to this host name. Add it with --server-name."
            )
        origin = request.headers.get("Origin")
        foreign = origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}")
        # Another site may link to the page. It may not fetch data, with or without an Origin.
        site = request.headers.get("Sec-Fetch-Site", "none")
        if foreign or (request.path != "/" and site not in ("none", "same-origin")):
            raise web.HTTPForbidden(text="The board does not answer other sites.")

    def _check_token(self, request: web.Request) -> None:
        if self.token is None:
            return
        # Cookies ignore the port, and two boards on one host must not displace each other's.
        cookie = f"{_COOKIE}_{request.url.port}"
        if request.path == "/" and self._is_token(request.query.get("token")):
            onward = web.HTTPSeeOther("/")
            onward.set_cookie(cookie, self.token, httponly=True, samesite="Lax")
            raise onward
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not (self._is_token(bearer) or self._is_token(request.cookies.get(cookie))):
            raise web.HTTPUnauthorized(
                text="This board needs its token. Open the link that `qitos board` printed.",
                headers={"WWW-Authenticate": "Bearer"},
            )

    def protect(self, app: web.Application) -> None:
        @web.middleware
        async def admit(request: web.Request, handler: Handler) -> web.StreamResponse:
            self._check_source(request)
            self._check_token(request)
            return await handler(request)

        app.middlewares.append(admit)
        app.on_response_prepare.append(_confine)


async def _confine(request: web.Request, response: web.StreamResponse) -> None:
    allowed = policy() if request.path == "/" else "default-src 'none'; sandbox allow-downloads"
    response.headers.update(
        {
            "Content-Security-Policy": f"{allowed}; frame-ancestors 'none'",
            "X-Content-Type-Options": "nosniff",
            "Cross-Origin-Resource-Policy": "same-origin",
            "Referrer-Policy": "same-origin",
            "Cache-Control": "no-store",
        }
    )
