"""Judging an evaluation in a real Chromium. Every reply here is scripted."""

import json
import re
import threading

import pytest
from playwright.sync_api import expect

import qitos
from qitos.core.errors import QitosError
from qitos.testing.endpoint import Raw
from support.board import serving, visit
from support.processes import eventually

pytestmark = pytest.mark.browser

PRICED = {"model.price": {"input": 0.5, "output": 0.5}}
LONG = "a-provider/with-a-very-long-name/model-70b-instruct-2027-01-01-quantised-fp8-dynamic-v2"


def tasks(count):
    return [
        {"id": f"t{n}", "input": f"{'Think. ' * 60}Say {n}. end{n}x", "target": n, "odd": n % 2}
        for n in range(count)
    ]


def asked(request):
    return int(re.search(r"Say (\d+)", request.text)[1])


def right_below(limit):
    return lambda request: f"So the answer is {asked(request) + (asked(request) >= limit) * 100}"


@pytest.fixture
def board():
    with serving() as served:
        yield served


def show(site, board, name):
    visit(site, "evaluations", board)
    site.page.get_by_role("link", name=name).click()


def test_verdicts_groups_and_disagreements(site, page, board, serve, tmp_path):
    serve({"direct": right_below(20), "vote": right_below(28)})
    given = {"out": tmp_path / "two", "settings": PRICED, "group_by": "odd"}
    arms = qitos.evaluate(tasks(40), ["direct", "vote"], "number", **given)["methods"]
    assert arms["direct"]["ci"][1] > arms["vote"]["ci"][0]  # The intervals overlap.
    show(site, board, "two")
    expect(page.locator(".title .chip")).to_have_text("completed")
    verdict = r"vote is better than direct\+20.0 points \(95% interval \+\d.* over 40 tasks, at \d"
    expect(page.locator(".finding").first).to_contain_text(re.compile(verdict))
    expect(page.locator(".card", has_text="Against voting")).to_contain_text("direct costs as much")
    expect(page.locator(".plot .curve")).to_have_count(1)
    groups = page.locator(".card", has_text="By odd").locator("tbody b")
    expect(groups).to_have_text(["50.0%", "70.0%"] * 2)
    costs = re.findall(r"\$[\d.]+\S*", page.locator("main").inner_text())
    assert costs
    assert all(re.fullmatch(r"\$\d(\.\d+)?", cost) for cost in costs)
    assert "e-0" not in (tmp_path / "two" / "report.html").read_text()

    page.get_by_text("They disagree on 8 tasks").click()
    rows = page.locator(".disagreement:not(.headings)")
    expect(rows).to_have_count(8)
    expect(rows.first.locator(".said")).to_have_text(["120wrong", "20passed"])
    rows.first.get_by_role("link").click()
    expect(page.locator(".answers .card")).to_have_count(2)
    ours, theirs = (one.bounding_box() for one in page.locator(".answers .card").all())
    assert (ours["y"] == theirs["y"], ours["x"] < theirs["x"]) == (True, True)


def test_errors_by_cause_search_and_a_selection_that_freezes_nothing(
    site, page, board, serve, tmp_path
):
    def reply(request):
        n = asked(request)
        refusal = Raw(400, {"error": {"message": f"Flagged, id req_00{n}abcdef. {'Sorry. ' * 40}"}})
        return refusal if n < 3 else f"{'Hm. ' * 100}zebra{n}. The answer is {n}"

    serve({"direct": reply})
    qitos.evaluate(tasks(6), "direct", "number", tmp_path / "errors")
    show(site, board, "errors")
    footer = page.locator("footer")
    causes = page.locator(".card", has_text="Errors by cause").locator("tbody tr")
    expect(causes).to_have_text([re.compile("^3direct.*Flagged")])
    causes.get_by_role("button").click()
    expect(footer).to_have_text("3 samples")
    page.get_by_role("button", name="Only").click()
    for typed, found in (("END4x", 1), ("flagged", 3), ("zebra5 think", 1), ("", 6)):
        page.get_by_role("searchbox").fill(typed)
        expect(footer).to_have_text(re.compile(f"^{found} sample"))
    page.locator("tbody .gist.muted").first.select_text()
    page.get_by_label("Outcome").evaluate(
        "one => { one.value = 'passed'; one.dispatchEvent(new Event('change')) }"
    )
    expect(footer).to_have_text("3 samples")


