"""Native tool calls, the step down to text, and what is never run."""

import re

import pytest

from qitos import (
    AgentModule,
    Critic,
    CriticResult,
    Decision,
    HistoryPolicy,
    RunOptions,
    StateSchema,
    ToolRegistry,
    tool,
)
from qitos.core.errors import EndpointUnavailable
from qitos.core.messages import Reasoning
from qitos.core.model import Model, ModelSpec
from qitos.engine.journal import MemoryJournal
from qitos.engine.standing import standing_in
from qitos.kit.parser import ReActTextParser
from qitos.kit.specialists import Coder
from qitos.recipes.baselines import BestOfNAgent, ReActBaseline, VoteAgent
from qitos.recipes.lats import LATSAgent
from qitos.recipes.magentic_one import MagenticOneOrchestrator
from qitos.recipes.reflexion import ReflexionAgent
from qitos.testing import ScriptedModel, inline_runtime
from support.magentic import DONE, ledger, one_round, script
from support.native import as_asked, calling, specified, turn_of

ADDS = calling(("add", {"a": 40, "b": 2}), text="Adding.")
THOUGHTS = Reasoning("somewhere", {"signature": "c2lnbmVk"})


@tool
def add(a: int, b: int = 0) -> int:
    """Add two numbers."""
    return a + b


class Agent(AgentModule):
    def __init__(self, llm, tools=(add,), **options):
        super().__init__(ToolRegistry(tools), llm, **options)

    def init_state(self, task):
        return StateSchema(task)


class Refusing(Model):
    """Steps down to text from its request number `first`, as the model layer does."""

    spec = ModelSpec(model="refusing")

    def __init__(self, script, first=0):
        self.inner, self._first = ScriptedModel(script), first

    def complete(self, request, control):
        refuses = request.tools and len(self.inner.requests) >= self._first
        return self.inner.complete(request.without_tools() if refuses else request, control)


def run(agent, **options):
    return agent.run("the task", return_state=True, **options)


def results(result):
    return [one for record in result.records for one in record.results]


METHODS = {
    "agent": Agent,
    "react": lambda llm: ReActBaseline(llm, tools=[add]),
    "reflexion.act": lambda llm: ReflexionAgent(llm, [add], verify=lambda answer: True),
    "lats.expand": lambda llm: LATSAgent(llm, [add], lambda answer: True, width=1),
    "vote.sample": lambda llm: VoteAgent(llm, tools=[add], n=1),
    "best_of_n.sample": lambda llm: BestOfNAgent(llm, tools=[add], n=1),
    "specialist.tool_user": lambda llm: MagenticOneOrchestrator(llm, [], [add]),
}


def script_for(role, replies):
    return one_round(("tool_user", "go")) | {"lats.value": {"score": 0.5}, role: replies}


@pytest.mark.parametrize("role", METHODS)
def test_every_method_calls_natively_and_sends_the_reasoning_back(role):
    thinks = calling(("add", {"a": 40, "b": 2}), ("add", {"a": 7}), reasoning=THOUGHTS)
    model = specified(script_for(role, [thinks, ADDS, "It is 42."]))
    assert run(METHODS[role](model)).status == "completed"
    *_, last = requests = model.requests_for(role)
    assert all(one.tools and not one.stop and "Action:" not in one.text for one in requests)
    assert last.messages[2] == thinks.as_message()
    answers = [(one["tool_call_id"], one["content"]) for one in last.messages[3:5]]
    assert answers == [(thinks.tool_calls[0]["id"], "42"), (thinks.tool_calls[1]["id"], "7")]


@pytest.mark.parametrize("role", METHODS)
def test_the_reasoning_comes_back_after_a_crash(role):
    thinks, journal = calling(("add", {"a": 1}), reasoning=THOUGHTS), MemoryJournal()
    broken = specified(script_for(role, [thinks, KeyboardInterrupt()]))
    with pytest.raises(KeyboardInterrupt), inline_runtime(journal=journal):
        run(METHODS[role](broken))
    model = specified(script_for(role, ["Done."]))
    with inline_runtime(journal=journal):
        run(METHODS[role](model))
    assert model.requests_for(role)[0].messages[2]["reasoning"] == vars(THOUGHTS)


