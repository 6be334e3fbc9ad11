"""One HTTP exchange with an endpoint. aiohttp is slow to import, so this loads on first use.

No maker's SDK is in between. The codecs write and read the bodies, `Call` owns the retries, and
keys and headers must never come from the environment by themselves, so an SDK would have nothing
left to do, and would double the time that a process takes to start.
"""

import asyncio
import os
import socket
import ssl
import threading
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import Any

import aiohttp
from aiohttp.abc import AbstractStreamWriter

from qitos.core.cancel import CancelToken
from qitos.core.loop import BackgroundLoop
from qitos.core.release import VERSION
from qitos.core.resources import raise_shortage, require_descriptors
from qitos.models.body import BodyReader, Stream, check_reply_size, decode
from qitos.models.faults import EndpointResponse, Fault, Kind
from qitos.models.proxies import route

_HEADERS = {
    "accept": "application/json",
    # Uncompressed, so that the size limit bounds memory too.
    "accept-encoding": "identity",
    "content-type": "application/json",
    "user-agent": f"qitos/{VERSION}",
}
_CONNECT_SECONDS = 10
_IDLE_SECONDS = 4
"""Common servers close an idle connection after 5 s, so we close it first."""
_ERROR_BODY_BYTES = 64 * 1024
_INVALID_URL = Fault(Kind.NO_API, "is not a valid URL")


class _Body(aiohttp.Payload):
    """Checks the job's lease just before sending.

    While this process was paused, another worker may have taken the job and made this call.
    """

    def __init__(self, content: bytes, cancel: CancelToken) -> None:
        super().__init__(content)
        self._content = content
        self._cancel = cancel

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return self._content.decode(encoding, errors)

    async def write(self, writer: AbstractStreamWriter) -> None:
        if self._cancel.overdue:
            raise ConnectionAbortedError("The lease ran out before the request was sent.")
        await writer.write(self._content)


@cache
def _certificates() -> ssl.SSLContext:
    """Those of SSL_CERT_FILE or SSL_CERT_DIR, or else the operating system's."""
    from httpx2 import create_ssl_context

    return create_ssl_context()


class _Transport:
    def __init__(self) -> None:
        # Never finalise the session. At exit that would warn, and in a forked child it would
        # unregister the parent's connections from the selector that both share.
        self.loop = BackgroundLoop("qitos-models", keep_alive=self)

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
        )

    async def exchange(
        self,
        address: str,
        headers: Mapping[str, str],
        body: _Body | None,
        seconds: float,
        reader: BodyReader,
    ) -> EndpointResponse | Fault:
        if not address.isprintable():
            return _INVALID_URL
        try:
            url, proxy = route(address)
        except ValueError:
            return _INVALID_URL
        deadline = asyncio.timeout(seconds)
        try:
            async with (
                deadline,
                self._session.request(
                    "GET" if body is None else "POST",
                    url,
                    headers=headers,
                    data=body,
                    allow_redirects=False,
                    proxy=proxy,
                    ssl=_certificates() if url.scheme == "https" else True,
                ) as response,
            ):
                read = _read(response, reader) if response.status < 300 else _read_error(response)
                return EndpointResponse(response.status, response.headers, await read)
        except (aiohttp.InvalidURL, UnicodeError):
            return _INVALID_URL
        except (aiohttp.ClientError, OSError) as error:
            raise_shortage(error)
            if deadline.expired():
                return Fault(Kind.SLOW, f"timed out after {seconds:g} s")
            if reader.began:
                return Fault(Kind.BROKE_OFF, "dropped the connection inside its reply")
            return _connection_fault(error)


async def _read(response: aiohttp.ClientResponse, reader: BodyReader) -> Any:
    if "event-stream" not in response.headers.get("content-type", ""):
        check_reply_size(response.content_length or 0)
    while not reader.done and (chunk := await response.content.readany()):
        reader.feed(chunk)
    return reader.document()


async def _read_error(response: aiohttp.ClientResponse) -> Any:
    content = b""
    while len(content) < _ERROR_BODY_BYTES and (chunk := await response.content.readany()):
        content += chunk
    return decode(content)


def _connection_fault(error: BaseException) -> Fault:
    match error:
        case aiohttp.ClientSSLError():
            return Fault(Kind.BROKEN, "failed the TLS handshake", str(error))
        case aiohttp.ClientConnectorError(os_error=socket.gaierror()):
            require_descriptors()  # Without one to read its files, the resolver knows no name.
            return Fault(Kind.UNREACHABLE, "has an unknown host name")
        case aiohttp.ClientConnectorError(os_error=ConnectionRefusedError()):
            return Fault(Kind.UNREACHABLE, "refused the connection")
        case aiohttp.ClientConnectorError() | aiohttp.ConnectionTimeoutError():
            return Fault(Kind.UNREACHABLE, "cannot be reached", str(error))
        case aiohttp.ClientResponseError():
            return Fault(Kind.BROKEN, "sent no valid HTTP reply", error.message)
    return Fault(Kind.AWAY, "dropped the connection")


_lock = threading.Lock()
_transport: _Transport | None = None


def shared() -> _Transport:
    global _transport
    with _lock:
        _transport = _transport or _Transport()
        return _transport


def send(
    url: str,
    headers: Mapping[str, str],
    body: bytes | None,
    seconds: float,
    cancel: CancelToken,
    open_stream: Callable[[], Stream],
) -> EndpointResponse | Fault:
    """POST `body`, or GET without one, within `seconds` for the whole exchange."""
    transport, headers = shared(), {**_HEADERS, **headers}
    if body is not None:
        headers["content-length"] = str(len(body))
    content = None if body is None else _Body(body, cancel)
    exchange = transport.exchange(url, headers, content, seconds, BodyReader(open_stream))
    return transport.loop.run(exchange, cancel)


def _reset_after_fork() -> None:
    global _lock, _transport
    _lock, _transport = threading.Lock(), None


os.register_at_fork(after_in_child=_reset_after_fork)
