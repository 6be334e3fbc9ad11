"""Our Lua writes RQ's keys itself, so RQ's own classes and commands must agree with it."""

import json
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from rq import Queue, Worker
from rq.job import Job
from rq.serializers import JSONSerializer

from apps.fanning import Fan
from qitos.models import OpenAICompatibleModel
from support.fanning import APP, Hold, echo, fan
from support.processes import eventually

pytestmark = pytest.mark.slow

RQ = [sys.executable, "-P", "-c", "from rq.cli import main; main()"]
RESTRICTED = ("--serializer", "json", "--job-class", "qitos.cluster.queues.RestrictedJob")


def queue_of(server, url):
    name = url.rpartition("=")[2] + ".model"
    return Queue(name, connection=server.client, serializer=JSONSerializer)


def test_rq_sees_each_job_queued_then_started_then_finished(
    redis_server, redis_url, start, scripted_endpoint
):
    hold = Hold("a 0", "b 0")
    endpoint = scripted_endpoint({"*": hold})
    queue = queue_of(redis_server, redis_url)
    run = start(*fan(endpoint, "a,b", "--redis", redis_url))
    eventually(lambda: "No worker serves" in run.stderr)
    assert not endpoint.log

    start("worker", "--redis", redis_url, "--concurrency", 1, *APP)
    eventually(lambda: endpoint.log)
    (waiting,) = queue.jobs
    assert waiting.func_name == "qitos_workers.entry.perform"
    assert waiting.args[0]["args"] == ["b", 1]
    (started,) = queue.started_job_registry.get_job_ids()
    (worker,) = Worker.all(queue=queue)
    assert queue.fetch_job(started).worker_name == worker.name
    eventually(lambda: Worker.all(queue=queue)[0].get_state() == "busy")
    info = start("info", "--url", redis_server.url, "--raw", queue.name, program=RQ).wait()
    assert f"queue {queue.name} 1, 1 executing, 0 finished, 0 failed" in info.stdout

    hold.release()
    assert run.wait().json["answer"] == "<<a 0> | <b 0>>"
    # A job's result reaches the run before the job is settled.
    eventually(lambda: not queue.started_job_registry.get_job_ids())
    assert sorted(queue.finished_job_registry.get_job_ids()) == sorted([started, waiting.id])
    assert waiting.get_status() == "finished"
    assert Worker.all(queue=queue)[0].successful_job_count == 2


def test_a_stock_rq_worker_runs_our_jobs(redis_server, redis_url, start, scripted_endpoint):
    endpoint = scripted_endpoint({"*": echo})
    queues = [f"{redis_url.rpartition('=')[2]}.{lane}" for lane in ("model", "code")]
    env = {"QITOS_APPS": "apps.fanning"}
    start("worker", "--url", redis_server.url, *RESTRICTED, *queues, program=RQ, env=env)
    agent = Fan(OpenAICompatibleModel(model="m", base_url=endpoint.url))
    assert agent.run("a,b", cluster=redis_url) == "<<a 0> | <b 0>>"


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (self.path, "w")


@pytest.mark.parametrize("stock", [False, True])
def test_foreign_jobs_are_refused_with_the_reason(redis_server, redis_url, start, tmp_path, stock):
    queue, mark = queue_of(redis_server, redis_url), str(tmp_path / "ran")
    entry = "qitos_workers.entry.perform"
    foreign = queue.enqueue("os.mkdir", mark)
    newer = queue.enqueue(entry, {"version": 99})
    pickled = queue.enqueue(entry, {})
    redis_server.client.hset(pickled.key, "data", pickle.dumps(Touch(mark)))
    ticket = {"key": "1#a", "kind": "os:mkdir", "args": [mark], "kwargs": {}, "files": ""}
    run = {"version": 1, "run": "r", "nonce": "n", "budget": {}, "bulk": False, "label": ""}
    unknown = queue.enqueue(
        entry, run | ticket | {"lane": "model", "models": {"default": None, "roles": {}}}
    )
    if stock:
        start("worker", "--url", redis_server.url, *RESTRICTED, queue.name, program=RQ)
    else:
        start("worker", "--redis", redis_url)
    eventually(lambda: queue.failed_job_registry.count == 4)

    def reason(job):
        return Job.fetch(job.id, redis_server.client, JSONSerializer).latest_result().exc_string

    assert "names 'os.mkdir'" in reason(foreign)
    assert "format version 99" in reason(newer)
    assert "'os:mkdir' is not registered" in reason(unknown)
    assert "never loads a pickle" in reason(pickled)
    assert not (tmp_path / "ran").exists()


def test_one_worker_process_holds_hundreds_of_jobs(redis_url, start, scripted_endpoint):
    names = [f"n{number}" for number in range(200)]
    hold = Hold(*(f"{name} 0" for name in names))
    endpoint = scripted_endpoint({"*": hold})
    start("worker", "--redis", redis_url, "--concurrency", 200, *APP)
    agent = Fan(OpenAICompatibleModel(model="m", base_url=endpoint.url))
    with ThreadPoolExecutor() as threads:
        running = threads.submit(agent.run, ",".join(names), cluster=redis_url, return_state=True)
        hold.reached()
        hold.release()
        assert running.result().state.results == [f"<{name} 0>" for name in names]


def test_two_clusters_share_a_server_without_meeting(
    redis_server, redis_url, staffed_url, start, qitos, scripted_endpoint
):
    endpoint = scripted_endpoint({"*": echo})
    elsewhere = {"QITOS_HOME": "elsewhere"}
    unserved = start(*fan(endpoint, "a", "--redis", redis_url, "--run-id", "twin"), env=elsewhere)
    eventually(lambda: "No worker serves" in unserved.stderr)
    server = ("--redis", redis_server.url, "--prefix", "staffed")
    assert qitos(*fan(endpoint, "b", *server, "--run-id", "twin")).json["answer"] == "<<b 0>>"
    listed = json.loads(qitos("runs", "--json", "--redis", redis_url, env=elsewhere).stdout)
    assert [(run["task"], run["status"]) for run in listed] == [("a", "running")]
