"""The board's page in a real Chromium. Every reply here is scripted."""

import re
import shutil
import threading

import pytest
from playwright.sync_api import Error, expect

import qitos
from qitos.cluster import Cluster
from qitos.cluster.address import Address
from qitos.cluster.records import RunRecord, RunSpec
from qitos.engine.journal import Entry
from qitos.engine.review import Question
from qitos.engine.workspace import Workspace
from qitos.testing import ScriptedEndpoint, ScriptedModel
from support.any_method import reply
from support.board import EMBEDDED, MARKUP, judged, run, store, visit
from support.magentic import DONE, ledger, one_round, script

pytestmark = pytest.mark.browser


def test_the_list_filters_and_leads_to_a_run(site, page):
    for n in range(60):
        store(site.board.history, f"listed{n}", task=f"haystack {n}", created=n)
    store(site.board.history, "needle", task=f"haystack {MARKUP}", status="failed", created=0.5)
    store(site.board.history, "other", task="straw")  # So only a finished search counts 61.
    site.board.history.flush()
    visit(site, "runs")
    page.get_by_role("searchbox").fill("haystack")
    expect(page.locator("footer")).to_contain_text("61 runs")
    page.get_by_text("Older").click()
    expect(page.locator("tbody tr")).to_have_count(11)
    page.get_by_role("button", name="failed").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_text(MARKUP).click()
    expect(page.locator("h1")).to_have_text("needle")
    page.go_back()
    expect(page.locator("tbody tr")).to_have_count(1)


def test_a_run_is_followed_live_and_its_plan_is_steered(site, page):
    may_go_on = threading.Event()
    replies = one_round(("analyst", "think"), analyst=lambda _: may_go_on.wait(60) and "thought")
    site.script = ScriptedModel(replies)
    spec = RunSpec(task="go", method="magentic-one", review=["plan"])
    with Cluster(Address.of(site.cluster)) as stores:
        stores.runs.submit(RunRecord.new(spec, "steered"), Workspace())
    visit(site, "runs?status=waiting")
    page.get_by_text("steered").click()
    page.get_by_label("Why you reject it").fill("too vague")
    page.get_by_role("button", name="Reject").click()
    expect(page.locator(".review.settled")).to_have_count(1)
    expect(page.locator(".review.settled")).to_have_count(0)
    expect(page.locator(".trace .line", has_text="plan to review")).to_have_count(2)
    assert "too vague" in site.script.requests_for("magentic.plan")[1].text
    page.get_by_label("The plan").fill("my own step")
    page.get_by_role("button", name="Approve").click()

    expect(page.locator(".job.open")).to_have_text("analyst")
    expect(page.locator(".lane .name b")).to_have_text(["Orchestrator", "Worker"])
    assert "my own step" in site.script.requests_for("magentic.progress")[0].text
    may_go_on.set()
    expect(page.locator(".title .chip")).to_have_text("completed")
    expect(page.locator(".job.open, .review")).to_have_count(0)
    page.locator(".line", has_text="specialist.analyst").click()
    expect(page.locator(".panel")).to_contain_text(
        re.compile(r"Tokens in~\d+.*Cost.*thought.*think", re.S)
    )
    page.locator(".mark.step").last.click()
    expect(page.locator(".panel")).to_contain_text(re.compile("stop.*1.*request is satisfied"))


def test_disguised_code_is_flagged_and_a_run_without_a_driver_says_so(site, page):
    question = Question("#answer-1", "code", f"print(1)\r\n# \u202e {MARKUP}")
    record = store(
        site.board.history,
        "coded",
        [Entry.of("#question-1", question)],
        origin=EMBEDDED,
        status="waiting",
    )
    site.board.history.flush()
    visit(site, "runs/coded")
    expect(page.locator(".review")).to_contain_text("invisible characters")
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".title .chip")).to_have_text("interrupted")
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    assert site.board.history.entry(record.nonce, question.key).data["text"] == question.text


