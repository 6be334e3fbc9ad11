import json
import os
import pty
import re
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest

from qitos.core import limits
from qitos.core.terminal import printable
from qitos.engine.inputs import gather
from qitos.engine.workspace import Workspace
from qitos.testing.endpoint import Raw
from qitos_orchestrator.output import write_output
from support.cli import invoke, refusal
from support.magentic import DONE, ledger, one_round, script
from support.processes import QITOS, RedisServer, eventually, free_port, is_alive, living

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_team.py"
ESCAPES = "\x1b]0;title\x07\x9b2J[/bold]"
RUN = ("orchestrate", "--task", "the task")


@pytest.fixture(autouse=True)
def own_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def staffed(monkeypatch, staffed_url):
    monkeypatch.setenv("QITOS_REDIS_URL", staffed_url)


def write(files, folder="."):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def git_apply(patch, folder):
    # The ceiling keeps git from taking a repository above the test's folder for its own.
    ceiling = {"GIT_CEILING_DIRECTORIES": str(Path(folder).resolve().parent)}
    command = ["git", "apply", Path(patch).resolve()]
    subprocess.run(command, cwd=folder, env=os.environ | ceiling, check=True)


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from qitos.cli import main\n"
        "for name in [None, *main.commands]:\n"
        "    main([name, '--help'] if name else ['--help'], standalone_mode=False)\n"
        "print(sorted({'openai', 'pydantic', 'redis', 'rich'} & sys.modules.keys()))"
    )
    shown = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "--run-id" in shown
    assert shown.endswith("\n[]\n")


def test_commands_run_where_scheduling_cannot_be_asked_about(monkeypatch):
    monkeypatch.setattr(os, "sched_getscheduler", Mock(side_effect=OSError), raising=False)
    assert invoke("runs", "--json").stdout == "[]\n"


def test_no_model_and_no_key_name_their_remedies():
    assert "QITOS_MODEL" in refusal(*RUN)
    assert "OPENAI_API_KEY" in refusal(*RUN, "--model", "gpt")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--task", " "], "The task is empty"),
        (["--task", "x" * (limits.MAX_TASK_BYTES + 1)], "limit of 1 MiB"),
        (["--file", "missing.csv"], "no file or folder 'missing.csv'"),
        (["--file", "~nobody-here/x"], "no file or folder"),
        (["--file", "x" * 300], "Cannot read"),
        (["--file", ".env"], "may hold secrets"),
        (["--file", "huge"], "huge is larger than the limit of 512 MiB"),
        (["--file", "a/same", "--file", "b/same"], "would both be 'same'"),
        (["--file", "a", "--out", "."], "a/same exists"),
        (["--out", "done"], "answer.md exists"),
        (["--out", "huge/out"], "not a writable folder"),
        (["--method", "nope"], "magentic-one"),
        (["--set", "nope=1"], "max_stalls"),
        (["--set", "max_stalls=many"], "valid integer"),
        (["--method", "reflexion", "--verify", "nope -q"], "The sandbox has no nope"),
        (["--app", "json.py"], "module 'json', which already comes from"),
        (["--agent", "apps.fanning:Fan", "--set", "specialists=coder"], "has no specialists"),
        (["--app", "nope"], "Cannot import 'nope'"),
        (["--agent", "os:path"], "not what --agent takes"),
        (["--cost-budget", "1"], "needs a price"),
        (["--run-id", "../up"], "not a run id"),
        (["--redis", "localhost:6379"], "redis://"),
    ],
)
def test_bad_input_is_refused_before_any_call(serve, flags, said):
    endpoint = serve({})
    write(dict.fromkeys([".env", "huge", "json.py", "a/same", "b/same", "done/answer.md"], b""))
    os.truncate("huge", 8 * 1024**3)
    assert said in refusal(*RUN, *flags)
    assert not endpoint.log


