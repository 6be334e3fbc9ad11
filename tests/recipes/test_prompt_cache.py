"""A long tool loop repeats its start, which is what a provider's prompt cache serves.

`pytest -s` prints the shares.
"""

import json
from itertools import count, takewhile

import pytest

from qitos import AgentModule, Critic, CriticResult, HistoryPolicy, StateSchema, ToolRegistry
from qitos.kit.tools import WORKSPACE_TOOLS
from qitos.models import OpenAICompatibleModel
from qitos.recipes.magentic_one import MagenticOneOrchestrator
from qitos.testing import inline_runtime
from support.magentic import one_round
from support.native import as_asked, specified

TURNS = 30
FILES = {f"{n}.txt": "".join(f"line {m} of file {n}\n" for m in range(100)) for n in range(TURNS)}


class Reader(AgentModule):
    def __init__(self, llm):
        super().__init__(ToolRegistry(WORKSPACE_TOOLS), llm)

    def init_state(self, task):
        return StateSchema(task, max_steps=TURNS)


class Counting(Reader):
    def prepare(self, state):
        return f"{state.task} This is step {state.current_step}."


class Nagging(Critic):
    def evaluate(self, state, decision, results):
        advice = f"{TURNS - state.current_step} steps are left."
        return CriticResult("retry" if results else "continue", instruction_patch=advice)


def reading():
    turns = count(1)

    def reply(request):
        if (turn := next(turns)) == TURNS:
            return "Final Answer: read"
        return as_asked(request, ("read_file", {"path": f"{turn}.txt"}))

    return one_round(("coder", "Read them.")) | {"*": reply}


def shared(parts, others):
    same = takewhile(lambda pair: pair[0] == pair[1], zip(parts, others, strict=False))
    return sum(len(part) for part, _ in same)


def repeated_share(log):
    """By whole messages after the tools, weighed by their length, from which tokens are counted."""
    earlier, repeated, total = [], 0, 0
    for request in log:
        parts = [json.dumps(part) for part in (request.body.get("tools"), *request.messages)]
        repeated += max((shared(parts, one) for one in earlier), default=0)
        total += len("".join(parts))
        earlier.append(parts)
    return repeated / total


@pytest.mark.parametrize("native_tools", ["auto", False])
@pytest.mark.parametrize(
    ("make", "options", "least"),
    [
        pytest.param(Reader, {}, 0.85, id="agent"),
        pytest.param(Counting, {"critics": [Nagging()]}, 0.85, id="prepare and patches"),
        pytest.param(MagenticOneOrchestrator, {}, 0.85, id="coder"),
        # Twelve turns cannot hold 85% of old text. Sliding by every turn, they hold about 30%.
        pytest.param(Reader, {"history_policy": HistoryPolicy(24)}, 0.75, id="window"),
    ],
)
def test_most_of_a_long_loop_is_a_repeated_prefix(
    scripted_endpoint, make, options, least, native_tools, request
):
    endpoint = scripted_endpoint(reading())
    model = OpenAICompatibleModel(model="m", base_url=endpoint.url, native_tools=native_tools)
    assert make(model).run("Read.", files=FILES, return_state=True, **options).status == "completed"
    loop = [one for one in endpoint.log if not one.role.startswith("magentic")]
    assert [bool(one.body.get("tools")) for one in loop] == [bool(native_tools)] * TURNS
    print(f"{request.node.callspec.id}: {repeated_share(endpoint.log):.1%}")
    assert repeated_share(endpoint.log) >= least


@pytest.mark.parametrize(("every", "warnings"), [(1, 1), (10, 0)])
def test_a_system_prompt_that_holds_state_is_warned_of(every, warnings):
    class Stateful(Reader):
        def build_system_prompt(self, state):
            return f"Phase {state.current_step // every}."

    with inline_runtime(files=FILES) as root:
        Stateful(specified(reading())).run("Read.")
    entries = root.session.journal.entries.values()
    said = [entry.data["message"] for entry in entries if entry.kind == "warning"]
    assert ["Say what changes in prepare()" in one for one in said] == [True] * warnings
