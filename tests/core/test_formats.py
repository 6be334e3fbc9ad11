"""Older stored data is upgraded in order, and newer data is refused."""

import json
import sqlite3
from contextlib import closing

import pytest

from qitos import Client
from qitos.cluster import Cluster
from qitos.cluster.address import Address
from qitos.cluster.payload import job_payload
from qitos.cluster.records import RunRecord, RunSpec
from qitos.core import formats
from qitos.core.cancel import CancelToken
from qitos.core.errors import UsageError
from qitos.core.model import Reply
from qitos.core.usage import Usage
from qitos.engine.catalog import reference
from qitos.engine.journal import Entry, MemoryJournal
from qitos.engine.routing import Router
from qitos.engine.session import Session, Ticket
from qitos.engine.workspace import Workspace
from qitos.kit.tools import list_files
from qitos.models import OpenAICompatibleModel
from qitos.testing import ScriptedEndpoint, ScriptedModel
from qitos.testing.scripted import Delayed
from qitos_orchestrator.history import HistoryStore, default_home
from qitos_workers.executor import Executor
from support.cli import invoke, refusal
from support.processes import eventually

THREE = formats.Format(lambda text: f"{text}b", lambda text: f"{text}c")


def test_each_version_takes_the_upgrades_after_it():
    assert [THREE.upgrade("a", version, "It") for version in (1, 2, 3)] == ["abc", "ac", "a"]


@pytest.mark.parametrize("version", [0, -1, None, "1", [1]])
def test_what_is_no_version_is_not_blamed_on_a_newer_qitos(version):
    with pytest.raises(UsageError, match="Fix or replace it"):
        THREE.upgrade("a", version, "It")


def test_an_older_job_keeps_its_text_tools_and_gets_a_usage_that_its_driver_can_read(fake_cluster):
    def agent_turn(job_version):
        reply = Reply("Final Answer: ok", Usage(1, 9, 9, cached_tokens=5))
        with ScriptedEndpoint({"*": reply}) as endpoint, Cluster(Address.of(fake)) as stores:
            record = stores.runs.create(RunRecord.new(RunSpec(task="go", method="react")))
            models = Router(OpenAICompatibleModel("m", endpoint.url))
            arguments = ["react", "go", None, [reference(list_files)], 1, None]
            ticket = Ticket("1#a", "trial", arguments, {}, "react", "model", "", models)
            session = Session(record.run_id, record.nonce, MemoryJournal())
            with closing(Executor(stores, fake.local, "worker")) as executor:
                payload = job_payload(session, ticket, in_process=False)
                executor.perform(payload | {"version": job_version}, CancelToken())
            entries = stores.runs.journal(record.run_id).entries()
        (call,) = [entry.data for entry in entries if entry.kind == "call"]
        return "tools" in endpoint.log[0].body, "cached_tokens" in call["usage"]

    fake = fake_cluster()
    assert [agent_turn(version) for version in (1, 2, 3)] == [(False, False)] * 2 + [(True, True)]


@pytest.fixture
def database():
    with HistoryStore(default_home()) as history:
        files = Workspace().with_files({"a": b"1"}).copied_to(history)
        record = RunRecord.new(RunSpec(task="go", method="direct", files=files.digest), "r")
        history.save_run(record.changed(status="completed", files=""), "driver")
        history.save_entry(record.nonce, Entry("#a", "progress", {}))
    with closing(sqlite3.connect(default_home() / "history.db", isolation_level=None)) as opened:
        yield opened


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("PRAGMA user_version = 99", "history.db"),
        ("UPDATE runs SET record = json_set(record, '$.version', 99)", "The run r"),
        ("UPDATE entries SET entry = json_set(entry, '$.version', 99)", "A journal entry"),
        (
            """INSERT INTO blobs VALUES ('newer', CAST('{"version": 99}' AS BLOB));
            UPDATE runs SET record = json_set(record, '$.files', 'newer')""",
            "This workspace",
        ),
    ],
)
def test_what_a_newer_qitos_stored_is_refused(database, change, named):
    assert invoke("show", "r").exit_code == 0
    database.executescript(change)
    message = refusal("show", "r")
    assert f"{named} has format version 99" in message
    assert "Upgrade qitos" in message


def test_history_is_upgraded_whole_or_not_at_all(database, monkeypatch):
    def running(sql):
        return lambda opened: opened.execute(sql).connection

    now = formats.HISTORY.version
    add = [running("SELECT 1")] * (now - 1) + [running("ALTER TABLE runs ADD COLUMN label TEXT")]
    monkeypatch.setattr(formats, "HISTORY", formats.Format(*add, running("DROP TABLE missing")))
    assert "no such table" in refusal("runs")
    assert database.execute("PRAGMA user_version").fetchone() == (now,)
    monkeypatch.setattr(
        formats, "HISTORY", formats.Format(*add, running("UPDATE runs SET label = 7"))
    )
    assert invoke("show", "r").exit_code == 0
    assert database.execute("SELECT label FROM runs").fetchall() == [("7",)]
    assert database.execute("PRAGMA user_version").fetchone() == (now + 2,)


class NewerEntry(Entry):
    @property
    def encoded(self):
        return json.dumps({"version": 99})


def test_an_entry_from_a_newer_worker_fails_its_run_and_no_other(fake_cluster):
    model = ScriptedModel({"*": [Delayed(100, "late"), "Final Answer: 3"]})
    fake = fake_cluster(model)
    with Client(fake) as client, Cluster(Address.of(fake)) as stores:
        run = client.submit("Say 3.", "direct")
        eventually(lambda: model.requests)
        nonce = stores.runs.read(run.run_id).nonce
        stores.runs.journal(run.run_id, nonce).put(NewerEntry("1#a", "new", {}))
        assert "Upgrade qitos" in run.result(45).error
        assert client.submit("Say 3.", "direct").result(45).answer == "3"
