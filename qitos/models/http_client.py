"""The HTTP client that we hand to the SDKs.

It sends straight through aiohttp. The SDKs' own aiohttp client also runs httpx's handling of
cookies, redirects and authentication, which we do not want and which slows every call.
"""

import ssl
from collections.abc import AsyncIterator
from functools import cache, cached_property, lru_cache
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
from yarl import URL

from qitos.core.errors import UsageError

_CONNECT_SECONDS = 10
_IDLE_SECONDS = 4
"""Common servers close an idle connection after 5 s, so we close it first."""
_ERROR_BODY_BYTES = 64 * 1024
_THIS_HOST = ("localhost", "127.0.0.1", "::1")


class _ReplyBody(httpx2.AsyncByteStream):
    def __init__(self, reply: aiohttp.ClientResponse) -> None:
        self._reply = reply

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._reply.content.iter_any()

    async def aclose(self) -> None:
        self._reply.release()


class HttpClient(httpx2.AsyncClient):
    """Use it from one event loop. Read a successful response through its `stream`."""

    def __init__(self) -> None:
        super().__init__(transport=httpx2.AsyncBaseTransport(), trust_env=False)

    @cached_property
    def session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
        )

    def build_request(self, method: str, url: httpx2.URL | str, **given: Any) -> httpx2.Request:
        return httpx2.Request(method, url, headers=given["headers"], stream=given.get("content"))

    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        url, proxy = _route(str(request.url))
        reply = await self.session.request(
            request.method,
            url,
            headers=request.headers.multi_items(),
            data=request.stream if request.method == "POST" else None,
            allow_redirects=False,
            proxy=proxy,
            ssl=_certificates() if url.scheme == "https" else True,
        )
        # aiohttp has already undone any compression.
        headers = [pair for pair in reply.raw_headers if pair[0].lower() != b"content-encoding"]
        if reply.status < 300:
            body = _ReplyBody(reply)
            return httpx2.Response(reply.status, headers=headers, stream=body, request=request)
        # Read an error's body here, because the SDK would read it without a size limit.
        content = b""
        async with reply:
            while len(content) < _ERROR_BODY_BYTES and (chunk := await reply.content.readany()):
                content += chunk
        return httpx2.Response(reply.status, headers=headers, content=content, request=request)


@cache
def _certificates() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


@lru_cache
def _route(address: str) -> tuple[URL, URL | None]:
    """The parsed address, and the proxy that the environment names for it."""
    url, proxies = URL(address, encoded=True), getproxies()
    source = url.scheme if url.scheme in proxies else "all"
    # A proxy cannot reach the servers on this host.
    if source not in proxies or url.host in _THIS_HOST or proxy_bypass(url.raw_authority):
        return url, None
    scheme, _, rest = proxies[source].rpartition("://")
    if scheme.lower() not in ("", "http", "https"):
        raise UsageError(
            f"{source.upper()}_PROXY names a {scheme} proxy, and qitos can use only an http or "
            f"https one. Set {url.scheme.upper()}_PROXY to one, or add {url.host} to NO_PROXY."
        )
    try:
        return url, URL(f"{scheme or 'http'}://{rest}")
    except ValueError:
        raise UsageError(f"{source.upper()}_PROXY is not a valid URL.") from None
