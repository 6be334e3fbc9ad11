import json
import re
import runpy
import threading
from dataclasses import asdict
from itertools import count, cycle
from pathlib import Path

import pytest

from apps.lats_tools import walk
from qitos import Critic, CriticResult, Decision, Engine, RuntimeBudget
from qitos.core.decision import Failure
from qitos.core.errors import BudgetExceeded, EndpointUnavailable, MalformedReply, UsageError
from qitos.engine.inline import inline_runtime
from qitos.engine.journal import MemoryJournal
from qitos.recipes.lats import LATSAgent, LATSCritic, LATSState
from qitos.recipes.lats.tree import Tree, new_node
from qitos.recipes.magentic_one import MagenticOneOrchestrator
from qitos.testing import FakeCluster, ScriptedEndpoint, ScriptedModel

EXAMPLE = Path(__file__).parents[2] / "examples" / "game_of_24.py"


def scored(score):
    return {"feedback": f"worth {score}", "score": score}


def go(way):
    return f'Action: walk(way="{way}")'


def trail_in(text):
    return ["", *re.findall(r"trail<(\w*)>", text)][-1]


def maze(depth=2, goal="RL", worth=None):
    """Two ways at each fork, and the trail as the answer. L looks better than R."""
    worth, forks = worth or {"L": 0.9}, {}

    def expand(request):
        trail = trail_in(" ".join(turn["content"] for turn in request.messages[2:]))
        if len(trail) == depth:
            return f"Final Answer: {trail}"
        return go(next(forks.setdefault(trail, cycle("LR"))))

    def value(request):
        trail = trail_in(request.text)
        return scored(
            float(trail == goal) if "\nAnswer:" in request.text else worth.get(trail, 0.5)
        )

    return {"lats.expand": expand, "lats.value": value, "lats.reflect": "Turn elsewhere."}


def walker(model, **options):
    return LATSAgent(model, **{"tools": [walk], "width": 2} | options)


def search(script, critic=None, run=None, **options):
    model = ScriptedModel(script)
    critics = [critic or LATSCritic()]
    return model, walker(model, **options).run(
        "Go.", critics=critics, return_state=True, **run or {}
    )


def journaled(agent, journal, **options):
    with inline_runtime(journal=journal) as root:
        return Engine(agent, **options).run_in(root, "Go.")


def events(journal, kind):
    return [entry.data for entry in journal.entries.values() if entry.kind == kind]


def node_at(state, trail):
    (node,) = [one for one in state.tree if one["observation"] == f"trail<{trail}>"]
    return node


def tree_of(*rows):
    """From (parent, value, visits)."""
    return Tree(
        [
            new_node("") | {"id": n, "parent": parent, "value": value, "visits": visits}
            for n, (parent, value, visits) in enumerate(rows)
        ]
    )


def test_a_plain_callable_and_the_documented_defaults():
    def llm(messages):
        return (
            json.dumps(scored(0.9)) if '"score"' in messages[-1]["content"] else "Final Answer: 7"
        )

    critic = LATSCritic(max_simulations=5, exploration_weight=1.41)
    result = LATSAgent(llm=llm).run(task="x", critics=[critic], max_steps=20, return_state=True)
    assert (result.state.best_answer, result.state.best_reward) == ("7", 0.9)
    assert (result.status, result.state.final_result, result.usage.calls) == ("completed", "7", 4)
    assert vars(LATSCritic()) == vars(critic)
    assert (critic.success_threshold, LATSState().max_steps) == (0.8, 20)


def test_a_misleading_branch_is_abandoned_alike_on_every_runtime(runner):
    result = runner.run(walker(runner.model(maze())), "Go.")
    assert (result.answer, result.status, result.files.read("trail")) == ("RL", "completed", b"RL")
    assert (result.state.simulations_done, len(result.state.failed_paths)) == (2, 1)
    assert "Final Answer: LL" in result.state.failed_paths[0]
    assert json.loads(json.dumps(asdict(result.state))) == asdict(search(maze())[1].state)


