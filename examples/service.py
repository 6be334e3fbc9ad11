"""A product's backend on qitos: tenants, follow-ups, typed answers, events, costs and deletion.

This file is also the app, since workers need its tool and orchestrators its model:

    export QITOS_REDIS_URL=redis://localhost:6379 QITOS_APPS=examples/service.py QITOS_MODEL=...
    qitos worker & qitos orchestrator &
    python examples/service.py $QITOS_REDIS_URL

    curl localhost:8080/runs --json '{"task": "Which of my orders are late?", "run_id": "first"}'
    curl localhost:8080/runs/first/events
    curl localhost:8080/runs/first/follow-ups --json '{"task": "What now?", "typed": true}'
    curl localhost:8080/runs/first
    curl localhost:8080/usage
    curl localhost:8080/runs/first -X DELETE

It believes the header X-Tenant, which your gateway would set, so it listens on loopback only.
"""

import re
import secrets
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from aiohttp import web
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import to_json

from qitos import AsyncClient, QitosError, runtime, tool
from qitos.client import AsyncRunHandle

CLIENT = web.AppKey("client", AsyncClient)
STATUS = {"unknown_run": 404, "usage": 400, "too_large": 413}
ORDERS = {
    "demo": [{"id": 1, "item": "lamp", "days_late": 3}, {"id": 2, "item": "desk", "days_late": 0}],
    "acme": [{"id": 7, "item": "anvil", "days_late": 12}],
}
routes = web.RouteTableDef()


@tool
def list_orders() -> list[dict[str, Any]]:
    """The customer's open orders."""
    # The tenant is no argument, so no prompt can talk the model into naming another.
    return ORDERS.get(runtime().context["tenant"], [])


class Advice(BaseModel):
    summary: str
    next_steps: list[str]


class Submission(BaseModel):
    task: str
    method: str = "magentic-one"
    """A follow-up keeps its run's."""
    run_id: str = Field(default_factory=lambda: secrets.token_hex(8))
    """A caller that chooses the id can repeat its request without paying twice."""
    typed: bool = False


def tenant_of(request: web.Request) -> str:
    if not re.fullmatch(r"[a-z0-9]{1,32}", tenant := request.headers.get("X-Tenant", "demo")):
        raise web.HTTPBadRequest(text="X-Tenant takes small letters and digits.")
    return tenant


async def run_of(request: web.Request) -> AsyncRunHandle:
    """Each id begins with its tenant, who therefore cannot name another's run."""
    return await request.app[CLIENT].get(f"{tenant_of(request)}.{request.match_info['run_id']}")


@routes.post("/runs")
@routes.post("/runs/{run_id}/follow-ups")
async def submit(request: web.Request) -> web.Response:
    if request.content_type != "application/json":  # Or any web page could post a form here.
        raise web.HTTPUnsupportedMediaType(text="Send application/json.")
    given, tenant = Submission.model_validate_json(await request.read()), tenant_of(request)
    asked = {"run_id": f"{tenant}.{given.run_id}", "output": Advice if given.typed else {}}
    if "run_id" in request.match_info:
        await (await run_of(request)).follow_up(given.task, **asked)
    else:
        whose = {"context": {"tenant": tenant}, "tags": {"tenant": tenant}}
        await request.app[CLIENT].submit(given.task, given.method, **asked, **whose)
    return web.json_response({"run_id": given.run_id}, status=202)


@routes.get("/runs/{run_id}")
async def result(request: web.Request) -> web.Response:
    ended = vars(await (await run_of(request)).result())
    return web.json_response(body=to_json(ended | {"run_id": request.match_info["run_id"]}))


@routes.get("/runs/{run_id}/events")
async def events(request: web.Request) -> web.StreamResponse:
    """Server-sent events. A browser that reconnects goes on after the last one it saw."""
    run, seen = await run_of(request), request.headers.get("Last-Event-ID", "")
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    async for event in run.events(after=int(seen) if seen.isdecimal() else 0):
        await response.write(b"id: %d\ndata: %s\n\n" % (event.id, to_json(event)))
    return response


@routes.delete("/runs/{run_id}")
async def delete(request: web.Request) -> web.Response:
    await request.app[CLIENT].delete((await run_of(request)).run_id)
    return web.Response(status=204)


@routes.get("/usage")
async def usage(request: web.Request) -> web.Response:
    """Redis has a day of runs. For more, give all hosts a store, and the client `store=`."""
    spent = await request.app[CLIENT].usage("model", "24h", {"tenant": tenant_of(request)})
    return web.json_response(spent)


@web.middleware
async def errors(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    try:
        return await handler(request)
    except ValidationError as error:
        return web.json_response({"error": str(error)}, status=400)
    except QitosError as error:
        return web.json_response({"error": str(error)}, status=STATUS.get(error.code, 503))


def make_app(cluster: Any) -> web.Application:
    async def connect(app: web.Application) -> AsyncIterator[None]:
        async with AsyncClient(cluster, token_budget=500_000) as app[CLIENT]:
            yield

    app = web.Application(middlewares=[errors])
    app.cleanup_ctx.append(connect)
    app.add_routes(routes)
    return app


if __name__ == "__main__":
    web.run_app(make_app(sys.argv[1]), host="127.0.0.1", port=8080)