def test_a_command_that_needs_no_worker_of_its_own_leaves_none(serve, staffed_url):
    serve({"direct": "hi"})
    before = set(psutil.Process().children())
    refusal(*RUN, "--method", "nope")
    write({"run.yaml": f"redis: {staffed_url}".encode()})
    assert invoke(*RUN, "--method", "direct", "--config", "run.yaml").stdout == "hi\n"
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize("command", [RUN, ["runs"], ["show", "x"], ["worker"]])
def test_unreachable_redis_is_named_without_its_password(serve, command):
    serve({})
    place = f"127.0.0.1:{free_port()}"
    message = refusal(*command, "--redis", f"redis://:hunter2@{place}")
    assert f"Cannot reach Redis at redis://{place}" in message
    assert "hunter2" not in message


def test_a_run_can_be_listed_shown_and_exported(serve, staffed):
    endpoint = serve(one_round(("analyst", "think"), analyst="a thought"))
    result = invoke(*RUN, "--json")
    summary = json.loads(result.stdout)
    run_id = summary["run_id"]
    assert result.exit_code == 0
    ending = [summary[key] for key in ("status", "answer", "stop_reason", "error")]
    assert ending == ["completed", "the answer", "final", None]
    assert summary["state"]["fact_bank"] == ["Given: a task"]
    assert summary["usage"]["calls"] == len(endpoint.log) == 6
    assert summary["usage"]["input_tokens"] == sum(one.input_tokens for one in endpoint.log)
    assert {"  1. do it", "to analyst: think", "analyst: a thought"} <= {*result.stderr.split("\n")}

    assert json.loads(invoke("show", run_id, "--json").stdout) == summary
    assert summary in json.loads(invoke("runs", "--json").stdout)
    assert re.search(rf"{run_id} .* completed +magentic-one +6 ", invoke("runs").stdout)
    assert "analyst: a thought" in invoke("show", run_id).stdout
    record, *entries = map(json.loads, invoke("export", run_id).stdout.splitlines())
    assert (record["version"], record["run_id"]) == (6, run_id)
    assert [entry["kind"] for entry in entries].count("call") == 6
    assert "qitos runs" in refusal("show", "nope")


def test_exit_codes_tell_a_limit_from_a_failure(serve, staffed):
    serve(script(ledger(("analyst", "think")), analyst="a thought"))
    limited = invoke(*RUN, "--max-steps", 1)
    assert (limited.exit_code, limited.stdout) == (3, "the answer\n")
    serve({"*": Raw(401, {"error": {"message": "bad key"}})})
    failed = invoke(*RUN)
    assert (failed.exit_code, failed.stdout) == (1, "")
    assert "qitos resume" in failed.stderr
    assert "Traceback" not in failed.stderr


def test_an_agent_of_ones_own_runs_and_its_prints_stay_off_stdout(serve, staffed):
    endpoint = serve({"*": "Final Answer: hello"})
    Path("own_greeter.py").write_text(
        "from qitos import AgentModule\n"
        "print('importing')\n"
        "class Greeter(AgentModule):\n"
        "    def __init__(self, llm=None, language='English'):\n"
        "        super().__init__(llm=llm)\n"
        "        self.language = language\n"
        "    def build_system_prompt(self, state):\n"
        "        print('prompting')\n"
        "        return f'Speak {self.language}.'\n"
    )
    result = invoke(*RUN, "--agent", "own_greeter:Greeter", "--set", "language=Welsh")
    assert (result.exit_code, result.stdout) == (0, "hello\n")
    assert "Speak Welsh." in endpoint.script.requests[0].text
    assert {"importing", "prompting"} <= set(result.stderr.splitlines())


def test_files_go_to_a_worker_and_come_back_with_a_patch(serve, staffed):
    write({"src/a.txt": b"one\n", "src/old.txt": b"old\n"}, "project")
    code = "```sh\necho two >> src/a.txt; rm src/old.txt; ln -s .. up\n```"
    serve(one_round(("coder", "edit"), coder=[code, "edited"]))
    result = invoke(*RUN, "--file", "project/.", "--out", "out", "--json")
    out = contents("out")
    assert out.keys() == {"answer.md", "changes.patch", "src/a.txt"}
    assert not os.path.lexists("out/up")
    assert out["answer.md"] == b"the answer\n"
    assert contents("project")["src/a.txt"] == b"one\n"
    git_apply("out/changes.patch", "project")
    assert contents("project") == {"src/a.txt": b"one\ntwo\n"}
    assert invoke("show", json.loads(result.stdout)["run_id"], "--out", "again").exit_code == 0
    assert contents("again") == out


