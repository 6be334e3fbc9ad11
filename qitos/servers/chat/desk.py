"""Runs for requests: starting or joining one, waiting for it, and what a hang-up does to it."""

import asyncio
import hashlib
import logging
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from qitos.cluster.records import RunRecord
from qitos.core.errors import QitosError, UsageError
from qitos.core.telemetry import Carrier
from qitos.servers.chat.menu import Menu
from qitos.servers.chat.request import Asked, Refusal
from qitos.service.background import BackgroundService
from qitos.service.run_ids import IdTaken

T = TypeVar("T")
_THREADS = 32
"""For calls into the service. A request that waits holds none."""
_RETRIES = 3


class Desk:
    def __init__(self, service: BackgroundService, menu: Menu, most: int) -> None:
        self.menu = menu
        self.is_closing = False
        self._service, self._most = service, most
        self._threads = ThreadPoolExecutor(_THREADS)
        self._open = 0
        self._unattended: dict[asyncio.Task[Any], str | None] = {}
        """What goes on after a hang-up: a cancellation, or the run that has this key."""
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @property
    def load(self) -> int:
        return self._open + len(self._unattended)

    async def off_the_loop(self, work: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    @contextmanager
    def admitted(self, key: str | None) -> Iterator[None]:
        if self.is_closing:
            raise Refusal(503, "shutting_down", "This server is stopping. Try again.")
        # A retry takes the place that its run already has.
        if self.load - (key is not None and key in self._unattended.values()) >= self._most:
            message = f"This server has {self._most} requests open, its --max-requests. Try again."
            raise Refusal(429, "rate_limit_exceeded", message)
        self._open += 1
        try:
            yield
        finally:
            self._open -= 1

    @asynccontextmanager
    async def run_for(
        self, asked: Asked, key: str | None, caller: Carrier
    ) -> AsyncIterator[tuple[RunRecord, asyncio.Task[RunRecord]]]:
        """The run as it begins, and its ending. Leaving before that is a hang-up."""
        run_id = key and f"chat-{hashlib.sha256(key.encode(errors='replace')).hexdigest()[:24]}"

        async def begin(again: bool = False) -> RunRecord:
            nonlocal run_id
            async with self._turns.setdefault(run_id, asyncio.Lock()) if run_id else asyncio.Lock():
                record = await self.off_the_loop(self._begin, asked, run_id, caller, again)
            run_id = record.run_id
            return record

        async def finish() -> RunRecord:
            return await self._ending((await asyncio.shield(begun)).run_id, begin)

        begun, ending = asyncio.create_task(begin()), asyncio.create_task(finish())
        ending.add_done_callback(lambda task: task.cancelled() or task.exception())
        try:
            record = await asyncio.shield(begun)
            for task in [task for task, own in self._unattended.items() if key and own == key]:
                task.cancel()
            yield record, ending
        finally:
            if not ending.done() and key:
                self._keep(ending, key)
            elif not ending.done():
                ending.cancel()
                self._keep(asyncio.create_task(self._cancel(begun)), None)

    def _keep(self, task: asyncio.Task[Any], key: str | None) -> None:
        self._unattended[task] = key
        task.add_done_callback(self._unattended.pop)

    def _begin(self, asked: Asked, run_id: str | None, caller: Carrier, again: bool) -> RunRecord:
        service, settings = self._service, self.menu.settings_for(asked)
        given = (asked.task, settings, asked.files or None, run_id)
        try:
            launch = service.start(*given, conversation=asked.conversation, caller=caller)
        except IdTaken:
            message = "This Idempotency-Key was used for another request. Use a new one."
            raise Refusal(422, "idempotency_key_reused", message) from None
        try:
            if launch.record.status == "failed" and not again:  # Finished calls are not repeated.
                service.revive(launch)
            else:
                service.submit(launch)
        except UsageError:
            # Another server may have got the same key at the same moment.
            found = service.lookup(launch.record.run_id) if run_id else None
            if not (found and (service.is_driven(found.record.run_id) or not launch.earlier)):
                raise
        return launch.record

    async def _ending(
        self, run_id: str, begin: Callable[[bool], Coroutine[Any, Any, RunRecord]]
    ) -> RunRecord:
        service, began, retries = self._service, time.monotonic(), 0

        def look() -> tuple[RunRecord, bool]:
            # In this order, or a run that ends just now would seem to have lost its driver.
            is_driven = service.remote or service.is_driven(run_id)
            return service.find(run_id).record, is_driven

        while True:
            if driving := service.driving(run_id):
                await asyncio.wrap_future(driving)
            record, is_driven = await self.off_the_loop(look)
            if record.ended:
                return record
            if not is_driven:  # The server that had it has died.
                if (retries := retries + 1) > _RETRIES:
                    raise Refusal(503, "run_stranded", f"The run {run_id} cannot go on here.")
                await begin(True)
            await asyncio.sleep(min(1, 0.05 + (time.monotonic() - began) / 10))

    async def _cancel(self, begun: asyncio.Task[RunRecord]) -> None:
        with suppress(Refusal):
            try:
                run_id = (await begun).run_id
                await self.off_the_loop(lambda: self._service.cancel(self._service.find(run_id)))
                if driving := self._service.driving(run_id):
                    await asyncio.wrap_future(driving)
            except QitosError as error:
                logging.getLogger("qitos").warning("A run whose client left may go on. %s", error)

    async def close(self) -> None:
        """Runs with a key stay as they are, for a retry to go on with."""
        if cancelling := [task for task, key in self._unattended.items() if key is None]:
            await asyncio.wait(cancelling, timeout=10)
        for task in list(self._unattended):
            task.cancel()
        self._threads.shutdown(wait=False, cancel_futures=True)
