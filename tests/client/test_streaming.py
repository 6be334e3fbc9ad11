"""Replies reach `events()` and the terminal as they are written, and are never journaled."""

import asyncio
import threading

import pytest

from qitos import AsyncClient, Client
from qitos.core.model import Model, Reply
from qitos.core.usage import Usage
from qitos.testing import ScriptedEndpoint, ScriptedModel
from support.cli import invoke


class Writer(Model):
    """Writes each word, starts again at None, and waits at an Event."""

    def __init__(self, *steps):
        self.steps = steps

    def complete(self, request, control):
        text = ""
        for step in self.steps:
            if isinstance(step, threading.Event):
                assert step.wait(60)
            elif step is None:
                text = ""
                control.listener.restart()
            else:
                text += step
                control.listener.write(step)
        return Reply(text, Usage(1, 1, 1))


def said(events):
    wanted = ("token", "restart", "call")
    return [(one.kind, one.data.get("text")) for one in events if one.kind in wanted]


def test_a_workers_tokens_arrive_before_its_reply_is_whole(fake_cluster):
    heard = threading.Event()
    with Client(fake_cluster(Writer("Wrong", None, "It is", heard, " 42"))) as client:
        run, events = client.submit("Say it.", "direct", stream=True), []
        for event in run.events():
            events.append(event)
            if event.data.get("text") == "It is":
                heard.set()
    assert said(events) == [
        ("token", "Wrong"),
        ("restart", None),
        ("token", "It is"),
        ("token", " 42"),
        ("call", "It is 42"),
    ]
    entries = [one.id for one in events if one.kind not in ("token", "restart")]
    assert entries == list(range(1, len(entries) + 1))


def test_a_reader_that_reconnects_starts_the_open_reply_again(fake_cluster):
    heard = threading.Event()
    with Client(fake_cluster(Writer("It is", heard, " 42"))) as client:
        run = client.submit("Say it.", "direct", stream=True)
        last = next(one for one in run.events() if one.kind == "token")
        again = run.events(after=last.id)
        assert said([next(again), next(again)]) == [("restart", None), ("token", "It is")]
        heard.set()
        call = next(one for one in again if one.kind == "call")
        run.result()
        assert said(run.events(after=call.id)) == []


@pytest.mark.parametrize("stream", [True, False])
def test_only_those_who_ask_get_tokens_even_of_a_model_that_cannot_stream(fake_cluster, stream):
    async def follow(cluster):
        async with AsyncClient(cluster) as client:
            run = await client.submit("Say it.", "direct", stream=stream)
            return [event async for event in run.events()]

    events = asyncio.run(follow(fake_cluster(ScriptedModel({"*": "42"}))))
    assert said(events) == [("token", "42")] * stream + [("call", "42")]


def test_an_embedded_cluster_streams_the_drivers_calls_too_and_stores_no_piece():
    script = {"moa.propose": "A proposal of some length.", "*": "The answer, at some length."}
    with ScriptedEndpoint(script) as endpoint, Client(model="m", base_url=endpoint.url) as client:
        run = client.submit("Say it.", "moa", stream=True)
        events = list(run.events())
    written = {}
    for event in events:
        if event.kind == "token":
            written[event.data["call"]] = written.get(event.data["call"], "") + event.data["text"]
    calls = [one.data["text"] for one in events if one.kind == "call"]
    assert sorted(written.values()) == sorted(calls)
    assert set(calls) == set(script.values())
    assert '"token"' not in invoke("export", run.run_id).stdout


def test_the_terminal_shows_each_reply_whole_and_stdout_only_the_answer(qitos):
    script = {"moa.propose": "A proposal\x1b[2J of some length.", "*": "The answer."}
    with ScriptedEndpoint(script) as endpoint:
        model = ("--model", "m", "--base-url", endpoint.url)
        done = qitos("orchestrate", "--task", "Say it.", "--method", "moa", "--stream", *model)
        proposals = len(endpoint.requests_for("moa.propose"))
    lines = done.stderr.splitlines()
    assert lines.count("[moa.propose] A proposal\\x1b[2J of some length.") == proposals
    assert "[moa.aggregate] The answer." in lines
    assert done.stdout == "The answer.\n"
