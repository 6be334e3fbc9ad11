"""Tools as users write them: typed arguments, partials, objects and coroutines."""

import asyncio
import json
import sqlite3
import sys
import threading
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import date
from enum import Enum
from functools import partial, update_wrapper
from typing import Annotated, Literal, NotRequired, TypedDict

import aiohttp
import pytest
from pydantic import BaseModel, Field

from qitos import ToolError, ToolRegistry, job, runtime, tool
from qitos.core.decision import Action
from qitos.core.errors import UsageError
from qitos.core.options import RunOptions
from qitos.kit.parser import ReActTextParser
from qitos.kit.react import ReActAgent
from qitos.kit.tools import WORKSPACE_TOOLS
from qitos.recipes.reflexion import ReflexionAgent
from qitos.testing import ScriptedModel, inline_runtime
from support.sites import serving


class Size(Enum):
    SMALL = "s"
    LARGE = "l"


class Address(TypedDict):
    city: str
    floor: NotRequired[int]
    forward: NotRequired["Address"]


@dataclass
class Customer:
    name: str
    address: Address


class Line(BaseModel):
    item: str = Field(description="As in the catalogue.")
    size: Size | None = None


class Order(BaseModel):
    lines: list[Line]
    due: date


@tool
def place(order: Order, size: Size, to: Customer, speed: Literal[1, 2] = 1):
    """Place an order."""
    return order, size, to, speed


def call(function, written):
    [action] = ReActTextParser().parse(f"Action: {written}").actions
    return ToolRegistry([function]).invoke(action)


def results(tools, *calls):
    model = ScriptedModel({"*": [*(f"Action: {one}" for one in calls), "Final Answer: done"]})
    run = ReActAgent(llm=model, tools=tools).run("Go.", return_state=True)
    return [result for record in run.records for result in record.results]


@pytest.mark.parametrize("profile", ["default", "small"])
def test_the_model_sees_fields_values_and_a_real_call(profile):
    model = ScriptedModel({"*": ["Final Answer: done"]})
    ReActAgent(llm=model, tools=[place]).run("Go.", options=RunOptions(profile=profile))
    assert (
        '- place(order: {"lines": list[{"item": str, "size"?: "s" | "l" | None}], '
        '"due": str (date)}, size: "s" | "l", to: {"name": str, "address": {"city": str, '
        '"floor"?: int, "forward"?: Any}}, speed: 1 | 2 = 1): Place an order.\n'
        "    order.lines.item: As in the catalogue.\n"
    ) in model.requests[0].text
    assert f"Action: {place.example}\n" in model.requests[0].text


def test_the_example_is_a_valid_call_and_the_function_gets_instances():
    order = Order(lines=[Line(item="...")], due=date(2025, 1, 31))
    assert call(place, place.example) == (order, Size.SMALL, Customer("...", {"city": "..."}), 1)
    for one in WORKSPACE_TOOLS:
        [action] = ReActTextParser().parse(f"Action: {one.example}").actions
        one.parameters.bind(action)


def test_the_native_schema_is_whole():
    schema = json.loads(json.dumps(place.definition))["function"]["parameters"]
    assert schema["required"] == ["order", "size", "to"]
    assert schema["$defs"]["Size"]["enum"] == ["s", "l"]
    assert schema["$defs"]["Address"]["required"] == ["city"]


def test_a_bad_call_is_told_the_right_form():
    with pytest.raises(ToolError, match=r"size: Input should be 's' or 'l'.*Call it as place\("):
        call(place, place.example.replace('size="s"', 'size="xl"'))
    with pytest.raises(ToolError) as raised:
        call(place, "place(order=")
    assert str(raised.value).endswith(place.example)


def test_defaults_and_descriptions_in_every_style():
    seen = []

    @tool
    def find(
        text: Annotated[str, "What to find."],
        /,
        page: Annotated[int, Field(default=1, description="From 1.")],
        limit: int = Field(default=5, le=9, description="At most."),
        tags: list[str] = Field(default_factory=list),  # noqa: B008
        schema: Annotated[Size, Field(description="Which.")] = Size.LARGE,
        log: list = seen,
    ):
        log.append(text)
        return page, limit, tags, schema

    assert call(find, "find(7)") == (1, 5, [], Size.LARGE)
    assert seen == ["7"]
    assert "page: int = 1, limit: int (<= 9) = 5, tags: list[str] = ..., " in find.signature
    notes = ["text: What to find.", "page: From 1.", "limit: At most.", "schema: Which."]
    assert find.parameters.notes() == notes
    assert find.definition["function"]["parameters"]["required"] == ["text"]
    with pytest.raises(ToolError, match="limit: Input should be less"):
        call(find, "find('a', limit=10)")


