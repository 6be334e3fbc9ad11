"""`qitos doctor`: checks everything that a run depends on, without paying for a call."""

import json
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from tempfile import NamedTemporaryFile
from typing import Any

from qitos.cluster import Cluster
from qitos.cluster.address import Address
from qitos.cluster.jobs import LANES
from qitos.cluster.store import store_at
from qitos.config.reading import read_settings
from qitos.config.settings import Settings
from qitos.core import telemetry
from qitos.core.cancel import CancelToken
from qitos.core.errors import ClusterError, QitosError, ToolError, UsageError
from qitos.core.host import McpServer
from qitos.core.resources import is_full
from qitos.core.terminal import printable
from qitos.engine.routing import NO_MODEL
from qitos.kit.mcp.settings import require_usable, without_secrets
from qitos.kit.sandbox import SandboxUnavailable, open_sandbox
from qitos.models import OpenAICompatibleModel, WrongAddress
from qitos.service.specs import require_key
from qitos_orchestrator.history import HistoryStore, default_home

Findings = Iterator[tuple[str, str]]
"""Each is `ok`, `warn` or `fail`, with its explanation."""


def _redis(config: Settings) -> Findings:
    if config.address is None:
        if server := shutil.which("redis-server") or shutil.which("valkey-server"):
            yield "ok", f"embedded, with {server}"
        else:
            yield "warn", "embedded, on fakeredis. Install redis-server for worker processes."
        return
    with Cluster(config.address, patience=0) as cluster:
        yield "ok", f"{cluster.address} answers"
        try:
            info = cluster.server_info()
        except ClusterError:
            info = {}
            yield (
                "warn",
                "INFO is not allowed, so eviction, persistence and replication are unchecked.",
            )
        if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
            yield (
                "warn",
                f"maxmemory-policy is {policy}: eviction could drop live runs. Set noeviction.",
            )
        if 0 < int(info.get("maxmemory", 0)) * 0.9 < int(info.get("used_memory", 0)):
            yield "warn", "over 90% of maxmemory is in use. Raise it."
        if info.get("aof_enabled") == "0":
            yield "warn", "appendonly is off: after a restart, runs go on from local history."
        yield from _replication(cluster.address, info)
        if workers := {
            one.name for lane in ("model", "code") for one in cluster.pools.workers_on(lane)
        }:
            yield "ok", f"{len(workers)} worker processes"
        else:
            start = f"qitos worker --redis '{cluster.address}'"
            yield "warn", f"no worker is running. Start one: {start}"


def _replication(address: Address, info: dict[str, str]) -> Findings:
    replicas = [
        dict(re.findall(r"(\w+)=([^,]*)", about))
        for name, about in info.items()
        if re.fullmatch(r"slave\d+", name)
    ]
    sentinels = address.sentinels()
    for one in replicas:
        name, lag = f"the replica {one['ip']}:{one['port']}", int(one.get("lag", 0))
        if one["state"] != "online":
            yield "warn", f"{name} is still copying, and cannot take over."
        elif lag > 2:
            yield "warn", f"{name} has been silent for {lag} s. A failover would lose that much."
        else:
            yield "ok", f"{name} follows. A failover can lose the last writes: see docs/redis.md."
    if replicas and "min_slaves_good_slaves" not in info:
        yield (
            "warn",
            "min-replicas-to-write is 0: a primary that is cut off takes writes that will be lost.",
        )
    if sentinels and info and not replicas:
        yield "warn", "there is no replica for the sentinels to fail over to."
    for complaint in sentinels.complaints() if sentinels else ():
        yield "warn", complaint


def _store(config: Settings) -> Findings:
    if store := store_at(config.store):
        own = store.prepare()
        next(store.bucket.names("newest"), None)
        yield "ok", f"{store.url} can be read, listed and written. Its id is {own}."
        if config.address:
            with suppress(ClusterError), Cluster(config.address, patience=0) as cluster:
                members = [one for lane in LANES for one in cluster.pools.workers_on(lane)]
                if others := {one.name for one in members if one.about.get("store", own) != own}:
                    yield "warn", f"{len(others)} processes lack this store, such as {min(others)}."


