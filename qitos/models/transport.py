"""One HTTP exchange through the `openai` SDK. Slow to import, so it loads on first use."""

import asyncio
import os
import socket
import threading
from collections.abc import AsyncIterator, Mapping
from functools import lru_cache
from typing import cast

import aiohttp
import httpx2
import openai
from openai._models import FinalRequestOptions

from qitos.core.cancel import CancelToken
from qitos.core.loop import BackgroundLoop
from qitos.models.body import BodyReader, check_reply_size, decode
from qitos.models.faults import Fault, Kind, Response

_CONNECT_SECONDS = 10
_ERROR_BODY_BYTES = 64 * 1024
_MAX_CONNECTIONS = 65_536
_HEADERS = {
    "accept": "application/json",
    # Uncompressed, so that the size limit bounds memory too.
    "accept-encoding": "identity",
    "content-type": "application/json",
    "user-agent": f"qitos OpenAI/Python {openai.__version__}",
}
_INVALID_URL = Fault(Kind.NO_API, "is not a valid URL")
# With a key given, the SDK makes none. It is never sent.
_BLANK_OPTIONS = FinalRequestOptions.construct(method="GET", url="", idempotency_key="unused")

_parsed = lru_cache(httpx2.URL)


class _Unsuccessful(openai.OpenAIError):
    """Carries a reply past the SDK, which would read an error's body without limit."""

    def __init__(self, response: Response) -> None:
        self.response = response


async def _intercept_errors(response: httpx2.Response) -> None:
    if response.is_success:
        return
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > _ERROR_BODY_BYTES:
            break
    raise _Unsuccessful(Response(response.status_code, response.headers, decode(body)))


class _Body(httpx2.AsyncByteStream):
    """Looks at the last moment, since a paused process may wake to a call that another has made."""

    def __init__(self, content: bytes, cancel: CancelToken) -> None:
        self._content = content
        self._cancel = cancel

    async def __aiter__(self) -> AsyncIterator[bytes]:
        if self._cancel.overdue:
            raise ConnectionAbortedError("The lease ran out before the request was sent.")
        yield self._content


class _Client(openai.AsyncOpenAI):
    """Sends exactly the headers it is given, and none that the SDK finds in the environment."""

    def _build_request(
        self, options: FinalRequestOptions, *, retries_taken: int = 0
    ) -> httpx2.Request:
        # The SDK's merging of defaults, cookies and queries also costs a quarter of a call's CPU.
        return httpx2.Request(
            options.method,
            _parsed(options.url),
            headers=_HEADERS | cast("dict[str, str]", options.headers),
            stream=cast("_Body | None", options.content),
            extensions={"timeout": {"connect": _CONNECT_SECONDS}},
        )


class _Transport:
    def __init__(self) -> None:
        http_client = openai.DefaultAioHttpClient(
            # Under the 5 s after which common servers close an idle connection.
            limits=httpx2.Limits(max_connections=_MAX_CONNECTIONS, keepalive_expiry=4),
            follow_redirects=False,
            event_hooks={"response": [_intercept_errors]},
            # A proxy named in the environment cannot reach this host's own servers.
            mounts=dict.fromkeys(("all://localhost", "all://127.0.0.1", "all://[::1]")),
        )
        self._client = _Client(
            api_key="unused",
            base_url="http://localhost",
            max_retries=0,
            http_client=http_client,
        )
        self._client._platform = "Unknown"  # Slow to find out, for headers that we leave out.
        # Finalising the client would warn at exit, and in a forked child it would take the
        # parent's connections out of the selector that both share.
        self.loop = BackgroundLoop("qitos-models", keep_alive=self)

    async def exchange(
        self, url: str, headers: Mapping[str, str], body: _Body | None, seconds: float
    ) -> Response | Fault:
        deadline = asyncio.timeout(seconds)
        try:
            async with deadline:
                return await self._fetch(url, headers, body)
        except _Unsuccessful as unsuccessful:
            return unsuccessful.response
        except (httpx2.InvalidURL, UnicodeError):
            return _INVALID_URL
        except (openai.APIError, httpx2.HTTPError, aiohttp.ClientError, OSError) as error:
            if deadline.expired():
                return Fault(Kind.SLOW, f"timed out after {seconds:g} s")
            return _connection_fault(error)

    async def _fetch(self, url: str, headers: Mapping[str, str], body: _Body | None) -> Response:
        # What the SDK's `post` does, but copying its options is far cheaper than making them.
        fields = {"url": url, "headers": headers, "content": body}
        options = _BLANK_OPTIONS.model_copy(update=fields | {"method": "POST" if body else "GET"})
        # `stream` hands over the reply unread, so that we decide how much of it to take.
        response = cast(
            httpx2.Response, await self._client.request(httpx2.Response, options, stream=True)
        )
        try:
            if "event-stream" not in response.headers.get("content-type", ""):
                check_reply_size(int(response.headers.get("content-length", 0)))
            reader = BodyReader()
            async for chunk in response.aiter_bytes():
                reader.feed(chunk)
                if reader.done:
                    break
            return Response(response.status_code, response.headers, reader.document())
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
) -> Response | Fault:
    """POST `body`, or GET without one, within `seconds` for the whole exchange."""
    transport = shared()
    if body is not None:
        headers = {**headers, "content-length": str(len(body))}
    content = None if body is None else _Body(body, cancel)
    return transport.loop.run(transport.exchange(url, headers, content, seconds), cancel)


def _start_afresh() -> None:
    global _lock, _transport
    _lock, _transport = threading.Lock(), None


os.register_at_fork(after_in_child=_start_afresh)
