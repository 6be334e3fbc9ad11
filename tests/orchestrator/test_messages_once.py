"""The journal stores each message once, and whoever shows a call shows all that was sent."""

import json
import re
import threading
from dataclasses import replace

import pytest

from apps.reading import Reader, prose
from qitos import Client, Engine, History, HistoryPolicy
from qitos.cluster import Cluster
from qitos.cluster.address import Address
from qitos.core import formats
from qitos.core.model import estimated_usage
from qitos.engine.sharing import Reader as EntryReader
from qitos.models import OpenAICompatibleModel
from qitos_orchestrator.history import HistoryStore, default_home
from support import magentic
from support.cli import invoke
from support.native import as_asked, turn_of
from support.processes import eventually

APP = ("--app", "apps.reading")


def using(request, call):
    reply = as_asked(request, call)
    return replace(reply, usage=estimated_usage(request, "")) if request.tools else reply


def reading(turns, size, tool="page"):
    """Its next call depends on the last one alone, so a prompt may leave earlier turns out."""

    def reply(request):
        said = [one for one in request.messages if one["role"] == "assistant"]
        number = int(re.search(r"number\W+(\d+)", json.dumps(said[-1]))[1]) + 1 if said else 0
        if number == turns:
            return "Final Answer: read"
        return using(request, (tool, {"number": number, "size": size}))

    return reply


def model_at(endpoint, **spec):
    return OpenAICompatibleModel(model="m", base_url=endpoint.url, **spec)


def exported(run_id, *flags):
    return [json.loads(line) for line in invoke("export", run_id, *flags).stdout.splitlines()]


def prompts(entries):
    calls = [one["data"] for one in entries if one.get("kind") == "call"]
    return {call["request_id"]: call["messages"] for call in calls}


def assert_as_sent(shown, endpoint):
    assert shown == {one.request_id: one.messages for one in endpoint.log}


@pytest.fixture
def sizes(redis_server):
    """The bytes of a run's entries and record in Redis, by Redis's own count, and in history."""

    def measure(run_id):
        client = redis_server.client
        keys = [f"staffed:run:{run_id}{part}" for part in ("", ":entries", ":events")]
        with HistoryStore(default_home()) as history:
            run = "FROM runs WHERE run_id = ?"
            [(record,)] = history.query(f"SELECT length(record) {run}", run_id)
            entries = f"SELECT entry, key FROM entries WHERE nonce IN (SELECT nonce {run})"
            rows = history.query(entries, run_id)
        in_history = record + sum(len(entry) + len(key) for entry, key in rows)
        return sum(client.memory_usage(key, samples=0) for key in keys), in_history

    return measure


def distinct_text(endpoint):
    """What models were told and what they said, each message once."""
    said = [one for request in endpoint.log for one in request.messages]
    calls = [call["function"] for one in said for call in one.get("tool_calls", ())]
    texts = {one["content"] or "" for one in said} | {
        one["name"] + one["arguments"] for one in calls
    }
    return sum(map(len, texts))


@pytest.mark.parametrize(
    ("native", "policy", "tool", "size"),
    [
        (True, None, "page", 1000),
        (False, None, "page", 4000),
        (True, HistoryPolicy(24), "page_as_data", 4000),
        (False, HistoryPolicy(6), "page", 1000),
    ],
)
def test_an_agents_journal_is_at_most_twice_its_text(
    staffed_url, scripted_endpoint, sizes, size, native, policy, tool
):
    endpoint = scripted_endpoint({"*": reading(100, size, tool)})
    engine = Engine(Reader(model_at(endpoint, native_tools=native)), history_policy=policy)
    result = engine.run("Read.", cluster=staffed_url)
    assert (result.answer, result.step_count) == ("read", 101)
    assert max(sizes(result.run_id)) <= 2 * distinct_text(endpoint)
    assert_as_sent(prompts(exported(result.run_id)), endpoint)


def orchestrate(endpoint, url, *more):
    model = ("--model", "m", "--base-url", endpoint.url)
    return ("orchestrate", "--task", "Read.", "--redis", url, "--json", *model, *more)


