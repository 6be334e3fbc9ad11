"""Runs that version 0.1 stored go on under today's prompts, and pay for no finished call."""

import json

import pytest

from qitos.cluster import Cluster
from qitos.cluster.address import Address
from qitos.cluster.local import LocalSetup
from qitos.engine.events import UserEvent
from qitos.engine.journal import MemoryJournal
from qitos.engine.routing import Router
from qitos.engine.standing import standing_in
from qitos.engine.workspace import Workspace
from qitos.recipes.methods import built_in_catalog
from qitos.testing import FakeCluster, ScriptedModel, inline_runtime
from qitos_orchestrator.assembly import assemble
from qitos_orchestrator.history import HistoryStore, default_home
from released.script import EVALUATION, RUNS, TASKS, reply
from support.cli import invoke
from support.processes import eventually


def stored(run_id):
    with HistoryStore(default_home()) as history:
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
        plan = assemble(spec, LocalSetup(built_in_catalog(), models=Router(model)))
        with inline_runtime(model, journal=journal) as root:
            root.files, root.standing = Workspace(journal, spec.files), standing_in(entries[:cut])
            result = plan.engine.run_in(root, spec.task)
        assert (result.status, result.answer) == (record.status, record.answer)
        assert result.files.digest == record.files
        done = [one.path for one in journal.entries.values() if one.kind in ("call", "tool")]
        assert len(done) == len(set(done))
        if method != "lats":  # Its unfinished branches may now go deeper.
            assert len(model.requests) == len(calls(entries[cut:]))


def test_an_interrupted_specialist_resumes_on_workers_twice(database, endpoint, qitos):
    left = interrupt(database, "magentic-one", lambda entry: entry.data.get("name") == "run")
    again = ("resume", "magentic-one", "--base-url", endpoint.url, "--json")
    assert json.loads(qitos(*again, "--max-steps", 1).stdout)["stop_reason"] == "max_steps"
    ended = json.loads(qitos(*again, "--max-steps", 9).stdout)
    assert (ended["status"], ended["answer"]) == ("completed", "3")
    assert len(endpoint.log) == left + 1  # And the best guess at the limit.


@pytest.mark.parametrize(("method", "step"), [("magentic-one", 3), ("lats", 2), ("moa", 3)])
def test_a_fork_pays_only_for_its_own_steps(database, endpoint, qitos, method, step):
    _, entries = stored(method)
    begins = next(
        at
        for at, one in enumerate(entries)
        if one.kind == "step" and not one.path and one.data["step"] == step - 1
    )
    ended = qitos("fork", method, "--at", step, "--base-url", endpoint.url, "--json")
    assert json.loads(ended.stdout)["status"] == "completed"
    assert len(endpoint.log) == len(calls(entries[begins:]))


def test_every_run_opens(database):
    listed = {run["run_id"]: run["status"] for run in json.loads(invoke("runs", "--json").stdout)}
    unfinished = {"waiting": "waiting", "interrupted": "queued"}
    assert listed == dict.fromkeys([*RUNS, "reporter"], "completed") | unfinished
    rows = "SELECT entry FROM entries JOIN runs USING (nonce) WHERE run_id = ? ORDER BY id"
    for run_id in listed:
        assert invoke("show", run_id).exit_code == 0
        exported = invoke("export", run_id).stdout.splitlines()[1:]
        assert exported == [entry for (entry,) in database.execute(rows, (run_id,))]


@pytest.mark.parametrize("method", RUNS)
def test_each_of_its_entries_has_a_type(database, method):
    assert not [entry for entry in stored(method)[1] if isinstance(entry.event, UserEvent)]


def test_a_run_that_ctrl_c_stopped_resumes(database, endpoint, qitos):
    paid, whole = (len(calls(stored(run_id)[1])) for run_id in ("interrupted", "magentic-one"))
    ended = qitos("resume", "interrupted", "--json").json
    assert (ended["status"], ended["answer"], ended["usage"]["calls"]) == ("completed", "3", whole)
    assert 0 < len(endpoint.log) == whole - paid < whole


def test_a_waiting_run_takes_its_answers_and_goes_on(database, endpoint, start):
    paid, whole = (len(calls(stored(run_id)[1])) for run_id in ("waiting", "magentic-one"))
    assert invoke("review", "waiting", "--approve").exit_code == 0
    resumed = start("resume", "waiting", "--json")

    def approve_until_it_ends():
        invoke("review", "waiting", "--approve")
        return resumed.process.poll() is not None

    eventually(approve_until_it_ends)
    assert (resumed.json["status"], resumed.json["answer"]) == ("completed", "3")
    assert len(endpoint.log) == whole - paid < whole


def test_a_users_events_under_our_names_do_not_mislead_a_fork(database, endpoint, qitos):
    assert qitos("fork", "reporter", "--at", 2, "--json").json["status"] == "completed"
    assert [request.text for request in endpoint.script.requests] == ["Step 1"]


def test_a_stopped_evaluation_pays_only_for_the_rest(database, recorded, endpoint, qitos, tmp_path):
    (tmp_path / "tasks.json").write_text(json.dumps(TASKS))
    (tmp_path / "evaluation").mkdir()
    for name, text in json.loads(recorded("evaluation.json")).items():
        (tmp_path / "evaluation" / name).write_text(text)
    ended = qitos(*EVALUATION, "--model", "m", "--base-url", endpoint.url, "--json")
    assert ended.code == 0, ended.stderr
    summary = ended.json["methods"]["self-refine"]
    assert (summary["n"], summary["score"]) == (3, 1)
    roles = [request.role for request in endpoint.script.requests]
    assert roles == ["self_refine.refine", "self_refine.feedback"]
    sample = json.loads((tmp_path / "evaluation" / "results.jsonl").read_text().splitlines()[0])
    fork = qitos("fork", sample["run_id"], "--at", 2, "--json").json
    assert (fork["status"], fork["usage"]["calls"]) == ("completed", 2)


def test_a_half_done_job_that_was_left_in_the_queue_goes_on(database, endpoint):
    record, entries = stored("reflexion")
    (job,) = next(one for one in entries if one.kind == "submitted").data["jobs"]
    before_its_answer = entries[: entries.index(calls(entries)[1])]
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
    with FakeCluster() as fake, Cluster(Address.of(fake)) as stores:
        stores.runs.create(record)
        journal = stores.runs.journal(record.run_id, record.nonce)
        blobs = dict(database.execute("SELECT digest, content FROM blobs"))
        stores.address.client().hset(f"qitos:run:{record.run_id}:blobs", mapping=blobs)
        for entry in before_its_answer:
            journal.put(entry)
        stores.jobs.enqueue([payload])
        eventually(lambda: journal.get(job["key"]))
        assert journal.get(job["key"]).data["value"]["answer"] == "set"
    assert len(endpoint.log) == 1
