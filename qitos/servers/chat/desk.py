"""Runs for requests: starting or joining one, waiting for it, and what a hang-up does to it."""

import asyncio
import hashlib
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, TypeVar
from weakref import WeakSet, WeakValueDictionary

from qitos.cluster.records import RunRecord
from qitos.core import telemetry
from qitos.core.errors import ClusterError, QitosError, UsageError
from qitos.core.telemetry import Carrier
from qitos.servers.chat.menu import ChatMenu
from qitos.servers.chat.request import Asked, Refusal
from qitos.service.background import BackgroundService
from qitos.service.run_ids import IdTaken

T = TypeVar("T")
_THREADS = 32
"""For calls into the service. A request that waits holds none."""
_RETRIES = 3
_PARTING_SECONDS = 5


def _stopping() -> Refusal:
    return Refusal(503, "shutting_down", "This server is stopping. Try again.")


class Desk:
    def __init__(self, service: BackgroundService, menu: ChatMenu, most: int) -> None:
        self.menu = menu
        self.is_closing = self._is_out_of_time = False
        self._service, self._most = service, most
        self._threads = ThreadPoolExecutor(_THREADS)
        self._open = Counter[str | None]()
        """The requests, by key."""
        self._endings: WeakSet[asyncio.Task[RunRecord]] = WeakSet()
        self._unattended: dict[asyncio.Task[Any], str | None] = {}
        """What goes on after a hang-up: a cancellation, or the run that has this key."""
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @property
    def unfinished(self) -> int:
        """What would suffer if this server stopped. An orchestrator's run would not."""
        own = (key is None or not self._service.remote for key in self._unattended.values())
        return self._open.total() + sum(own)

    async def off_the_loop(self, work: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    @contextmanager
    def admitted(self, key: str | None) -> Iterator[None]:
        if self.is_closing:
            raise _stopping()
        # A retry takes the place that its run has, also if its last connection still seems open.
        has_place = key and (key in self._unattended.values() or 0 < self._open[key] <= _RETRIES)
        if self._open.total() + len(self._unattended) >= self._most and not has_place:
            message = f"This server has {self._most} requests open, its --max-requests. Try again."
            raise Refusal(429, "rate_limit_exceeded", message)
        self._open[key] += 1
        try:
            yield
        finally:
            self._open -= Counter([key])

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
            try:
                return await self._ending((await asyncio.shield(begun)).run_id, begin)
            except asyncio.CancelledError:
                if self._is_out_of_time:
                    raise _stopping() from None
                raise

        begun, ending = asyncio.create_task(begin()), asyncio.create_task(finish())
        ending.add_done_callback(lambda task: task.cancelled() or task.exception())
        self._endings.add(ending)
        try:
            record = await asyncio.shield(begun)
            for task in [task for task, own in self._unattended.items() if key and own == key]:
                task.cancel()
            yield record, ending
        finally:
            if key and not ending.done():
                self._keep(ending, key)
            elif not key and (not ending.done() or ending.cancelled() or ending.exception()):
                ending.cancel()
                self._keep(asyncio.create_task(self._cancel(begun)), None)

    def _keep(self, task: asyncio.Task[Any], key: str | None) -> None:
        self._unattended[task] = key
        task.add_done_callback(self._unattended.pop)

    def _begin(self, asked: Asked, run_id: str | None, caller: Carrier, again: bool) -> RunRecord:
        service, settings = self._service, self.menu.settings_for(asked)
        given = (asked.task, settings, asked.files or None, run_id)
        stored: dict[str, Any] = {
            "request": asked.fingerprint,
            "caller": caller or telemetry.caller(),
        }
        try:
            launch = service.start(*given, service.remote, asked.conversation, **stored)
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
            record, is_driven = await self._patiently(look)
            if record.ended:
                return record
            if not is_driven:  # The server that had it has died.
                if (retries := retries + 1) > _RETRIES:
                    raise Refusal(503, "run_stranded", f"The run {run_id} cannot go on here.")
                await begin(True)
            await asyncio.sleep(min(1, 0.05 + (time.monotonic() - began) / 10))

    async def _patiently(self, work: Callable[[], T]) -> T:
        """A run outlasts an outage of Redis, so whoever waits for it or must stop it does too."""
        while True:
            with suppress(ClusterError):
                return await self.off_the_loop(work)
            await asyncio.sleep(1)

    async def _cancel(self, begun: asyncio.Task[RunRecord]) -> None:
        await asyncio.wait([begun])
        if begun.exception():
            return
        run_id = begun.result().run_id
        try:
            await self._patiently(lambda: self._service.cancel(self._service.find(run_id)))
        except QitosError as error:
            logging.getLogger("qitos").warning("The run %s may go on. %s", run_id, error)
        else:
            if driving := self._service.driving(run_id):
                await asyncio.wrap_future(driving)

    async def close(self) -> None:
        """Open requests get an error. Runs with a key stay as they are, for a retry."""
        self._is_out_of_time, deadline = True, time.monotonic() + _PARTING_SECONDS
        while (self._open or self._unattended) and time.monotonic() < deadline:
            for ending in self._endings:
                ending.cancel()
            await asyncio.sleep(0.02)
        self._threads.shutdown(wait=False, cancel_futures=True)
