"""Answers, files and what decided, in a real Chromium. Every reply here is scripted."""

import io
import re

import pytest
from PIL import Image
from playwright.sync_api import expect

from qitos.cluster.records import RunRecord, RunSpec
from qitos.engine.workspace import Workspace
from support.board import MARKUP, judged, run, store, visit
from support.magentic import one_round

pytestmark = pytest.mark.browser

ANSWER = f"""# Findings

| Region | Growth |
|---|--:|
| North | **12%** |

3. It is \\(x^2\\), see [the source](https://example.test/a) and [my plot](plot.png).

```python
print("<b>")
```

![tracker](http://127.0.0.1:9/pixel.png) [run](javascript:window.ran=1) [api](/api/runs)

{MARKUP}

{"filler  " * 400}

The last line."""


def test_an_answer_is_rendered_whole_copied_and_loads_nothing(site, page):
    store(site.board.history, "marked", task="long\n" * 30 + "the task's end", answer=ANSWER)
    site.board.history.flush()
    visit(site, "runs/marked")
    answer = page.locator(".answer")
    expect(answer.locator("h1")).to_have_text("Findings")
    expect(answer.locator("td strong")).to_have_text("12%")
    expect(answer.locator("ol[start='3']")).to_contain_text("\\(x^2\\)")
    expect(answer.locator("pre")).to_have_text('print("<b>")')
    expect(answer).to_contain_text(MARKUP)
    links = answer.locator("a").evaluate_all("links => links.map(one => [one.href, one.rel])")
    wanted = ["https://example.test/a", "http://127.0.0.1:9/pixel.png"]
    assert links == [[url, "noopener noreferrer"] for url in wanted]
    whole, last = answer.bounding_box(), answer.get_by_text("The last line.").bounding_box()
    assert last["y"] + last["height"] <= whole["y"] + whole["height"] + 1
    page.get_by_role("button", name="Copy").first.click()
    assert page.evaluate("navigator.clipboard.readText()") == ANSWER
    page.get_by_role("button", name="Source").click()
    expect(answer).to_contain_text("**12%**")

    task = page.locator(".clipped > .text")
    cut = task.bounding_box()["height"]
    page.get_by_text("Show all").click()
    assert task.bounding_box()["height"] > 3 * cut


@pytest.mark.parametrize("answer", ["> " * 50 + "deep", "*a " * 3000 + "deep" + " a*" * 3000])
def test_no_nesting_loses_a_part_of_an_answer(site, page, answer):
    store(site.board.history, f"nested{len(answer)}", answer=answer)
    site.board.history.flush()
    visit(site, f"runs/nested{len(answer)}")
    expect(page.locator(".answer")).to_contain_text("deep")


@pytest.mark.parametrize("exported", [False, True])
def test_files_have_previews_and_diffs(site, page, tmp_path, exported):
    Image.new("RGB", (30, 20), "red").save(png := io.BytesIO(), "PNG")
    svg = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9" onload="top.ran=1">'
        '<script>top.ran=1</script><image href="http://127.0.0.1:9/a.png"/></svg>'
    )
    many = {f"lib/{n}.txt": b"x" for n in range(300)}
    given = Workspace().with_files(many | {"a.py": b"keep\nold\n"})
    made = {"a.py": b"keep\nnew\n", "plot.png": png.getvalue(), "b.svg": svg.encode()}
    made |= {"c.bin": b"\0\1", "d.html": MARKUP.encode(), "doc/e.md": b"![it](../plot.png)"}
    history = site.board.history
    final = given.with_files(made).copied_to(history)
    spec = RunSpec(task="t", method="direct", files=given.copied_to(history).digest)
    record = RunRecord(run_id=f"made{exported}", spec=spec, status="completed", files=final.digest)
    history.save_run(record, "test")
    history.flush()
    visit(site, f"runs/{record.run_id}")
    if exported:
        (tmp_path / "r.html").write_bytes(site.board.request("/api/runs/madeTrue/export").body)
        page.goto((tmp_path / "r.html").as_uri())
    page.get_by_role("button", name="Files").click()
    panel = page.locator(".panel")

    def preview(name):
        page.get_by_role("button", name=name, exact=True).click()
        return panel

    expect(preview("a.py").locator("del, ins")).to_have_text(["-old", "+new"])
    expect(preview("b.svg").locator("img")).to_have_js_property("naturalWidth", 9)
    expect(preview("c.bin")).to_contain_text("no preview")
    expect(preview("d.html").locator("pre")).to_have_text(MARKUP)
    preview("doc/e.md").get_by_role("button", name="it", exact=True).click()
    expect(panel.locator("img")).to_have_js_property("naturalWidth", 30)
    expect(page.get_by_text("And 106 more")).to_be_visible()
    page.get_by_label("Search paths").fill("LIB/99")
    expect(page.locator("tbody tr")).to_have_count(1)


