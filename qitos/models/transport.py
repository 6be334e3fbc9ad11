"""One HTTP exchange through the `openai` SDK. Slow to import, so it loads on first use."""

import asyncio
import os
import socket
import threading
from collections.abc import AsyncIterator, Mapping
from typing import cast

import aiohttp
import httpx2
import openai

from qitos.core.cancel import CancelToken
from qitos.core.errors import UsageError
from qitos.core.loop import BackgroundLoop
from qitos.models.body import BodyReader, check_reply_size, decode
from qitos.models.faults import EndpointResponse, Fault, Kind
from qitos.models.http_client import HttpClient

_HEADERS: dict[str, str | openai.Omit] = {
    "accept": "application/json",
    # Uncompressed, so that the size limit bounds memory too.
    "accept-encoding": "identity",
    "authorization": openai.omit,
    "content-type": "application/json",
    "user-agent": f"qitos OpenAI/Python {openai.__version__}",
}
# All are given because the SDK makes a default for each missing one, on every request.
_OPTIONS: openai.RequestOptions = {
    "max_retries": 0,
    "timeout": None,
    "params": {},
    "security": {},
    "idempotency_key": "unused",
}
_INVALID_URL = Fault(Kind.NO_API, "is not a valid URL")


class _Body(httpx2.AsyncByteStream):
    """Checks the job's lease just before sending.

    While this process was paused, another worker may have taken the job and made this call.
    """

    def __init__(self, content: bytes, cancel: CancelToken) -> None:
        self._content = content
        self._cancel = cancel

    async def __aiter__(self) -> AsyncIterator[bytes]:
        if self._cancel.overdue:
            raise ConnectionAbortedError("The lease ran out before the request was sent.")
        yield self._content


class _Client(openai.AsyncOpenAI):
    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """Empty, because the SDK would take some from the environment and send them to any URL."""
        return {}


class _Transport:
    def __init__(self) -> None:
        self._client = _Client(
            api_key="unused", base_url="http://localhost", http_client=HttpClient()
        )
        # Never finalise the client. At exit that would warn, and in a forked child it would
        # unregister the parent's connections from the selector that both share.
        self.loop = BackgroundLoop("qitos-models", keep_alive=self)

    async def exchange(
        self, url: str, headers: Mapping[str, str], body: _Body | None, seconds: float
    ) -> EndpointResponse | Fault:
        deadline = asyncio.timeout(seconds)
        try:
            async with deadline:
                return await self._fetch(url, headers, body)
        except openai.APIStatusError as error:
            return EndpointResponse(
                error.status_code, error.response.headers, decode(error.response.content)
            )
        except (httpx2.InvalidURL, UnicodeError):
            return _INVALID_URL
        except (openai.APIError, aiohttp.ClientError, OSError) as error:
            if isinstance(error.__cause__, UsageError):
                raise error.__cause__ from None
            if deadline.expired():
                return Fault(Kind.SLOW, f"timed out after {seconds:g} s")
            return _connection_fault(error)

    async def _fetch(
        self, url: str, headers: Mapping[str, str], body: _Body | None
    ) -> EndpointResponse:
        options: openai.RequestOptions = {**_OPTIONS, "headers": {**_HEADERS, **headers}}
        if body is None:
            response = await self._client.get(url, cast_to=httpx2.Response, options=options)
        else:
            response = await self._client.post(
                url, cast_to=httpx2.Response, content=body, options=options
            )
        try:
            if "event-stream" not in response.headers.get("content-type", ""):
                check_reply_size(int(response.headers.get("content-length", 0)))
            reader = BodyReader()
            async for chunk in cast(httpx2.AsyncByteStream, response.stream):
                reader.feed(chunk)
                if reader.done:
                    break
            return EndpointResponse(response.status_code, response.headers, reader.document())
        finally:
            await response.aclose()


def _connection_fault(error: BaseException) -> Fault:
    while error.__cause__ and not isinstance(error, aiohttp.ClientError):
        error = error.__cause__
    match error:
        case aiohttp.InvalidURL():
            return _INVALID_URL
        case aiohttp.ClientSSLError():
            return Fault(Kind.BROKEN, "failed the TLS handshake", str(error))
        case aiohttp.ClientConnectorError(os_error=socket.gaierror()):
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
    url: str, headers: Mapping[str, str], body: bytes | None, seconds: float, cancel: CancelToken
) -> EndpointResponse | Fault:
    """POST `body`, or GET without one, within `seconds` for the whole exchange."""
    transport = shared()
    if body is not None:
        headers = {**headers, "content-length": str(len(body))}
    content = None if body is None else _Body(body, cancel)
    return transport.loop.run(transport.exchange(url, headers, content, seconds), cancel)


def _reset_after_fork() -> None:
    global _lock, _transport
    _lock, _transport = threading.Lock(), None


os.register_at_fork(after_in_child=_reset_after_fork)
