"""Who may talk to the board. It shows every prompt, starts runs and approves code."""

from urllib.parse import quote, unquote

from aiohttp import web
from aiohttp.typedefs import Handler

from qitos.servers.access import Access
from qitos.servers.board.page import page, policy

_ENTRANCE = "/api/token"
_LONGEST_TOKEN = 4096


def _cookie(request: web.Request) -> str:
    """Cookies ignore the port, and two boards on one host must not displace each other's."""
    return f"qitos_board_{request.url.port}"


class Guard(Access):
    server = "The board"

    def _with_cookie(self, request: web.Request, response: web.Response) -> None:
        stored = quote(self.token or "", safe="")
        response.set_cookie(_cookie(request), stored, httponly=True, samesite="Lax")

    def _check_token(self, request: web.Request) -> None:
        if self.token is None or request.path == _ENTRANCE:
            return
        # People paste a token into the link as it is, with any + or &.
        pasted = unquote(request.raw_path.partition("?token=")[2])
        if request.path == "/" and any(map(self.is_token, [request.query.get("token"), pasted])):
            self._with_cookie(request, onward := web.HTTPSeeOther("/"))
            raise onward
        remembered = unquote(request.cookies.get(_cookie(request), ""))
        if self.bears_token(request) or self.is_token(remembered):
            return
        is_page = request.path == "/"  # It holds no data, and will ask for the token.
        raise web.HTTPUnauthorized(
            text=page() if is_page else "This board needs its token.",
            content_type="text/html" if is_page else "text/plain",
            headers={"WWW-Authenticate": "Bearer"},
        )

    async def _enter(self, request: web.Request) -> web.Response:
        given = await request.clone(client_max_size=_LONGEST_TOKEN).read()
        if self.token and not self.is_token(given.decode(errors="replace").strip()):
            raise web.HTTPForbidden(text="That is not this board's token.")
        self._with_cookie(request, admitted := web.json_response({}))
        return admitted

    def protect(self, app: web.Application) -> None:
        @web.middleware
        async def admit(request: web.Request, handler: Handler) -> web.StreamResponse:
            self.check_source(request)
            self._check_token(request)
            return await handler(request)

        app.middlewares.append(admit)
        app.on_response_prepare.append(_confine)
        app.router.add_post(_ENTRANCE, self._enter)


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