def test_siblings_see_neither_observations_nor_files_of_each_other():
    script = maze(goal="LL")
    model, result = search(script)
    seen = [node["observation"] for node in result.state.tree if node["action"]]
    assert seen == ["trail<L>", "trail<R>", "trail<LL>", "trail<LR>"]
    shown = [re.findall(r"trail<(\w+)>", one.text) for one in model.requests_for("lats.expand")]
    assert shown == [[], [], ["L"], ["L"], ["L", "LL"], ["L", "LL"]]
    valued = sorted(trail_in(one.text) for one in model.requests_for("lats.value"))
    assert valued == ["L", "LL", "LL", "LR", "R"]


def test_the_samples_of_an_expansion_overlap_and_have_a_temperature():
    together = threading.Barrier(4, timeout=30)
    script = {"lats.expand": lambda _: f"Final Answer: {together.wait()}", "lats.value": scored(1)}
    model, result = search(script, width=4)
    assert len(result.state.tree) == 5
    assert [one.temperature for one in model.requests_for("lats.expand")] == [0.7] * 4


@pytest.mark.parametrize(("weight", "values"), [(0.5, [0.6, 0.4, 0.4]), (0, [0.6, 0.2, 0.2])])
def test_value_mixes_the_score_with_the_share_of_like_samples(weight, values):
    alike = [go("A"), 'Thought: Hm.\nAction: walk("A")', "Action: walk( way = 'A' )"]
    script = {"lats.expand": [go("C"), *alike, go("B")] + ["Final Answer: x"] * 5}
    script["lats.value"] = scored(0.6)
    model, result = search(script, LATSCritic(1), width=5, value_weight=weight, verify=lambda a: 0)
    first, *others = [node for node in result.state.tree if node["parent"] == 0]
    assert first["visits"] == 2  # Its reward of 0 has halved its value.
    assert [first["value"] * 2, *(node["value"] for node in others)] == pytest.approx(values)
    assert len(model.requests_for("lats.value")) == 3


def test_backpropagation_updates_ancestors_only():
    tree = tree_of((None, 0.3, 2), (0, 0.6, 1), (0, 0.4, 1), (1, 0.6, 1))
    tree.backpropagate(tree.nodes[3], 0)
    assert [node["visits"] for node in tree.nodes] == [3, 2, 1, 2]
    assert [node["value"] for node in tree.nodes] == pytest.approx([0.2, 0.3, 0.4, 0.3])


@pytest.mark.parametrize(("weight", "chosen"), [(1, 2), (0, 1)])
def test_uct_trades_value_against_visits(weight, chosen):
    tree = tree_of((None, 0, 10), (0, 0.6, 8), (0, 0.4, 2))
    assert [leaf["id"] for leaf in tree.select(weight)] == [chosen]


def test_virtual_loss_spreads_selections_and_leaves_no_trace():
    rows = (None, 0, 3), (0, 0.6, 1), (0, 0.5, 1), (1, 0.9, 1), (1, 0.8, 1)
    tree = tree_of(*rows)
    assert [leaf["id"] for leaf in tree.select(0, count=9)] == [3, 2, 4]
    assert tree.nodes == tree_of(*rows).nodes


@pytest.mark.parametrize(("weight", "second"), [(0, "LR"), (1.41, "RL")])
def test_the_critics_exploration_weight_steers_the_search(weight, second):
    script = maze(goal="", worth={"L": 1, "R": 0})
    _, result = search(script, LATSCritic(2, exploration_weight=weight))
    assert f"Final Answer: {second}" in result.state.failed_paths[1]


def test_a_reflection_sees_the_failure_and_reaches_both_kinds_of_prompt():
    model, result = search(maze())
    (asked,) = model.requests_for("lats.reflect")
    assert "trail<LL>" in asked.text
    assert "worth 0.0" in asked.text
    later = model.requests[model.requests.index(asked) + 1 :]
    assert {one.role for one in later} == {"lats.expand", "lats.value"}
    assert all(one.text.count("Turn elsewhere.") == 1 for one in later)
    assert all("Final Answer: LL" in one.text for one in later)
    assert result.state.reflections == ["Turn elsewhere."]


