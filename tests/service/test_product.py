"""Follow-ups, typed answers and context, the same through `run()`, both clients and the command."""

import asyncio
import json
import os
import pty
import subprocess
from dataclasses import dataclass
from functools import partial

import pytest
from pydantic import BaseModel, RootModel, field_validator

from apps.product import Invoice, Teller
from qitos import AgentModule, AsyncClient, Client, Decision, QitosError, StateSchema, runtime
from qitos.core.history import History
from qitos.engine.building import build_method
from qitos.kit.answers import ballot
from qitos.recipes.baselines import DirectAgent
from qitos.recipes.methods import METHODS
from qitos.testing import ScriptedModel
from qitos.testing.scripted import Delayed
from support.agreeable import reply_to
from support.cli import invoke, refusal
from support.processes import QITOS

INVOICE = {"customer": "Zoë", "total": 42}
TELLING = ["Action: balance()", "Final Answer: done"]


@pytest.fixture(autouse=True)
def own_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def served(served):
    return partial(served, apps=["apps.product"])


def direct(*replies, **options):
    model = ScriptedModel({"direct": list(replies[:1]), "output": list(replies[1:])})
    return DirectAgent(model).run("Bill her.", **options), model


@pytest.mark.parametrize("method", METHODS)
def test_every_method_is_followed_up_and_typed(method, fake_cluster):
    model = ScriptedModel({"output": INVOICE, "*": reply_to})
    with Client(fake_cluster(model)) as client:
        first = client.submit("Remember the walrus.", method)
        assert first.result(60).answer == "42"
        before = len(model.requests)
        second = first.follow_up("Now bill her.", output=Invoice).result(60)
    assert (second.status, second.answer) == ("completed", Invoice(**INVOICE))
    assert second.usage.calls == len(model.requests) - before
    asked = model.requests[before].text
    said = ["Remember the walrus.", "<assistant>\n42\n", "Now bill her.", '"customer"']
    assert sorted(said, key=asked.index) == said


def test_a_follow_up_has_the_files_settings_tags_and_context(served):
    client, _ = served({})
    given = {"tags": {"a": 1}, "context": {"tenant": "t"}, "token_budget": 777}
    first = client.submit("one", agent="scribe", files={"in.txt": "hi"}, run_id="r1", **given)
    first.result(60)
    second = first.follow_up("two", {"in.txt": "new", "more.txt": "x"}, "r2", tags={"b": True})
    assert second.result(60).answer == {"in.txt": "new", "1.txt": "r1", "more.txt": "x"}
    assert first.follow_up("two", {"in.txt": "new", "more.txt": "x"}, "r2").run_id == "r2"
    with pytest.raises(QitosError, match="another task"):
        first.follow_up("other", run_id="r2")
    client.delete("r1")
    assert set(second.follow_up("three", run_id="r3").result(60).answer) == set(second.files())
    listed = [(one.run_id, one.task, one.follows, one.tags) for one in client.runs()]
    tags = {"a": "1", "b": "true"}
    assert listed == [("r3", "three", "r2", tags), ("r2", "two", "r1", tags)]
    spec = client._service.find("r3").record.spec
    assert (spec.budget.max_tokens, spec.context) == (777, {"tenant": "t"})
    assert [turn.changed for turn in spec.conversation] == [[], ["1.txt"], [], ["3.txt"]]


def test_a_set_up_in_a_follow_up_sees_only_what_the_user_gave(fake_cluster):
    class Inputs(AgentModule):
        def decide(self, state, observation):
            files = runtime().files
            runtime().files = files.with_files({"setup.py": b"a model wrote this"})
            return Decision.final(type(files)(files.blobs, runtime().session.inputs).paths())

    with Client(fake_cluster(ScriptedModel({}), [Inputs])) as client:
        run = client.submit("one", agent="inputs", files={"given.txt": "hi"})
        for more in ({}, {"later.txt": "x"}):
            run.result(60)
            run = run.follow_up("more", more)
        assert run.result(60).answer == ["given.txt", "later.txt"]


def test_only_a_run_with_an_answer_is_followed_up(served):
    client, _ = served({"direct": [Delayed(60, "late"), "ok"]})
    run = client.submit("go", "direct")
    with pytest.raises(QitosError, match=r"no answer yet. Wait"):
        run.follow_up("more")
    run.cancel()
    run.result(60)
    with pytest.raises(QitosError, match=r"cancelled.*Resume it"):
        run.follow_up("more")


def test_a_follow_up_of_a_fork_knows_its_instruction(fake_cluster):
    model = ScriptedModel({"direct": "ok"})
    with Client(fake_cluster(model)) as client:
        (run := client.submit("go", "direct")).result(60)
        (fork := run.fork(1, "In French.")).result(60)
        assert fork.follow_up("more", method="Direct").result(60).usage.calls == 1
        with pytest.raises(QitosError, match="keeps its method"):
            run.follow_up("more", method="moa")
        with pytest.raises(QitosError, match="conversation is larger than"):
            run.follow_up("x" * 2**20)
    assert "go\n\nIn French.\n</user>" in model.requests[-1].text


