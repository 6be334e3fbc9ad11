import base64
import json
import logging
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from qitos import Action, HostSettings, ToolRegistry
from qitos.config.reading import read_settings
from qitos.core.errors import Cancelled, ToolError, UsageError
from qitos.core.messages import Image
from qitos.core.model import Reply
from qitos.core.schema import Parameters, identifiers
from qitos.core.usage import Usage
from qitos.engine.engine import Engine
from qitos.engine.inline import inline_runtime
from qitos.engine.journal import Entry, MemoryJournal
from qitos.engine.sharing import Reader
from qitos.kit.mcp import McpSpecialist, mcp_tools
from qitos.models import OpenAICompatibleModel
from qitos.service.specs import new_spec
from qitos.testing import FakeCluster, ScriptedEndpoint, ScriptedModel
from qitos_orchestrator.assembly import assemble
from qitos_orchestrator.history import HistoryStore
from support.documents import picture
from support.magentic import ledger, one_round, script
from support.processes import Command, eventually, free_port, is_alive
from support.sites import serving

pytestmark = pytest.mark.slow

SERVER = str(Path(__file__).parents[1] / "support" / "mcp_server.py")
TOKEN = "made-up-token-123"
STDIO = {"command": sys.executable, "args": [SERVER], "env": {"SHOP_TOKEN": TOKEN}}
ORDER = 'Action: order([{"item": "nut", "count": 2}, {"item": "bolt"}], customer=7)'


def host(server):
    return HostSettings(mcp_servers={"shop": server})


def call(server, name, *positional, **args):
    with inline_runtime(host=host(server)) as runtime:
        return runtime.call_tool(ToolRegistry(mcp_tools("shop")), Action(name, args, [*positional]))


class HttpServer(ExitStack):
    def __init__(self):
        super().__init__()
        self.port = free_port()
        self.settings = {
            "url": f"http://127.0.0.1:{self.port}/mcp",
            "headers": {"Authorization": f"Bearer {TOKEN}"},
        }
        self.start()

    def start(self):
        self.enter_context(Command(SERVER, "--port", self.port, program=[sys.executable]))
        eventually(self._listens)

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.fixture(scope="module")
def http_server():
    with HttpServer() as server:
        yield server


@pytest.fixture(params=["stdio", "http"])
def shop(request):
    return STDIO if request.param == "stdio" else request.getfixturevalue("http_server").settings


def test_the_model_sees_the_schema_and_reads_the_result(shop):
    model = ScriptedModel({"agent": [ORDER, "Final Answer: done"]})
    assert McpSpecialist("shop", llm=model).run("Order.", host=host(shop)) == "done"
    assert (
        '- order(lines: list[{"item": str, "count"?: int}], customer: str, '
        'speed: "slow" | "fast" = "slow"): Place an order.\n    customer: The customer\'s number.'
    ) in model.requests[0].text
    assert "Observation: 3 items for '7', slow" in model.requests[1].text


def test_native_tools_carry_the_servers_own_schema():
    arguments = {"lines": [{"item": "nut"}], "customer": "9", "speed": "fast"}
    with inline_runtime(host=host(STDIO)):
        definitions = {one.name: one.definition["function"] for one in mcp_tools("shop")}
    assert definitions["order"]["parameters"]["$defs"]["Line"]["required"] == ["item"]
    assert definitions["process_id"]["name"] == "process_id"
    replies = [
        Reply(
            "",
            Usage(),
            tool_calls=[{"id": "1", "name": "order", "arguments": json.dumps(arguments)}],
        ),
        "Final Answer: done",
    ]
    with ScriptedEndpoint({"agent": replies}) as endpoint:
        model = OpenAICompatibleModel(model="m", base_url=endpoint.url, native_tools=True)
        McpSpecialist("shop", llm=model).run("Order.", host=host(STDIO))
    assert endpoint.script.requests[1].messages[-1]["content"] == "1 items for '9', fast"


def test_bad_calls_and_odd_results_are_explained():
    assert "no argument 'sped'. Call it as order(" in call(STDIO, "order", [], "1", sped=1).error
    assert "'customer' is missing" in call(STDIO, "order", []).error
    assert "Too many" in call(STDIO, "process_id", 1).error
    assert "'slow' or 'fast'" in call(STDIO, "order", [], "1", "soon").error
    assert call(STDIO, "picture") == "(image/png content, which cannot be shown as text.)"


