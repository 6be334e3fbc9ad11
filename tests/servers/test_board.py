"""The board's server and commands, over real HTTP."""

import json
import os
import pty
import re
import signal
import subprocess
from urllib.parse import quote, urlsplit

import pytest

from apps.reading import Reader
from qitos import AgentModule, Client, ToolRegistry, tool
from qitos.cluster import Cluster
from qitos.cluster.address import Address
from qitos.cluster.records import RunRecord, RunSpec
from qitos.engine.events import Tool
from qitos.engine.journal import Entry
from qitos.engine.review import Question
from qitos.engine.workspace import Workspace
from qitos.servers.board import run_view
from qitos.servers.board.guard import Guard
from qitos.testing import FakeCluster, ScriptedModel
from qitos_orchestrator.history import HistoryStore, default_home
from support.board import EMBEDDED, Board, serving, store
from support.cli import invoke
from support.processes import QITOS, RedisServer, eventually


@pytest.fixture
def board():
    with serving() as served:
        yield served


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:9"}, 200),  # Through a tunnel.
        ({"Host": "[::1]:9", "Origin": "http://[::1]:9"}, 200),
        ({"Host": "rebound.test"}, 403),
        ({"Host": "127.0.0.1.rebound.test"}, 403),
        ({"Host": "192.0.2.1"}, 403),
        ({"Host": "localhost:port"}, 403),
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "http://127.0.0.1:9"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec_Fetch_Site": "cross-site"}, 403),
    ],
)
def test_foreign_hosts_and_origins_are_refused(board, headers, status):
    assert board.request("/api/runs", **headers).status == status


def test_any_other_address_demands_a_token():
    guard = Guard("0.0.0.0", names=["Board.test"])
    with serving(guard=guard) as board:
        for path in ("/", "/api/runs", "/?token=", "/?token=%C3%A9", "/api/runs/r/file?path=a"):
            assert board.request(path).status == 401
        assert board.request("/api/runs/r/answer", "{}", Authorization="Bearer no").status == 401
        bearer = {"Authorization": f"Bearer {guard.token}"}
        hosts = ("192.0.2.1:80", "board.test", "rebound.test")
        assert [board.request("/", Host=one, **bearer).status for one in hosts] == [200, 200, 403]
        entered = board.request(f"/?token={guard.token}")
        cookie = entered.headers["Set-Cookie"]
        assert (entered.status, entered.headers["Location"]) == (303, "/")
        assert "HttpOnly" in cookie
        assert board.request("/api/runs", Cookie=cookie.partition(";")[0]).status == 200
    assert Guard("localhost").token is None
    assert Guard("127.0.0.1", names=["proxy.test"]).token