def test_the_command_continues_with_an_incremental_patch(serve, tmp_path):
    serve({})
    scribe = ["--agent", "apps.product:Scribe"]
    invoke("orchestrate", "--task", "one", *scribe, "--run-id", "r1")
    done = invoke(
        "orchestrate", *scribe, "--continue", "r1", "--task", "two", "--json", "--out", "out"
    )
    assert json.loads(done.stdout)["answer"] == {"0.txt": "r1"}
    patch = (tmp_path / "out" / "changes.patch").read_text()
    assert ("1.txt" in patch, "0.txt" in patch) == (True, False)
    assert "no run 'absent'" in refusal("orchestrate", "--continue", "absent", "--task", "two")
    assert "Missing option '--task'" in invoke("orchestrate").stderr


def test_a_person_keeps_talking_on_a_terminal(serve, tmp_path):
    endpoint = serve({"direct": ["first answer", "second answer"]})
    ours, theirs = pty.openpty()
    command = [*QITOS, "orchestrate", "--method", "direct", "--out", "out"]
    os.write(ours, b"hello\n\nand\\\nthen?\n\x04")
    done = subprocess.run(command, stdin=theirs, capture_output=True, text=True, timeout=90)
    os.close(ours), os.close(theirs)
    assert (done.returncode, done.stdout) == (0, "first answer\nsecond answer\n")
    last = endpoint.log[-1].messages[-1]["content"]
    assert "hello\n</user>\n\n<assistant>\nfirst answer" in last
    assert last.endswith("and\nthen?\n</user>")
    assert "--continue" in done.stderr
    assert (tmp_path / "out" / "answer.md").read_text() == "second answer\n"


def test_a_typed_answer_is_the_same_everywhere(runner, serve, tmp_path):
    script = {"direct": "She owes 42.", "output": INVOICE}
    result = runner.run(DirectAgent(runner.model(script)), output=Invoice)
    assert (result.answer, result.usage.calls) == (Invoice(**INVOICE), 2)
    assert runner.requests("output")[0].schema["required"] == ["customer", "total"]
    if runner.cluster:
        return
    serve(script)
    (tmp_path / "s.json").write_text(json.dumps(Invoice.model_json_schema()), encoding="utf-16")
    done = invoke(
        "orchestrate", "--task", "t", "--method", "direct", "--schema", "s.json", "--json"
    )
    assert json.loads(done.stdout)["answer"] == INVOICE

    async def submit():
        async with AsyncClient() as client:
            run = await client.submit("t", "direct", output=Invoice)
            first = await run.result(60)
            return first.answer, (await (await run.follow_up("more", output={})).result(60)).answer

    assert asyncio.run(submit()) == (Invoice(**INVOICE), "She owes 42.")


@pytest.mark.parametrize(
    "text",
    [
        '{"customer": "Zoë", "total": 42}',
        'Not {"a": 1}.\n```json\n{"customer": "Zoë", "total": 42}\n```\nAnything else?',
        '<think>{"total": 0}</think>Final Answer: {"customer": "Zoë", "total": 42,}',
    ],
)
def test_an_answer_that_fits_costs_no_further_call(text):
    assert direct(text, output=Invoice)[0] == Invoice(**INVOICE)


@pytest.mark.parametrize(
    ("output", "text", "value"),
    [
        (RootModel[list[int]], "So:\nFinal Answer: [1, 2]", RootModel[list[int]]([1, 2])),
        ({"enum": ["yes", "no"]}, "yes", "yes"),
        ({"type": "string"}, "42", "42"),
        ({"type": "string", "pattern": r"^\p{L}+$"}, "Zoë", "Zoë"),
        ({"type": "string"}, "Thought: hm\nFinal Answer: Paris", "Paris"),
        ({"type": "array"}, '```json\n["final answer: 1"]\n```', ["final answer: 1"]),
        ({"type": "number", "multipleOf": 0.01}, "19.99", 19.99),
        ({"type": "string", "format": "date-time"}, "2026-01-02T03:04", "2026-01-02T03:04"),
        ({"type": "boolean"}, "false", False),
    ],
)
def test_an_answer_need_not_be_an_object(output, text, value):
    assert direct(text, output=output)[0] == value


@pytest.mark.parametrize("text", ["Use {} for that.", "42", '{"n": NaN}', '{"result": {"n": 2}}'])
def test_text_that_only_seems_to_fit_is_asked_for_again(text):
    assert direct(text, {"n": 1}, output={"properties": {"n": {"type": "number"}}})[0] == {"n": 1}


