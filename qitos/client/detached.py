"""Submitting runs to `qitos orchestrator` processes, and following them."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from qitos.cluster.address import Address
from qitos.cluster.journal import RedisJournal
from qitos.cluster.link import Link
from qitos.cluster.payload import portable_spec
from qitos.cluster.records import RunRecord, RunSpec, Status
from qitos.cluster.runs import UnknownRun, cancel_run, read_run, submit_run
from qitos.core.errors import UsageError
from qitos.core.model import Model
from qitos.core.options import RunOptions
from qitos.core.prompts import check_overrides
from qitos.core.usage import Usage
from qitos.engine.budget import RuntimeBudget
from qitos.engine.building import build_method
from qitos.engine.inputs import Files, check_task, gather
from qitos.engine.workspace import Workspace
from qitos.recipes.methods import DEFAULT_METHOD, METHODS, method_name

_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class RunResult:
    run_id: str
    status: Status
    answer: Any
    stop_reason: str | None
    error: str | None
    usage: Usage
    state: dict[str, Any]


@dataclass(frozen=True)
class Event:
    id: int
    """Counts from 1. Pass it as `after` to go on from here."""
    kind: str
    at: float
    data: dict[str, Any]


class RunHandle:
    def __init__(self, link: Link, run_id: str) -> None:
        self.run_id = run_id
        self._link = link
        self._journal = RedisJournal(link, run_id)

    def _record(self) -> RunRecord:
        record = read_run(self._link, self.run_id)
        if record is None:
            raise UnknownRun(f"The cluster has no run {self.run_id!r}. It may have expired.")
        return record

    def status(self) -> Status:
        return self._record().status

    def _result_by(self, deadline: float) -> RunResult | None:
        record = self._record()
        if record.ended:
            fields: dict[str, Any] = record.summary() | {"usage": record.usage}
            return RunResult(**{name: fields[name] for name in RunResult.__dataclass_fields__})
        if time.monotonic() >= deadline:
            raise TimeoutError(f"The run {self.run_id} is still {record.status}.")
        return None

    def result(self, timeout: float | None = None) -> RunResult:
        """Wait for the end, whatever its status. After a `TimeoutError` the run goes on."""
        deadline = _deadline(timeout)
        while (result := self._result_by(deadline)) is None:
            time.sleep(_POLL_SECONDS)
        return result

    def files(self) -> dict[str, bytes]:
        """The final files, or the inputs until the run has ended."""
        files = Workspace(self._journal, self._record().files)
        return {path: files.read(path) for path in files.paths()}

    def cancel(self) -> bool:
        """False if the run had already ended."""
        return cancel_run(self._link, self.run_id)

    def _events_after(self, after: int) -> list[Event] | None:
        """None when no more will come."""
        ended = self._record().ended and not self._link.run("is_driven", self.run_id)
        entries = enumerate(self._journal.entries(after, 256), after + 1)
        events = [Event(number, one.kind, one.at, one.data) for number, one in entries]
        return None if ended and not events else events

    def events(self, after: int = 0) -> Iterator[Event]:
        """The run's events from the start or from `after`, as they happen, until it ends."""
        while (events := self._events_after(after)) is not None:
            yield from events
            after += len(events)
            time.sleep(0 if events else _POLL_SECONDS)


def _deadline(timeout: float | None) -> float:
    return float("inf") if timeout is None else time.monotonic() + timeout


def _check_settings(method: str, settings: dict[str, Any]) -> None:
    if method == DEFAULT_METHOD:  # Only the orchestrator knows which specialists there are.
        team = settings.pop("specialists", [])
        if not isinstance(team, list | tuple) or not all(isinstance(one, str) for one in team):
            raise UsageError('specialists must be a list of names, such as ["coder"].')
        settings = {key: value for key, value in settings.items() if "." not in key}
    build_method(METHODS[method], settings, {})


class Client:
    """Safe to share between threads."""

    def __init__(self, url: Any) -> None:
        """`url` is a Redis URL or a `FakeCluster`."""
        self._link = Link(Address.of(url), patience=60)

    def submit(
        self,
        task: str,
        method: str = DEFAULT_METHOD,
        files: Files | None = None,
        run_id: str | None = None,
        *,
        agent: str | None = None,
        settings: Mapping[str, Any] | None = None,
        model: Model | None = None,
        budget: RuntimeBudget | None = None,
        options: RunOptions | None = None,
    ) -> RunHandle:
        """Without a `model`, the orchestrator's serves. An id used before returns that run.

        `agent` is the name of one in the orchestrators' apps, and takes the place of `method`.
        """
        check_task(task)
        check_overrides(options.prompts if options else {})
        if agent is None:
            method = method_name(method)
            _check_settings(method, dict(settings or {}))
        elif not isinstance(agent, str):
            raise UsageError("Give the agent by its name, as in agent=MyAgent.name.")
        inputs = gather(files)
        spec = RunSpec(
            task=task,
            method=agent or method,
            agent=agent and f"agent {agent}",
            settings=dict(settings or {}),
            model=portable_spec(model) if model else None,
            budget=budget or RuntimeBudget(),
            options=options or RunOptions(),
            files=inputs.digest,
        )
        return RunHandle(
            self._link, submit_run(self._link, RunRecord.new(spec, run_id), inputs).run_id
        )

    def get(self, run_id: str) -> RunHandle:
        handle = RunHandle(self._link, run_id)
        handle.status()
        return handle

    def close(self) -> None:
        self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncRunHandle:
    """It holds no thread while it waits, so a service can follow thousands of runs."""

    def __init__(self, handle: RunHandle) -> None:
        self.run_id = handle.run_id
        self._handle = handle

    async def status(self) -> Status:
        return await asyncio.to_thread(self._handle.status)

    async def result(self, timeout: float | None = None) -> RunResult:
        deadline = _deadline(timeout)
        while (result := await asyncio.to_thread(self._handle._result_by, deadline)) is None:
            await asyncio.sleep(_POLL_SECONDS)
        return result

    async def files(self) -> dict[str, bytes]:
        return await asyncio.to_thread(self._handle.files)

    async def cancel(self) -> bool:
        return await asyncio.to_thread(self._handle.cancel)

    async def events(self, after: int = 0) -> AsyncIterator[Event]:
        while (events := await asyncio.to_thread(self._handle._events_after, after)) is not None:
            for event in events:
                yield event
            after += len(events)
            await asyncio.sleep(0 if events else _POLL_SECONDS)


class AsyncClient:
    def __init__(self, url: Any) -> None:
        self._client = Client(url)

    async def submit(self, task: str, *args: Any, **options: Any) -> AsyncRunHandle:
        """Takes the arguments of `Client.submit`."""
        return AsyncRunHandle(await asyncio.to_thread(self._client.submit, task, *args, **options))

    async def get(self, run_id: str) -> AsyncRunHandle:
        return AsyncRunHandle(await asyncio.to_thread(self._client.get, run_id))

    async def close(self) -> None:
        await asyncio.to_thread(self._client.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
