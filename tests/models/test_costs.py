"""What the provider bills is what a run counts, prices and shows."""

import csv
import json

import pytest

from qitos import Client, RuntimeBudget, evaluate
from qitos.core.errors import RequestRejected, UsageError
from qitos.core.model import CallControl, ModelRequest, ModelSpec
from qitos.core.usage import Usage
from qitos.models import OpenAICompatibleModel
from qitos.models.prices import context_window_of, priced
from qitos.recipes.baselines import DirectAgent
from qitos.testing import ScriptedEndpoint
from qitos.testing.endpoint import Raw
from support.cli import invoke

CACHED = {
    "prompt_tokens": 100_000,
    "completion_tokens": 1000,
    "prompt_tokens_details": {"cached_tokens": 95_000, "cache_write_tokens": 2000},
    "completion_tokens_details": {"reasoning_tokens": 900},
}
PRICE = {"input": 3, "cached_input": 0.3, "cache_write": 3.75, "output": 15}
COST = (3000 * 3 + 95_000 * 0.3 + 2000 * 3.75 + 1000 * 15) / 1e6
KINDS = {"cached_tokens": 95_000, "cache_write_tokens": 2000, "reasoning_tokens": 900}


def reply(usage, **message):
    choice = {"message": message or {"content": "ok"}, "finish_reason": "stop"}
    return Raw(200, {"choices": [choice], "usage": usage})


@pytest.mark.parametrize(
    ("name", "settings", "stated", "cost"),
    [
        ("m", {"price": PRICE}, {}, COST),
        ("m", {"price": {"input": 3, "output": 15}}, {}, 0.315),
        ("m", {}, {"cost": 0.5}, 0.5),
        ("claude-sonnet-4-5", {}, {}, COST),
        ("anthropic/claude-sonnet-4-5", {}, {}, COST),
        ("claude-sonnet-4-5", {"price": {"input": 0, "output": 0}}, {"cost": 0.5}, 0),
        ("llama3", {}, {}, None),
        ("gpt-oss:20b", {}, {}, None),
    ],
)
def test_the_users_price_wins_then_the_endpoints_then_the_tables(name, settings, stated, cost):
    with ScriptedEndpoint({"*": reply(CACHED | stated)}) as endpoint:
        model = OpenAICompatibleModel(name, endpoint.url, **settings)
        request = ModelRequest("r", [{"role": "user", "content": "Hi"}])
        assert model.complete(request, CallControl()).usage.cost == pytest.approx(cost)


def test_the_table_knows_a_providers_own_rates_and_windows():
    def cost(spec, tokens):
        return priced(spec, Usage(1, tokens, 0, None)).cost

    tiered = ModelSpec(model="gpt-5.4")
    assert cost(tiered, 400_000) == pytest.approx(8 * cost(tiered, 100_000))  # Twice the rate.
    groq = ModelSpec(model="openai/gpt-oss-120b", base_url="https://api.groq.com/openai/v1")
    assert cost(groq, 1000) > 0
    assert context_window_of(ModelSpec(model="gpt-4o")) == 128_000
    assert context_window_of(ModelSpec(model="gpt-4o", context_window=9000)) == 9000


def test_hidden_thoughts_spend_a_budget_that_needs_no_price(runner):
    thinking = reply({"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 5030})

    class Twice(DirectAgent):
        def decide(self, state, observation):
            super().decide(state, observation)
            return super().decide(state, observation)

    with ScriptedEndpoint({"*": thinking}) as endpoint:
        agent = Twice(OpenAICompatibleModel("gpt-4o", endpoint.url))
        result = runner.run(agent, budget=RuntimeBudget(max_cost=0.01))
        agent = Twice(OpenAICompatibleModel("llama3", endpoint.url))
        with pytest.raises(UsageError, match="needs a price for llama3"):
            runner.run(agent, budget=RuntimeBudget(max_cost=0.01))
    assert (result.stop_reason, len(endpoint.log)) == ("cost_budget", 1)
    assert (result.usage.tokens, result.usage.reasoning_tokens) == (5030, 5000)


def test_each_kind_of_token_is_totalled_in_redis_and_history_and_shown(staffed_url, qitos):
    with ScriptedEndpoint({"*": reply(CACHED)}) as endpoint:
        model = ("--model", "m", "--base-url", endpoint.url, "--set", f"model.price={PRICE}")
        where = ("--redis", staffed_url, "--run-id", "kinds")
        done = qitos("orchestrate", "--task", "t", "--method", "direct", *model, *where)
    assert "101,000 tokens (95,000 cached, 2,000 written to cache, 900 reasoning)" in done.stderr
    stored = json.loads(invoke("show", "kinds", "--json").stdout)["usage"]
    with Client(staffed_url) as client:
        live = vars(client.get("kinds").result().usage)
    for usage in (stored, live):
        assert usage.items() >= KINDS.items()
        assert usage["cost"] == pytest.approx(COST)


def test_an_evaluation_has_them_in_its_summary_and_spreadsheet(tmp_path, shared_fake_cluster):
    with ScriptedEndpoint({"*": reply(CACHED)}) as endpoint:
        where = {"model": "m", "base_url": endpoint.url, "cluster": shared_fake_cluster}
        found = evaluate([{"input": "t", "target": "ok"}], "direct", "exact", tmp_path, **where)
    assert found["methods"]["direct"]["usage"].items() >= KINDS.items()
    (row,) = csv.DictReader((tmp_path / "results.csv").read_text("utf-8-sig").splitlines())
    assert {name: int(row[name]) for name in KINDS} == KINDS


def test_a_refusal_that_was_billed_counts(staffed_url):
    with ScriptedEndpoint({"*": reply(CACHED, refusal="No.")}) as endpoint:
        agent = DirectAgent(OpenAICompatibleModel("m", endpoint.url, price=PRICE))
        with pytest.raises(RequestRejected):
            agent.run("t", cluster=staffed_url, run_id="refused")
    with Client(staffed_url) as remote, Client() as local:
        for client in (remote, local):
            usage = client.get("refused").result().usage
            assert (usage.calls, usage.cost) == (1, pytest.approx(COST))
