"""One HTTP request under the address rule, bounded in size, redirects and time."""

import asyncio
import socket
from collections.abc import Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import aiohttp
from aiohttp.abc import ResolveResult
from yarl import URL

from qitos.core.cancel import CancelToken
from qitos.core.errors import ToolError
from qitos.core.limits import MIB
from qitos.core.text import shorten
from qitos.kit.web.addresses import refusal

MAX_BODY_BYTES = 16 * MIB
MAX_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)
_HEADERS = {"User-Agent": "Mozilla/5.0 (compatible; qitos)", "Accept-Encoding": "gzip, deflate"}


@dataclass(frozen=True)
class WebRequest:
    url: URL
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    json: Any = None
    """A body, which makes the request a POST."""
    follow_redirects: bool = True


@dataclass(frozen=True)
class WebResponse:
    url: URL
    status: int
    content_type: str
    charset: str | None
    body: bytes


def parse_url(text: str) -> URL:
    try:
        return URL(text)
    except ValueError as error:
        raise ToolError(f"That is not a valid web address: {error}.") from None


def fetch(
    request: WebRequest, allow: Sequence[str], timeout: float, cancel: CancelToken
) -> WebResponse:
    cancel.check()
    host = request.url.raw_host
    try:
        return _run(asyncio.wait_for(_follow(request, allow), timeout), cancel)
    except TimeoutError:
        raise ToolError(f"{host} did not answer in full within {timeout:g} seconds.") from None
    except aiohttp.ClientResponseError:  # Its text holds the URL, which may hold a secret.
        raise ToolError(f"{host} did not answer in HTTP.") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        cause = shorten(str(error) or type(error).__name__, 300)
        raise ToolError(f"Could not fetch from {host}: {cause}") from None


def _run(work: Coroutine[Any, Any, WebResponse], cancel: CancelToken) -> WebResponse:
    """Run on a thread of its own, because the caller's may already have an event loop."""
    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as thread:
        task = loop.create_task(work)

        def abort() -> None:
            with suppress(RuntimeError):  # The loop has closed, so the work is over.
                loop.call_soon_threadsafe(task.cancel)

        try:
            with cancel.on_cancel(abort):
                return thread.submit(loop.run_until_complete, task).result()
        finally:
            abort()
            cancel.check()


class CheckedResolver(aiohttp.ThreadedResolver):
    """Applies the address rule to the addresses that are connected to, against DNS rebinding."""

    def __init__(self, allow: Sequence[str]) -> None:
        super().__init__()
        self._allow = allow

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        results = await super().resolve(host, port, family)
        reasons = [refusal("http", host, self._allow, result["host"]) for result in results]
        if all(reasons):
            raise ToolError(next(filter(None, reasons), f"{host} has no address."))
        return [result for result, reason in zip(results, reasons, strict=True) if not reason]


async def _follow(request: WebRequest, allow: Sequence[str]) -> WebResponse:
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(resolver=CheckedResolver(allow), use_dns_cache=False),
        headers=_HEADERS,
        timeout=aiohttp.ClientTimeout(),
        trust_env=False,  # A proxy would resolve names itself, bypassing the address rule.
    ) as session:
        for hop in range(MAX_REDIRECTS + 1):
            url = request.url
            # aiohttp connects to a numeric address without asking the resolver.
            if reason := refusal(url.scheme, url.raw_host or "", allow):
                raise ToolError(f"The page redirects elsewhere. {reason}" if hop else reason)
            async with session.request(
                "GET" if request.json is None else "POST",
                url,
                headers=request.headers,
                json=request.json,
                allow_redirects=False,
            ) as reply:
                location = reply.headers.get("Location")
                if not (request.follow_redirects and reply.status in _REDIRECTS and location):
                    body = await _body(reply)
                    return WebResponse(url, reply.status, reply.content_type, reply.charset, body)
            request = replace(request, url=url.join(parse_url(location)))
    raise ToolError(f"The page redirects more than {MAX_REDIRECTS} times.")


async def _body(reply: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for decompressed in reply.content.iter_any():
        body += decompressed
        if len(body) > MAX_BODY_BYTES:
            raise ToolError(f"The page is larger than the limit of {MAX_BODY_BYTES // MIB} MiB.")
    return bytes(body)
