"""Limits and budgets hold over the driver and two worker processes together."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from apps.fanning import Fan
from qitos import QitosError, RuntimeBudget
from qitos.cluster.journal import RedisJournal
from qitos.core.model import Reply
from qitos.core.usage import Usage
from qitos.models import OpenAICompatibleModel
from qitos.testing.endpoint import Delayed, Raw
from support.fanning import Hold, echo, times_asked

PRICE = {"input": 1_000, "output": 2_000}


def names(count):
    return ",".join(f"n{number}" for number in range(count))


def hundred_tokens(request):
    return Reply(echo(request), Usage(1, 60, 40))


@pytest.fixture
def run(staffed_url):
    def run(endpoint, task, calls=1, budget=None, run_id=None, **settings):
        model = OpenAICompatibleModel(model="m", base_url=endpoint.url, **settings)
        options = {"cluster": staffed_url, "budget": budget, "run_id": run_id}
        return Fan(model, calls).run(task, return_state=True, **options)

    return run


def test_max_in_flight_holds_over_runs_and_processes(run, scripted_endpoint):
    endpoint = scripted_endpoint({"*": echo}, latency=0.05)
    with ThreadPoolExecutor() as threads:
        results = list(threads.map(lambda _: run(endpoint, names(24), max_in_flight=5), range(4)))
    assert [result.usage.calls for result in results] == [25] * 4
    assert 1 < endpoint.max_in_flight <= 5


@pytest.mark.parametrize("limit", [{"rpm": 600}, {"tpm": 60_000, "max_tokens": 100}])
def test_requests_never_run_ahead_of_the_rate(run, scripted_endpoint, limit):
    endpoint = scripted_endpoint({"*": hundred_tokens})
    began = time.monotonic()
    run(endpoint, names(12), **limit)
    assert len(endpoint.log) == 13
    assert all(one.started - began >= 0.09 * n for n, one in enumerate(endpoint.log))


def test_a_request_fails_if_no_thread_can_wait_for_its_turn(run, scripted_endpoint, monkeypatch):
    start = threading.Thread.start

    def all_but_the_gates(thread):
        if thread.name == "qitos-gate":
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", all_but_the_gates)
    with pytest.raises(RuntimeError, match="new thread"):
        run(scripted_endpoint({"*": echo}), "a", rpm=1)


def test_one_429_holds_back_every_worker(run, scripted_endpoint):
    endpoint = scripted_endpoint({"*": [Raw(429, "slow", {"Retry-After": "1"}), *[echo] * 7]})
    run(endpoint, names(6), max_in_flight=1)
    refused, *later = endpoint.log
    assert min(one.started for one in later) - refused.ended >= 0.99


def test_concurrency_adapts_to_what_the_endpoint_takes(run, scripted_endpoint):
    def four_at_once(request):
        return Raw(429, "busy") if endpoint.in_flight > 4 else Delayed(0.05, echo)

    endpoint = scripted_endpoint({"*": four_at_once})
    result = run(endpoint, names(30), calls=3)
    assert result.usage.calls == 91
    assert sum(one.status == 429 for one in endpoint.log[-40:]) < 20


@pytest.mark.parametrize(
    ("budget", "reason"),
    [(RuntimeBudget(max_tokens=1000), "token"), (RuntimeBudget(max_cost=1.39), "cost")],
)
def test_a_budget_overshoots_by_the_open_calls_at_most(run, scripted_endpoint, budget, reason):
    endpoint = scripted_endpoint({"*": hundred_tokens})
    settings = {"calls": 4, "run_id": f"{reason}-budget", "max_in_flight": 3, "price": PRICE}
    result = run(endpoint, names(8), budget=budget, **settings)
    assert (result.status, result.stop_reason) == ("incomplete", f"{reason}_budget")
    assert 10 <= len(endpoint.log) == result.usage.calls <= 10 + 3
    assert result.usage.cost == pytest.approx(0.14 * len(endpoint.log))

    assert run(endpoint, names(8), **settings).status == "completed"
    assert set(times_asked(endpoint).values()) == {1}


def test_a_reply_counts_against_the_budget_before_the_next_request_goes(
    shared_fake_cluster, scripted_endpoint, monkeypatch
):
    put = RedisJournal.put
    monkeypatch.setattr(RedisJournal, "put", lambda *given: time.sleep(0.1) or put(*given))
    endpoint = scripted_endpoint({"*": hundred_tokens})
    model = OpenAICompatibleModel(model="m", base_url=endpoint.url, max_in_flight=1)
    Fan(model).run(names(6), cluster=shared_fake_cluster, budget=RuntimeBudget(max_tokens=200))
    assert len(endpoint.log) == 2


def test_the_time_budget_cuts_calls_off_and_keeps_what_there_is(run, scripted_endpoint):
    endpoint = scripted_endpoint({"*": Hold("b 0")})
    result = run(endpoint, "a,b", budget=RuntimeBudget(max_seconds=3))
    assert (result.stop_reason, result.answer) == ("time_budget", "<a 0>")


def test_an_unknown_price_is_never_zero(run, scripted_endpoint):
    endpoint = scripted_endpoint({"*": echo})
    assert run(endpoint, "a").usage.cost is None
    with pytest.raises(QitosError, match="needs a price for m"):
        run(endpoint, "b", budget=RuntimeBudget(max_cost=1))
    assert "b 0" not in times_asked(endpoint)


def test_no_credit_ends_the_run_and_resuming_goes_on(run, scripted_endpoint):
    broke = Raw(429, {"error": {"code": "insufficient_quota", "message": "pay"}})
    endpoint = scripted_endpoint({"*": [echo, broke, echo, echo]})
    with pytest.raises(QitosError) as raised:
        run(endpoint, "a", calls=2, run_id="broke")
    assert (raised.value.code, len(endpoint.log)) == ("out_of_credit", 2)
    assert run(endpoint, "a", calls=2, run_id="broke").answer == "<<a 0> <a 1>>"
