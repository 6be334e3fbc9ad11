"""Back, focus, phones, outages and the token, in a real Chromium. Every reply here is scripted."""

import re
import signal

import pytest
from playwright.sync_api import expect

from qitos.engine.workspace import Workspace
from qitos.servers.board.guard import Guard
from qitos_orchestrator.history import HistoryStore, default_home
from support.board import Board, run, serving, store, visit
from support.processes import RedisServer, eventually, free_port

pytestmark = pytest.mark.browser


def test_back_closes_the_call_then_the_tab_and_then_finds_the_lists_place(site, page):
    run(site, "oldest", "vote", {"vote.sample": "42"}, task="the oldest")
    for n in range(40):
        store(site.board.history, f"newer{n}")
    site.board.history.flush()
    visit(site, "runs")
    row = page.get_by_role("link", name="the oldest")
    row.scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    row.click()
    page.get_by_role("button", name="Method").click()
    page.get_by_role("button", name="sample 1").click()
    page.get_by_role("button", name="sample 2").click()
    expect(page.locator(".panel h3")).to_have_text("sample 2")
    page.go_back()
    expect(page.locator(".panel")).to_be_hidden()
    expect(page.locator(".tabs [aria-current]")).to_have_text("Method")
    page.get_by_role("button", name="sample 1").click()
    page.get_by_role("button", name="Close").click()  # It leaves no entry to go back through.
    expect(page.locator(".panel")).to_be_hidden()
    page.go_back()
    expect(page.locator(".tabs [aria-current]")).to_have_text("Timeline")
    page.go_back()
    expect(row).to_be_focused()
    assert (place > 500, page.evaluate("scrollY")) == (True, place)


def test_the_focus_follows_the_panel(site, page):
    run(site, "focus", "vote", {"vote.sample": "42"})
    visit(site, "runs/focus")
    line = page.locator(".line.call").first
    line.focus()
    page.keyboard.press("Enter")
    expect(page.locator(".panel h3")).to_be_focused()
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Close")).to_be_focused()
    page.keyboard.press("Escape")
    expect(line).to_be_focused()
    page.get_by_role("button", name="Method").click()
    page.get_by_role("button", name="sample 1").click()
    page.get_by_role("button", name="Close").evaluate("one => [one.click(), one.click()]")
    expect(page).to_have_url(re.compile("tab=method$"))
    page.go_forward()  # Only one step lies ahead.
    expect(page.locator(".panel h3")).to_have_text("sample 1")


def test_on_a_phone_runs_with_one_task_can_be_told_apart(site, page):
    for method in ("moa", "lats"):
        store(site.board.history, f"20270101-120000-{method}", task="same " * 99, method=method)
    site.board.history.flush()
    page.set_viewport_size({"width": 375, "height": 700})
    visit(site, "runs?q=same")
    expect(page.locator("td .narrow:visible")).to_have_text(
        [re.compile(r"\d\d:\d\d · lats"), re.compile(r"\d\d:\d\d · moa")]
    )
    name = page.get_by_text("20270101-120000-moa").bounding_box()
    cell = page.locator("td").first.bounding_box()
    assert name["x"] + name["width"] <= cell["x"] + cell["width"]
    for where in ("runs", "new", "cluster", "runs/20270101-120000-moa"):
        visit(site, where)
        expect(page.locator(".card:visible").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_it_starts_without_redis_and_errors_clear_when_things_return(site, page, start, tmp_path):
    with HistoryStore(default_home()) as history:
        store(
            history, "r", files=Workspace().with_files({"a.txt": b"hi"}).copied_to(history).digest
        )
    with RedisServer(tmp_path) as redis:
        redis.kill()
        board = Board(free_port())
        command = start("board", "--port", board.port, "--redis", redis.url)
        eventually(lambda: command.stdout)
        notice = page.locator(".notice")
        visit(site, "runs", board)
        expect(page.locator("tbody tr")).to_have_count(1)
        expect(notice).to_contain_text("Redis does not answer")
        visit(site, "new", board)
        page.get_by_label("Task").fill("go")
        page.get_by_label("Model").fill("m")
        page.get_by_role("button", name="Start").click()
        expect(page.locator("form")).to_contain_text("Cannot reach Redis")
        redis.start()
        expect(notice).to_be_empty()
        expect(page.locator("form")).not_to_contain_text("Cannot reach Redis")

        visit(site, "runs/r?tab=files", board)
        expect(page.get_by_role("button", name="a.txt")).to_be_visible()
        command.send(signal.SIGTERM).wait()
        page.get_by_role("button", name="a.txt").click()
        expect(page.locator(".panel")).to_contain_text("The board does not answer")
        expect(notice).to_contain_text("The board does not answer")
        start("board", "--port", board.port, "--redis", redis.url)
        expect(page.locator(".panel pre")).to_have_text("hi")
        expect(notice).to_be_empty()


@pytest.mark.parametrize("token", ["a+b/c+0123456789==", 'with space; "&%41,0123456789'])
def test_a_refused_visitor_gets_a_field_for_the_token(site, page, token):
    with serving(guard=Guard("127.0.0.1", token)) as board:
        store(board.history, "private", task="my secret")
        board.history.flush()
        visit(site, "runs/private", board)
        page.get_by_label("Token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("That is not this board's token.")
        assert "my secret" not in page.content()
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_text("my secret")).to_be_visible()
        if "+" in token:
            page.context.clear_cookies()
            expect(page.get_by_label("Token")).to_be_visible()
            page.goto(f"{board.url}?token={token}")
            expect(page.get_by_text("my secret")).to_be_visible()
            assert "token" not in page.url