@pytest.mark.parametrize("size", [1000, 4000])
def test_reacts_journal_and_state_are_at_most_twice_its_text(
    staffed_url, scripted_endpoint, sizes, size
):
    endpoint = scripted_endpoint({"*": reading(100, size)})
    react = ("--method", "react", "--tool", "apps.reading:page", "--max-steps", 101)
    run_id = json.loads(invoke(*orchestrate(endpoint, staffed_url, *react)).stdout)["run_id"]
    assert max(sizes(run_id)) <= 2 * distinct_text(endpoint)
    record, *entries = exported(run_id)
    assert record["state"]["steps"][99]["actions"][0]["observation"] == prose(99, size)
    assert_as_sent(prompts(entries), endpoint)


@pytest.mark.parametrize(
    ("rounds", "turns", "size"), [(1, 100, 1000), (10, 10, 1000), (50, 1, 4000)]
)
def test_magentic_ones_journal_is_at_most_twice_its_text(
    staffed_url, scripted_endpoint, sizes, redis_server, tmp_path, size, rounds, turns
):
    """Each brief retells the rounds before it, so that is not counted as new text."""
    (files := tmp_path / "pages").mkdir()
    for number in range(rounds * turns):
        (files / str(number)).write_text(prose(number, size).replace("\n", " "))
    said = []

    def progress(request):
        done = turn_of(request)
        ledger = magentic.ledger(("coder", f"Read from {done * turns}."))
        said.append(json.dumps(magentic.DONE if done == rounds else ledger))
        return said[-1]

    def coder(request):
        first = int(re.findall(r"Read from (\d+)", request.messages[1]["content"])[-1])
        if (turn := turn_of(request)) < turns:
            return using(request, ("read_file", {"path": f"pages/{first + turn}"}))
        said.append(prose(f"report {first}", size))
        return f"Final Answer: {said[-1]}"

    endpoint = scripted_endpoint(magentic.script(progress, coder=coder))
    limits = ("--max-steps", 51, "--set", "coder.max_steps=101", "--file", files)
    result = json.loads(invoke(*orchestrate(endpoint, staffed_url, *limits)).stdout)
    assert result["answer"] == "the answer"
    told = [one for request in endpoint.log for one in request.messages if one["role"] != "user"]
    read = {one["content"] for one in told if one["role"] != "assistant"}
    text = sum(map(len, [*said, *read]))
    assert text > rounds * turns * size
    assert max(sizes(result["run_id"])) <= 2 * text
    jobs = redis_server.client.keys(f"rq:job:*{result['run_id']}*")
    eventually(lambda: sum(redis_server.client.hstrlen(job, "data") for job in jobs) < text / 2)
    assert_as_sent(prompts(exported(result["run_id"])), endpoint)


def by_events(run, after=0):
    return prompts(vars(event) for event in run.events(after))


class Stall:
    """Keeps the first request of one turn open."""

    def __init__(self, reply, turn):
        self._reply, self._turn = reply, turn
        self.reached, self.released = threading.Event(), threading.Event()

    def __call__(self, request):
        if turn_of(request) == self._turn and not self.reached.is_set():
            self.reached.set()
            self.released.wait(100)
        return self._reply(request)


@pytest.mark.slow
def test_a_conversation_goes_on_after_its_worker_dies(redis_url, start, scripted_endpoint):
    stall = Stall(reading(12, 4000), 6)
    endpoint = scripted_endpoint({"*": stall})
    doomed = start("worker", "--redis", redis_url, *APP)
    agent = ("--agent", "apps.reading:Delegating", "--run-id", "r")
    run = start(*orchestrate(endpoint, redis_url, *agent))
    assert stall.reached.wait(60)
    doomed.__exit__()
    start("worker", "--redis", redis_url, *APP)
    assert run.wait().json["answer"] == "read"
    stall.released.set()
    assert len(endpoint.log) == 14
    assert_as_sent(prompts(exported("r")), endpoint)
    assert stored_bytes() < 2 * distinct_text(endpoint)


def stored_bytes():
    with HistoryStore(default_home()) as history:
        return history.query("SELECT sum(length(entry)) FROM entries")[0][0]