@pytest.mark.parametrize("role", METHODS)
def test_the_step_down_is_the_request_of_text_mode(role):
    replies = script_for(role, ["Action: add(40, 2)", "Final Answer: 42"])
    refusing, in_text = Refusing(replies), specified(replies, native_tools=False)
    for model in refusing, in_text:
        assert run(METHODS[role](model), options=RunOptions(profile="small")).status == "completed"
    first, second = (
        [(one.messages, one.tools, one.stop) for one in model.requests_for(role)]
        for model in (refusing.inner, in_text)
    )
    assert first == second
    assert second[1][1:] == (None, ("\nObservation:",))
    assert "Observation: 42" in second[1][0][-1]["content"]


def test_native_turns_go_on_in_text_when_the_server_turns_to_refusing():
    journal = MemoryJournal()
    for replies in [ADDS, "Action: add(1, 2)", "Final Answer: 3"], []:  # Then its replay.
        model = Refusing({"agent": replies}, first=1)
        with inline_runtime(journal=journal):
            assert results(run(Agent(model))) == [42, 3]
        if replies:
            assert model.inner.requests[1].messages[2:] == [
                {"role": "assistant", "content": "Adding.\nAction: add(a=40, b=2)"},
                {"role": "user", "content": "Observation: 42"},
            ]


def test_a_fork_goes_on_in_text_after_native_turns(scripted_endpoint, qitos, tmp_path):
    def reply(request):
        if (turn := turn_of(request)) == 2:
            return "Final Answer: done"
        return as_asked(request, ("write_file", {"path": f"{turn}.txt", "text": "x"}))

    endpoint = scripted_endpoint({"react": reply})
    model = ("--model", "m", "--base-url", endpoint.url, "--json")
    parent = qitos("orchestrate", "--method", "react", "--task", "x", *model).json
    (tmp_path / "text.yaml").write_text("model: {native_tools: false}")
    fork = qitos("fork", parent["run_id"], "--at", 2, "--config", "text.yaml", *model).json
    assert (fork["answer"], fork["usage"]["calls"]) == ("done", 2)
    assert ["tools" in one.body for one in endpoint.log] == [True] * 3 + [False] * 2
    last = endpoint.log[-1].messages
    assert [one["role"] for one in last] == ["system", "user", *["assistant", "user"] * 2]
    assert last[2] == {"role": "assistant", "content": "Action: write_file(path='0.txt', text='x')"}


@pytest.mark.parametrize("role", METHODS)
@pytest.mark.parametrize(("before", "after"), [("auto", False), (False, "auto"), (True, False)])
def test_a_resume_keeps_its_calls_whatever_the_new_model_can_do(role, before, after):
    def adding(request):
        return as_asked(request, ("add", {"a": 40, "b": 2}))

    journal = MemoryJournal()
    broken = specified(script_for(role, ["", adding, KeyboardInterrupt()]), native_tools=before)
    with pytest.raises(KeyboardInterrupt), inline_runtime(journal=journal):
        run(METHODS[role](broken))
    model = specified(script_for(role, ["Final Answer: 42"]), native_tools=after)
    with inline_runtime(journal=journal):
        run(METHODS[role](model))
    (request,) = model.requests_for(role)
    assert (bool(request.tools), turn_of(request)) == (bool(after), 1)
    assert request.messages[-1]["content"].endswith("42")


def test_a_resume_in_text_does_not_run_what_a_native_reply_quoted():
    journal, report = MemoryJournal(), "I could have run:\nAction: add(1)"
    for model in specified({"*": [ADDS, report]}), specified({}, native_tools=False):
        with inline_runtime(journal=journal):
            result = run(Agent(model))
        assert (result.answer, results(result)) == (report, [42])


def test_the_journal_holds_the_messages_that_were_sent():
    for model in Refusing({"*": "ok"}), specified({"*": "ok"}, native_tools=False):
        with inline_runtime() as root:
            run(Agent(model))
        (call,) = (one for one in root.session.journal.entries.values() if one.kind == "call")
        assert call.data["messages"] == getattr(model, "inner", model).requests[0].messages


def test_only_auto_steps_down_and_a_model_without_a_spec_stays_in_text():
    models = specified({"*": "ok"}, native_tools=True), ScriptedModel({"*": "ok"})
    for model in models:
        run(Agent(model))
    asked = [(bool(one.requests[0].tools), one.requests[0].without_tools) for one in models]
    assert asked == [(True, None), (False, None)]


class Shouting:
    def parse(self, text):
        return Decision.final(text.upper())


