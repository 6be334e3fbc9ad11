"""The five method templates, and `qit list-templates`."""

import inspect
import runpy
import subprocess
import sys
import zipfile
from dataclasses import asdict
from pathlib import Path

import pytest
import yaml

from qitos.cli.templates import templates_folder
from qitos.config.reading import read_settings
from qitos.recipes.methods import METHODS, method_name
from qitos.service.specs import new_spec
from qitos.testing import ScriptedEndpoint, ScriptedModel
from qitos_orchestrator.assembly import assemble
from support.agreeable import reply_to
from support.cli import invoke
from support.magentic import ledger
from support.processes import Command

ROOT = Path(__file__).parents[2]
TEMPLATES = ROOT / "templates"
# A parameter to change, and a role with its number of calls once that is 2 and nothing succeeds.
CHANGES = {
    "magentic_one": ("max_stalls", "magentic.progress", 6),
    "moa": ("proposer_count", "moa.propose", 2),
    "lats": ("width", "lats.expand", 4),  # The root is expanded again after a reflection.
    "reflexion": ("max_reflections", "reflexion.reflect", 2),
    "self_refine": ("max_refinements", "self_refine.refine", 2),
}
each_template = pytest.mark.parametrize("name", CHANGES)


def never_satisfied(request):
    if request.role == "magentic.progress":
        return ledger(("analyst", "Think."), progress=False)
    return reply_to(request, score=0)


def settings_of(name):
    return yaml.safe_load((TEMPLATES / name / "config.yaml").read_bytes())


def code_of(name):
    """The `CONFIG` of a template's agent.py, and its agent class."""
    module = runpy.run_path(str(TEMPLATES / name / "agent.py"))
    (agent,) = [code for label, code in module.items() if label.startswith("My")]
    return module["CONFIG"], agent


def test_every_folder_is_listed_and_complete():
    assert templates_folder() == TEMPLATES
    folders = {path.parent.name for path in TEMPLATES.glob("*/agent.py")}
    listed = {line.split()[0] for line in invoke("list-templates").stdout.splitlines()}
    assert folders == listed == CHANGES.keys()
    for name in folders:
        found = {path.name for path in (TEMPLATES / name).glob("*.*")}
        assert found == {"__init__.py", "agent.py", "config.yaml", "paper.md"}, name


@each_template
def test_both_files_hold_the_methods_defaults(name):
    settings, method = settings_of(name), METHODS[method_name(name)]
    defaults = {
        parameter.name: parameter.default
        for code in (method, *map(type, method().default_critics()))
        for parameter in inspect.signature(code).parameters.values()
    } | {"max_steps": method().init_state("task").max_steps}
    values = asdict(code_of(name)[0])
    assert values == {key: settings[key] for key in settings.keys() - {"method", "model"}}
    assert values == {key: defaults[key] for key in values}


@each_template
def test_an_edited_config_changes_the_run(name, tmp_path):
    parameter, role, calls = CHANGES[name]
    path = tmp_path / "config.yaml"
    path.write_text(yaml.safe_dump(settings_of(name) | {parameter: 2}))
    with ScriptedEndpoint({"*": never_satisfied}) as endpoint:
        config = read_settings({"config": str(path), "model": "scripted", "base_url": endpoint.url})
        process = config.process()
        local = process.local()
        assemble(new_spec(config, process, local, "task"), local).engine.run("task")
    assert len(endpoint.script.requests_for(role)) == calls


@each_template
def test_an_edited_agent_changes_the_run(name, tmp_path):
    parameter, role, calls = CHANGES[name]
    source = (TEMPLATES / name / "agent.py").read_text()
    path = tmp_path / "agent.py"
    path.write_text(source.replace("Config()", f"Config(max_steps=9, {parameter}=2)"))
    model = ScriptedModel({"*": never_satisfied})
    result = runpy.run_path(str(path))[code_of(name)[1].__name__](model).run("t", return_state=True)
    assert (len(model.requests_for(role)), result.state.max_steps) == (calls, 9)


@pytest.mark.parametrize("settings", [(), ("--set", "specialists=analyst")])
def test_chosen_specialists_replace_the_team_of_ones_own_agent(qitos, scripted_endpoint, settings):
    endpoint = scripted_endpoint({"*": reply_to})
    agent = ("--agent", f"{TEMPLATES}/magentic_one/agent.py:MyMagenticOne", *settings)
    done = qitos("orchestrate", "--task", "t", *agent, "--model", "m", "--base-url", endpoint.url)
    assert done.code == 0, done.stderr
    told = str(endpoint.requests_for("magentic.plan")[0].messages)
    assert ("analyst:" in told, "web_surfer:" in told) == (True, not settings)


def test_two_templates_are_compared_by_their_dotted_names(qitos, scripted_endpoint, tmp_path):
    endpoint = scripted_endpoint({"*": reply_to})
    (tmp_path / "t.jsonl").write_text('{"input": "t", "target": 42}')
    command = ["eval", tmp_path / "t.jsonl", "--scorer", "number", "--out", tmp_path / "out"]
    command += ["--model", "m", "--base-url", endpoint.url, "--json"]

    def compare(module):
        moa, refine = module.format("moa"), module.format("self_refine")
        agents = ("--agent", f"{moa}:MyMoA", "--agent", f"{refine}:MySelfRefine")
        return qitos(*command, *agents, cwd=TEMPLATES)

    assert "as in self_refine.agent." in compare("{}/agent.py").stderr
    assert [one["score"] for one in compare("{}.agent").json["methods"].values()] == [1, 1]
    assert {"moa.propose", "self_refine.feedback"} <= {one.role for one in endpoint.log}


@pytest.mark.parametrize("agent", [(), ("--agent", f"{TEMPLATES}/moa/agent.py:MyMoA")])
def test_the_command_runs_a_template_as_it_is(qitos, staffed_url, agent):
    with ScriptedEndpoint({"*": reply_to}) as endpoint:
        done = qitos(
            *("orchestrate", "--task", "t", "--config", TEMPLATES / "moa/config.yaml", *agent),
            *("--model", "scripted", "--base-url", endpoint.url, "--redis", staffed_url),
        )
    assert (done.code, done.stdout) == (0, "42\n"), done.stderr
    assert len(endpoint.script.requests_for("moa.propose")) == 3


def test_an_installed_wheel_lists_and_scaffolds_from_its_own_files(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    site = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    installed = {"cwd": site, "program": [sys.executable, "-m", "qitos"]}
    with Command("list-templates", **installed) as listing:
        names = [line.split()[0] for line in listing.wait().stdout.splitlines()]
        assert names == sorted(CHANGES)
        assert str(site / "qitos_templates") in listing.stderr
    with Command("new", "--agent-name", "mine", **installed) as new:
        assert new.wait().code == 0, new.stderr
    assert len(list((site / "mine").rglob("*.*"))) == 5
    assert all((site / "qitos_templates" / name / "config.yaml").is_file() for name in names)
