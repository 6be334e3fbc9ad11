"""The client for asyncio. It holds no thread while it waits, so it can follow thousands of runs."""

import asyncio
import os
from collections.abc import AsyncIterator
from typing import Any, Self

from qitos.client.client import Client
from qitos.client.handle import (
    POLL_SECONDS,
    Event,
    RunHandle,
    RunResult,
    RunSummary,
    deadline_after,
)
from qitos.cluster.records import Status
from qitos.engine.review import Question
from qitos.service.cleanup import Cleanup
from qitos.service.moments import Past


class AsyncRunHandle:
    """The calls of `RunHandle`, awaited."""

    def __init__(self, handle: RunHandle) -> None:
        self.run_id = handle.run_id
        self._handle = handle

    async def status(self) -> Status:
        return await asyncio.to_thread(self._handle.status)

    async def result(self, timeout: float | None = None) -> RunResult:
        deadline = deadline_after(timeout)
        while (result := await asyncio.to_thread(self._handle._result_by, deadline)) is None:
            await asyncio.sleep(POLL_SECONDS)
        return result

    async def files(self) -> dict[str, bytes]:
        return await asyncio.to_thread(self._handle.files)

    async def save(self, out: str | os.PathLike[str]) -> None:
        await asyncio.to_thread(self._handle.save, out)

    async def cancel(self) -> bool:
        return await asyncio.to_thread(self._handle.cancel)

    async def events(self, after: int = 0) -> AsyncIterator[Event]:
        follower = self._handle._follower(after)
        while (events := await asyncio.to_thread(follower.poll)) is not None:
            for event in events:
                yield event
            await asyncio.sleep(0 if events else POLL_SECONDS)

    async def resume(self, **flags: Any) -> "AsyncRunHandle":
        return AsyncRunHandle(await asyncio.to_thread(self._handle.resume, **flags))

    async def fork(self, at: int, *args: Any, **flags: Any) -> "AsyncRunHandle":
        return AsyncRunHandle(await asyncio.to_thread(self._handle.fork, at, *args, **flags))

    async def follow_up(self, task: str, *args: Any, **flags: Any) -> "AsyncRunHandle":
        return AsyncRunHandle(await asyncio.to_thread(self._handle.follow_up, task, *args, **flags))

    async def questions(self) -> list[Question]:
        return await asyncio.to_thread(self._handle.questions)

    async def review(self, approve: bool | None = None, **answer: Any) -> None:
        await asyncio.to_thread(self._handle.review, approve, **answer)


class AsyncClient:
    """The calls of `Client`, awaited."""

    def __init__(self, url: Any = None, **flags: Any) -> None:
        self._client = Client(url, **flags)

    async def submit(self, task: str, *args: Any, **options: Any) -> AsyncRunHandle:
        return AsyncRunHandle(await asyncio.to_thread(self._client.submit, task, *args, **options))

    async def get(self, run_id: str) -> AsyncRunHandle:
        return AsyncRunHandle(await asyncio.to_thread(self._client.get, run_id))

    async def runs(self, limit: int = 50, tags: Any = None) -> list[RunSummary]:
        return await asyncio.to_thread(self._client.runs, limit, tags)

    async def usage(self, *args: Any, **options: Any) -> dict[str, Any]:
        return await asyncio.to_thread(self._client.usage, *args, **options)

    async def delete(self, *run_ids: str) -> Cleanup:
        return await asyncio.to_thread(self._client.delete, *run_ids)

    async def prune(self, older_than: Past, *args: Any, **options: Any) -> Cleanup:
        return await asyncio.to_thread(self._client.prune, older_than, *args, **options)

    async def status(self) -> dict[str, Any]:
        return await asyncio.to_thread(self._client.status)

    async def scale(self, pool: str, processes: int | None) -> None:
        await asyncio.to_thread(self._client.scale, pool, processes)

    async def close(self) -> None:
        await asyncio.to_thread(self._client.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