def test_events_from_any_place_a_resume_and_a_fork_show_whole_prompts(
    fake_cluster, scripted_endpoint, monkeypatch
):
    def hurrying(self, state):
        return self.system if state.current_step < 93 else "Hurry."

    endpoint = scripted_endpoint({"*": reading(100, 300)})
    with Client(fake_cluster(model_at(endpoint), ["apps.reading"])) as client:
        run = client.submit("Read.", agent=Reader, max_steps=95)
        assert run.result(60).stop_reason == "max_steps"
        assert len(list(run.events())) > 256  # More than one page.
        assert_as_sent(by_events(run), endpoint)
        late = by_events(run, after=270)
        assert 0 < len(late) < 10
        assert late == {one.request_id: one.messages for one in endpoint.log[-len(late) :]}

        fork = run.fork(91, "Read slowly.")
        assert fork.result(60).usage.calls == 5
        sent = [one.messages for one in endpoint.log]
        assert list(by_events(fork).values()) == sent[:90] + sent[95:]

        del endpoint.log[95:]
        monkeypatch.setattr(Reader, "build_system_prompt", hurrying)
        assert run.resume(max_steps=101).result(60).usage.calls == 95 + 8
        assert_as_sent(by_events(run), endpoint)


def test_messages_that_an_agent_changes_in_place_are_shown_as_they_were_sent(
    staffed_url, scripted_endpoint
):
    class Forgetful(History):
        def append(self, message):
            for old in self.messages[1:-2]:
                old["content"] = "(forgotten)"
            super().append(message)

    endpoint = scripted_endpoint({"*": reading(6, 300)})
    agent = Reader(model_at(endpoint))
    agent.history = Forgetful()
    result = agent.run("Read.", cluster=staffed_url, return_state=True)
    assert "(forgotten)" in str(endpoint.log[-1].messages)
    assert_as_sent(prompts(exported(result.run_id)), endpoint)


def test_a_long_state_is_whole_in_results_and_lists(fake_cluster, scripted_endpoint):
    endpoint = scripted_endpoint({"*": reading(5, 4000)})
    with Client(fake_cluster(model_at(endpoint), ["apps.reading"])) as client:
        state = client.submit("Read.", "react", tools=["apps.reading:page"]).result(60).state
        seen = [step["actions"][0]["observation"] for step in state["steps"][:5]]
        assert seen == [prose(number, 4000) for number in range(5)]
        assert [run.state for run in client.runs()] == [state]


def test_a_job_of_an_older_driver_gets_entries_that_it_can_read(
    redis_url, redis_server, start, scripted_endpoint, monkeypatch
):
    monkeypatch.setattr(formats.JOB, "version", 3)
    start("worker", "--redis", redis_url, *APP)
    endpoint = scripted_endpoint({"*": reading(4, 4000)})
    invoke(*orchestrate(endpoint, redis_url, "--agent", "apps.reading:Delegating", "--run-id", "r"))
    stored = redis_server.client.hvals(f"{redis_url.partition('=')[2]}:run:r:entries")
    entries = list(map(json.loads, stored))
    assert not any("version" in entry for entry in entries)
    assert_as_sent(prompts(entries), endpoint)


@pytest.fixture
def short_run(staffed_url, scripted_endpoint):
    endpoint = scripted_endpoint({"*": reading(5, 300)})
    run_id = Engine(Reader(model_at(endpoint))).run("Read.", cluster=staffed_url).run_id
    with Cluster(Address.of(staffed_url)) as stores:
        yield endpoint, stores.runs.read(run_id), stores.runs.journal(run_id).entries()


@pytest.mark.parametrize("changed", [False, True])
def test_a_prompt_whose_part_is_lost_says_so_and_is_never_wrong(short_run, changed):
    endpoint, _, entries = short_run
    third = [one for one in entries if one.kind == "tool"][2]
    other = [replace(third, data=third.data | {"value": prose("other", 300)})] if changed else []
    entries[entries.index(third) : entries.index(third) + 1] = other
    shown = list(prompts(map(vars, map(EntryReader().whole, entries))).values())
    assert shown[:3] == [one.messages for one in endpoint.log[:3]]
    assert ["was lost" in messages[0]["content"] for messages in shown[3:]] == [True] * 3


def test_a_reply_that_lost_to_another_drivers_gives_way_in_history(
    short_run, staffed_url, monkeypatch, tmp_path
):
    endpoint, record, entries = short_run
    monkeypatch.setenv("QITOS_HOME", str(tmp_path / "other host"))
    first = next(one for one in entries if one.kind == "call")
    with HistoryStore(default_home()) as history:
        history.save_run(record.reopened("queued"), "paused")
        history.offer_entry(record.nonce, replace(first, data=first.data | {"tool_calls": []}))
    agent = Reader(model_at(endpoint))
    assert agent.run("Read.", cluster=staffed_url, run_id=record.run_id) == "read"
    assert len(endpoint.log) == 6
    assert_as_sent(prompts(exported(record.run_id)), endpoint)
