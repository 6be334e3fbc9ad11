"""Starting, following and steering runs in a real Chromium. Every reply here is scripted."""

import re
import signal
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from qitos import Client
from qitos.testing import ScriptedModel
from qitos.testing.endpoint import Raw
from qitos.testing.scripted import Delayed
from support.board import Board, judged, serving, slow_writer, visit
from support.magentic import two_rounds
from support.processes import eventually

pytestmark = pytest.mark.browser


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def state(page):
    return page.locator(".run > .stack > .title .chip")


def begin(site, board, task, method):
    visit(site, "runs", board)
    site.page.get_by_role("link", name="New run").click()
    site.page.get_by_label("Task").fill(task)
    site.page.get_by_label("Method").select_option(method)


def board_of(command):
    return Board(urlsplit(eventually(lambda: command.stdout).strip()).port)


def test_a_run_starts_with_files_outlives_its_tab_and_is_followed_up(site, page, serve, tmp_path):
    endpoint = serve({"direct": [Delayed(2, "It is **7**."), "Then 8."]})
    project = tmp_path / "project"
    kept = {"src/a.py": "a = 7", ".gitignore": "*.log\n", "src/.gitignore": "/out/\n"}
    others = [".env", ".git/HEAD", "x.log", "src/out/b", "env/pyvenv.cfg", "env/lib/c.py"]
    for name, text in (kept | dict.fromkeys(others, "secret")).items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    (tmp_path / "é, 1.bin").write_bytes(bytes(range(256)))
    (tmp_path / "empty").touch()
    with serving() as board:
        begin(site, board, "What is a?", "direct")
        page.reload()
        expect(page.get_by_label("Task")).to_have_value("What is a?")
        page.get_by_label("Method").select_option("direct")
        page.get_by_label("Add a folder").set_input_files(project)
        expect(page.locator("form")).to_contain_text("6 left out")
        single = [tmp_path / "é, 1.bin", tmp_path / "empty", project / ".env"]
        page.get_by_label("Add files").set_input_files(single)
        expect(page.locator("form")).to_contain_text("1 left out")
        page.get_by_role("button", name="Start").dblclick()
        expect(state(page)).to_have_text("running")
        page.goto("about:blank")
        [first] = board.ids()
        eventually(lambda: board.ids(status="completed"))
        with Client() as client:
            given = {name: text.encode() for name, text in kept.items()}
            assert client.get(first).files() == given | {
                "é, 1.bin": bytes(range(256)),
                "empty": b"",
            }

        visit(site, f"runs/{first}", board)
        press(page, "Follow up")
        page.keyboard.type("And one more?")
        page.keyboard.press("Control+Enter")
        expect(page.locator(".answer")).to_have_text("Then 8.")
        expect(page.locator(".facts").first).to_contain_text(f"Follows{first}")
        asked = endpoint.script.requests[1].text
        assert all(one in asked for one in ("What is a?", "It is **7**.", "And one more?", "a = 7"))
        visit(site, "new", board)
        expect(page.get_by_label("Task")).to_be_empty()


def test_a_refused_start_says_why_and_keeps_the_form(site, page):
    with serving() as board:
        begin(site, board, "go", "direct")
        page.get_by_label("Model").fill("gpt-4.1")
        press(page, "Start")
        expect(page.get_by_role("alert").last).to_contain_text("OPENAI_API_KEY")
        expect(page.get_by_label("Task")).to_have_value("go")
        assert board.ids() == []


def test_an_open_call_streams_and_the_run_is_stopped_and_resumed(site, page):
    with slow_writer() as model, serving(flags={"model": "m", "base_url": model.url}) as board:
        begin(site, board, "go", "direct")
        press(page, "Start")
        expect(page.locator(".open-call")).to_have_text(re.compile(r"direct.*\d s.*first half, "))
        expect(page.locator("button.bar.open")).to_have_text("direct")
        press(page, "Stop")
        expect(state(page)).to_have_text("cancelled")
        expect(page.locator(".situation")).to_contain_text(re.compile("stopped it.*Resume it"))
        expect(page.locator(".bar.open")).to_have_count(0)
        press(page, "Resume")
        press(page, "Resume the run")
        page.locator(".open-call .opener").click()
        expect(page.locator(".panel")).to_contain_text("Reply so farfirst half")
        model.go_on.release(2)
        expect(page.locator(".panel")).to_contain_text(re.compile("Tokens in.*second half"))
        expect(state(page)).to_have_text("completed")
        expect(page.locator(".bar.open, .now:visible")).to_have_count(0)


@pytest.mark.parametrize("cluster", ["embedded", "fakeredis", "shared"])
def test_a_terminals_run_streams_once_it_is_watched(site, page, start, redis_url, cluster):
    shared = ["--redis", redis_url] * (cluster == "shared")
    options = {"env": {"PATH": "/nowhere"}} if cluster == "fakeredis" else {}
    with slow_writer() as model, serving() as board:
        if shared:
            start("worker", *shared)
        given = [
            "--model",
            "m",
            "--base-url",
            model.url,
            "--run-id",
            "r",
            "--set",
            "proposer_count=1",
        ]
        start("orchestrate", "--task", "go", "--method", "moa", *given, *shared, **options)
        eventually(lambda: model.bodies)
        visit(site, "runs/r", board)
        expect(page.locator(".open-call")).to_contain_text(re.compile("moa.propose.*No text yet"))
        model.go_on.release()
        expect(page.locator(".open-call")).to_contain_text(re.compile("moa.aggregate.*first half"))
        assert [bool(body.get("stream")) for body in model.bodies] == [False, True]
        model.go_on.release()
        expect(page.locator(".answer")).to_have_text("first half, second half")