def test_a_folder_brings_no_secrets_ignored_files_or_outside_links():
    kept = {"a.txt": b"a", ".env.example": b"", ".gitignore": b"*.log\r\n!\r\nx\\\r\n[z-a]\r\n"}
    write(kept | dict.fromkeys([".env", ".git/config", "deep/.env.local", "x.log"], b"s"), "p")
    write({"outside": b"s"})
    for name, target in {
        "inner": "a.txt",
        "outer": "../outside",
        "env": ".env",
        "up": "..",
    }.items():
        Path("p", name).symlink_to(target)
    warnings = []
    assert set(gather(["p"], warnings.append).paths()) == {f"p/{one}" for one in [*kept, "inner"]}
    assert len(warnings) == 3
    assert not gather(["p/deep"], warnings.append).paths()
    assert "adds nothing" in warnings[-1]


ROWS = [b"%d,x\n" % number for number in range(30_000)]
TABLE = b"".join(ROWS)


def test_every_kind_of_change_applies_with_git():
    changes = {
        "no-newline": (b"a", b"b"),
        "crlf": (b"a\r\nb\r\n", b"a\r\nc\r\n"),
        'sp ace/"é"\t.txt': (b"\xe9\n", b"\xe8\x0c\r.\n"),
        "empty-new": (None, b""),
        "empty-gone": (b"", None),
        "binary": (b"\0a", bytes(range(256)) * 3),
        "binary-new": (None, b"\0"),
        "binary-gone": (b"\0", None),
        "filtered.csv": (TABLE, b"".join(ROWS[::2])),
        "one-row.csv": (TABLE, TABLE.replace(b"\n777,x", b"\n777,y")),
        "appended.csv": (TABLE, TABLE + b"end"),
        "table-new.csv": (None, TABLE),
        "table-gone.csv": (TABLE, None),
    }
    before, after = (
        {name: pair[side] for name, pair in changes.items() if pair[side] is not None}
        for side in (0, 1)
    )
    write(before, "tree")
    write(after, "wanted")
    Path("wanted/crlf").chmod(0o755)
    write_output(Path("out"), "", gather(["tree/."]), gather(["wanted/."]))
    git_apply("out/changes.patch", "tree")
    assert contents("tree") == after
    assert os.access("tree/crlf", os.X_OK)
    assert os.access("out/crlf", os.X_OK)


def test_out_overwrites_nothing_follows_no_link_and_makes_no_repository():
    write({"out/report.txt": b"mine", "elsewhere/keep": b""})
    Path("out/data").symlink_to("../elsewhere")
    made = ["report.txt", "answer.md", "data/x", ".git/config", "sub/.GIT/hooks/pre-commit"]
    remarks = write_output(Path("out"), "42", Workspace(), gather(dict.fromkeys(made, b"new")))
    out = contents("out")
    assert b".git/" not in out.pop("changes.patch").lower()
    assert out == {"report.txt": b"mine", "answer.md": b"42\n"} | dict.fromkeys(
        ["report-2.txt", "answer-2.md", "data-2/x"], b"new"
    )
    assert contents("elsewhere") == {"keep": b""}
    assert len(remarks) == 4


def test_doctor_reports_without_paying_for_a_call(serve, redis_url):
    assert invoke("doctor").exit_code == 1
    endpoint = serve({})
    result = invoke("doctor", "--json", "--redis", redis_url, "--model", "mistyped")
    warnings = " ".join(
        one["text"] for one in json.loads(result.stdout) if one["verdict"] == "warn"
    )
    assert "no worker is running" in warnings
    assert "does not list mistyped" in warnings
    assert (result.exit_code, endpoint.log) == (0, [])