class Filtering(ReActTextParser):
    pass


@pytest.mark.parametrize("parser", [Shouting(), Filtering()])
@pytest.mark.parametrize("setting", ["auto", True])
def test_an_agent_with_its_own_parser_calls_natively_only_if_told_to(parser, setting):
    model = specified({"*": "ok"}, native_tools=setting)
    run(Agent(model, model_parser=parser))
    assert bool(model.requests[0].tools) == (setting is True)


def test_a_coder_that_is_taught_only_blocks_stays_in_text():
    model = specified({"*": "Nothing to run."})
    run(Coder(model), options=RunOptions(profile="small"))
    assert model.requests[0].tools is None


def test_a_written_call_runs_and_its_made_up_result_is_dropped():
    model = specified({"*": ["Action: add(1, 2)\nObservation: 99\nFinal Answer: 99", "3"]})
    assert (run(Agent(model)).answer, "99" in model.requests[1].text) == ("3", False)


def test_the_word_observation_in_an_argument_is_data():
    echo = tool(name="echo")(lambda text: text)
    model = specified({"*": ['Action: echo("""a\nObservation: b""")', "Done."]})
    assert results(run(Agent(model, [echo]))) == ["a\nObservation: b"]


def test_a_block_runs_and_what_the_coder_makes_up_after_it_does_not():
    made_up = "```sh\necho two\n```\nObservation: 99\nLet me go on:\n```sh\ntouch x\n```"
    model = specified({"*": ["```sh\necho one\n```", made_up, "Done."]})
    result = run(Coder(model))
    assert (results(result), result.files.paths()) == (["one", "two"], [])
    assert "99" not in model.requests[2].messages[-2]["content"]


EMPTIES = "open('n.txt', 'w')"
QUOTING = [
    f'I could have run this:\nAction: run_python(code="{EMPTIES}")\nBut I did not.',
    f'The log says:\n```\nAction: run_python("{EMPTIES}")\n```',
    f'Done. Action: run_python("{EMPTIES}")',
    "Action: replaced the fuse, as asked.",
    f"```python\n{EMPTIES}\n```",
    f"Let me show the fix:\n```python\n{EMPTIES}\n```",
]


@pytest.mark.parametrize("report", QUOTING)
@pytest.mark.parametrize("make", [Coder, ReActBaseline, lambda llm: LATSAgent(llm, width=1)])
def test_after_a_native_call_quoted_code_is_the_answer_and_is_not_run(make, report):
    model = specified({"*": [calling(("list_files", {})), report], "lats.value": {"score": 1}})
    result = run(make(model), files={"n.txt": "1"})
    assert (result.answer, result.files.read("n.txt")) == (report, b"1")


@pytest.mark.parametrize("report", QUOTING)
def test_that_holds_in_the_coders_next_assignment(report):
    rounds = [ledger(("coder", "look")), ledger(("coder", "explain")), DONE]
    model = specified(script(rounds, coder=[calling(("list_files", {})), "Seen.", report]))
    result = run(MagenticOneOrchestrator(model, ["coder"]), files={"n.txt": "1"})
    assert (result.state.transcript[1]["report"], result.files.read("n.txt")) == (report, b"1")


def test_that_holds_in_the_next_trial():
    report = "Last time I ran:\nAction: add(1)"
    model = specified({"reflexion.act": [ADDS, "No.", report], "reflexion.reflect": "Retry."})
    assert run(ReflexionAgent(model, [add], verify=lambda answer: answer != "No.")).answer == report


def test_that_holds_when_the_window_has_lost_the_call():
    class Again(Critic):
        def evaluate(self, state, decision, results):
            return CriticResult("retry" if decision.final_answer == "No." else "continue")

    model = specified({"*": [ADDS, "No.", "See:\nAction: add(1)\nFinal Answer: 42"]})
    result = run(Agent(model), critics=[Again()], history_policy=HistoryPolicy(2))
    assert (result.answer, results(result)) == ("42", [42])


def test_a_lapse_into_text_is_corrected_and_a_fork_replays_the_correction():
    lapse = "Thought: more.\nAction: add(a=5)\nObservation: 99\nFinal Answer: 99"
    model, journal = (
        specified({"*": [ADDS, lapse, calling(("add", {"a": 6})), "6"]}),
        MemoryJournal(),
    )
    with inline_runtime(journal=journal):
        assert results(run(Agent(model))) == [42, 6]
    assert "is not run" in model.requests[2].messages[-1]["content"]
    with inline_runtime(journal=journal) as root:
        root.standing = standing_in(journal.entries.values())
        assert run(Agent(specified({}))).records[1].decision.actions[0].args == {"a": 6}


