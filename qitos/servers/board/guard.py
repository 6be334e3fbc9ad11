"""Who may talk to the board. It shows every prompt, and can approve code."""

from aiohttp import web
from aiohttp.typedefs import Handler

from qitos.servers.access import Access
from qitos.servers.board.page import policy

_COOKIE = "qitos_board"


class Guard(Access):
    server = "The board"

    def _check_token(self, request: web.Request) -> None:
        if self.token is None:
            return
        # Cookies ignore the port, and two boards on one host must not displace each other's.
        cookie = f"{_COOKIE}_{request.url.port}"
        if request.path == "/" and self.is_token(request.query.get("token")):
            onward = web.HTTPSeeOther("/")
            onward.set_cookie(cookie, self.token, httponly=True, samesite="Lax")
            raise onward
        if not (self.bears_token(request) or self.is_token(request.cookies.get(cookie))):
            raise web.HTTPUnauthorized(
                text="This board needs its token. Open the link that `qitos board` printed.",
                headers={"WWW-Authenticate": "Bearer"},
            )

    def protect(self, app: web.Application) -> None:
        @web.middleware
        async def admit(request: web.Request, handler: Handler) -> web.StreamResponse:
            self.check_source(request)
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