def _endpoints(config: Settings) -> Findings:
    local = config.process().local()
    if local.models.default is None:
        raise UsageError(NO_MODEL)
    for model in local.models.all():
        if not isinstance(model, OpenAICompatibleModel):
            yield "ok", f"{type(model).__name__} is your own model, and is not probed."
            continue
        assert model.spec is not None
        name, url = model.spec.model, model.spec.base_url
        require_key(model.spec, local)
        try:
            served = model.list_models()
        except WrongAddress as error:
            yield "warn", f"cannot list the models at {url}. {error}"
            continue
        # As Gemini, Ollama and Anthropic list it.
        listed = re.compile(rf"(models/)?{re.escape(name)}(:latest|-\d{{8}})?")
        if any(map(listed.fullmatch, served)):
            yield "ok", f"{name} at {url}"
        else:
            yield (
                "warn",
                f"{url} does not list {name}. Check --model. It has: {', '.join(served[:10])}",
            )


def _sandbox(config: Settings) -> Findings:
    try:
        sandbox = open_sandbox(config.sandbox)
    except SandboxUnavailable as error:
        yield "warn", str(error)
        return
    if sandbox.name == "none":
        yield "warn", "none: model-written code runs unconfined."
    elif ":" in config.sandbox.backend:
        yield "ok", f"{sandbox.name} is your own, and is not probed. {sandbox.describe()}"
    else:
        yield "ok", f"{sandbox.name} confines code. {sandbox.describe()}"
    if sandbox.name == "sandlock":
        yield "warn", "tests that use /tmp or listen on loopback fail without user namespaces."


def _mcp(config: Settings) -> Findings:
    for name, settings in config.mcp_servers.items():
        yield from _findings(partial(_mcp_server, name, settings))


def _mcp_server(name: str, settings: McpServer) -> Findings:
    require_usable(name, settings)
    from qitos.kit.mcp.client import Server

    with NamedTemporaryFile("w+", errors="replace") as stderr:
        try:
            tools = Server(name, settings, stderr.name).tools(CancelToken())
        except ToolError:
            if printed := without_secrets(settings, stderr.read()).strip()[-1000:]:
                raise ToolError(f"The MCP server {name} did not start:\n{printed}") from None
            raise
    yield "ok", f"{name}: {', '.join(one['name'] for one in tools) or 'no tools'}"
    if not settings.description:
        yield "warn", f"{name} has no `description`, by which the orchestrator would choose it."


def _browser(config: Settings) -> Findings:
    settings = config.web
    if settings.browser:
        from qitos.kit.web.browser.settings import find_chromium

        program = find_chromium(settings) or "Playwright's own"
        from qitos.kit.web.browser.chromium import shared_chromium

        chromium = shared_chromium(settings)
        yield "ok", f"Chromium {chromium.loop.run(chromium.browser()).version}, {program}"


def _history(config: Settings) -> Findings:
    with HistoryStore(default_home()) as history:
        if is_full(history.home):
            yield "fail", f"The disk of {history.home} is full. Free some room, or set QITOS_HOME."
        else:
            yield "ok", str(history.home)


def _extras(config: Settings) -> Findings:
    for extra, module in {
        "documents": "markitdown",
        "web": "trafilatura",
        "eval": "pyarrow",
        **({"otel": "grpc"} if telemetry.is_asked_for() else {}),
    }.items():
        if find_spec(module):
            yield "ok", extra
        else:
            yield "warn", f'{extra} is missing. In the checkout: pip install ".[{extra}]"'


def _findings(check: Callable[[], Findings]) -> Findings:
    try:
        yield from check()
    except QitosError as error:
        yield "fail", str(error)


def doctor(as_json: bool = False, **flags: Any) -> int:
    config = read_settings(flags)
    checks = {
        "redis": _redis,
        "store": _store,
        "endpoint": _endpoints,
        "sandbox": _sandbox,
        "mcp": _mcp,
        "browser": _browser,
        "history": _history,
        "extras": _extras,
    }
    found = []
    for name, check in checks.items():
        for verdict, text in _findings(partial(check, config)):
            found.append({"check": name, "verdict": verdict, "text": text})
            if not as_json:
                print(printable(f"{verdict:5} {name:9} {text}"), flush=True)
    if as_json:
        print(json.dumps(found))
    return int(any(one["verdict"] == "fail" for one in found))
