"""Runs that version 0.1 stored go on under today's prompts, and pay for no finished call."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from qitos.cluster.address import Address
from qitos.cluster.journal import RedisJournal
from qitos.cluster.link import Link
from qitos.cluster.local import LocalSetup
from qitos.cluster.queues import enqueue
from qitos.engine.journal import MemoryJournal
from qitos.engine.routing import Router
from qitos.engine.standing import standing_in
from qitos.engine.workspace import Workspace
from qitos.recipes.methods import built_in_catalog
from qitos.testing import FakeCluster, ScriptedModel, inline_runtime
from qitos_orchestrator.history import History, default_home
from qitos_orchestrator.plan import plan_run
from released.script import RUNS, reply
from support.processes import eventually

DUMP = Path(__file__).with_name("released") / "history.sql.gz"


@pytest.fixture
def database():
    default_home().mkdir()
    with closing(sqlite3.connect(default_home() / "history.db", isolation_level=None)) as opened:
        opened.executescript(gzip.decompress(DUMP.read_bytes()).decode())
        yield opened


def stored(run_id):
    with History(default_home()) as history:
        record = history.find(run_id).record
        return record, history.entries(record.nonce)


def calls(entries):
    return [entry for entry in entries if entry.kind == "call"]


def interrupt(database, run_id, after):
    """Leave what a crash leaves, just after the first entry that `after` accepts."""
    record, entries = stored(run_id)
    kept = next(at for at, entry in enumerate(entries, 1) if after(entry))
    for entry in entries[kept:]:
        database.execute("DELETE FROM entries WHERE nonce=? AND key=?", (record.nonce, entry.key))
    database.execute(
        "UPDATE runs SET status='running', record=json_set(record, '$.status', 'running') "
        "WHERE nonce=?",
        (record.nonce,),
    )
    return len(calls(entries[kept:]))


@pytest.mark.parametrize("method", RUNS)
def test_wherever_it_was_interrupted_no_finished_call_is_made_again(database, method):
    record, entries = stored(method)
    blobs = dict(database.execute("SELECT digest, content FROM blobs"))
    spec = record.spec.model_copy(update={"model": None})
    cuts = [at for at, entry in enumerate(entries, 1) if entry.kind in ("call", "tool", "job")]
    for cut in cuts[:: 5 if method == "lats" else 1]:
        journal, model = MemoryJournal(), ScriptedModel({"*": reply})
        journal.put_blobs(blobs)
        for entry in entries[:cut]:
            journal.put(entry)
        plan = plan_run(spec, LocalSetup(built_in_catalog(), models=Router(model)))
        with inline_runtime(model, journal=journal) as root:
            root.files, root.standing = Workspace(journal, spec.files), standing_in(entries[:cut])
            result = plan.engine.run_in(root, spec.task)
        assert (result.status, result.answer) == (record.status, record.answer)
        assert result.files.digest == record.files
        done = [one.path for one in journal.entries.values() if one.kind in ("call", "tool")]
        assert len(done) == len(set(done))
        if method != "lats":  # Its unfinished branches may now go deeper.
            assert len(model.requests) == len(calls(entries[cut:]))


def test_an_interrupted_specialist_resumes_on_workers_twice(database, scripted_endpoint, qitos):
    left = interrupt(database, "magentic-one", lambda entry: entry.data.get("name") == "run")
    endpoint = scripted_endpoint({"*": reply})
    again = ("resume", "magentic-one", "--base-url", endpoint.url, "--json")
    assert json.loads(qitos(*again, "--max-steps", 1).stdout)["stop_reason"] == "max_steps"
    ended = json.loads(qitos(*again, "--max-steps", 9).stdout)
    assert (ended["status"], ended["answer"]) == ("completed", "3")
    assert len(endpoint.log) == left + 1  # And the best guess at the limit.


@pytest.mark.parametrize(("method", "step"), [("magentic-one", 3), ("lats", 2), ("moa", 3)])
def test_a_fork_pays_only_for_its_own_steps(database, scripted_endpoint, qitos, method, step):
    _, entries = stored(method)
    begins = next(
        at
        for at, one in enumerate(entries)
        if one.kind == "step" and not one.path and one.data["step"] == step - 1
    )
    endpoint = scripted_endpoint({"*": reply})
    ended = qitos("fork", method, "--at", step, "--base-url", endpoint.url, "--json")
    assert json.loads(ended.stdout)["status"] == "completed"
    assert len(endpoint.log) == len(calls(entries[begins:]))


def test_a_half_done_job_that_was_left_in_the_queue_goes_on(database, scripted_endpoint):
    record, entries = stored("reflexion")
    (job,) = next(one for one in entries if one.kind == "submitted").data["jobs"]
    before_its_answer = entries[: entries.index(calls(entries)[1])]
    endpoint = scripted_endpoint({"*": reply})
    payload = {
        "version": 1,
        "run": record.run_id,
        "nonce": record.nonce,
        "kind": "trial",
        "args": ["reflexion.act", "Make n 3.", None, ["qitos.kit.tools.code:run_shell"], 10, None],
        "kwargs": {},
        "lane": "code",
        "files": record.spec.files,
        "models": {"default": {"model": "m", "base_url": endpoint.url}, "roles": {}},
        "budget": {},
        "bulk": False,
        "review": [],
    } | job
    with FakeCluster() as cluster, Link(Address.of(cluster)) as link:
        link.run("create", record.run_id, record.nonce, record.encode(), 1)
        journal = RedisJournal(link, record.run_id, record.nonce)
        journal.store_blobs(dict(database.execute("SELECT digest, content FROM blobs")))
        for entry in before_its_answer:
            journal.put(entry)
        enqueue(link, [payload])
        eventually(lambda: journal.get(job["key"]))
        assert journal.get(job["key"]).data["value"]["answer"] == "set"
    assert len(endpoint.log) == 1
