"""Approving code in a real Chromium. Every reply here is scripted."""

import re
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from qitos import Client
from qitos.testing import ScriptedModel
from support.board import visit
from support.magentic import one_round
from support.processes import eventually

pytestmark = pytest.mark.browser


def coder(request):
    name = re.findall(r"print (\w+)", request.text)[-1]
    if any(message["role"] == "assistant" for message in request.messages):
        return "done"
    return f"This shows {name}.\n```python\nprint('{name}')\n```"


@contextmanager
def waiting(site, replies, questions=1, method=None, **flags):
    site.script = ScriptedModel(replies)
    with Client(site.cluster) as client:
        handle = client.submit("go", method, approve_code=True, **flags)
        eventually(lambda: len(handle.questions()) == questions)
        visit(site, f"runs/{handle.run_id}")
        expect(site.page.locator(".review")).to_have_count(questions)
        try:
            yield handle
        finally:
            handle.cancel()


def coders(*names):
    return one_round(*[("coder", f"print {name}") for name in names], coder=coder)


def test_no_burst_of_clicks_approves_a_second_card(site, page):
    with waiting(site, coders("one", "two", "three"), 3) as handle:
        approve = page.get_by_role("button", name="Approve").first
        approve.hover()
        expect(approve).to_be_enabled()
        box = approve.bounding_box()
        page.mouse.dblclick(box["x"] + 5, box["y"] + 5, delay=60)
        # Separate clicks, as from a slow double click, until just after the next card has moved up.
        while page.locator(".review").count() == 3:
            page.mouse.click(box["x"] + 5, box["y"] + 5)
        page.mouse.click(box["x"] + 5, box["y"] + 5)
        expect(page.get_by_role("button", name="Approve").first).to_be_enabled()
        assert len(handle.questions()) == 2


def test_a_reject_that_loses_says_so(site, page):
    with waiting(site, coders("one")) as handle:
        # The other answer lands while this one is on its way.
        page.route("**/answer", lambda route: [handle.review(True), route.continue_()])
        page.get_by_role("button", name="Reject").click()
        lost = "Your rejection was not used. It was approved elsewhere."
        expect(page.locator(".review")).to_contain_text(lost)
        expect(page.locator(".title .chip")).to_have_text("completed")
        page.get_by_role("button", name="Dismiss").click()
        expect(page.locator(".review")).to_have_count(0)


def test_a_card_explains_itself_keeps_an_edit_and_the_record_shows_what_ran(site, page):
    with waiting(site, coders("one")) as handle:
        told = r"coder, after specialist\.coder.*print one.*This shows one\..*Python program in the"
        expect(page.locator(".asker")).to_contain_text(re.compile(told))
        page.get_by_label("The code").fill("print('mine')")
        page.get_by_role("link", name="Runs").click()
        page.go_back()
        page.reload()
        expect(page.get_by_label("The code")).to_have_value("print('mine')")
        page.get_by_role("button", name="Approve my edit").click()
        assert handle.result(60).status == "completed"
        page.locator(".line.tool", has_text="edited").click()
        expect(page.locator(".panel pre:visible").first).to_have_text("print('mine')")
        assert "print('one')" not in page.locator(".panel").inner_text()
        assert page.evaluate("localStorage.length") == 0

        time = page.locator(".facts div", has_text="Time").first.locator("dd")
        expect(page.locator(".title .chip")).to_have_text("completed")
        with Client(site.cluster) as client:
            [seconds] = [one.seconds for one in client.runs() if one.run_id == handle.run_id]
        assert float(time.inner_text().removesuffix(" s")) == pytest.approx(seconds, abs=0.11)


def test_the_time_runs_on_while_it_waits_and_says_how_much_of_it_did(site, page):
    with waiting(site, coders("one")):
        waited = page.locator(".facts div", has_text="waiting for a person").locator("dd")
        expect(waited).to_have_text(re.compile(r"^[3-9](\.\d)? s"))
        page.get_by_role("button", name="Approve").click()
        expect(page.locator(".title .chip")).to_have_text("completed")
        assert float(waited.inner_text().removesuffix(" s of that")) >= 3


def test_a_check_invites_no_edit_and_shows_its_command_and_files(site, page):
    acts = ['Action: write_file(path="n.txt", text="2\\n")', "Final Answer: it is 2"]
    given = {"verify": "grep -q `echo 2` n.txt", "files": {"n.txt": "1\n"}}
    with waiting(site, {"reflexion.act": acts}, method="reflexion", **given) as handle:
        expect(page.locator(".asker code")).to_have_text("grep -q `echo 2` n.txt")
        expect(page.get_by_label("The code")).not_to_be_editable()
        assert "edit" not in page.locator(".review").inner_text()
        page.locator(".review summary", has_text="n.txt").click()
        expect(page.locator(".review ins")).to_have_text("+2")
        page.get_by_role("button", name="Approve").click()
        assert handle.result(60).state["trials"][0]["score"] == 1


def test_a_trials_picture_has_the_code_that_ran(site, page):
    acts = ['Action: run_shell(command="echo theirs")', "Final Answer: ok"]
    replies = {"reflexion.act": acts, "reflexion.evaluate": {"feedback": "", "score": 1}}
    with waiting(site, replies, method="reflexion"):
        expect(page.locator(".asker")).to_contain_text("a shell command")
        page.get_by_label("The code").fill("echo mine")
        page.get_by_role("button", name="Approve").click()
        page.get_by_role("button", name="Method").click()
        expect(page.locator(".steps pre:visible").first).to_have_text("echo mine")


def test_a_stopped_run_asks_again_on_one_card_with_the_edit(site, page):
    with waiting(site, coders("one")) as handle:
        page.get_by_label("The code").fill("print('mine')")
        page.get_by_role("button", name="Stop").click()
        expect(page.locator(".review")).to_contain_text(re.compile("no longer waits.*asks again"))
        page.get_by_role("button", name="Resume").click()
        page.get_by_role("button", name="Resume the run").click()
        expect(page.locator(".review header").first).to_contain_text("waits for your approval")
        expect(page.get_by_label("The code")).to_have_value("print('mine')")
        page.get_by_role("button", name="Approve my edit").click()
        assert handle.result(60).status == "completed"