@pytest.mark.parametrize(
    ("output", "wrong", "right"),
    [
        ({"type": "string", "format": "date-time"}, "next Tuesday", "2026-01-02T03:04:05Z"),
        ({"type": "string", "format": "uri"}, "no idea", "urn:isbn:1"),
        ({"type": "object", "required": ["a"]}, 'Such as {"a": "example"}. So {"a": 1}', {"a": 1}),
    ],
)
def test_a_doubtful_answer_is_asked_for_again(output, wrong, right):
    assert direct(wrong, right, output=output)[0] == right


def test_a_recursive_model_is_an_object_and_its_validators_may_raise_anything():
    class Node(BaseModel):
        name: str
        weight: float = float("inf")
        below: list["Node"] = []

        @field_validator("name")
        @classmethod
        def _known(cls, name):
            return {"a": "A"}[name]

    answer, model = direct('It is {"name": "b"}.', {"name": "a"}, output=Node)
    assert (answer.name, model.requests[1].schema["type"]) == ("A", "object")
    assert "raised KeyError" in model.requests[1].text


def test_an_answer_that_was_accepted_stays_so(fake_cluster):
    allowed = {1}

    class Stock(BaseModel):
        n: int

        @field_validator("n")
        @classmethod
        def _in_stock(cls, n):
            assert n in allowed
            return n

    with Client(fake_cluster(ScriptedModel({"direct": {"n": 1}}))) as client:
        run = client.submit("t", "direct", output=Stock)
        assert run.result(60).answer == Stock(n=1)
        allowed.clear()
        assert (run.result().status, run.result().answer) == ("completed", {"n": 1})


def test_a_models_own_validators_are_told_to_the_llm(served):
    client, endpoint = served({"direct": {"customer": "Zoë", "total": 41}, "output": INVOICE})
    assert client.submit("t", "direct", output=Invoice).result(60).answer == Invoice(**INVOICE)
    assert "total: must be even" in str(endpoint.log[-1].messages)


def test_validators_that_the_orchestrator_lacks_still_hold(start, redis_url, scripted_endpoint):
    endpoint = scripted_endpoint({"direct": {"customer": "Zoë", "total": 41}})
    start("worker", "--redis", redis_url)
    start("orchestrator", "--redis", redis_url, "--model", "m", "--base-url", endpoint.url)
    with Client(redis_url) as client:
        result = client.submit("t", "direct", output=Invoice).result(60)
    assert (result.status, result.answer) == ("failed", None)
    assert "must be even" in result.error


def test_an_answer_that_never_fits_ends_the_run_and_a_resume_pays_only_for_its_form(served):
    acting = ["Action: write_file(path='a.txt', text='a')", "Final Answer: she owes a lot"]
    client, endpoint = served({"react": acting, "output": [{"customer": 1}] * 3 + [INVOICE]})
    run = client.submit("t", "react", output=Invoice)
    result = run.result(60)
    assert (result.status, result.stop_reason, result.answer) == ("failed", "invalid_answer", None)
    assert "customer: 1 is not of type 'string'" in result.error
    assert "'total' is a required property" in result.error
    assert run.files() == {"a.txt": b"a"}
    with pytest.raises(QitosError, match="keeps its output"):
        run.resume(output={"type": "string"})
    assert run.resume().result(60).answer == Invoice(**INVOICE)
    assert len(endpoint.requests_for("react")) == 2


def test_run_raises_the_reason():
    with pytest.raises(QitosError, match=r"does not fit the schema.*not JSON") as raised:
        direct("prose", "a", "b", "c", output=Invoice)
    assert (raised.value.code, raised.value.details["text"]) == ("invalid_answer", "prose")


def test_a_spent_budget_leaves_no_untyped_answer(served):
    client, endpoint = served({"direct": "prose", "output": INVOICE})
    run = client.submit("t", "direct", output=Invoice, token_budget=1)
    result = run.result(60)
    assert (result.status, result.stop_reason, result.answer) == (
        "incomplete",
        "token_budget",
        None,
    )
    assert run.resume(token_budget=10**6).result(60).answer == Invoice(**INVOICE)
    assert len(endpoint.log) == 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"type": "object",}', "cannot be parsed"),
        ("[1]", "must be an object"),
        ('{"name": "Zoë", "age": 3}', "may be an example"),
        ('{"name": "n", "schema": {"type": "object"}}', "or a wrapper"),
        ('{"type": "dict"}', "not a valid JSON Schema"),
        ('{"type": "string", "pattern": "("}', "not a valid JSON Schema"),
        ('{"items": {"$ref": "http://127.0.0.1:1/s.json"}}', "which is not in it"),
        ('{"$ref": "#"}', "without end"),
    ],
)
def test_a_bad_schema_is_refused_before_any_call(content, cause, serve, tmp_path):
    serve({})
    (tmp_path / "s.json").write_text(content)
    assert cause in refusal("orchestrate", "--task", "t", "--schema", "s.json")


