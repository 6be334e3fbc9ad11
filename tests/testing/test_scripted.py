import gc
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from qitos.core import errors
from qitos.core.model import CallControl, ModelRequest, ModelSpec, Reply
from qitos.core.usage import Usage
from qitos.models import LocalGate, OpenAICompatibleModel
from qitos.testing.endpoint import Delayed, ScriptedEndpoint
from qitos.testing.scripted import ScriptedModel, ScriptError


def ask(model, role, text="Hi", control=None):
    request = ModelRequest(role, [{"role": "user", "content": text}])
    return model.complete(request, control or CallControl())


@pytest.fixture(params=["in process", "over HTTP"])
def play(request):
    """Gives a model that plays a script, and the thing that records its requests."""
    endpoints = []

    def start(script):
        scripted = ScriptedModel(script)
        if request.param == "in process":
            return scripted, scripted
        endpoints.append(ScriptedEndpoint(scripted).__enter__())
        return OpenAICompatibleModel("m", endpoints[-1].url), endpoints[-1]

    yield start
    for endpoint in endpoints:
        endpoint.__exit__()


def test_every_kind_of_item(play):
    cut = Reply("cut", Usage(1, 2, 3, None), truncated=True)
    later = Delayed(0.001, lambda request: request.text.upper())
    model, _ = play({"r": ["text", {"a": 1}, later, cut, errors.OutOfCredit("Empty.")]})
    assert [ask(model, "r").text for _ in range(3)] == ["text", '{"a": 1}', "HI"]
    assert ask(model, "r") == cut
    with pytest.raises(errors.OutOfCredit, match="Empty"):
        ask(model, "r")


def test_the_most_specific_role_answers(play):
    model, record = play({"*": "any", "a": "prefix", "a.b": "longer", "a.b.c": "exact"})
    roles = ["a.b.c", "a.b.d", "a.x", "ab"]
    assert [ask(model, role).text for role in roles] == ["exact", "longer", "prefix", "any"]
    assert [request.role for request in record.requests_for("a.b")] == ["a.b.c", "a.b.d"]


def test_a_missing_reply_names_its_role(play):
    model, _ = play({"once": ["a"]})
    ask(model, "once")
    for role in ("once", "never"):
        with pytest.raises(errors.QitosError, match=f"role '{role}'"):
            ask(model, role)


def test_threads_each_get_their_own_item(play):
    replies = [str(number) for number in range(50)]
    model, _ = play({"r": replies})
    with ThreadPoolExecutor(10) as pool:
        assert sorted(pool.map(lambda _: ask(model, "r").text, replies)) == sorted(replies)


def test_a_bad_script_ends_the_run():
    with pytest.raises(ScriptError, match="NoneType") as caught:
        ask(ScriptedModel({"r": lambda request: None}), "r")
    assert caught.value.ends_run


def test_assert_used_up():
    model = ScriptedModel({"r": ["a"], "always": "b"})
    with pytest.raises(AssertionError, match="'r': 1"):
        model.assert_used_up()
    ask(model, "r")
    model.assert_used_up()


def test_a_refused_call_takes_no_reply_and_frees_the_gate():
    def spent():
        raise errors.BudgetExceeded("Spent.")

    model = ScriptedModel({"r": ["a"]})
    gate = LocalGate(ModelSpec(model="scripted-gate", max_in_flight=1))
    with pytest.raises(errors.BudgetExceeded):
        ask(model, "r", control=CallControl(gate=gate, before_send=spent))
    assert model.requests == []
    assert ask(model, "r", control=CallControl(gate=gate)).text == "a"


def test_cancelling_ends_a_delay():
    control = CallControl()
    threading.Timer(0.02, control.cancel.cancel, [errors.Cancelled()]).start()
    with pytest.raises(errors.Cancelled):
        ask(ScriptedModel({"r": Delayed(600, "late")}), "r", control=control)


def test_the_endpoint_logs_a_request():
    with ScriptedEndpoint({"r": "x" * 40}, latency=0.02) as endpoint:
        usage = ask(OpenAICompatibleModel("m", endpoint.url), "r").usage
    [sent] = endpoint.log
    assert (sent.role, sent.model, sent.status, sent.hung_up) == ("r", "m", 200, False)
    assert (sent.input_tokens, sent.output_tokens) == (usage.input_tokens, usage.output_tokens)
    assert sent.ended - sent.started >= 0.019


def test_a_blocked_function_holds_up_neither_other_requests_nor_the_exit():
    arrived, free = threading.Event(), threading.Event()
    script = {"stuck": lambda request: arrived.set() or free.wait(), "quick": "ok"}
    with ThreadPoolExecutor() as pool:
        with ScriptedEndpoint(script) as endpoint:
            model = OpenAICompatibleModel("m", endpoint.url, retry_for=0)
            stuck = pool.submit(ask, model, "stuck")
            arrived.wait()
            assert ask(model, "quick").text == "ok"
        assert isinstance(stuck.exception(), errors.EndpointUnavailable)
    free.set()
    assert (endpoint.log[0].status, endpoint.log[0].hung_up) == (None, False)


def test_a_stop_cuts_the_connections_that_have_only_just_arrived():
    gc.disable()  # A collection would close a socket that was left open.
    try:
        for _ in range(200):
            with ScriptedEndpoint({}) as endpoint:
                client = socket.create_connection(("127.0.0.1", endpoint.port), timeout=10)
            with client, suppress(ConnectionError):
                client.sendall(b"G")  # The kernel may have dropped it without telling the client.
                assert client.recv(1) == b""
    finally:
        gc.enable()
