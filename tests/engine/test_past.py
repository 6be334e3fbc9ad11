"""A takeover that no person asked for, on code that has changed in each way."""

from dataclasses import replace

import pytest

from qitos import Action, AgentModule, Decision, ToolRegistry, job, runtime, tool
from qitos.core.errors import Diverged, RequestRejected
from qitos.engine.inline import inline_runtime
from qitos.engine.journal import MemoryJournal
from qitos.engine.past import Past
from qitos.testing import ScriptedModel

DONE = []


class Crash(BaseException):
    pass


@tool
def refund(order: int):
    DONE.append(order)
    return f"refunded {order}"


def use(function, **arguments):
    return runtime().call_tool(ToolRegistry([function]), Action(function.__name__, arguments))


def ask(prompt="Well?", role="think"):
    return runtime().ask(role, prompt)


@job
def settle(order):
    return use(refund, order=order)


def fan(*orders):
    return [one.value for one in runtime().fan_out([settle(order) for order in orders])]


def nested(work):
    class Sub(AgentModule):
        def decide(self, state, observation):
            return Decision.final(work() or "done")

    return Sub().run("task")


def as_tool(work):
    def helper():
        return work()

    return use(helper)


def crash():
    raise Crash


def serve(words="Well?"):
    return ask(words), use(refund, order=17)


@pytest.fixture
def attempt():
    """Runs code on one journal, each time as a driver that has taken over."""
    DONE.clear()
    journal, model = (
        MemoryJournal(),
        ScriptedModel({"*": "Yes.", "refused": RequestRejected("No.")}),
    )

    def run(code):
        past = Past(list(journal.entries.values()), afresh=False)
        with inline_runtime(model, journal=journal) as root:
            root.session = replace(root.session, past=past)
            try:
                return code()
            except Crash:
                return None

    run.model = model
    return run


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda: fan(17, 18), lambda: fan(16, 17, 18)),
        (lambda: fan(17, 18), lambda: fan(18)),
        (lambda: fan(17, 18), lambda: fan(18, 19)),
        (lambda: nested(serve), lambda: (ask(role="guard"), nested(serve))),
        (lambda: nested(serve), serve),
        (serve, lambda: nested(serve)),
        (lambda: use(refund, order=17), lambda: nested(lambda: use(refund, order=17))),
        (lambda: as_tool(lambda: (serve(), crash())), lambda: (ask(), as_tool(serve))),
        (lambda: nested(serve), lambda: (nested(ask), use(refund, order=17))),
        (lambda: (nested(lambda: None), serve()), lambda: (use(refund, order=17), serve())),
        (lambda: fan(17), lambda: use(refund, order=17)),
        (lambda: use(refund, order=17), lambda: fan(17)),
    ],
)
def test_another_path_stops_before_anything_is_done_or_paid(attempt, before, after):
    attempt(before)
    done, paid = list(DONE), len(attempt.model.requests)
    with pytest.raises(Diverged):
        attempt(after)
    assert (done, paid) == (DONE, len(attempt.model.requests))


@pytest.mark.parametrize("shape", [lambda work: work(), nested, as_tool])
def test_a_reworded_prompt_stands_and_new_work_follows(attempt, shape):
    attempt(lambda: shape(lambda: (serve(), crash())))
    attempt(lambda: shape(lambda: (serve("Reworded?"), use(refund, order=18))))
    assert (DONE, len(attempt.model.requests)) == ([17, 18], 1)


@pytest.mark.parametrize("orders", [(18, 17), (17, 18, 19), (17,)])
def test_each_job_keeps_its_own_result(attempt, orders):
    attempt(lambda: fan(17, 18))
    assert attempt(lambda: fan(*orders)) == [f"refunded {order}" for order in orders]
    assert sorted(DONE) == sorted({17, 18, *orders})


class Rich(Exception):
    def __init__(self):
        self.response = object()


@pytest.mark.parametrize("error", [ConnectionError("down"), KeyError("k"), OSError(2, "gone")])
def test_an_exception_that_was_handled_is_replayed(attempt, error):
    def code(lookup):
        try:
            return runtime().record("crm", lookup)
        except type(error) as caught:
            return str(caught), use(refund, order=1)

    def failing():
        raise error

    assert attempt(lambda: code(failing)) == attempt(lambda: code(lambda: "found"))
    assert DONE == [1]


def test_an_exception_that_holds_more_is_raised_anew(attempt):
    def failing():
        raise Rich

    def code():
        with pytest.raises(Rich) as caught:
            runtime().record("crm", failing)
        return bool(caught.value.response), use(refund, order=1)

    assert attempt(code) == attempt(code)
    assert DONE == [1]


def test_a_nested_runs_failure_that_was_handled_is_replayed(attempt):
    def code():
        with pytest.raises(RequestRejected):
            nested(lambda: ask(role="refused"))
        use(refund, order=1)

    attempt(code)
    attempt(code)
    assert (DONE, len(attempt.model.requests)) == ([1], 1)
