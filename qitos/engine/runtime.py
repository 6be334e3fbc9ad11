"""What agents, critics, jobs and tools use for anything slow or unrepeatable."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from qitos.core import clock, limits
from qitos.core.awaiting import waiting
from qitos.core.cancel import CancelToken
from qitos.core.decision import Action, Failure
from qitos.core.errors import (
    JobFailed,
    JobRefused,
    JobTimedOut,
    MalformedReply,
    QitosError,
    TooLarge,
    UsageError,
)
from qitos.core.host import HostSettings
from qitos.core.json_reply import parse_json_object
from qitos.core.messages import Illustrated, images_in
from qitos.core.model import Message, Model, ModelRequest, Reply
from qitos.core.options import RunOptions
from qitos.core.resources import raise_shortage
from qitos.core.text import plain_answer
from qitos.core.tool import ToolRegistry, explain
from qitos.core.watchdog import Overrun, StartOver, Watch
from qitos.engine import events, genai, keys
from qitos.engine.active import activated as activated
from qitos.engine.active import active_runtime as active_runtime
from qitos.engine.asking import PROMPTS, ask_until
from qitos.engine.checkout import checked_out
from qitos.engine.fan_out import gather_results
from qitos.engine.file_cache import FileCache
from qitos.engine.job_threads import JobThreads
from qitos.engine.jobs import Job, JobKind, JobResult
from qitos.engine.journal import Entry, fingerprint, jsonable
from qitos.engine.routing import Router
from qitos.engine.scope import Scope
from qitos.engine.session import Session, Ticket
from qitos.engine.standing import Standing, below
from qitos.engine.workspace import Workspace

T = TypeVar("T")
NestedT = TypeVar("NestedT", events.Tool, events.Record)
SchemaT = TypeVar("SchemaT", bound=BaseModel)

_json_schema = cache(lambda schema: schema.model_json_schema())


def runtime() -> "Runtime":
    """The runtime of the run, job or tool call that this code is part of."""
    current = active_runtime()
    if current is None:
        raise UsageError("runtime() works only during a run, on the thread that the run gave you.")
    return current


def _messages(prompt: str | list[Message], system: str | None) -> list[Message]:
    turns = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
    return [{"role": "system", "content": system}, *turns] if system else turns


class Runtime(Scope):
    def __init__(
        self,
        session: Session,
        models: Router,
        files: Workspace,
        path: str = "",
        standing: Standing | None = None,
    ) -> None:
        super().__init__(session, path, standing)
        self.models = models
        self.files = files
        """The workspace. Assign another snapshot, such as a job's, to go on from that one."""
        self.has_called = False
        """Whether its agent's model has made a native call. Then nothing in its text is run."""
        self._aside: Runtime | None = None
        self._reusable: dict[str, str] = {}
        """The keys of the reusable jobs so far, by the hash of their input."""

    def inner(self, path: str) -> "Runtime":
        inner = Runtime(self.session, self.models, self.files, path, self.standing)
        inner._key = self._key
        return inner

    @property
    def idempotency_key(self) -> str:
        """The same in every attempt at this tool call, record or job, and in nothing else."""
        return f"{self.session.nonce}-{fingerprint(self._key)}"

    @property
    def aside(self) -> "Runtime":
        """For preparations. They are numbered apart, so adding one moves no other call's place."""
        if self._aside is None:
            self._aside = self.inner(keys.child(self.path, 0))
            self._aside._reusable = self._reusable
        self._aside.files = self.files
        return self._aside

    @property
    def host(self) -> HostSettings:
        return self.session.host

    @property
    def options(self) -> RunOptions:
        return self.session.options

    @property
    def context(self) -> dict[str, Any]:
        """A copy of the run's `context=`. It is the same on every host, and in no prompt."""
        return dict(jsonable(self.session.context))

    @property
    def cancel(self) -> CancelToken:
        return self.session.cancel

    def ask(
        self,
        role: str,
        prompt: str | list[Message],
        *,
        system: str | None = None,
        temperature: float | None = None,
        index: int = 0,
    ) -> str:
        """Ask for free text. `index` chooses among several models that share the role."""
        request = ModelRequest(role, _messages(prompt, system), temperature=temperature)
        model = self.models.pick(role, index)
        return self.ask_until(request, lambda reply: plain_answer(reply.text), 1, model)

    def ask_json(
        self,
        role: str,
        prompt: str | list[Message],
        schema: type[SchemaT],
        *,
        system: str | None = None,
        attempts: int = 3,
    ) -> SchemaT:
        """Ask for an object. A reply that fails validation is asked again, with the error."""

        def read(reply: Reply) -> SchemaT:
            try:
                return schema.model_validate(parse_json_object(reply.text))
            except ValidationError as error:
                raise MalformedReply(explain(error)) from None

        request = ModelRequest(role, _messages(prompt, system), schema=_json_schema(schema))
        return self.ask_until(request, read, attempts)

    def ask_until(
        self,
        request: ModelRequest,
        read: Callable[[Reply], T],
        attempts: int,
        model: Model | None = None,
    ) -> T:
        """Ask until `read` accepts a reply, which it refuses by raising `MalformedReply`."""
        return ask_until(self, model or self.models.pick(request.role), request, read, attempts)

    def call_tool(self, tools: ToolRegistry, action: Action) -> Any:
        """What the tool returned, as JSON data, or a `Failure`."""

        described: dict[str, Any] = {"name": action.name, "call": str(action)}
        own_limit = tools.time_limit(action.name)
        seconds = own_limit or self.options.tool_timeout

        def timed_out() -> dict[str, Any]:
            return {
                "failure": PROMPTS.render("timed_out", name=action.name, seconds=f"{seconds:g}")
            }

        def span(done: Any) -> genai.Described:
            is_known = any(tool.name == action.name for tool in tools)  # Or a model made it up.
            return genai.tool(action.name if is_known else "unknown", action.args, done)

        def invoke(inner: Runtime) -> dict[str, Any]:
            def last_words(reason: BaseException) -> BaseException:
                if reason is not watch.overrun:
                    return reason
                failed = events.Tool(**described, **timed_out(), files=self.files.digest)
                failed.started, failed.process = started, self.session.process
                self.session.journal.put(Entry.of(inner._key, failed))
                return StartOver()

            inner.session, started = self.session.inner(), clock.now()
            watch = Watch(inner.cancel, seconds, last_words, bool(own_limit), may_finish=True)
            try:
                with watch:
                    value = tools.invoke(action)
                images = {"images": value.images} if isinstance(value, Illustrated) else {}
                return dict(jsonable({"value": value} | images, self.session.journal))
            except Overrun as overrun:
                if overrun is not watch.overrun:
                    raise
                return timed_out()
            except (Exception, SystemExit) as error:
                raise_shortage(error, users_code=True)
                if not isinstance(error, QitosError):
                    return {"failure": f"{type(error).__name__}: {error}"}
                if error.ends_run:
                    raise
                return {"failure": str(error)}

        try:
            done = self._nested(events.Tool, described, invoke, span)
        except TooLarge as error:
            return Failure(str(error))
        if done.images:
            return Illustrated.of(done.value, images_in(done.images))
        return jsonable(done.value) if done.failure is None else Failure(done.failure)

    def record(self, name: str, function: Callable[[], Any], given: Any = None) -> Any:
        """Journal anything else that a replay must not repeat, such as the time or a lookup.

        `function` runs again only if `given`, its input, or the files have changed.
        """
        described = {"name": name, "given": fingerprint(jsonable(given))}
        done = self._nested(
            events.Record,
            described,
            lambda _: {"value": jsonable(function(), self.session.journal)},
            partial(genai.record, name),
        )
        return jsonable(done.value)  # A copy, so that the caller cannot change the journal.

    def _nested(
        self,
        event: type[NestedT],
        described: dict[str, Any],
        perform: Callable[["Runtime"], dict[str, Any]],
        span: Callable[[Any], genai.Described],
    ) -> NestedT:
        path = self.next_path()
        inner = self.inner(path)
        given = fingerprint([described, self.files.digest])
        name = f"{event.kind} {described['name']}"
        inner._key = key = self.key_for(path, name, given, described.get("call"))
        work: Callable[[], dict[str, Any]] = partial(inner.performing, perform)
        if spans := self.session.spans:
            work = partial(spans.part, key, self._key, span, work)
        work = partial(self.announcing, key, event.kind, described["name"], work)
        done, _ = self.once(key, lambda: event(**described, **work()))
        if done.files != self.files.digest:
            self.files = Workspace(self.session.journal, done.files)
        return done

    def performing(self, perform: Callable[["Runtime"], dict[str, Any]]) -> dict[str, Any]:
        """Run `perform` under this runtime, and add to its data the files that it left."""
        with activated(self):
            data = perform(self)
        size = len(Entry("", "", data).encoded)
        limits.check_size("A result", size, limits.MAX_RESULT_BYTES, "Write it to a file instead.")
        self.confirm_failures()
        return data | {"files": self.files.digest}

    @contextmanager
    def checkout(self) -> Iterator[Path]:
        """The files in a temporary folder. What the block leaves there becomes the workspace."""
        cache = FileCache(self.host.file_cache)
        with checked_out(self.files, cache, self.session.inputs) as checkout:
            yield checkout.folder
            self.files = checkout.captured(self.options.file_limits)

    def fan_out(self, jobs: Sequence[Job], *, quorum: int | None = None) -> list[JobResult]:
        """Run jobs at once, and return their results in the order given. No files are merged.

        With `quorum`, return as soon as that many have succeeded.
        """
        path = self.next_path()
        earlier = set(self._reusable.values())
        tickets = self._tickets(path, jobs)
        labels = {one.key: one.label for one in tickets if one.key not in earlier}
        if labels:
            self.note(events.Submitted(jobs=[{"key": key, "label": labels[key]} for key in labels]))
        with waiting(), self.cancel.off_the_clock():
            local = JobThreads(self.session, perform_job)
            return gather_results(self, path, tickets, local, quorum)

    def run(self, job: Job) -> Any:
        """Run one job, go on with the files that it left, and return its value."""
        (result,) = self.fan_out([job])
        self.files = result.files if not result.error else self.files
        return result.unwrap()

    def _tickets(self, path: str, jobs: Sequence[Job]) -> list[Ticket]:
        journal, inputs = self.session.journal, {}
        hashes: dict[str, str] = {}
        for number, job in enumerate(jobs, 1):
            args, kwargs = jsonable([job.args, job.kwargs], journal)
            whole = [self.share(job.kind), args, kwargs, (job.files or self.files).digest]
            place, given = keys.child(path, number), fingerprint(whole)
            inputs[place] = job, whole, given
            if not (job.reusable and (given in self._reusable or given in hashes.values())):
                hashes[place] = given
        moved = {} if self.standing else self.session.past.places_of_jobs(journal, path, hashes)
        return [self._ticket(moved.get(place, place), *inputs[place]) for place in inputs]

    def _ticket(self, path: str, job: Job, whole: list[Any], given: str) -> Ticket:
        kind, args, kwargs, files = whole
        if job.reusable and given in self._reusable and path not in self.standing:
            key = self._reusable[given]
        else:
            key = self.key_for(path, f"job {job.label}", given)
        if job.reusable:
            self._reusable[given] = key
        before = below(self.standing, path), self.sharing.for_a_job([args, kwargs]), self._key
        return Ticket(key, kind, args, kwargs, job.label, job.lane, files, self.models, *before)

    def share(self, code: Any) -> str:
        """The name under which a job can `resolve` this tool, agent or function."""
        return self.session.catalog.share(code)

    def resolve(self, name: str) -> Any:
        return self.session.catalog[name]