def test_prompts_carry_three_reflections_and_none_is_written_for_nobody():
    numbers = count(1)
    script = maze(depth=3, goal="") | {"lats.reflect": lambda _: f"lesson {next(numbers)}"}
    model, result = search(script)
    assert re.findall(r"lesson (\d)", model.requests[-1].text) == ["2", "3", "4"]
    assert (len(result.state.failed_paths), len(result.state.reflections)) == (5, 4)


def test_an_exhausted_tree_ends_the_search():
    _, result = search(maze(goal=""), LATSCritic(20))
    answers = sorted(node["answer"] for node in result.state.tree if node["answer"])
    assert answers == ["LL", "LR", "RL", "RR"]
    assert (result.status, result.state.exhausted, result.step_count) == ("incomplete", True, 5)


def test_a_tree_of_wrong_answers_is_sampled_again_with_the_reflection():
    script = {
        "lats.expand": lambda asked: f"Final Answer: {'b' if 'Say b.' in asked.text else 'a'}",
        "lats.reflect": "Say b.",
    }
    _, result = search(script, verify=lambda answer: answer == "b")
    assert (result.answer, result.status, result.usage.calls) == ("b", "completed", 5)


def test_a_thought_alone_is_a_step_and_depth_is_bounded():
    script = {"lats.expand": "Thought: Hm.", "lats.value": scored(1), "lats.reflect": "Answer."}
    model, result = search(script, LATSCritic(1), max_depth=3)
    assert [(node["depth"], node["thought"]) for node in result.state.tree[1:]] == [
        (depth, "Hm.") for depth in (1, 2, 3)
    ]
    assert (result.status, result.answer, result.state.best_reward) == ("incomplete", None, 0)
    told = ["last step" in one.text for one in model.requests_for("lats.expand")]
    assert told == [False] * 4 + [True] * 2


def test_without_success_the_best_answer_and_its_files_are_kept():
    rewards = {"LL": 0.1, "RL": 0.7}
    _, result = search(maze(), LATSCritic(3), verify=lambda answer: rewards.get(answer, 0.2))
    assert (result.status, result.answer, result.state.best_reward) == ("incomplete", "RL", 0.7)
    assert result.files.read("trail") == b"RL"
    _, lenient = search(
        maze(), LATSCritic(success_threshold=0.7), verify=lambda answer: rewards[answer]
    )
    assert (lenient.status, lenient.answer) == ("completed", "RL")


def test_a_step_limit_is_announced_and_keeps_the_best_answer():
    journal = MemoryJournal()
    result = journaled(walker(ScriptedModel(maze())), journal, budget=RuntimeBudget(max_steps=1))
    assert (result.stop_reason, result.answer, result.state.reflections) == ("max_steps", "LL", [])
    assert "only 1 of the 5" in events(journal, "warning")[0]["message"]


def test_a_token_budget_keeps_an_answer_that_was_not_yet_scored():
    run = {"budget": RuntimeBudget(max_tokens=1)}
    _, result = search({"lats.expand": "Final Answer: 7"}, run=run, width=1)
    assert (result.status, result.stop_reason, result.answer) == ("incomplete", "token_budget", "7")


def test_a_budget_that_ends_amid_the_first_samples_keeps_one_that_was_paid_for():
    script = {"lats.expand": ["Final Answer: 7", BudgetExceeded("Spent.", budget="token")]}
    _, result = search(script)
    assert (result.stop_reason, result.answer) == ("token_budget", "7")


def test_a_function_verifier_sees_its_branch_and_replaces_the_judge(runner):
    def reached(files):
        return (files / "trail").read_text() == "RL", "Not the exit."

    result = runner.run(walker(runner.model(maze(goal="LL")), verify=reached))
    assert (result.answer, result.status) == ("RL", "completed")
    assert not any("\nAnswer:" in one.text for one in runner.requests("lats.value"))
    assert "Not the exit." in runner.requests("lats.reflect")[0].text


def test_a_command_verifier_runs_on_each_branchs_files():
    _, result = search(maze(depth=1), verify="grep -q R trail", run={"files": {"keep": "me"}})
    assert (result.answer, result.status) == ("R", "completed")
    assert result.files.paths() == ["keep", "trail"]