def test_without_redis_server_the_example_team_runs_on_fakeredis(serve, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    endpoint = serve(
        script(
            [ledger(("stock_clerk", "count"), ("tool_user", "convert")), DONE],
            stock_clerk=['Action: stock_of(item="Bolts")', "Final Answer: counted"],
            tool_user=["Action: to_pounds(grams=50040)", "Final Answer: converted"],
        )
    )
    result = invoke(*RUN, "--app", EXAMPLE)
    assert (result.exit_code, result.stdout) == (0, "the answer\n")
    assert "using fakeredis" in result.stderr
    assert "takes no more work" not in result.stderr
    assert "4170" in endpoint.script.requests_for("specialist.stock_clerk")[1].text
    assert "110.32" in endpoint.script.requests_for("specialist.tool_user")[1].text


def test_model_text_cannot_drive_the_terminal(serve, staffed):
    replies = one_round(("analyst", ESCAPES), analyst=ESCAPES)
    serve(replies | {"magentic.plan": {"steps": [ESCAPES]}, "magentic.final": ESCAPES})
    run_id = f"escapes-{os.getpid()}"
    commands = [("orchestrate", "--task", ESCAPES, "--run-id", run_id), ("runs",)]
    commands += [("show", run_id), ("show", run_id, "--json"), ("export", run_id)]
    for command in commands:
        shown = invoke(*command).output
        assert "title" in shown
        assert not set(shown) & set("\x1b\x07\x9b")
    assert json.loads(invoke("show", run_id, "--json").stdout)["answer"] == ESCAPES
    assert printable("a\r\n\tb\rc\u202e") == "a\n\tb\\rc\\u202e"


def test_a_terminal_shows_work_live_and_kill_9_leaves_no_process(serve, start):
    release = threading.Event()
    serve(one_round(("analyst", f"think {ESCAPES}"), analyst=lambda _: release.wait(60) and "done"))
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    on_terminal = ["/bin/sh", "-c", 'exec "$@" 2>"$0"', os.ttyname(theirs), *QITOS]
    command = start(*RUN, program=on_terminal, env={"TERM": "xterm", "COLUMNS": "120"})
    screen = bytearray()

    def shows_the_job():
        with suppress(BlockingIOError):
            screen.extend(os.read(ours, 65536))
        plain = re.sub(rb"\x1b\[\d+m", b"", screen)
        return re.search(rb"analyst: think .*\(thinking, \d+ s\)\s+3 calls, .* tokens", plain)

    try:
        eventually(shows_the_job)
        processes = command.descendants()
        [server] = living(processes, lambda one: one.name() == "redis-server")
        folder = server.cwd()
        command.send().wait()
        eventually(lambda: not any(map(is_alive, processes)))
    finally:
        release.set()
        os.close(ours)
        os.close(theirs)
    assert not os.path.exists(folder)
    assert b"\x1b]0;" not in screen
    assert command.stdout == ""


def test_a_run_waits_for_a_worker_and_no_secret_is_kept(serve, start, monkeypatch, tmp_path):
    secrets = key, header, password = "sk-key-81f3a7c2", "header-77b0e4d1", "password-5c19aa"
    echo = Raw(503, {"error": {"message": f"busy: {key} {header}"}})
    replies = one_round(("analyst", "think"), analyst=[echo, "a thought"])
    endpoint = serve(replies | {"magentic.final": "日本"})
    Path("c.yaml").write_text(f"model: {{extra_headers: {{X-Team: {header}}}}}")
    monkeypatch.setenv("QITOS_CONFIG", "c.yaml")
    monkeypatch.setenv("OPENAI_API_KEY", key)
    with RedisServer(tmp_path, "--requirepass", password, "--appendonly", "yes") as server:
        url = server.url.replace("//", f"//:{password}@")
        run = start(*RUN, "--redis", url, "--run-id", "r", env={"PYTHONIOENCODING": "ascii"})
        eventually(lambda: "Start one: qitos worker --redis" in run.stderr)
        worker = start("worker", "--redis", url)
        assert (run.wait().code, run.stdout) == (0, "\\u65e5\\u672c\n")
        shown = [invoke(*one, "--redis", url).output for one in (["export", "r"], ["doctor"])]
    assert "\x1b" not in run.stderr  # Plain lines in a pipe.
    sent = {(one.headers["Authorization"], one.headers["X-Team"]) for one in endpoint.log}
    assert sent == {(f"Bearer {key}", header)}
    Path("c.yaml").unlink()
    stored = b"".join(contents(".").values()).decode("latin-1")  # History, and every Redis write.
    assert "a thought" in stored
    everything = "".join([stored, *shown, run.stderr, worker.stdout, worker.stderr])
    assert [secret for secret in secrets if secret in everything] == []
