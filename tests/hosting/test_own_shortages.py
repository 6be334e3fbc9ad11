"""What users' code uses up by itself, or says of another disk, is its own failure."""

import errno

import pytest

from qitos import Action, ToolError, ToolRegistry
from qitos.engine.inline import inline_runtime
from support.hosts import with_descriptors
from support.processes import eventually

GREEDY = """
from qitos import AgentModule, Decision, job

KEPT = []


@job
def take(keep):
    print("taking", flush=True)
    files = KEPT if keep else []
    while True:
        files.append(open("/dev/null"))


class Greedy(AgentModule):
    def decide(self, state, observation):
        if results := observation["action_results"]:
            return Decision.final(str(results[0]))
        return Decision.act([take(observation["task"] == "keep")])
"""


@pytest.mark.parametrize("wrapped", [True, False])
def test_another_disk_that_is_full_is_shown_to_the_model(wrapped):
    def upload():
        try:
            raise OSError(errno.EDQUOT, "Disk quota exceeded", "sftp://backup/a")
        except OSError as error:
            raise ToolError(f"Use the other server: {error}") if wrapped else error from None

    with inline_runtime() as root:
        assert "sftp://backup/a" in str(root.call_tool(ToolRegistry([upload]), Action("upload")))


@pytest.fixture
def greedy(tmp_path, redis_url, start, serve):
    serve({})
    (tmp_path / "greedy.py").write_text(GREEDY)
    given = ("--redis", redis_url, "--app", "greedy")

    def workers(count):
        few = with_descriptors(256, 256)
        pool = start("worker", *given, "--processes", count, program=few)
        eventually(lambda: "slots on" in pool.stderr)
        return pool

    def run(task):
        return start("orchestrate", *given, "--agent", "greedy", "--task", task, "--json").wait()

    return workers, run


@pytest.mark.slow
def test_a_job_that_uses_up_descriptors_fails_once_and_gives_them_back(greedy):
    workers, run = greedy
    pool = workers(1)
    for number in (1, 2):
        assert "Too many open files" in run("free").json["answer"]
        assert pool.stderr.count("taking") == number


@pytest.mark.slow
def test_a_job_that_leaves_each_process_short_is_not_passed_on_for_ever(greedy):
    workers, run = greedy
    pool = workers(4)
    assert "all of its 256 file descriptors" in run("keep").json["error"]
    assert pool.stderr.count("taking") == 3