def test_parallel_rollouts_overlap_and_replay_without_a_call():
    script, together = maze(depth=3, goal=""), threading.Barrier(6, timeout=30)
    expand = script["lats.expand"]

    def meeting(request):
        if "Lesson" in request.text and next(arrivals) < 6:
            together.wait()
        return expand(request)

    arrivals, journal, critics = count(), MemoryJournal(), [LATSCritic(4)]
    agent = walker(ScriptedModel(script | {"lats.expand": meeting}), parallel_rollouts=3)
    first = journaled(agent, journal, critics=critics)
    assert (first.step_count, len(set(first.state.failed_paths))) == (2, 4)
    assert first.state.tree[0]["visits"] == 5
    again = journaled(walker(ScriptedModel({}), parallel_rollouts=3), journal, critics=critics)
    assert again.state == first.state
    assert [event["number"] for event in events(journal, "simulation")] == [1, 2, 3, 4]


def test_a_branch_cut_short_by_anothers_success_is_not_counted_as_lost():
    _, result = search(maze(goal="LR"), parallel_rollouts=2)
    assert (result.answer, result.state.simulations_done) == ("LR", 3)
    assert (node_at(result.state, "R")["visits"], len(result.state.failed_paths)) == (1, 1)


def test_one_worker_slot_is_enough_even_as_a_specialist():
    going = {"is_request_satisfied": False, "is_in_loop": False, "is_progress_being_made": True}
    script = maze() | {
        "magentic.facts": {"facts": []},
        "magentic.plan": {"steps": ["search"]},
        "magentic.progress": [
            going | {"assignments": [{"specialist": "lats", "instruction": "Find the exit."}]},
            going | {"is_request_satisfied": True},
        ],
        "magentic.final": "done",
    }
    team = MagenticOneOrchestrator(ScriptedModel(script), specialists=[walker(None)])
    with FakeCluster(apps=[walk], workers=1, concurrency=1) as cluster:
        result = team.run("Go.", cluster=cluster, return_state=True)
    assert (result.state.latest_report, result.files.read("trail")) == ("RL", b"RL")


def test_models_that_share_the_role_take_turns():
    models = [ScriptedModel({"lats.expand": f"Final Answer: {name}"}) for name in "ab"]
    _, result = search({"lats.value": scored(1)}, roles={"lats.expand": models}, width=3)
    assert ([len(model.requests) for model in models], result.answer) == ([2, 1], "a")


def test_a_failed_sample_or_an_unreadable_score_does_not_end_the_search():
    script = {
        "lats.expand": [EndpointUnavailable("down"), go("L"), "Final Answer: L", "Final Answer: L"],
        "lats.value": "Looks fine.",
    }
    _, result = search(script, verify=lambda answer: True)
    assert (result.answer, node_at(result.state, "L")["score"]) == ("L", None)


def test_a_branch_that_gets_no_usable_reply_is_a_dead_end():
    script = maze()
    expand = script["lats.expand"]
    script["lats.expand"] = lambda one: "" if "<L>" in str(one.messages[2:]) else expand(one)
    _, result = search(script)
    assert (result.answer, node_at(result.state, "L")["closed"]) == ("RL", True)
    with pytest.raises(MalformedReply):
        search({"lats.expand": ""})


def test_an_outage_in_a_rollout_fails_the_run_and_a_resume_pays_nothing_twice():
    script, journal = maze(), MemoryJournal()
    expand = script["lats.expand"]

    def failing(request):
        return EndpointUnavailable("down") if "<LL>" in request.text else expand(request)

    with pytest.raises(EndpointUnavailable):
        journaled(walker(ScriptedModel(script | {"lats.expand": failing})), journal)
    resumed, whole = journaled(walker(ScriptedModel(script)), journal), search(maze())[1]
    assert (resumed.state, resumed.usage.calls) == (whole.state, whole.usage.calls)