def test_the_timeline_places_queueing_retries_and_recoveries(site, page):
    usage = {"calls": 1, "input_tokens": 7, "output_tokens": 3, "cost": 0.25, "estimated": False}
    call = {"role": "r", "text": "hi", "messages": [], "usage": usage, "started": 6, "process": "b"}
    job = {"job": "1.1#j", "label": "coder"}
    done = {"label": "coder", "value": 1, "files": "", "started": 6, "process": "b"}
    entries = [
        Entry("#driving", "driving", {"process": "d"}, 0),
        Entry("#sent", "submitted", {"jobs": [{"key": "1.1#j", "label": "coder"}]}, 0),
        Entry("1.1#a", "started", job | {"process": "a"}, 2),
        Entry("1.1#b", "recovered", job | {"process": "b"}, 6),
        Entry("1.1.1.1#retry", "retry", {"role": "r", "message": "It was busy."}, 7),
        Entry("1.1.1.1#c", "call", call, 8),
        Entry("1.1#j", "job", done, 8),
        Entry("#driving-again", "driving", {"process": "d"}, 3608),
        Entry("#ended", "ended", {"status": "completed"}, 3610),
    ]
    store(site.board.history, "rough", entries)
    site.board.history.flush()
    visit(site, "runs/rough")
    expect(page.locator(".lane .name span")).to_have_text(["d", "a", "b"])
    places = "bars => bars.map(bar => [bar.style.left, bar.style.width])"
    assert page.locator(".row .queued").evaluate_all(places) == [["0%", "20%"], ["20%", "40%"]]
    assert page.locator(".bar.call").evaluate_all(places) == [["60%", "20%"]]
    expect(page.locator(".job.lost, .mark.retry, .mark.recovered")).to_have_count(3)
    expect(page.locator(".pause")).to_have_text("resumed after 1 h")
    page.set_viewport_size({"width": 420, "height": 800})
    label, lines = (page.locator(one).bounding_box() for one in (".pause span", ".lines"))
    assert label["x"] + label["width"] <= lines["x"] + lines["width"]
    assert label["height"] < 20
    page.locator(".line.call").click()
    expect(page.locator(".panel")).to_contain_text(re.compile(r"Cost\$0\.25.*It was busy", re.S))


def test_magentic_ones_replans_and_a_specialists_own_picture(site, page):
    stuck = ledger(("analyst", "again"), progress=False, loop=True)
    replies = script([stuck, stuck, stuck, ledger(("moa", "confer")), DONE], analyst="nothing")
    replies |= {"magentic.plan": [{"steps": ["first way"]}, {"steps": ["second way"]}]}
    run(site, "team", "magentic-one", replies | {"moa": "agreed"}, specialists=["analyst", "moa"])
    visit(site, "runs/team?tab=method")
    expect(page.locator(".ledgers ol")).to_have_text(["first way", "second way"])
    expect(page.locator(".ledgers").first.get_by_text("in a loop")).to_have_count(3)
    expect(page.locator("h2")).to_contain_text("Mixture-of-Agents, within moa")
    expect(page.locator(".layer h3")).to_have_text(["Layer 1", "Aggregator"])
    expect(page.locator(".layer .tile")).to_have_count(4)


def test_the_lats_tree_has_the_states_visits_and_values(site, page):
    def expand(request):
        deep = sum(message["role"] == "assistant" for message in request.messages) == 3
        return f"{'Final Answer' if deep else 'Thought'}: {request.request_id}"

    replies = {"lats.expand": expand, "lats.value": judged(0.5), "lats.reflect": "look elsewhere"}
    tree = run(site, "tree", "lats", replies, width=2).state.tree
    visit(site, "runs/tree?tab=method")
    visits = [re.compile(rf"^{node['visits']} visit") for node in tree]
    expect(page.locator(".node .figures")).to_have_text(visits)
    values = [float(text.split()[-1]) for text in page.locator(".node .score").all_inner_texts()]
    figures = [node["value" if node["answer"] is None else "score"] for node in tree]
    assert values == pytest.approx(figures, abs=0.0051)
    expect(page.locator(".tree")).to_have_count(1)
    expect(page.get_by_text("look elsewhere").first).to_be_visible()
    page.locator(".node").nth(1).click()
    expect(page.locator(".panel")).to_contain_text(tree[1]["thought"])

    # Without a final state, the simulations still give the whole tree.
    history = site.board.history
    store(history, "stump", history.entries(history.find("tree").record.nonce), status="failed")
    history.flush()
    visit(site, "runs/stump?tab=method")
    expect(page.locator(".node")).to_have_count(len(tree))
    expect(page.locator(".node").first).to_contain_text(f"{tree[0]['visits']} visits")


def test_self_refines_diffs(site, page):
    replies = {
        "self_refine.draft": "The cat sat down.",
        "self_refine.refine": "Final Answer: The old dog sat down.",
        "self_refine.feedback": ['```json\n{"feedback": "No cats.", "score": 0.2}\n```', judged(1)],
    }
    run(site, "drafts", "self-refine", replies)
    visit(site, "runs/drafts?tab=method")
    expect(page.locator("del")).to_have_text(["cat"])
    expect(page.locator("ins")).to_have_text(["old dog"])
    expect(page.locator(".beside").first).to_contain_text(re.compile(r"No cats\.retry0\.2"))


