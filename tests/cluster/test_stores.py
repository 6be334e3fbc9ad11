"""The cluster's stores, as the service uses them."""

import pytest

from qitos.cluster import Cluster
from qitos.cluster.address import Address
from qitos.cluster.records import RunRecord, RunSpec
from qitos.core.errors import AuthenticationFailed
from qitos.engine.events import Question, Verdict
from qitos.engine.journal import Entry, MemoryJournal
from qitos.engine.workspace import Workspace
from qitos.testing import FakeCluster, ScriptedModel
from support.processes import eventually

SPEC = RunSpec(task="Say 3.", method="direct")


@pytest.fixture
def stores(redis_url):
    with Cluster(Address.parse(redis_url)) as cluster:
        yield cluster


def ended(stores, run_id):
    return eventually(lambda: (record := stores.runs.read(run_id)).ended and record)


def test_a_failed_run_is_requeued_and_completes():
    model = ScriptedModel({"*": [AuthenticationFailed("Bad key."), "Final Answer: 3"]})
    with FakeCluster(model) as fake, Cluster(Address.of(fake)) as stores:
        run_id = stores.runs.submit(RunRecord.new(SPEC), Workspace()).run_id
        failed = ended(stores, run_id)
        assert failed.status == "failed"
        assert stores.runs.requeue(failed)
        record = ended(stores, run_id)
    assert (record.status, record.answer, record.error) == ("completed", "3", None)


def test_a_run_submitted_with_its_journal_pays_for_nothing_again():
    model = ScriptedModel({"*": "Final Answer: 3"})
    with FakeCluster(model) as fake, Cluster(Address.of(fake)) as stores:
        first = ended(stores, stores.runs.submit(RunRecord.new(SPEC), Workspace()).run_id)
        entries = stores.runs.journal(first.run_id).entries()
        stores.runs.submit(RunRecord.new(SPEC, "copy"), Workspace(MemoryJournal()), entries)
        assert ended(stores, "copy").answer == "3"
    assert len(model.requests) == 1


def test_a_run_with_a_driver_is_not_requeued(stores):
    record = RunRecord.new(SPEC)
    assert not stores.runs.requeue(record)
    assert stores.runs.acquire(record, "one", "fence", revive=False).outcome == "created"
    assert stores.runs.acquire(record, "two", "other", revive=False) == ("held", "one")
    assert not stores.runs.requeue(record)
    stores.runs.release(record.run_id, "fence")
    assert stores.runs.requeue(record)


def test_a_run_requeued_before_its_last_driver_has_left_gets_another(stores):
    record, queue = stores.runs.submit(RunRecord.new(SPEC), Workspace()), stores.jobs.queue("runs")
    (claim,) = stores.jobs.claim("one", queue, 1)
    stores.runs.acquire(record, "one", "fence", revive=False)
    assert stores.runs.finish(record.changed(status="failed"), "fence")
    assert stores.runs.requeue(record)
    stores.jobs.settle("one", claim, "finished")
    assert [one.run_id for one in stores.jobs.claim("two", queue, 9)] == [record.run_id]


def test_only_questions_and_answers_decide_whether_a_run_waits(stores):
    record = stores.runs.create(RunRecord.new(SPEC))
    journal = stores.runs.journal(record.run_id, record.nonce)
    statuses = []
    for entry in (
        Entry("#question-of-mine", "question-of", {}),
        Entry.of("#a", Question("#b", "plan", "Go?")),
        Entry("#answer-of-mine", "answer-of", {}),
        Entry.of("#b", Verdict(True, "Go.")),
    ):
        journal.put(entry)
        statuses.append(stores.runs.read(record.run_id).status)
    assert statuses == ["queued", "waiting", "waiting", "queued"]


def test_a_new_runs_job_need_not_look_for_earlier_calls():
    with FakeCluster(ScriptedModel({}), workers=0) as fake, Cluster(Address.of(fake)) as stores:
        stores.runs.submit(RunRecord.new(SPEC), Workspace())
        (claim,) = eventually(lambda: stores.jobs.claim("worker", stores.jobs.queue("model"), 1))
        assert claim.blank


def test_a_job_resumed_on_a_new_redis_finds_its_earlier_calls(qitos, scripted_endpoint):
    endpoint = scripted_endpoint({"twice": ["a", "b"]})
    given = ("--agent", "apps.twice:Twice", "--model", "m", "--base-url", endpoint.url)
    qitos("orchestrate", "--task", "go", "--run-id", "r", "--token-budget", 1, *given)
    assert len(endpoint.log) == 1
    assert qitos("resume", "r", "--token-budget", 1000).stdout == "ab\n"
    assert len(endpoint.log) == 2
