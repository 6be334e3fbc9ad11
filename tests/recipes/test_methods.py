"""What methods declare, and those that an installed package adds."""

from types import SimpleNamespace

import pytest

from qitos.recipes.methods import METHODS, has_team, known_roles
from qitos.testing import ScriptedEndpoint, ScriptedModel
from support.agreeable import reply_to
from support.processes import Command

PLUGIN = """
from qitos import AgentModule, Decision, job, runtime
from qitos.recipes.methods import METHODS

@job
def shout(task):
    return runtime().ask("town_crier.shout", task).upper()

class TownCrier(AgentModule):
    role_names = ("town_crier.shout",)

    def init_state(self, task, **kwargs):
        return {"task": task}

    def decide(self, state, observation):
        return Decision.final(runtime().run(shout(state["task"])))

class Needy(AgentModule):
    def __init__(self, size):
        super().__init__()

class Moa(TownCrier):
    pass
"""


@pytest.fixture
def install(tmp_path):
    """Puts a package on a path, and returns the environment in which it is installed."""
    site = tmp_path / "site"

    def install(package, entry):
        info = site / f"{package}-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[qitos.methods]\n{entry}\n")
        (site / "crier.py").write_text(PLUGIN)
        return {"PYTHONPATH": str(site)}

    return install


def orchestrate(endpoint, environment, *arguments):
    model = ["--model", "scripted", "--base-url", endpoint.url]
    with Command("orchestrate", "--task", "Hi", *model, *arguments, env=environment) as command:
        command.wait()
        return SimpleNamespace(code=command.code, stdout=command.stdout, stderr=command.stderr)


@pytest.mark.parametrize("name", METHODS)
def test_a_method_calls_only_roles_that_it_declares(name):
    model = ScriptedModel({"*": reply_to})
    METHODS[name](llm=model).run("task")
    called = {one.role for one in model.requests if not one.role.startswith("specialist.")}
    assert called
    assert called <= set(METHODS[name].role_names) <= set(known_roles())


def test_known_roles_hold_prefixes_specialists_and_the_scorer():
    assert {"moa", "magentic", "specialist", "specialist.tool_user", "eval"} <= set(known_roles())


def test_only_magentic_one_has_a_team_and_a_plan():
    for declares in (has_team, lambda method: method.makes_plan):
        assert [name for name, method in METHODS.items() if declares(method)] == ["magentic-one"]


def test_an_installed_method_runs_on_workers_and_its_roles_are_known(install, tmp_path):
    environment = install("crier", "town-crier = crier:TownCrier")
    config = tmp_path / "config.yaml"
    config.write_text("models: {loud: {}}\nroles: {town_crier.shout: loud}\n")
    with ScriptedEndpoint({"town_crier.shout": "hear ye"}) as endpoint:
        done = orchestrate(endpoint, environment, "--method", "town_crier", "--config", config)
    assert (done.code, done.stdout) == (0, "HEAR YE\n"), done.stderr
    assert "warning" not in done.stderr


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ("lost = no_such_module:Lost", "No module named 'no_such_module'"),
        ("shout = crier:shout", "not a subclass of AgentModule"),
        ("other = crier:TownCrier", "its class is named 'town_crier'"),
        ("needy = crier:Needy", "missing 1 required positional argument"),
        ("coder = crier:TownCrier", "crier and qitos use the same name"),
    ],
)
def test_a_broken_method_is_refused_with_its_package_and_the_reason(install, entry, reason):
    with ScriptedEndpoint({}) as endpoint:
        done = orchestrate(endpoint, install("crier", entry), "--method", entry.split()[0])
    error = done.stderr.splitlines()[-1]
    assert done.code == 2
    assert "of the package crier cannot be used" in error
    assert reason in error


def test_clashing_methods_are_skipped_and_the_built_in_one_still_runs(install):
    install("crier", "moa = crier:Moa\ntown-crier = crier:TownCrier")
    environment = install("rival", "town_crier = crier:TownCrier")
    with ScriptedEndpoint({"*": reply_to}) as endpoint:
        done = orchestrate(endpoint, environment, "--method", "moa")
    assert done.code == 0, done.stderr
    assert endpoint.script.requests_for("moa.propose")
    assert "crier and qitos use the same name" in done.stderr
    assert "crier and rival use the same name" in done.stderr