def test_reflexions_trials_and_lessons(site, page):
    replies = {
        "reflexion.act": ["Final Answer: 41", "Final Answer: 42"],
        "reflexion.evaluate": [judged(0, "Too low."), judged(1)],
        "reflexion.reflect": "Add one.",
    }
    run(site, "trials", "reflexion", replies)
    visit(site, "runs/trials?tab=method")
    parts = page.locator(".beside, .lesson")
    expect(parts).to_contain_text([re.compile("41.*Too low"), "Add one.", "42"])


@pytest.mark.parametrize("method", ["magentic-one", "moa", "lats", "reflexion", "self-refine"])
def test_markup_from_users_models_and_tools_stays_text(site, page, method, tmp_path):
    def marked(request):
        given = reply(request)
        if request.role in ("lats.expand", "reflexion.act"):
            acted = any(message["role"] == "assistant" for message in request.messages)
            return f"Final Answer: {MARKUP}" if acted else "Action: read_file(path='<b>.html')"
        if request.role == "magentic.progress":
            return DONE if "To analyst:" in request.text else ledger(("analyst", MARKUP))
        texts = {"facts": [MARKUP], "steps": [MARKUP], "feedback": MARKUP, "score": 1}
        return MARKUP if isinstance(given, str) else {name: texts[name] for name in given}

    run(site, f"marked-{method}", method, {"*": marked}, MARKUP, {"<b>.html": MARKUP.encode()})
    exported = tmp_path / "run.html"
    exported.write_bytes(site.board.request(f"/api/runs/marked-{method}/export").body)
    served = [f"{site.board.url}#/runs/marked-{method}"] * (method == "reflexion")
    for url in [*served, exported.as_uri()]:
        page.goto(url)
        page.locator(".line.call").last.click()
        expect(page.locator(".panel")).to_contain_text(MARKUP)
        page.get_by_role("button", name="Method").click()
        expect(page.locator(".run > .stack > .stack")).to_contain_text(MARKUP)
        assert page.evaluate("[window.ran, document.images.length]") == [None, 0]
        if served:
            page.get_by_role("button", name="Files").click()
            with page.expect_download() as download:
                page.get_by_role("link", name="Download <b>.html").click()
            assert download.value.path().read_text() == MARKUP


def test_the_browser_itself_refuses_markup(site, page):
    visit(site, "cluster")
    expect(page.locator("main")).to_contain_text(re.compile(r"Pools.*default.*qitos\.model", re.S))
    with pytest.raises(Error, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>'")
    site.problems[:] = [one for one in site.problems if "TrustedHTML" not in one]


def test_events_of_a_users_own_shape_hide_nothing_else(site, page):
    kinds = ("submitted", "step", "plan", "started", "retry", "mine")
    entries = [Entry("#d", "driving", {"process": "d"})]
    entries += [Entry(f"#{kind}", kind, {"own": kind}) for kind in kinds]
    store(site.board.history, "own", entries)
    site.board.history.flush()
    visit(site, "runs/own")
    expect(page.locator(".line").last).to_contain_text('"own": "mine"')
    expect(page.locator(".notice")).to_be_empty()
    site.problems[:] = [one for one in site.problems if not one.startswith("TypeError")]


def test_an_evaluation_leads_from_its_chart_to_one_sample(site, page, tmp_path, monkeypatch):
    monkeypatch.setenv("QITOS_HOME", str(site.cluster.home))
    tasks = [{"id": f"set/{n}", "input": f"Say {n}. {MARKUP}", "target": n} for n in (1, 2)]
    options = {"settings": {"model.price": {"input": 1, "output": 1}}, "out": tmp_path / "tiny"}
    with ScriptedEndpoint({"direct": "1", "vote": "2"}) as endpoint:
        given = {"model": "scripted", "base_url": endpoint.url, "cluster": site.cluster}
        qitos.evaluate(tasks, ["direct", "vote"], "number", **given, **options)
    visit(site, "evaluations")
    page.get_by_text("tiny").click()
    expect(page.locator(".plot")).to_contain_text("Cost per sample")
    direct, vote = (one.bounding_box() for one in page.locator(".point circle").all())
    assert (direct["x"] < vote["x"], direct["y"] == vote["y"]) == (True, True)
    page.get_by_label("Outcome").select_option("wrong")
    expect(page.locator("footer")).to_contain_text("2 samples")
    page.get_by_text("set/2 · direct").click()
    expect(page.locator(".beside")).to_have_text(
        ["Taken as the answer1Target2", "Taken as the answer2Target2"]
    )
    page.get_by_text("Open the run").first.click()
    expect(page.locator(".line.call")).to_have_count(1)

    with (tmp_path / "tiny" / "results.jsonl").open("a") as results:
        results.write("not a row\n")
    assert "line 5 is damaged" in site.board.api("evaluations")["evaluations"][0]["error"]
    shutil.rmtree(tmp_path / "tiny")
    assert site.board.api("evaluations") == {"evaluations": []}