def test_images_come_as_images():
    encoded = base64.b64encode(picture()).decode()
    block = {"type": "image", "data": encoded, "mimeType": "image/png"}
    file = {"uri": "file:///a.png", "blob": encoded, "mimeType": "image/png"}
    content = [{"type": "text", "text": "Here"}, block, {"type": "resource", "resource": file}]
    image = Image.of(picture())
    result = {"content": content, "structuredContent": {"png": encoded}}
    shown = call(STDIO, "echo", result)
    assert (shown, shown.images) == ('Here\n[image]\n[image]\n{"png": "..."}', (image, image))
    assert "5 more images" in call(STDIO, "echo", {"content": [block] * 25})


@pytest.mark.parametrize(
    ("texts", "data", "shown"),
    [
        (["Found one."], {"id": 7}, 'Found one.\n{"id": 7}'),
        ([], {"id": 7}, '{"id": 7}'),
        (['{ "b":2, "a":1 }'], {"a": 1, "b": 2}, '{ "b":2, "a":1 }'),
        (["Found one.", '{"id":7}'], {"id": 7}, 'Found one.\n{"id":7}'),
        (["nut", "7"], {"result": ["nut", 7]}, "nut\n7"),
        ([f"Key {TOKEN}"], {"result": f"Key {TOKEN}"}, "Key [hidden]"),
    ],
)
def test_data_beside_text_is_given_once(texts, data, shown):
    content = [{"type": "text", "text": text} for text in texts]
    assert call(STDIO, "echo", {"content": content, "structuredContent": data}) == shown


def test_a_large_result_arrives(shop):
    assert call(shop, "large", 3 << 20) == "x" * (3 << 20)


def test_a_result_past_the_limit_is_not_called_a_refusal(http_server, monkeypatch):
    monkeypatch.setattr("qitos.kit.mcp.connection.MAX_EVENT_BYTES", 1 << 20)
    failure = call(http_server.settings | {"timeout": 59}, "large", 1 << 20)
    assert "larger than 64 MiB. It may have carried out the call" in failure.error


def test_schemas_of_every_shape_can_be_shown_and_called():
    tree = {"type": "object", "properties": {"kids": {"type": "array", "items": {"$ref": "#"}}}}
    assert str(Parameters(tree)) == 'kids: list[{"kids"?: list[Any]}] = ...'
    properties = {"dry-run": {"type": "boolean"}, "n": {"type": ["integer", "null"]}, "any": True}
    odd = Parameters({"properties": properties})
    assert str(odd) == "dry_run: bool = ..., n: int | None = ..., any: Any = ..."
    assert odd.bind(Action("", {"dry_run": "True", "n": "3"})) == {"dry-run": True, "n": 3}
    assert Parameters({"type": "object"}).bind(Action("", {"free": 1})) == {"free": 1}
    assert identifiers(["a.b", "a_b", "2d/plot"]) == {
        "a_b_": "a.b",
        "a_b": "a_b",
        "_2d_plot": "2d/plot",
    }


def test_secrets_reach_the_server_and_never_come_back(shop, caplog):
    caplog.set_level(logging.DEBUG)
    assert f"[hidden] ({len(TOKEN)} long) has expired" in call(shop, "log_in").error
    assert TOKEN not in caplog.text + repr(host(shop))
    assert "127.0.0.1" not in caplog.text + repr(host(shop))


def test_jobs_share_one_server():
    with ThreadPoolExecutor(6) as pool:
        (pid,) = set(pool.map(lambda _: call(STDIO, "process_id"), range(6)))
    assert SERVER in psutil.Process(int(pid)).cmdline()


def test_a_replay_needs_no_server_and_pays_nothing():
    journal, model = MemoryJournal(), ScriptedModel({"agent": [ORDER, "Final Answer: done"]})
    for settings in (host(STDIO), HostSettings()):
        with inline_runtime(model, host=settings, journal=journal) as runtime:
            assert Engine(McpSpecialist("shop")).run_in(runtime, "Order.").answer == "done"
    assert len(model.requests) == 2