def test_the_list_filters_counts_and_pages(board):
    for n in range(120):  # Many share a moment, as the samples of an evaluation may.
        status, method = ("failed", "moa") if n % 40 == 0 else ("completed", "self_refine")
        store(board.history, f"r{n}", method=method, status=status, created=n // 7, bulk=n >= 110)
    store(board.history, "odd", task="100% of STRASSE's \ud800 Été", created=-1)
    board.history.flush()
    first = board.api("runs")
    assert (first["total"], first["statuses"]) == (111, {"completed": 108, "failed": 3})
    assert first["methods"] == {"direct": 1, "moa": 3, "self-refine": 107}
    seen, page = [], first
    store(board.history, "newest")
    board.history.flush()
    while seen.extend(page["runs"]) or page["more"]:
        page = board.api("runs", before=seen[-1]["created"], before_nonce=seen[-1]["nonce"])
    assert len(seen) == len({run["run_id"] for run in seen}) == 111
    assert board.ids(status="failed") == board.ids(method="moa") == ["r80", "r40", "r0"]
    assert (len(board.ids(kind="samples")), board.api("runs", kind="all")["total"]) == (10, 122)
    for typed in ("%", "  été straße's ", "ODD"):
        assert board.ids(q=typed) == ["odd"]
    assert board.ids(q="' OR 1=1 --") == board.ids(q="_") == []
    assert board.request("/api/runs?before=soon").status == 400


def test_the_cluster_is_laid_over_history_and_an_outage_hides_only_that(tmp_path):
    with RedisServer(tmp_path) as server, serving(server.url) as board:
        behind = store(board.history, "behind", status="running", created=1)
        board.history.flush()
        with Cluster(Address.of(server.url)) as stores:
            stores.runs.submit(behind.changed(status="queued"), Workspace())
            stores.runs.submit(RunRecord.new(behind.spec, "elsewhere"), Workspace())
        assert board.ids(status="queued") == ["elsewhere", "behind"]
        assert board.api("runs")["statuses"] == {"queued": 2}
        assert board.ids(q="elsewhere") == ["elsewhere"]
        depths = {queue["name"]: queue["depth"] for queue in board.api("cluster")["queues"]}
        assert depths["qitos.runs"] == 2
        server.kill()
        assert board.ids() == ["behind"]
        assert "Redis does not answer" in board.api("runs/behind")["notice"]
        assert board.request("/api/cluster").status == 503
        server.start()
        assert board.api("runs")["notice"] is None


def test_entries_come_once_and_in_json_that_a_browser_reads(board):
    value = [float("nan"), 2**70]
    odd = Entry.of("1#a", Tool(name="run", call=r"run(code='a\nb')", files="", value=value))
    record = store(board.history, "r", [odd], status="running")
    board.history.flush()
    first = board.api("runs/r")
    assert first["entries"][0]["data"]["value"] == ["NaN", str(2**70)]
    assert first["entries"][0]["arguments"] == {"code": "a\nb"}
    board.history.save_entry(record.nonce, Entry("#b", "warning", {"message": "new"}))
    board.history.flush()
    assert [one["key"] for one in board.api("runs/r", cursor=first["cursor"])["entries"]] == ["#b"]
    assert len(board.api("runs/r", cursor="another-source:2")["entries"]) == 2
    for missing in ("runs/no", "runs/r/entry?key=no", "evaluations/no", "evaluations/..%2Fr"):
        assert board.request(f"/api/{missing}").status == 404


def test_files_download_and_are_never_rendered(board):
    name, content = 'site/a"\r\nX: é.html', b"<script>1</script>" * 40_000
    files = Workspace().with_files({name: content}).copied_to(board.history)
    store(board.history, "done", files=files.digest)
    wrote = Entry.of("1#a", Tool(name="write", call="write()", files=files.digest))
    store(board.history, "going", [wrote], status="running")
    board.history.flush()
    for run in ("done", "going"):
        assert board.api(f"runs/{run}/files")["files"] == [
            {"path": name, "size": len(content), "change": "new"}
        ]
        reply = board.request(f"/api/runs/{run}/file?path={quote(name)}")
        assert (reply.body, reply.headers["Content-Type"]) == (content, "application/octet-stream")
        assert re.fullmatch(r"attachment; [\w*='%.-]+", reply.headers["Content-Disposition"])
        assert reply.headers["X-Content-Type-Options"] == "nosniff"
    for path in ("../history.db", "missing", ""):
        assert board.request(f"/api/runs/done/file?path={path}").status == 404


def test_only_the_page_itself_answers_and_only_once(board):
    question = Question("#answer-1", "code", "print(1)")
    record = store(board.history, "r", [Entry.of("#question-1", question)], status="waiting")
    board.history.flush()
    path, as_json = "/api/runs/r/answer", {"Content_Type": "application/json"}
    body = json.dumps({"key": question.key, "approved": True})
    assert board.request(path, body, Origin="http://other.test", **as_json).status == 403
    assert board.request(path, body, Content_Type="text/plain").status == 415
    assert board.request(path, body.replace("true", '"no"'), **as_json).status == 400
    assert board.request(path, "{", **as_json).status == 400
    assert board.api("runs/r")["questions"] == [vars(question)]
    assert [board.request(path, body, **as_json).status for _ in range(2)] == [200, 400]
    answer = board.history.entry(record.nonce, question.key)
    assert answer.data == {"approved": True, "text": "print(1)"}


def test_an_export_holds_the_runs_own_files_first(board, monkeypatch):
    monkeypatch.setattr(run_view, "MAX_EXPORTED_BYTES", 10)
    given = Workspace().with_files({"given": b"12345"})
    made = given.with_files({"made": b"1234567"}).copied_to(board.history)
    given.copied_to(board.history)
    spec = RunSpec(task="t", method="direct", files=given.digest)
    record = RunRecord(run_id="r", spec=spec, status="completed", files=made.digest)
    board.history.save_run(record, "test")
    board.history.flush()
    html = invoke("export", "r", "--html").stdout
    inlined = json.loads(re.search(r'id="inlined">(.*?)</script>', html)[1])
    assert {one["path"]: "content" in one for one in inlined["files"]} == {
        "given": False,
        "made": True,
    }
    assert board.request("/api/runs/r/export").body.decode() == html


def test_each_call_of_a_conversation_opens_with_its_whole_prompt():
    replies = [f"Action: page(number={number}, size=900)" for number in range(4)]
    model = ScriptedModel({"*": [*replies, "Final Answer: read"]})
    with FakeCluster(apps=["apps.reading"]) as fake, serving(fake) as live:
        Reader(model).run("Read.", cluster=fake, run_id="r")
        calls = [one["key"] for one in live.api("runs/r")["entries"] if one["kind"] == "call"]
        shown = [live.api("runs/r/entry", key=key)["data"]["messages"] for key in calls]
        assert shown == [request.messages for request in model.requests]
        page = live.request("/api/runs/r/export").body.decode()
        assert all(json.dumps(messages).replace("<", "\\u003c") in page for messages in shown)


def test_on_a_terminal_an_export_goes_to_a_file(tmp_path):
    with HistoryStore(default_home()) as history:
        store(history, "r")
    screen, terminal = pty.openpty()
    subprocess.run([*QITOS, "export", "r", "--html"], stdout=terminal, cwd=tmp_path, check=True)
    assert os.read(screen, 100).strip() == b"r.html"
    assert (tmp_path / "r.html").read_text().startswith("<!doctype html>")
    os.close(screen), os.close(terminal)


def test_the_command_serves_on_loopback_and_explains_its_refusals(start, monkeypatch):
    command = start("board", "--port", 0)
    url = urlsplit(eventually(lambda: command.stdout).strip())
    assert (url.hostname, url.query) == ("127.0.0.1", "")
    page = Board(url.port).request("/")
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert "unsafe" not in page.headers["Content-Security-Policy"]
    taken = invoke("board", "--port", str(url.port))
    assert (taken.exit_code, "Choose another --port" in taken.stderr) == (2, True)
    monkeypatch.setenv("QITOS_BOARD_TOKEN", "short")
    assert "at least 16" in invoke("board", "--port", str(url.port)).stderr
    assert command.send(signal.SIGTERM).wait().code == 0
    assert "Traceback" not in command.stderr


def test_another_hosts_finished_runs_come_from_the_store(tmp_path, monkeypatch, scripted_endpoint):
    folder, endpoint = tmp_path / "store", scripted_endpoint({"direct": "42"})
    with Client(store=folder.as_uri(), model="m", base_url=endpoint.url) as client:
        client.submit("go", "direct", {"a.txt": "hi"}, "theirs").result(60)
    monkeypatch.setenv("QITOS_HOME", str(tmp_path / "another host"))
    with serving(store=folder.as_uri()) as board:
        store(board.history, "ours")
        board.history.flush()
        assert (board.ids(), board.ids(q="their")) == (["ours", "theirs"], ["theirs"])
        shown = board.api("runs/theirs")
        [call] = [one for one in shown["entries"] if one["kind"] == "call"]
        assert "go" in str(board.api("runs/theirs/entry", key=call["key"])["data"]["messages"])
        assert board.api("runs/theirs", cursor=shown["cursor"])["entries"] == []
        assert board.request("/api/runs/theirs/file?path=a.txt").body == b"hi"
        folder.rename(tmp_path / "aside")
        folder.touch()
        assert board.ids() == ["ours"]
        assert "Cannot use the store" in board.api("runs")["notice"]


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ({"base_url": "http://127.0.0.1:9/v1"}, "base_url"),
        ({"verify": "os:system"}, "verify"),
        ({"files": ["/etc/passwd"]}, "files"),
        ({"files": {"../up": "eA=="}}, "workspace"),
        ({"files": {"app/.env": "eA=="}}, "may hold secrets"),
        ({"files": {"a": "not base64!"}}, "base64"),
        ({"method": "os:system"}, "Choose a method"),
        ({"task": " "}, "The task is empty"),
        ({"cost_budget": 0}, "cost_budget"),
    ],
)
def test_a_browser_chooses_no_endpoint_code_or_path(serve, board, body, problem):
    endpoint = serve({})
    status, said = board.post("runs", **{"task": "go", "method": "direct"} | body)
    assert (status, problem in said) == (400, True), said
    assert (board.ids(), endpoint.script.requests) == ([], [])