def test_every_field_of_a_typed_answer_counts_in_a_vote():
    alike = ['{"a": "x", "n": 3}', 'So.\nFinal Answer: ```json\n{"n":3,\n"a":"x"}\n```']
    assert ballot(alike[0]) == ballot(alike[1]) != ballot('{"a": "y", "n": 3}')


def test_context_reaches_tools_and_jobs_and_no_prompt(runner):
    runner.run(Teller(runner.model({"agent": TELLING})), context={"tenant": "tenant-b"})
    assert "220" in runner.requests()[-1].text
    assert not any("tenant" in one.text for one in runner.requests())


def test_context_lasts_through_a_resume_and_guards_the_id(served):
    client, endpoint = served({"agent": ["Thought: hm\nAction: nothing()", *TELLING]})
    run = client.submit(
        "t", agent="teller", run_id="r", context={"tenant": "tenant-a"}, max_steps=1
    )
    assert run.result(60).stop_reason == "max_steps"
    assert client.get("r").resume(max_steps=9).result(60).status == "completed"
    assert "110" in str(endpoint.log[-1].messages)
    with pytest.raises(QitosError, match="another context"):
        client.submit("t", agent="teller", run_id="r", context={"tenant": "tenant-b"})


def test_the_file_flags_and_keywords_add_up(serve, tmp_path):
    serve({"direct": "7"})
    (tmp_path / "c.yaml").write_text(
        "method: direct\ntags: {Team: a, n: 1}\ncontext: {Tenant: t}\noutput: {type: integer}"
    )
    given = ["--config", "c.yaml", "--tag", "n=2=3", "--context", "k=v", "--run-id", "r", "--json"]
    shown = json.loads(invoke("orchestrate", "--task", "t", *given).stdout)
    assert (shown["answer"], shown["tags"]) == (7, {"Team": "a", "n": "2=3"})
    spec = json.loads(invoke("export", "r").stdout.splitlines()[0])["spec"]
    assert spec["context"] == {"Tenant": "t", "k": "v"}
    again = invoke("orchestrate", "--continue", "r", "--task", "t", "--config", "c.yaml", "--json")
    assert json.loads(again.stdout)["tags"] == shown["tags"]
    with Client(tags={"app": "shop"}) as client:
        client.submit("t", "direct", tags={"user": 5}).result(60)
        assert client.runs()[0].tags == {"app": "shop", "user": "5"}


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"context": {"db": object()}}, "'db' is not JSON data"),
        ({"context": {"big": "x" * 70_000}}, "over 64 KiB"),
        ({"tags": {"a b": "c"}}, "no tag's key"),
        ({"tags": {"a": ["b"]}}, "text or a number"),
        ({"output": list[int]}, "RootModel"),
    ],
)
def test_bad_particulars_are_refused(given, cause):
    with pytest.raises(QitosError, match=cause):
        direct(**given)


def test_an_agent_keeps_the_keywords_that_it_had():
    @dataclass
    class State(StateSchema):
        context: object = None

    class Answering(AgentModule):
        def decide(self, state, observation):
            return Decision.final([state.context, runtime().context])

    class Names(Answering):
        def init_state(self, task, context=None, output=None):
            return State(context=[context, output])

    class Reads(Answering):
        def init_state(self, task, **kwargs):
            return State(context=kwargs["context"])

    class PassesOn(Answering):
        def init_state(self, task, **kwargs):
            return State(task=task, **kwargs)

    assert Names().run("t", context={"a": 1}, output=Invoice) == [[{"a": 1}, Invoice], {}]
    assert Reads().run("t", context={"a": 1}) == [{"a": 1}, {}]
    with pytest.warns(UserWarning, match="ignores tags"):
        assert direct("ok", tags=["urgent"])[0] == "ok"
    assert PassesOn().run("t", context="notes") == ["notes", {}]
    typed = PassesOn().run("t", context={"a": 1}, output={"type": "array"}, tags={"b": 2})
    assert typed == [{"a": 1}, {"a": 1}]


def test_a_run_inside_another_can_be_typed():
    class Line(BaseModel):
        n: int

    class Outer(AgentModule):
        def decide(self, state, observation):
            return Decision.final(DirectAgent().run("t", output=Line).n + 1)

    assert Outer(llm=ScriptedModel({"direct": "one", "output": {"n": 1}})).run("t") == 2


def test_runs_of_one_agent_object_share_no_conversation():
    agent = AgentModule(history=History())
    built = [build_method(agent, {}, {})[0].history for _ in range(2)]
    assert len({id(one) for one in [agent.history, *built]}) == 3