def test_a_stdio_server_that_dies_is_started_again(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-model-key")
    replies = ["Action: process_id()", "Action: die()", "Action: process_id()", "Action: log_in()"]
    model = ScriptedModel({"agent": [*replies, "Final Answer: done"]})
    result = McpSpecialist("shop", llm=model).run("Go.", host=host(STDIO), return_state=True)
    before, death, after, logged_in = (record.results[0] for record in result.records[:4])
    assert "went away during the call. It may have carried out" in death.error
    assert death.error in model.requests[2].text
    assert int(after) != int(before)
    assert logged_in.error.endswith("key: None")  # The worker's environment is not passed on.


def test_an_http_server_that_dies_is_reached_again(http_server):
    with inline_runtime(host=host(http_server.settings)) as runtime:
        tools = ToolRegistry(mcp_tools("shop"))
        assert "went away during the call" in runtime.call_tool(tools, Action("die")).error
        assert "cannot be reached" in runtime.call_tool(tools, Action("process_id")).error
        http_server.start()
        assert runtime.call_tool(tools, Action("process_id")).isdigit()


def test_cancelling_stops_the_call_on_the_server_too(shop, tmp_path):
    mark, before = tmp_path / "mark", call(shop, "process_id")
    with inline_runtime(host=host(shop)) as runtime, ThreadPoolExecutor(1) as pool:
        tools = ToolRegistry(mcp_tools("shop"))
        waiting = pool.submit(runtime.call_tool, tools, Action("wait", {"mark": str(mark)}))
        eventually(mark.exists)
        runtime.cancel.cancel(Cancelled())
        with pytest.raises(Cancelled):
            waiting.result()
    eventually(lambda: mark.read_text() == "stopped")
    assert call(shop, "process_id") == before


def test_a_slow_tool_times_out_and_a_hung_server_is_replaced(tmp_path):
    server, mark = STDIO | {"timeout": 3}, tmp_path / "mark"
    before = call(server, "process_id")
    assert "did not answer within 3 seconds" in call(server, "wait", str(mark)).error
    assert call(server, "process_id") == before
    assert "It may have carried out the call" in call(server, "hang", str(mark)).error
    hung = [psutil.Process(int(pid)) for pid in mark.read_text().split()]
    assert int(call(server, "process_id")) != int(before)
    eventually(lambda: not any(map(is_alive, hung)))


def test_only_the_listed_tools_are_offered(http_server):
    some = http_server.settings | {"tools": ["order", "process.id"]}
    assert call(some, "die").error.endswith("Your tools: order, process_id.")
    with pytest.raises(UsageError, match=r"no tool 'ordr'.*It has: order, "):
        call(http_server.settings | {"tools": ["ordr"]}, "order")


@pytest.mark.parametrize(("status", "remedy"), [(401, "`headers`"), (404, "`url`"), (200, "`url`")])
def test_a_wrong_address_is_explained_without_being_quoted(status, remedy):
    with serving("127.0.0.1") as site, pytest.raises(ToolError, match=remedy) as caught:
        call({"url": site.add("/private", "<p>Hello", status=status)}, "order")
    assert "private" not in str(caught.value)


def test_a_server_that_cannot_start_is_explained(monkeypatch):
    with pytest.raises(ToolError, match=r"shop did not start\. `qitos doctor`"):
        call({"command": "false"}, "order")
    with pytest.raises(UsageError, match="put its arguments in `args`"):
        call({"command": "python server.py"}, "order")
    with inline_runtime(), pytest.raises(UsageError, match="no MCP server 'shop'"):
        mcp_tools("shop")
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(UsageError, match=r'pip install "\.\[mcp\]"'):
        call(STDIO, "order")


@pytest.mark.parametrize(
    ("servers", "message"),
    [
        ({"shop": {}}, "In mcp_servers.shop, give either `command`"),
        ({"shop": {"command": "a", "url": "http://a"}}, "give either"),
        ({"shop": {"url": f"a/{TOKEN}"}}, "must start with http"),
        ({"shop": {"url": "http://a", "env": {"A": TOKEN}}}, "go with `command`"),
        ({"shop": {"command": "a", "args": TOKEN}}, "args: Input should be"),
        ({"shop": {"comand": "a"}}, "Did you mean 'command'"),
        ({"shop": f"http://a/{TOKEN}"}, "must hold `key: value`"),
        ({"coder": {"command": "a"}}, "Rename 'coder'"),
        ({"my shop": {"command": "a"}}, "Rename 'my shop'"),
    ],
)
def test_a_wrong_config_is_explained_without_being_quoted(servers, message):
    with pytest.raises(UsageError, match=message) as caught:
        read_settings({}, file={"mcp_servers": servers}).host()
    assert TOKEN not in str(caught.value)


def test_the_config_is_read_as_people_write_it():
    entry = {"Command": "a", "args": ["--port", 80], "env": {"Mixed_Case": 1}, "headers": None}
    server = (
        read_settings({}, file={"mcp_servers": {"My-Shop": entry}}).host().mcp_servers["my_shop"]
    )
    assert (server.args, server.env) == (("--port", "80"), {"Mixed_Case": "1"})
    with pytest.raises(UsageError, match="--set cannot change"):
        read_settings({"set": [f"mcp_servers.shop.url=http://a/{TOKEN}"]})


def test_on_a_cluster_only_the_name_travels_and_the_server_dies_with_its_worker(
    start, redis_url, redis_server, http_server, tmp_path
):
    servers = {"shop": STDIO | {"description": "Takes orders."}, "far": http_server.settings}
    (tmp_path / "q.yaml").write_text(json.dumps({"mcp_servers": servers}))
    mark, log_in = tmp_path / "mark", ["Action: log_in()", "Final Answer: It expired."]
    rounds = [ledger(("shop", "Log in."), ("far", "Log in.")), ledger(("shop", "Hang."))]
    replies = script(rounds, shop=[*log_in, f'Action: hang("{mark}")'], far=log_in)
    with ScriptedEndpoint(replies) as endpoint:
        common = ["--redis", redis_url, "--config", "q.yaml"]
        worker = start("worker", *common, "--processes", 1)
        run = start(
            "orchestrate", *common, "--model", "m", "--base-url", endpoint.url, "--task", "a"
        )
        pids = eventually(lambda: mark.exists() and mark.read_text().split(), 90)
    assert "shop: Takes orders." in endpoint.script.requests[0].text
    for name in servers:
        assert "[hidden] (17 long)" in endpoint.script.requests_for(f"specialist.{name}")[1].text

    redis = redis_server.client
    redis.config_set("rdbcompression", "no")
    in_redis = b"".join(redis.dump(key) or b"" for key in redis.scan_iter())
    with HistoryStore(tmp_path / ".qitos") as history:

        def unpacked():
            rows = history.query("SELECT entry FROM entries ORDER BY id")
            entries = map(Reader().whole, (Entry.decode(row) for (row,) in rows))
            return "".join(entry.encoded for entry in entries)

        eventually(lambda: "Action: hang" in unpacked())
        journal = unpacked()
    in_history = b"".join(path.read_bytes() for path in tmp_path.glob(".qitos/history.db*"))
    assert "[hidden]" in journal
    for stored in (in_redis.decode("latin-1"), in_history.decode("latin-1")):
        assert "shop" in stored
        for secret in (TOKEN, SERVER, http_server.settings["url"]):
            assert secret not in stored + journal + run.stderr + worker.stderr

    hung = [psutil.Process(int(pid)) for pid in pids]
    worker.send()
    eventually(lambda: not any(map(is_alive, hung)))


def test_a_run_can_ask_for_a_server_that_only_the_workers_have():
    config = read_settings({"redis": "redis://localhost", "set": ["specialists=[analyst,shop]"]})
    process = config.process()
    local = process.local()
    team = assemble(new_spec(config, process, local, "Order."), local, False).engine.agent
    model = ScriptedModel(one_round(("shop", "Order."), shop=[ORDER, "Final Answer: done"]))
    refusal = r"Worker .* does not have 'agent shop'.* shop under `mcp_servers`"
    with FakeCluster(model) as cluster, pytest.raises(UsageError, match=refusal):
        team.run("Order.", cluster=cluster)
    assert not model.requests
    with FakeCluster(model, [McpSpecialist("shop")], host=host(STDIO)) as cluster:
        team.run("Order.", cluster=cluster)
    assert "3 items for '7'" in model.requests_for("specialist.shop")[1].text