def test_every_action_keeps_the_guards():
    runs = [f"runs/r/{one}" for one in ("stop", "resume", "fork", "follow-up", "answer")]
    guard, as_json = Guard("0.0.0.0"), {"Content_Type": "application/json"}
    bearer = {"Authorization": f"Bearer {guard.token}"}
    with serving(guard=guard) as board, serving(read_only=True) as viewer:
        for path in ["runs", "pools/default", "folder", *runs]:
            refused = [
                board.request(f"/api/{path}", "{}", **as_json),
                board.request(
                    f"/api/{path}", "{}", Origin="http://other.test", **bearer, **as_json
                ),
                board.request(f"/api/{path}", "{}", Content_Type="text/plain", **bearer),
                viewer.request(f"/api/{path}", "{}", **as_json),
            ]
            assert [one.status for one in refused] == [401, 403, 415, 403]
        foreign = board.request("/api/token", guard.token, Origin="http://other.test")
        assert (foreign.status, foreign.headers["Set-Cookie"]) == (403, None)
        huge = board.request("/api/runs", "", Content_Length=str(2**30), **bearer, **as_json)
        assert (huge.status, b"64 MiB" in huge.body) == (400, True)


def test_the_form_takes_no_approval_away_that_the_boards_flags_ask_for(serve):
    serve({"direct": "42"})
    with serving(flags={"approve_code": True, "token_budget": 5000}) as board:
        _, said = board.post("runs", task="go", method="direct", approve_code=False, max_tokens=9)
        spec = board.api(f"runs/{json.loads(said)['result']}")["record"]["spec"]
    assert (spec["review"], spec["budget"]["max_tokens"]) == (["code"], 5000)
    assert spec["model"]["max_tokens"] == 9


