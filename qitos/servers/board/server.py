"""The board's routes. Each view blocks on SQLite or Redis, so it runs on a thread."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar
from urllib.parse import quote

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, StrictBool, ValidationError

from qitos.cluster.runs import UnknownRun
from qitos.cluster.store_url import StoreError
from qitos.core import clock
from qitos.core.errors import ClusterError, QitosError, TooLarge, ToolError, UsageError
from qitos.core.limits import MAX_TASK_BYTES
from qitos.core.tool import explain
from qitos.engine.blobs import Chunk
from qitos.servers.board import evaluations, run_view
from qitos.servers.board.guard import Guard
from qitos.servers.board.listing import Filter, list_runs
from qitos.servers.board.page import for_browser, page
from qitos.service.runs import Service
from qitos_orchestrator.archive import Found

LIVE_RUNS = 500
"""How many of the newest runs the list takes from Redis, and from the store."""
_FROM_HISTORY = "Redis does not answer, so this is from local history."
QueryT = TypeVar("QueryT", bound=BaseModel)
View = Callable[[web.Request], dict[str, Any]]


def _query(request: web.Request, shape: type[QueryT]) -> QueryT:
    return shape.model_validate(dict(request.query))


class _Answer(BaseModel):
    key: str
    approved: StrictBool
    text: str | None = None


class _Views:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._home = service.history.home

    def _find(self, request: web.Request) -> tuple[Found, str | None]:
        run_id = request.match_info["run"]
        try:
            return self._service.find(run_id), None
        except ClusterError:
            if found := self._service.without_redis(run_id):
                return found, _FROM_HISTORY
            raise

    def runs(self, request: web.Request) -> dict[str, Any]:
        try:
            live, notice = self._service.live(LIVE_RUNS), None
        except ClusterError:
            live, notice = [], _FROM_HISTORY
        try:
            live = self._service.with_finished(live, LIVE_RUNS)
        except StoreError as error:
            notice = str(error)
        return list_runs(self._service.history, live, _query(request, Filter)) | {"notice": notice}

    def run(self, request: web.Request) -> dict[str, Any]:
        found, notice = self._find(request)
        progress = run_view.progress(found, request.query.get("cursor", ""))
        asked = self._service.questions(found) if found.record.status == "waiting" else []
        questions = [vars(question) for question in asked]
        return progress | {"questions": questions, "notice": notice, "now": clock.now()}

    async def answer(self, request: web.Request) -> web.Response:
        if request.content_type != "application/json":  # No form on another site can send this.
            raise web.HTTPUnsupportedMediaType(text="Send the answer as application/json.")
        given = _Answer.model_validate_json(await request.read())

        def record_it() -> None:
            found = self._service.find(request.match_info["run"])
            self._service.review(found, **given.model_dump())

        await asyncio.to_thread(record_it)
        return web.json_response({})

    def entry(self, request: web.Request) -> dict[str, Any]:
        found = self._find(request)[0]
        if entry := found.entry(request.query.get("key", "")):
            return run_view.whole(next(found.whole([entry])))
        raise UnknownRun("This run has no such entry.")

    def files(self, request: web.Request) -> dict[str, Any]:
        return {"files": run_view.file_list(self._find(request)[0])}

    async def file(self, request: web.Request) -> web.Response:
        path = request.query.get("path", "")
        files = await asyncio.to_thread(lambda: run_view.workspace(self._find(request)[0]))
        chunks = files.blobs.chunks([await asyncio.to_thread(files.digest_of, path)])
        first = await asyncio.to_thread(next, chunks)  # While an error can still be the reply.

        async def content(chunk: Chunk) -> AsyncIterator[bytes]:
            yield chunk.data
            while not chunk.last:
                yield (chunk := await asyncio.to_thread(next, chunks)).data

        return _attachment(content(first), path.rpartition("/")[2])

    async def export(self, request: web.Request) -> web.Response:
        html = await asyncio.to_thread(lambda: run_view.export_html(self._find(request)[0]))
        return _attachment(html.encode(), f"{request.match_info['run']}.html")

    def cluster(self, request: web.Request) -> dict[str, Any]:
        cluster = self._service.cluster
        return cluster.pools.status() | {"address": str(cluster.address)} if cluster else {}

    def evaluations(self, request: web.Request) -> dict[str, Any]:
        return evaluations.list_evaluations(self._home)

    def evaluation(self, request: web.Request) -> dict[str, Any]:
        return evaluations.evaluation(self._home, request.match_info["name"])

    def samples(self, request: web.Request) -> dict[str, Any]:
        wanted = _query(request, evaluations.SampleFilter)
        return evaluations.list_samples(self._home, request.match_info["name"], wanted)

    def task(self, request: web.Request) -> dict[str, Any]:
        name, task_id = request.match_info["name"], request.query.get("id", "")
        return evaluations.task_results(self._home, name, task_id)


def _attachment(content: bytes | AsyncIterator[bytes], name: str) -> web.Response:
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='', errors='replace')}"
    return web.Response(
        body=content,
        content_type="application/octet-stream",
        headers={"Content-Disposition": disposition},
    )


def _as_json(view: View) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        return web.json_response(text=await asyncio.to_thread(lambda: for_browser(view(request))))

    return handle


@web.middleware
async def _explain_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ValidationError as error:
        status, message = 400, explain(error)
    except (UnknownRun, evaluations.UnknownEvaluation, ToolError) as error:
        status, message = 404, str(error)
    except QitosError as error:
        status, message = 400 if isinstance(error, UsageError | TooLarge) else 503, str(error)
    return web.json_response({"error": message}, status=status)


async def _page(request: web.Request) -> web.Response:
    return web.Response(text=page(), content_type="text/html")


def board_app(service: Service, guard: Guard) -> web.Application:
    views, app = _Views(service), web.Application(client_max_size=8 * MAX_TASK_BYTES)
    guard.protect(app)
    app.middlewares.append(_explain_errors)
    readers: dict[str, View] = {
        "runs": views.runs,
        "runs/{run}": views.run,
        "runs/{run}/entry": views.entry,
        "runs/{run}/files": views.files,
        "cluster": views.cluster,
        "evaluations": views.evaluations,
        "evaluations/{name}": views.evaluation,
        "evaluations/{name}/samples": views.samples,
        "evaluations/{name}/task": views.task,
    }
    app.add_routes(
        [
            web.get("/", _page),
            *(web.get(f"/api/{path}", _as_json(view)) for path, view in readers.items()),
            web.get("/api/runs/{run}/file", views.file),
            web.get("/api/runs/{run}/export", views.export),
            web.post("/api/runs/{run}/answer", views.answer),
        ]
    )
    return app
