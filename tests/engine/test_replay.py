"""Whatever the method, and wherever it crashes, a replay ends in the same state."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qitos import Engine
from qitos.core.errors import Abandoned, ModelError
from qitos.engine.journal import MemoryJournal
from qitos.models import OpenAICompatibleModel
from qitos.recipes.methods import METHODS
from qitos.testing import ScriptedModel, inline_runtime
from qitos.testing.endpoint import Drop, Raw
from support.any_method import reply


def run(method, task, journal, script):
    model = ScriptedModel({"*": script})
    with inline_runtime(model, journal=journal) as root:
        try:
            result = Engine(METHODS[method]()).run_in(root, task)
        except ModelError as error:
            return str(error), model
    return (result.state, result.status, result.files.digest), model


def until(journal, count):
    """What a crash after `count` entries leaves."""
    left = MemoryJournal()
    left.blobs = dict(journal.blobs)
    for entry in list(journal.entries.values())[:count]:
        left.put(entry)
    return left


def sometimes_failing(request):
    answer = reply(request)
    return ModelError("It broke.") if str(answer).endswith("7") else answer


@pytest.mark.parametrize("script", [reply, sometimes_failing])
@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=3, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 10**6))
def test_a_crash_at_any_event_changes_nothing(method, script, seed):
    task, whole = f"task {seed}", MemoryJournal()
    expected, first = run(method, task, whole, script)
    events = len(whole.entries)
    # Every event of a short run, and a spread of those of a long one.
    for count in [*range(seed % (step := events // 20 + 1), events, step), events]:
        journal = until(whole, count)
        settled = [one for one in journal.entries.values() if one.kind in ("call", "failure")]
        ending, model = run(method, task, journal, script)
        assert ending == expected
        assert journal.spent().calls == whole.spent().calls
        paid = sum(one.kind == "call" for one in settled)
        assert len(model.requests) <= len(first.requests) - paid


@pytest.mark.parametrize("method", METHODS)
def test_a_run_that_is_abandoned_at_every_call_still_ends_the_same(method):
    expected, first = run(method, "task 1", MemoryJournal(), reply)
    journal, refused = MemoryJournal(), set()

    def refuse_once(request):
        if request.text not in refused:
            refused.add(request.text)
            raise Abandoned()
        return reply(request)

    for _ in range(len(first.requests) + 1):
        try:
            ending, _ = run(method, "task 1", journal, refuse_once)
            break
        except Abandoned:
            continue
    assert refused
    assert ending == expected


@pytest.mark.parametrize("fault", [Raw(429, "Slow down."), Raw(503), Drop()])
def test_a_call_that_was_journaled_while_it_waited_is_not_sent(scripted_endpoint, fault):
    journal = MemoryJournal()

    def a_paused_twin_wakes(request):
        with inline_runtime(ScriptedModel({"*": "The twin's."}), journal=journal) as twin:
            twin.ask("direct", "Whose?")
        return fault

    endpoint = scripted_endpoint({"*": [a_paused_twin_wakes, "Paid for twice."]})
    with inline_runtime(OpenAICompatibleModel("m", endpoint.url), journal=journal) as root:
        assert root.ask("direct", "Whose?") == "The twin's."
    assert len(endpoint.log) == 1