def test_a_search_finds_the_end_of_a_long_task_and_errors(board):
    long = "word " * 2000
    store(board.history, "long", task=f"{long} Needle")
    store(board.history, "odd", task=long, answer=float("nan"))
    store(board.history, "broke", status="failed", error={"message": "Out of credit."})
    store(board.history, "left", task=f"{long} needle", status="running", origin=EMBEDDED)
    board.history.flush()
    assert board.ids(q="needle word") == ["left", "long"]
    assert board.ids(q="CREDIT") == ["broke"]
    assert board.ids(status="interrupted") == ["left"]


def test_a_tool_is_open_while_it_works_and_a_failed_call_is_journaled():
    seen = []

    @tool
    def look() -> str:
        """Look at the board."""
        seen.extend(eventually(lambda: live.api("runs/r")["open"]))
        return "seen"

    model = ScriptedModel({"*": ["Action: look()", ValueError("no reply")]})
    with FakeCluster() as fake, serving(fake) as live:
        with pytest.raises(ValueError, match="no reply"):
            AgentModule(ToolRegistry([look]), model).run("Look.", cluster=fake, run_id="r")
        entries = live.api("runs/r")["entries"]
    assert [(one["kind"], one["name"]) for one in seen] == [("tool", "look")]
    told = [one for one in entries if one["kind"].startswith(("call", "tool"))]
    assert [one["kind"] for one in told] == ["call", "tool", "call_broke_off"]
    assert (told[1]["key"], told[2]["data"]["error"]) == (seen[0]["key"], "ValueError: no reply")


@pytest.mark.parametrize("action", ["follow-up", "fork", "resume"])
def test_a_run_from_elsewhere_gains_the_boards_approvals_and_limits(serve, action):
    serve({"self_refine.feedback": {"feedback": "no", "score": 0}, "*": "a draft"})
    with Client() as client:
        client.submit("go", "self-refine", run_id="r", max_steps=1, token_budget=9000).result(60)
    flags = {"approve_code": True, "review_plan": True, "token_budget": 1, "time_budget": 99}
    body = {"follow-up": {"task": "more"}, "fork": {"at": 1}, "resume": {"max_steps": 2}}[action]
    with serving(flags=flags) as board:
        _, said = board.post(f"runs/r/{action}", **body)
        spec = board.api(f"runs/{json.loads(said)['result']}")["record"]["spec"]
    budget = spec["budget"]
    assert (spec["review"], budget["max_tokens"], budget["max_seconds"]) == (["code"], 9000, 99)


def test_an_apps_agent_is_offered_and_its_plans_are_reviewed(serve):
    serve({"*": "Final Answer: read"})
    with serving(flags={"apps": ["apps.reading"], "review_plan": True}) as board:
        assert Reader.name in [one["name"] for one in board.api("menu")["methods"]]
        _, said = board.post("runs", task="go", method=Reader.name)
        assert board.api(f"runs/{json.loads(said)['result']}")["record"]["spec"]["review"] == [
            "plan"
        ]


def test_a_redis_user_who_may_only_read_sees_a_queued_run(tmp_path):
    with RedisServer(tmp_path) as server, Client(server.url) as client:
        client.submit("go", "direct", run_id="r")
        server.client.execute_command("ACL SETUSER eye on >pw ~* &* +@all -@write")
        with serving(server.url.replace("://", "://eye:pw@")) as board:
            assert (board.ids(status="queued"), board.api("runs")["notice"]) == (["r"], None)
            assert board.api("runs/r")["situation"]["state"] == "queued"
