"""`qit new`, and the project that it writes."""

import asyncio
import importlib
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from snowl.core import EnvSpec, Score, Task
from snowl.core.tool import build_tool_spec
from snowl.runtime.engine import TrialRequest, execute_trial

from qitos.cli import main
from qitos.testing import ScriptedEndpoint, ScriptedModel

FILES = {
    "src/agent.py",
    "configs/default.yaml",
    "tests/test_agent.py",
    "snowl_compat.py",
    "eval_config.yaml",
}
COUNT = 'Action: count_words(text="a b c")'
AWKWARD = 'Says """hi""", it\'s {{ 7 * 7 }} {% if %} ${HOME} %s C:\\new\\\n# naïve: 检查 🙂'


@pytest.fixture
def new(tmp_path, monkeypatch):
    """Runs the command in this process, with nothing to read on stdin."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *arguments: None)
    monkeypatch.setattr("qitos.core.terminal.log_to_stderr", lambda: None)
    return lambda name, *flags: CliRunner().invoke(
        main, ["new", "--agent-name", name, *flags], catch_exceptions=False
    )


@pytest.fixture
def project(new, tmp_path):
    flags = ["--agent-description", AWKWARD, "--default-model", "qwen-plus", "--max-steps", "3"]
    assert new("code_reviewer", *flags).exit_code == 0
    return tmp_path / "code_reviewer"


def files_in(folder):
    return {str(one.relative_to(folder)): one.read_bytes() for one in folder.rglob("*.*")}


@pytest.mark.parametrize(
    ("name", "class_name"),
    [("my_agent", "MyAgent"), ("code-reviewer", "CodeReviewerAgent"), ("SQL2", "SQL2Agent")],
)
def test_five_files_go_in_a_folder_named_after_the_agent(new, name, class_name):
    result = new(name)
    assert (result.exit_code, result.stdout) == (0, f"{name}\n")
    assert files_in(Path(name)).keys() == FILES
    assert runpy.run_path(f"{name}/src/agent.py")[class_name].name == name.replace("-", "_")


def test_the_flags_reach_the_files_as_typed(new):
    model = "org/it's: {{ a }} #1"
    flags = ["--agent-description", AWKWARD, "--author", AWKWARD[::-1], "--default-model", model]
    assert new("mine", *flags, "--max-steps", "20", "--output-dir", "a/b").exit_code == 0
    module = runpy.run_path("a/b/mine/src/agent.py")
    agent = module["MineAgent"]()
    assert (agent.description, module["__author__"]) == (AWKWARD, AWKWARD[::-1])
    assert agent.init_state("task").max_steps == 20
    for name in ("configs/default.yaml", "eval_config.yaml"):
        config = yaml.safe_load(Path("a/b/mine", name).read_bytes())
        assert (config["model"]["model"], config["max_steps"]) == (model, 20)


@pytest.mark.parametrize(
    "name", ["", "../up", "a/b", "my agent", "1st", "a.b", "a\n", "{{ 1 }}", "a" * 65]
)
def test_a_bad_name_is_refused(new, tmp_path, name):
    result = new(name)
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert "cannot name an agent" in result.stderr


@pytest.mark.parametrize("flags", [("--max-steps", "0"), ("--default-model", " ")])
def test_a_bad_setting_is_refused(new, tmp_path, flags):
    assert (new("mine", *flags).exit_code, list(tmp_path.iterdir())) == (2, [])


def test_nothing_is_overwritten(new, project):
    (project / "src/agent.py").write_text("my work")
    before = files_in(project)
    Path("file").write_text("my file")
    Path("link").symlink_to("nowhere")
    for name in ("code_reviewer", "file", "link"):
        result = new(name)
        assert (result.exit_code, "already exists" in result.stderr) == (2, True)
    result = new("mine", "--output-dir", "file")
    assert (result.exit_code, "Cannot write" in result.stderr) == (2, True)
    assert (files_in(project), Path("file").read_text()) == (before, "my file")


@pytest.mark.parametrize(
    ("command", "said"),
    [(["pytest", "-q"], "4 passed"), (["ruff", "check", "--isolated"], "All checks passed")],
)
def test_it_passes_its_checks_as_generated(project, command, said):
    done = subprocess.run(
        [sys.executable, "-P", "-m", *command], cwd=project, capture_output=True, text=True
    )
    assert (done.returncode, said in done.stdout) == (0, True), done.stdout


def test_it_runs_on_a_cluster(project, qitos, staffed_url):
    with ScriptedEndpoint({"agent": [COUNT, "Final Answer: 3"]}) as endpoint:
        done = qitos(
            *("orchestrate", "--task", "Count.", "--agent", "src.agent:CodeReviewerAgent"),
            *("--config", "configs/default.yaml", "--base-url", endpoint.url),
            *("--redis", staffed_url, "--json"),
            cwd=project,
        )
    assert done.code == 0, done.stderr
    assert (done.json["answer"], done.json["state"]["results"]) == ("3", [3])
    assert done.json["state"]["max_steps"] == 3
    assert AWKWARD in endpoint.script.requests[0].text


def test_its_evaluation_runs(project, qitos, staffed_url):
    with ScriptedEndpoint({"agent": "Final Answer: 4"}) as endpoint:
        done = qitos(
            *("eval", "--config", "eval_config.yaml", "--json"),
            *("--base-url", endpoint.url, "--redis", staffed_url),
            cwd=project,
        )
    assert done.code == 0, done.stderr
    summary = done.json["methods"]["code_reviewer"]
    assert (summary["n"], summary["score"], summary["errors"]) == (2, 0.5, 0)


class SaysSix:
    scorer_id = "six"

    def score(self, task_result, trace, context):
        return {"right": Score(float(task_result.final_output["content"] == "6"))}


@pytest.fixture
def snowl_trial(project, monkeypatch):
    monkeypatch.syspath_prepend(project)
    adapter = importlib.import_module("snowl_compat").SnowlAgent

    def run(llm, sample, tools=None):
        task = Task("task", EnvSpec("local"), lambda: iter([sample]))
        request = TrialRequest(task, adapter(llm), SaysSix(), sample, tools=tools)
        return asyncio.run(execute_trial(request))

    yield run
    for name in ("snowl_compat", "src", "src.agent"):
        del sys.modules[name]


def test_snowl_runs_it_on_its_configs_model_with_snowls_tools(snowl_trial, monkeypatch):
    def double(n: int) -> int:
        """Twice a number."""
        return 2 * n

    with ScriptedEndpoint({"agent": ["Action: double(n=3)", "Final Answer: 6"]}) as endpoint:
        monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
        outcome = snowl_trial(None, {"input": "Double 3."}, [build_tool_spec(double)])
    result = outcome.task_result
    assert (result.agent_id, result.status.value) == ("code_reviewer", "success")
    assert outcome.scores["right"].value == 1
    assert outcome.trace["observations"][0]["payload"] == {"result": "6"}
    assert result.usage.total_tokens == result.usage.input_tokens + result.usage.output_tokens > 0
    assert endpoint.log[0].body["model"] == "qwen-plus"


def test_snowl_is_told_of_a_run_that_ran_out_of_steps(snowl_trial):
    model = ScriptedModel({"agent": COUNT})
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Count."}]
    outcome = snowl_trial(model, {"messages": messages})
    assert (outcome.task_result.status.value, len(model.requests)) == ("limit_exceeded", 3)
    assert "system: Be brief.\n\nuser: Count." in model.requests[0].text
