"""The board's routes. Each blocks on SQLite or Redis, so it runs on a thread."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.parse import quote

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ValidationError

from qitos.cluster.runs import UnknownRun
from qitos.core import limits
from qitos.core.errors import QitosError, TooLarge, ToolError, UsageError
from qitos.core.tool import explain
from qitos.engine.blobs import Chunk
from qitos.servers.board import actions as asked
from qitos.servers.board import evaluations, run_view, samples
from qitos.servers.board.actions import Actions
from qitos.servers.board.files import RunFiles
from qitos.servers.board.guard import Guard
from qitos.servers.board.listing import Filter
from qitos.servers.board.page import for_browser, page
from qitos.servers.board.uploads import MAX_UPLOAD_BYTES, TOO_MUCH, Folder
from qitos.servers.board.views import Views
from qitos.service.runs import Service

_LARGEST_REQUEST = MAX_UPLOAD_BYTES * 3 // 2
"""Base64 adds a third, and the paths and the task some more."""
ShapeT = TypeVar("ShapeT", bound=BaseModel)


class _Request:
    """A route's parts and the query, by name. One that is not given is empty."""

    def __init__(self, request: web.Request) -> None:
        self._given = {**request.query, **request.match_info}

    def __getitem__(self, name: str) -> str:
        return self._given.get(name, "")

    def read_as(self, shape: type[ShapeT]) -> ShapeT:
        return shape.model_validate(self._given)


def _reading(view: Callable[[_Request], dict[str, Any]]) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        found = await asyncio.to_thread(lambda: for_browser(view(_Request(request))))
        return web.json_response(text=found)

    return handle


def _attachment(content: bytes | AsyncIterator[bytes], name: str) -> web.Response:
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='', errors='replace')}"
    return web.Response(
        body=content,
        content_type="application/octet-stream",
        headers={"Content-Disposition": disposition},
    )


def _readers(service: Service, actions: Actions) -> list[web.RouteDef]:
    views, home = Views(service), service.history.home

    def files(r: _Request) -> RunFiles:
        return RunFiles.of(views.find(r["run"]), r["purpose"])

    async def file(request: web.Request) -> web.Response:
        path = (given := _Request(request))["path"]
        held = (await asyncio.to_thread(files, given)).now
        chunks = held.blobs.chunks([await asyncio.to_thread(held.digest_of, path)])
        first = await asyncio.to_thread(next, chunks)  # While an error can still be the reply.

        async def content(chunk: Chunk) -> AsyncIterator[bytes]:
            yield chunk.data
            while not chunk.last:
                yield (chunk := await asyncio.to_thread(next, chunks)).data

        return _attachment(content(first), path.rpartition("/")[2])

    async def export(request: web.Request) -> web.Response:
        run_id = request.match_info["run"]
        html = await asyncio.to_thread(lambda: run_view.export_html(views.find(run_id)))
        return _attachment(html.encode(), f"{run_id}.html")

    readers: dict[str, Callable[[_Request], dict[str, Any]]] = {
        "board": lambda r: {"read_only": actions.read_only, "max_upload": MAX_UPLOAD_BYTES},
        "menu": lambda r: actions.menu(),
        "runs": lambda r: views.runs(r.read_as(Filter)),
        "runs/{run}": lambda r: views.run(r["run"], r["cursor"]),
        "runs/{run}/entry": lambda r: views.entry(r["run"], r["key"]),
        "runs/{run}/files": lambda r: {"files": files(r).rows()},
        "runs/{run}/renderings": lambda r: files(r).renderings(r["path"]),
        "cluster": lambda r: views.cluster(),
        "evaluations": lambda r: evaluations.list_evaluations(home),
        "evaluations/{name}": lambda r: evaluations.evaluation(home, r["name"]),
        "evaluations/{name}/samples": lambda r: samples.listed(
            home, r["name"], r.read_as(samples.Filter)
        ),
        "evaluations/{name}/pair": lambda r: samples.disagreements(
            home, r["name"], r.read_as(samples.Pair)
        ),
        "evaluations/{name}/task": lambda r: samples.of_task(home, r["name"], r["id"]),
    }
    return [
        *(web.get(f"/api/{path}", _reading(view)) for path, view in readers.items()),
        web.get("/api/runs/{run}/file", file),
        web.get("/api/runs/{run}/export", export),
    ]


def _writers(actions: Actions) -> list[web.RouteDef]:
    threads = ThreadPoolExecutor(16)  # Their own, so that a slow start holds up no page.

    def route(path: str, shape: type[BaseModel], act: Callable[..., Any]) -> web.RouteDef:
        async def handle(request: web.Request) -> web.Response:
            if actions.read_only:
                raise web.HTTPForbidden(text="This board is read-only.")
            if request.content_type != "application/json":  # No form on another site can send this.
                raise web.HTTPUnsupportedMediaType(text="Send this as application/json.")
            if (request.content_length or 0) > _LARGEST_REQUEST:
                limits.check_size("The upload", _LARGEST_REQUEST, MAX_UPLOAD_BYTES, TOO_MUCH)
            body = await request.read()

            def work() -> Any:
                return act(*request.match_info.values(), shape.model_validate_json(body))

            done = await asyncio.get_running_loop().run_in_executor(threads, work)
            return web.json_response({"result": done})

        return web.post(f"/api/{path}", handle)

    return [
        route("runs", asked.Start, actions.start),
        route("runs/{run}/stop", asked.Given, actions.stop),
        route("runs/{run}/resume", asked.Changes, actions.resume),
        route("runs/{run}/fork", asked.Fork, actions.fork),
        route("runs/{run}/follow-up", asked.FollowUp, actions.follow_up),
        route("runs/{run}/answer", asked.Answer, actions.answer),
        route("pools/{pool}", asked.Size, actions.resize),
        route("folder", Folder, Folder.wanted),
    ]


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


def board_app(service: Service, guard: Guard, actions: Actions | None = None) -> web.Application:
    actions = actions or Actions(service, {})
    app = web.Application(client_max_size=_LARGEST_REQUEST)
    guard.protect(app)
    app.middlewares.append(_explain_errors)
    app.add_routes([web.get("/", _page), *_readers(service, actions), *_writers(actions)])
    return app