def test_a_killed_run_and_a_stopped_boards_run_are_interrupted_and_resume(site, page, start):
    with slow_writer() as model:
        given = ["--model", "m", "--base-url", model.url]
        command = start(
            "orchestrate", "--task", "go", "--method", "direct", "--run-id", "r", *given
        )
        server = start("board", "--port", 0)
        eventually(lambda: model.bodies)
        command.send().wait()
        for requests in (2, 3):
            visit(site, "runs?status=interrupted", board_of(server))
            page.get_by_role("link", name="go").click()
            expect(page.locator(".situation")).to_contain_text("The process that drove it has gone")
            press(page, "Resume")
            press(page, "Resume the run")
            expect(page.locator(".open-call")).to_contain_text("first half")
            assert len(model.bodies) == requests
            if requests == 2:
                assert "qitos resume r" in server.send(signal.SIGTERM).wait().stderr
                server = start("board", "--port", 0)
        model.go_on.release(3)
        expect(state(page)).to_have_text("completed")


def test_a_failed_call_is_on_the_timeline_with_its_error(site, page, serve):
    refusal = Raw(400, {"error": {"message": "Flagged by a filter."}})
    serve({"direct": [Raw(500, "busy"), refusal]})
    with serving() as board:
        begin(site, board, "go", "direct")
        press(page, "Start")
        expect(page.locator(".situation")).to_contain_text(re.compile("Flagged.*Next: Once that"))
        page.locator(".bar.faulty").click()
        expect(page.locator(".panel")).to_contain_text(re.compile("direct.*Flagged.*Retries.*500"))
        expect(page.locator(".line.bad.selected")).to_contain_text("Flagged by a filter")


def test_an_incomplete_run_says_why_and_goes_on_with_a_higher_limit(site, page):
    site.script = ScriptedModel({"self_refine.feedback": judged(0.1), "*": "a draft"})
    begin(site, None, "write", "self-refine")
    page.get_by_text("Limits").click()
    page.get_by_label("Steps").fill("2")
    press(page, "Start")
    expect(page.locator(".situation")).to_contain_text(re.compile("its 2 steps.*a higher limit"))
    press(page, "Resume")
    expect(page.locator("input:invalid")).to_be_focused()
    page.get_by_label("Steps").fill("9")
    press(page, "Resume the run")
    expect(page.locator(".situation")).to_contain_text(re.compile("gave up.*no refinement left"))
    assert len(site.script.requests_for("self_refine.draft")) == 1
    expect(page.get_by_role("button", name="Resume")).to_have_count(0)
    assert "critic_stop" not in page.locator("main").inner_text()


def test_a_fork_starts_at_the_chosen_step(site, page):
    site.script = ScriptedModel(two_rounds())
    begin(site, None, "make two", "magentic-one")
    press(page, "Start")
    expect(state(page)).to_have_text("completed")
    parent = page.locator("h1").inner_text()
    page.locator(".line.step").nth(2).click()
    press(page, "Fork at this step")
    page.get_by_label("From step").fill("9")
    press(page, "Start the fork")
    expect(page.locator("input:invalid")).to_have_attribute("max", "3")
    page.get_by_label("From step").fill("3")
    page.get_by_label("Add to the task").fill("Be brief.")
    press(page, "Start the fork")
    expect(page.locator(".facts").first).to_contain_text(f"Forked from{parent} at step 3")
    expect(state(page)).to_have_text("completed")
    assert len(site.script.requests_for("magentic.plan")) == 1
    assert "Be brief." in site.script.requests_for("magentic.final")[1].text


def test_a_pool_is_resized_and_a_run_waits_for_an_orchestrator(site, page, start, redis_url):
    start("worker", "--redis", redis_url, "--pool", "gpu", "--processes", 1)
    with serving(redis_url, detach=True) as board, Client(redis_url) as client:
        visit(site, "cluster", board)
        page.get_by_label("Processes of gpu").fill("2")
        press(page, "Resize")
        eventually(lambda: client.status()["pools"][0]["processes"] == 2)
        expect(page.locator("td", has_text="resized to 2")).to_be_visible()
        press(page, "Automatic")
        eventually(lambda: client.status()["pools"][0]["wanted"] == 1)

        begin(site, board, "go", "direct")
        press(page, "Start")
        expect(state(page)).to_have_text("queued")
        expect(page.locator(".situation")).to_contain_text("qitos orchestrator")
        press(page, "Stop")
        expect(state(page)).to_have_text("cancelled")


def test_a_read_only_board_offers_nothing(site, page, serve):
    serve({"direct": "42"})
    with Client() as client, serving(read_only=True) as board:
        client.submit("go", "direct", run_id="r").result(60)
        visit(site, "runs", board)
        expect(page.locator("tbody tr")).to_have_count(1)
        expect(page.get_by_text("New run")).to_have_count(0)
        page.get_by_role("link", name="go").click()
        expect(page.locator(".title .button")).to_have_text(["Export"])