def test_another_critic_can_refuse_a_success_and_is_heard():
    class NotLeft(Critic):
        def evaluate(self, state, decision, results):
            refused = decision.final_answer == "L"
            return CriticResult("retry" if refused else "continue", instruction_patch="Not left!")

    model = ScriptedModel(maze(depth=1))
    agent = walker(model, verify=lambda answer: True)
    result = agent.run("Go.", critics=[NotLeft(), LATSCritic()], return_state=True)
    assert (result.answer, result.state.best_answer, result.files.read("trail")) == ("R", "R", b"R")
    assert "Not left!" in model.requests[-1].text


def test_the_critic_works_alone_and_keeps_nothing():
    critic, act = LATSCritic(max_simulations=2), Decision.act([])
    for _ in range(3):
        failed = critic.evaluate(LATSState(), act, [Failure("no such file")])
        assert (failed.action, failed.state_patch["simulations_done"]) == ("retry", 1)
    assert "no such file" in failed.instruction_patch
    last = critic.evaluate(LATSState(simulations_done=1), act, ["fine"])
    assert (last.action, last.incomplete) == ("stop", True)
    won = critic.evaluate(LATSState(), Decision.final("7"), [])
    assert (won.action, won.incomplete, won.state_patch["best_answer"]) == ("stop", False, "7")
    assert critic.evaluate({}, act, []).action == "continue"


@pytest.mark.parametrize(
    ("code", "name", "value"),
    [
        (LATSAgent, "width", 0),
        (LATSAgent, "width", 65),
        (LATSAgent, "value_weight", 2),
        (LATSCritic, "max_simulations", 0),
        (LATSCritic, "exploration_weight", -1),
    ],
)
def test_a_bad_parameter_is_named(code, name, value):
    with pytest.raises(UsageError, match=name):
        code(**{name: value})


@pytest.mark.parametrize(
    ("answer", "passes", "says"),
    [
        ("8 / (3 - 8/3)", True, "makes 24"),
        ("**24 = 8 \u00f7 (3 \u2212 8 \u00f7 3)**", True, "makes 24"),
        ("`8/(3-8/3) = 24`.", True, "makes 24"),
        ("8 + 8 + 3 + 3 = 24", False, "makes 22"),
        ("8 x 3", False, "each of"),
        ("8 * 8 / (3 - 3)", False, "zero"),
        ("8 ** 8 ** 3 ** 3", False, "one expression"),
        ("It cannot be done", False, "one expression"),
    ],
)
def test_the_game_of_24_checks_exactly(answer, passes, says):
    game = runpy.run_path(str(EXAMPLE))
    for task in (game["task_for"](["3", "3", "8", "8"]), "Use 8, 3, 8 and 3 to make 24."):
        verdict, feedback = game["check"](answer, task)
        assert (verdict, says in feedback) == (passes, True)


def test_the_game_of_24_from_python_and_from_the_command_line(qitos, monkeypatch, capsys):
    def play(request):
        if "Lesson" not in request.text:
            return "Final Answer: 4 + 9 + 10 + 13"
        if "Observation: 24" in request.text:
            return "Final Answer: (10 - 4) * (13 - 9)"
        return 'Action: calculate("(10 - 4) * (13 - 9)")'

    game, numbers = runpy.run_path(str(EXAMPLE)), ["4", "9", "10", "13"]
    script = {"lats.expand": play, "lats.value": scored(0.5), "lats.reflect": "Multiply."}
    task = game["task_for"](numbers)
    with ScriptedEndpoint(script) as endpoint:
        monkeypatch.setenv("QITOS_MODEL", "scripted")
        monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
        assert game["main"](numbers) == 0
        assert capsys.readouterr().out == "(10 - 4) * (13 - 9)\n"
        done = qitos(
            *("orchestrate", "--method", "lats", "--task", task, "--json"),
            *("--tool", f"{EXAMPLE}:calculate", "--verify", f"{EXAMPLE}:check"),
            *("--set", "width=2", "--set", "max_simulations=3"),
        )
    assert done.code == 0, done.stderr
    agent = LATSAgent(ScriptedModel(script), [game["calculate"]], game["check"], width=2)
    inline = agent.run(task, critics=[LATSCritic(3)], return_state=True)
    assert done.json["state"] == asdict(inline.state)
    assert done.json["usage"]["calls"] == inline.usage.calls == 8
    assert "Simulation 2 of 3" in done.stderr