def perform_job(session: Session, ticket: Ticket) -> Entry:
    """Run a job in this thread and journal its result. Any failure is a `QitosError`."""
    kind = session.catalog[ticket.kind]
    if not isinstance(kind, JobKind):
        raise JobRefused(f"{ticket.kind!r} is not a kind of job. Mark it with @qitos.job.")
    files = Workspace(session.journal, ticket.files)
    path = keys.path_of(ticket.key)
    inner = Runtime(session.inner(), ticket.models, files, path, ticket.standing)
    inner.sharing.given, inner._key = ticket.earlier, ticket.key
    started, seconds = clock.now(), kind.time_limit or session.options.job_timeout

    def explained(reason: BaseException) -> BaseException:
        if reason is not watch.overrun:
            return reason
        return JobTimedOut(
            f"{ticket.label} was stopped at its time limit of {seconds:g} s. "
            "Raise it with @job(timeout=) or --job-timeout."
        )

    def perform(_: Runtime) -> dict[str, Any]:
        with watch:
            value = kind.function(*ticket.args, **ticket.kwargs)
        return {"value": jsonable(value, session.journal)}

    def work() -> dict[str, Any]:
        try:
            return inner.performing(perform)
        except Overrun as overrun:
            raise explained(overrun) from None
        except (Exception, SystemExit) as error:
            raise_shortage(error, users_code=True)
            if isinstance(error, QitosError):
                raise
            raise JobFailed(
                f"{ticket.label} raised {type(error).__name__}: {error}",
                traceback=traceback.format_exc(),
            ) from error

    watch = Watch(inner.cancel, seconds, explained, bool(kind.time_limit))
    span, spans = partial(genai.job, ticket.kind, ticket.label), session.spans
    data = spans.part(ticket.key, ticket.parent, span, work) if spans else work()
    done = events.JobDone(**data, label=ticket.label, started=started, process=session.process)
    if session.compact and inner.sharing.first_call:
        done.first_call = inner.sharing.first_call
    return inner.put_result(ticket.key, done)