def test_a_judges_cost_partial_scores_budget_stops_and_long_names(
    site, page, board, serve, tmp_path
):
    serve({"*": "yes", "eval.judge": {"feedback": "Nearly.", "score": 0.9}})
    given = {"out": tmp_path / "judged", "settings": PRICED, "token_budget": 50}
    summary = qitos.evaluate(tasks(2), [f"{LONG}=direct", "self-refine"], "judge", **given)
    arms = summary["methods"].values()
    assert [(one["partial"], one["wrong"], one["out_of_budget"]) for one in arms] == [
        *((2, 2, 0), (2, 2, 2))
    ]
    show(site, board, "judged")
    expect(page.locator("tr.linked .chip", has_text="partly right")).to_have_count(4)
    shown = re.findall(r"\$([\d.]+)", page.locator(".facts").inner_text())
    paid = [sum(one[kind]["cost"] for one in arms) for kind in ("usage", "scoring_usage")]
    assert list(map(float, shown)) == pytest.approx([sum(paid), *paid], rel=1e-3)
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        cost = page.get_by_role("columnheader", name="Cost").bounding_box()
        assert cost["x"] + cost["width"] <= width
    page.get_by_role("button", name="2 out of budget").click()
    expect(page.locator("footer")).to_have_text("2 samples")
    assert "Partly right" in (tmp_path / "judged" / "report.html").read_text()


def test_a_running_killed_stopped_and_failed_evaluation_each_say_so(
    site, page, board, serve, start, tmp_path
):
    held, fault = threading.Event(), []
    serve({"*": lambda request: fault[0] if fault else held.wait(60) and "1"})
    (tmp_path / "tasks.jsonl").write_text("".join(f"{json.dumps(one)}\n" for one in tasks(30)))
    given = ["tasks.jsonl", "--method", "direct", "--scorer", "number", "--out", "going"]
    command = start("eval", *given, "--window", 1, "--set", "model.price={input: 1, output: 1}")
    eventually(lambda: board.ids(kind="samples"))
    show(site, board, "going")
    chip, situation = page.locator(".title .chip"), page.locator(".situation")
    expect(chip).to_have_text("running")
    command.send().wait()
    held.set()
    expect(chip).to_have_text("stopped")
    expect(situation).to_contain_text(re.compile("30 samples to do.*qitos eval"))
    assert board.api("runs", kind="samples")["statuses"] == {"interrupted": 1}

    def again(**more):
        price = {"model.price": {"input": 1, "output": 1}}
        data, out = tmp_path / "tasks.jsonl", tmp_path / "going"
        qitos.evaluate(data, "direct", "number", out, settings=price, window=1, **more)

    fault.append(Raw(401, {"error": {"message": "Bad key."}}))
    with pytest.raises(QitosError, match="Bad key"):
        again()
    expect(chip).to_have_text("failed")
    expect(situation).to_contain_text("Bad key")
    report = (tmp_path / "going" / "report.html").read_text()
    assert ("No sample has finished" in report, "0.000" in report) == (True, False)
    fault.clear()
    again(total_cost_budget=0.0005)
    expect(situation).to_contain_text(re.compile(r"budget of \$0.0005.*--total-cost-budget"))


def test_a_comparisons_page_has_the_terminals_warnings(page, serve, qitos, tmp_path):
    serve({"*": right_below(3)})
    for name, rows, scorer in (
        ("a", tasks(5), "number"),
        ("b", [*tasks(4), tasks(5)[4] | {"target": 9}], "exact"),
        ("c", tasks(4), "number"),
    ):
        (tmp_path / "t.jsonl").write_text("".join(f"{json.dumps(one)}\n" for one in rows))
        qitos("eval", "t.jsonl", "--method", "direct", "--scorer", scorer, "--out", name)
    for given, count in ((["a", "b"], 2), (["a", "c", "--fail-if-worse"], 1)):
        said = qitos("compare", *given, "--html", f"{count}.html").stderr
        warnings = re.findall("^warning: (.*)", said, re.M)
        assert len(warnings) == count
        page.goto((tmp_path / f"{count}.html").as_uri())
        expect(page.locator(".caveat")).to_have_text(warnings)


def test_the_next_page_of_samples_starts_at_its_top_and_back_returns(
    site, page, board, serve, tmp_path
):
    serve({"direct": "1"})
    qitos.evaluate(tasks(60), "direct", "number", tmp_path / "paged")
    show(site, board, "paged")
    page.get_by_role("button", name="Next").click()
    rows = page.locator("tr.linked")
    expect(rows).to_have_count(10)
    expect(rows.first).to_be_in_viewport()
    page.go_back()
    expect(rows).to_have_count(50)