def test_a_stored_run_that_ran_a_written_call_after_a_native_one_replays():
    journal = MemoryJournal()
    replies = [ADDS, "Action: add(1, 2)", EndpointUnavailable("down")]
    with pytest.raises(EndpointUnavailable), inline_runtime(journal=journal):
        run(Agent(specified({"*": replies}, native_tools=False)))
    for entry in journal.entries.values():
        entry.data.pop("without_tools", None)  # Earlier releases did not store it.
    with inline_runtime(journal=journal) as root:
        root.standing = standing_in(journal.entries.values())
        assert results(run(Agent(specified({"*": ["3"]})))) == [42, 3]


def test_a_stored_coder_that_passed_over_a_block_passes_over_it_again():
    reply = "I will not run this:\n```sh\necho no\n```\nInstead:\n```sh\necho yes\n```"
    journal = MemoryJournal()
    with inline_runtime(journal=journal):
        run(Coder(ScriptedModel({"*": [reply, "Done."]})))
    with inline_runtime(journal=journal) as root:
        root.standing = standing_in(journal.entries.values())
        assert results(run(Coder(specified({})))) == ["yes"]


@pytest.mark.parametrize("setting", ["auto", False])
def test_tools_of_any_name_can_be_called(setting):
    names = ["a.b", "a_b", "a-b", "a b", "größe", "7up", *(f"{'x' * 70}{n}" for n in range(8))]
    tools = [lambda: "<lambda>", *(tool(name=name)(lambda name=name: name) for name in names)]

    def reply(request):
        if turn_of(request):
            return "Done."
        if not request.tools:
            offered = re.findall(r"^- (.*?)\(", request.text, re.M)
        else:
            offered = [one["function"]["name"] for one in request.tools]
            assert all(re.fullmatch(r"[A-Za-z_][\w-]{0,63}", one, re.ASCII) for one in offered)
            assert {"a_b", "a-b"} <= set(offered)
        return as_asked(request, *((name, {}) for name in offered))

    model = specified({"*": reply}, native_tools=setting)
    assert results(run(Agent(model, tools))) == ["<lambda>", *names]


@pytest.mark.parametrize(
    ("name", "arguments", "problem"),
    [
        ("add", "[1]", "not an object"),
        ("add", '{"a": NaN}', "not valid JSON"),
        ("add", "[" * 100_000, "not valid JSON"),
        ("add", "null", "'a' is missing"),
        ("multi_tool_use.parallel", "", "no tool"),
    ],
    ids=["list", "nan", "deep", "null", "name"],
)
def test_a_malformed_call_is_answered_in_a_form_that_servers_accept(name, arguments, problem):
    model = specified({"*": [calling((name, arguments)), "Done."]})
    run(Agent(model))
    asked, answered = model.requests[1].messages[-2:]
    assert asked["tool_calls"][0]["function"] == {"name": name.replace(".", "_"), "arguments": "{}"}
    assert problem in answered["content"]


def test_calls_that_were_cut_off_are_not_run_and_the_model_is_told_which():
    cut = calling(("add", {"a": 1}), ("add", '{"a": 12'), text="First,", truncated=True)
    model = specified({"*": [cut, ADDS, "42"]})
    assert results(run(Agent(model))) == [42]
    again = model.requests[1]
    assert "None of its calls was run: add, add." in again.messages[-1]["content"]
    assert again.without_tools().messages[-2:] == again.messages[-2:]
    ended = run(Agent(specified({"*": cut})))
    assert (ended.stop_reason, ended.answer) == ("truncated", None)


@pytest.mark.parametrize("limit", range(20))
def test_no_window_parts_a_call_from_its_results(limit):
    two = calling(("add", {"a": 1}), ("add", {"a": 2}))
    model = specified({"*": [two, ADDS] * 7 + ["Done."]})
    run(Agent(model), history_policy=HistoryPolicy(limit), max_steps=20)
    for request in model.requests[1:]:
        roles = "".join(message["role"][0] for message in request.messages)
        assert re.fullmatch("su(at+)+", roles)
        assert len(roles) - 1 <= max(limit, 4)