def test_json_text_is_read_only_where_text_is_not_wanted():
    def take(ids: list[int] | None, line: Line, text: str | list[str], anything):
        return ids, line, text, anything

    given = ["[1, 2]", "{'item': 'nut', 'size': None}", '["a"]', "[1]"]
    taken = tool(take).invoke(Action("take", positional=given))
    assert taken == ([1, 2], Line(item="nut"), '["a"]', "[1]")
    with pytest.raises(ToolError, match="ids: Input should be a valid list"):
        tool(take).invoke(Action("take", positional=["[1,", *given[1:]]))


def look_up(table: "NotImported", name: str, key: str = "") -> "NotImported":  # noqa: F821
    """Look a name up."""
    return f"{table[name]}{key}"


@pytest.mark.parametrize("wrap", [lambda one: one, lambda one: update_wrapper(one, look_up)])
def test_a_partial_hides_what_it_binds(wrap):
    bound = tool(wrap(partial(look_up, {"a": 1}, key="secret")))
    assert (bound.signature, bound.description) == ("look_up(name: str)", "Look a name up.")
    assert "secret" not in json.dumps(bound.definition)
    assert call(bound, "look_up('a')") == "1secret"
    with pytest.raises(ToolError, match="no argument 'key'"):
        call(bound, "look_up('a', key='mine')")


def test_a_worker_never_takes_the_unbound_function_for_a_partial():
    bound = tool(partial(look_up, {"a": 1}))
    with inline_runtime() as root:
        names = [root.share(one) for one in (bound, look_up)]
        assert [root.resolve(name) for name in names] == [bound, look_up]


class StockCounter:
    """Counts stock."""

    def __init__(self):
        self.invoke = self.count = 0

    def __call__(self, size: "Size"):
        return size.name

    def add(self, count: int):
        self.count += count
        return self.count

    @tool(name="minus")
    def take(self, count: int):
        return self.add(-count)


def test_objects_and_methods_are_tools():
    stock = StockCounter()
    assert tool(stock).description == "Counts stock."
    tools = [stock, stock.add, partial(stock.take, count=2)]
    assert results(tools, "stock_counter('l')", "add(5)", "minus()") == ["LARGE", 5, 3]


READY = threading.Event()


def test_a_parameter_that_no_model_can_write():
    def query(sql: str, db: sqlite3.Connection | None = None, on: threading.Event = READY): ...
    def needs(db: sqlite3.Connection): ...

    assert tool(query).signature == "query(sql: str)"
    with pytest.raises(UsageError, match=r"cannot write 'db' of the tool needs.*partial"):
        results([needs])
    with pytest.raises(UsageError, match=r"'table' in the tool look_up.*NotImported"):
        results([look_up])


@pytest.fixture
def site():
    with serving("127.0.0.1") as site:
        yield site


def test_async_tools_and_verifiers_share_a_client(site):
    url, clients = site.add("/page", "hello"), []

    async def fetch():
        clients[:] = clients or [aiohttp.ClientSession()]
        async with clients[0].get(url) as reply:
            return await reply.text()

    async def verify(answer):
        return await fetch() == answer and bool(runtime().session.run_id)

    async def close():
        await clients[0].close()

    assert results([fetch], "fetch()", "fetch()", "fetch()") == ["hello"] * 3
    model = ScriptedModel({"reflexion.act": ["Action: fetch()", "Final Answer: hello"]})
    agent = ReflexionAgent(llm=model, tools=[fetch], verify=verify)
    assert agent.run("Go.", return_state=True).status == "completed"
    results([close], "close()")


def test_an_async_tool_under_a_running_loop_sees_its_context():
    user = ContextVar("user")

    async def who():
        await asyncio.sleep(0)
        return runtime().record("who", user.get)

    async def cell():
        user.set("ada")
        return results([who], "who()")

    assert asyncio.run(cell()) == ["ada"]


async def inner():
    return "inner"


@job
def use_inner():
    return results([inner], "inner()")


def test_an_async_tool_may_wait_for_other_async_tools():
    async def outer():
        return [results([inner], "inner()"), runtime().run(use_inner())]

    assert results([outer], "outer()") == [[["inner"], ["inner"]]]


def test_an_async_tool_that_exits_leaves_the_loop_running():
    async def leave():
        sys.exit(3)

    failure, value = results([leave, inner], "leave()", "inner()")
    assert (failure.error, value) == ("SystemExit: 3", "inner")


def test_cancelling_a_run_cancels_its_coroutine():
    stopped = threading.Event()

    async def hang():
        runtime().cancel.cancel(UsageError("Stop."))
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    with pytest.raises(UsageError, match="Stop"):
        results([hang], "hang()")
    assert stopped.is_set()