def test_lats_shows_the_reward_that_chose_an_answer(site, page):
    answers = [f"Final Answer: {one}" for one in ("popular", "popular", "right")]

    def value(request):
        return judged(0.9 if "Answer: right" in request.text else 0.7)

    state = run(site, "rewarded", "lats", {"lats.expand": answers, "lats.value": value}).state
    winner, loser = sorted(state.tree[1:], key=lambda node: node["answer"] != "right")
    assert (state.best_node, winner["consistency"] < loser["consistency"]) == (winner["id"], True)
    visit(site, "runs/rewarded?tab=method")
    expect(page.locator(".decided")).to_contain_text("best of 2 answers: reward 0.9")
    expect(page.locator(".node", has_text="chosen")).to_contain_text(
        re.compile("right.*reward 0.9")
    )
    expect(page.locator(".node", has_text="popular")).to_contain_text("reward 0.7")


def test_reflexion_marks_the_trial_that_it_kept(site, page):
    replies = {
        "reflexion.act": [f"Final Answer: try{n}" for n in range(4)],
        "reflexion.evaluate": [judged(one) for one in (0.1, 0.5, 0.5, 0.2)],
        "reflexion.reflect": "Again.",
    }
    assert run(site, "kept", "reflexion", replies).answer == "try2"
    visit(site, "runs/kept?tab=method")
    expect(page.locator(".card", has=page.locator(".chip.good"))).to_contain_text("try2")
    expect(page.locator(".decided")).to_contain_text(re.compile("Trial 3 .* 0.5. Of equal ones"))


def test_self_refine_marks_the_draft_that_a_check_preferred(site, page):
    replies = {"self_refine.draft": "aa", "self_refine.refine": ["aaaa", "a", "aaa"]}
    result = run(site, "best", "self-refine", replies, verify=lambda answer: len(answer) / 10)
    assert result.answer == "aaaa"
    visit(site, "runs/best?tab=method")
    expect(page.locator("header", has=page.locator(".chip.good"))).to_contain_text("Draft 2")


def test_votes_are_counted_once_for_each_answer(site, page):
    said = ["Answer: 42", "Answer: 42.0", "Answer: 7", "Answer: 9", "Answer: 42"]
    run(site, "polled", "vote", {"vote.sample": said})
    visit(site, "runs/polled?tab=method")
    counts = page.locator("header:has(.ballot) .score")
    expect(counts).to_have_text(["3 of 5 votes", "1 of 5 votes", "1 of 5 votes"])
    expect(page.locator(".decided")).to_contain_text("“42” has 3 of 5 votes")
    expect(page.locator(".tile", has_text="chosen")).to_contain_text("42")


def test_best_of_n_shows_each_score(site, page):
    replies = {"best_of_n.sample": ["a", "aaa", "aa"]}
    run(site, "scored", "best-of-n", replies, n=3, verify=lambda answer: len(answer) / 4)
    visit(site, "runs/scored?tab=method")
    expect(page.locator(".decided")).to_contain_text("the highest score, 0.75")
    expect(page.locator(".tile", has_text="chosen")).to_contain_text("aaa")


VERBATIM = [
    "1969.",
    "$a*b*c$ and 2*3*4 and n**2 + n**3",
    r"$\mathbf{x}_{i} + \mathbf{y}_{j}$, \(\|x\| \& \#\)",
    "$$\nf(x)\n=\nx^2\n- 3x\n+ 2\n$$",
    r"See __init__.py in C:\Users\me\.config",
    "# helper\ndef f(a, *b, c):\n    return a * b * c",
    "[1]: https://example.test/p",
    "| a | b |\n|---|---|\n| one | two | extra |",
    "|a" * 250 + "|\n" + "|-" * 250 + "|\n" + "x\n" * 250 + "end",
]


def test_formulas_code_and_numbers_read_as_they_were_written(site, page):
    table = "| f | is |\n|---|---|\n| $|x|$ | `a|b` |\n| $5 | **$6** |"
    for n, answer in enumerate([*VERBATIM, table]):
        store(site.board.history, f"verbatim{n}", answer=answer)
    site.board.history.flush()
    for n, answer in enumerate(VERBATIM):
        visit(site, f"runs/verbatim{n}")
        expect(page.locator(".answer")).to_have_text(answer)
    visit(site, f"runs/verbatim{len(VERBATIM)}")
    expect(page.locator(".answer td")).to_have_text(["$|x|$", "a|b", "$5", "$6"])


def test_a_specialists_best_of_n_shows_its_scores_too(site, page):
    replies = one_round(("best_of_n", "choose")) | {
        "best_of_n.sample": ["poor", "poor", "fine", "poor", "poor"],
        "best_of_n.judge": lambda request: judged(0.9 if "fine" in request.text else 0.3),
    }
    run(site, "within", "magentic-one", replies, specialists=["best_of_n"])
    visit(site, "runs/within?tab=method")
    expect(page.locator(".tile", has_text="chosen")).to_contain_text(re.compile("0.9.*fine"))
