"""The endpoint's process: just enough HTTP to cost far less than any contestant.

It prints its port, and exits when its stdin closes.
"""

import asyncio
import json
import re
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, cast

from benchmarks import script

_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)")
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
_WARM_UP = script.WARM_UP.encode()
Send = Callable[[Any], None]


class Meter:
    """Delays and counts the calls of one measurement. A `latency` of None holds them."""

    def __init__(self, latency: float | None = 0) -> None:
        self._latency = latency
        self._held: list[Callable[[], None]] = []
        self._kinds: Counter[str] = Counter()
        self._in_flight = self._peak = 0
        self._first_request = self._last_reply = 0.0
        self._cpu_before = time.process_time()
        self.longest = b""

    def call(self, kind: str, body: bytes, completion: Any, send: Send) -> None:
        self.longest = max(self.longest, body, key=len)
        self._first_request = self._first_request or time.monotonic()
        self._kinds[kind] += 1
        self._in_flight += 1
        self._peak = max(self._peak, self._in_flight)
        answer = partial(self._answer, completion, send)
        if self._latency is None:
            self._held.append(answer)
        else:
            asyncio.get_running_loop().call_later(self._latency, answer)

    def _answer(self, completion: Any, send: Send) -> None:
        self._in_flight -= 1
        self._last_reply = time.monotonic()
        send(completion)

    def release(self) -> None:
        self._latency = 0
        while self._held:
            self._held.pop()()

    def read(self) -> dict[str, Any]:
        return {
            "kinds": self._kinds,
            "in_flight": self._in_flight,
            "peak": self._peak,
            "seconds": self._last_reply - self._first_request,
            "cpu_seconds": time.process_time() - self._cpu_before,
        }


class Connection(asyncio.Protocol):
    meter = Meter()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._unread = b""

    def data_received(self, data: bytes) -> None:
        self._unread += data
        while (end := self._unread.find(b"\r\n\r\n")) >= 0:
            head, start = self._unread[:end].lower(), end + 4
            stop = start + (int(length[1]) if (length := _LENGTH.search(head)) else 0)
            if len(self._unread) < stop:
                return
            body, self._unread = self._unread[start:stop], self._unread[stop:]
            self._serve(head, body)

    def _serve(self, head: bytes, body: bytes) -> None:
        match head.split(b" ", 2)[1]:
            case b"/reset":
                Connection.meter = Meter(**json.loads(body))
                self._send({})
            case b"/release":
                self.meter.release()
                self._send({})
            case b"/read":
                self._send(self.meter.read())
            case b"/longest":
                self._send(json.loads(self.meter.longest))
            case b"/v1/models":
                self._send({"object": "list", "data": [{"id": "scripted", "object": "model"}]})
            case _:
                kind, message = script.reply(head, body)
                if _WARM_UP in body:
                    self._send(_completion(body, message))
                else:
                    self.meter.call(kind, body, _completion(body, message), self._send)

    def _send(self, document: Any) -> None:
        content = json.dumps(document).encode()
        self._transport.write(_HEAD % len(content) + content)


def _completion(body: bytes, message: script.Message) -> dict[str, Any]:
    read, written = len(body) // 4, len(message["content"]) // 4 + 1
    choice = {
        "index": 0,
        "message": {"role": "assistant", **message},
        "finish_reason": "tool_calls" if "tool_calls" in message else "stop",
    }
    return {
        "id": f"chatcmpl-{time.monotonic_ns()}",
        "object": "chat.completion",
        "created": 0,
        "model": "scripted",
        "choices": [choice],
        "usage": {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
        },
    }


async def main() -> None:
    loop = asyncio.get_running_loop()
    server = await loop.create_server(Connection, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main())
