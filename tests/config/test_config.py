import json
import re
from pathlib import Path

import pytest

from qitos.cli import main
from qitos.config.reading import ARGUMENTS, read_settings
from qitos.core.model import ModelSpec
from support.cli import invoke, refusal
from support.magentic import one_round

A, B, C = (f"http://127.0.0.1:{port}/v1" for port in (1, 2, 3))
RUN = ("orchestrate", "--task", "the task", "--config", "c.yaml")
CLEAN = f"max_steps: 15\nmodel:\n  base_url: {A}\n  model: m\n  max_tokens: 2048\n"


@pytest.fixture(autouse=True)
def own_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def configured(text, encoding="utf-8", **flags):
    Path("c.yaml").write_bytes(text.encode(encoding))
    return read_settings({"config": "c.yaml"} | flags)


def key_for(config, url, model="m"):
    return config.process().local().keyring.key_for(ModelSpec(model=model, base_url=url)).api_key


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN, "utf-16"),
        ("# A title\n---\n" + CLEAN.replace("\n", "  \n\n"), "utf-8"),
        (CLEAN.replace("max_", "Max-").replace("model:", "MODEL:"), "utf-8"),
        (CLEAN.replace("15", '"15"').replace("2048", "${UNSET_HERE:-2048}"), "utf-8"),
        (CLEAN.replace("/v1", "/v1/"), "utf-8"),
        (CLEAN.replace("  model:", "  provider: openai_compatible\n  model_name:"), "utf-8"),
        (CLEAN + "name: mine\nversion: 1\nroles:\nweb:\n", "utf-8"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(text, encoding):
    config = configured(text, encoding)
    assert config.models.default == ModelSpec(model="m", base_url=A, max_tokens=2048)
    assert config.budget().max_steps == 15


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("max_step: 3", "Unknown key 'max_step' in c.yaml. Did you mean 'max_steps'?"),
        ("model: {model: m, temprature: 1}", "Did you mean 'temperature'?"),
        ("sandbox: {timout: 1}", "Did you mean 'timeout'?"),
        (f"base_url: {A}", "belongs under `model:`"),
        ("model:\n  api_key: ${UNSET_HERE}", "Export UNSET_HERE"),
        ("model: {api_key: ${UNSET_HERE}}", "put quotes around"),
        ("model: {api_key_env: UNSET_HERE}", "UNSET_HERE, which is not set"),
        ("model: {api_key_env: sk-secret}", "takes a variable's name"),
        ("model:\n\tapi_key: sk-secret", "line 2 is not valid YAML"),
        ("model: {base_url: 'http://me:sk-secret@127.0.0.1'}", "must hold no password"),
        ("name:\xa0a\nrpm: 1", "no-break spaces"),
        ("rpm: 1\nrpm: 2", "rpm is given twice"),
        ("max_steps: 1\nMax-Steps: 2", "'max_steps' twice"),
        ("max_steps: yes", "must be a number"),
        ("token_budget: 100,000", "token_budget: Input should be a valid integer"),
        ("model: {model: [a]}", "one name"),
        ("web: {allow: 5}", "allow"),
        ("name: &a [*a]", "alias of itself"),
        ("- a list", "`key: value` lines"),
        ("version: 2", "Upgrade qitos"),
        ("models: {big: {}, small: {}}", "Choose with --model or `model:`: big, small"),
        ("models: {big: {}}\nroles: {magentic: bigg}", "Did you mean 'big'?"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(text, said):
    Path("c.yaml").write_text(text)
    message = refusal(*RUN)
    assert said in message
    assert "sk-secret" not in message


def test_a_missing_file_and_an_unusable_set_are_refused():
    assert "Cannot read the config c.yaml" in refusal(*RUN)
    assert "Cannot read the config" in refusal(*RUN, "--config", "~nobody-here/c.yaml")
    Path("c.yaml").write_text(CLEAN)
    assert "key=value" in refusal(*RUN, "--set", "max_stalls")
    assert "--config file" in refusal(*RUN, "--set", "roles.magentic=big")


def test_flags_beat_the_environment_which_beats_the_file(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", B)
    assert configured(CLEAN).models.default.base_url == B
    assert configured(CLEAN, base_url=C).models.default.base_url == C
    assert configured(CLEAN, set=[f"model.base_url={C}"]).models.default.base_url == C
    assert configured(CLEAN, max_steps=2).budget().max_steps == 2
    assert configured("sandbox: none", set=["sandbox=auto"]).host().sandbox.backend == "auto"


def test_a_key_goes_only_to_the_url_it_was_given_for(monkeypatch):
    text = f"model: {{model: m, base_url: '{A}', api_key: for-a}}\n"
    moved = configured(text, base_url=B)
    assert [key_for(moved, url) for url in (A, B)] == ["for-a", None]
    monkeypatch.setenv("OPENAI_API_KEY", "default")
    monkeypatch.setenv("BIG_KEY", "for-b")
    several = configured(
        f"model: {{model: m, base_url: '{A}'}}\n"
        f"models: {{big: {{base_url: '{B}', api_key_env: BIG_KEY}}, small: {{base_url: '{C}'}}}}"
    )
    assert [key_for(several, url) for url in (A, B, C)] == ["default", "for-b", None]


def test_headers_or_another_models_key_do_not_displace_the_default_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "default")
    config = configured(
        f"model: {{model: m, base_url: '{A}'}}\n"
        "models: {keyed: {api_key: own}, tagged: {extra_headers: {X-Team: a}}}"
    )
    keys = [key_for(config, A, model) for model in ("m", "keyed", "tagged")]
    assert keys == ["default", "own", "default"]


def test_commands_that_call_no_model_need_no_key(redis_url):
    Path("c.yaml").write_text(f"redis: {redis_url}\nmodel:\n  api_key: ${{UNSET_HERE}}")
    assert redis_url in refusal("show", "nope", "--config", "c.yaml")


def test_roles_keep_a_users_own_spelling():
    config = configured("models: {big: {}}\nroles: {Self-Refine.draft: big, My-Role: big}")
    assert list(config.models.roles) == ["self_refine.draft", "My-Role"]


def test_a_run_takes_its_roles_and_parameters_from_the_file(scripted_endpoint, staffed_url):
    endpoint = scripted_endpoint(one_round(("analyst", "think"), analyst="a thought"))
    Path("c.yaml").write_text(
        f"model: {{model: big, base_url: '{endpoint.url}'}}\n"
        "max_stalls: '2'\n"
        "models: {small: {model: tiny, temperature: 0.5}}\n"
        "roles: {specialist: small, magentic.plans: small}"
    )
    result = invoke(*RUN, "--redis", staffed_url, "--json")
    assert json.loads(result.stdout)["state"]["max_stalls"] == 2
    assert "Did you mean 'magentic.plan'?" in result.stderr
    served = {
        (one.role.partition(".")[0], one.model, one.body.get("temperature") == 0.5)
        for one in endpoint.log
    }
    assert served == {("magentic", "big", False), ("specialist", "tiny", True)}


def test_the_documented_files_are_valid(monkeypatch):
    monkeypatch.setenv("BIG_API_KEY", "key")
    page = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()
    blocks = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    assert blocks
    for block in blocks:
        assert configured(block).process().model


def test_a_chosen_model_without_a_url_stays_at_the_files_endpoint():
    text = f"model: {{model: a, base_url: '{A}', max_tokens: 5}}\nmodels:\n  b: {{model: bee}}\n"
    assert configured(text, model="b").models.default == ModelSpec(model="bee", base_url=A)


@pytest.mark.parametrize(
    ("key", "value"),
    [("processes", 3), ("review_plan", True), ("profile", "small"), ("token_budget", 7)],
)
def test_a_setting_is_a_key_of_the_file_of_set_and_of_python(key, value):
    ways = [
        configured(f"{key}: {value}"),
        read_settings({"set": [f"{key}={value}"]}),
        read_settings({"set": {key: value}}),
        read_settings({key: value}),
    ]
    assert [getattr(settings, key) for settings in ways] == [value] * 4
    assert not any(settings.parameters or settings.assigned for settings in ways)


def test_a_users_parameter_keeps_its_name_when_a_setting_takes_it(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    Path("wide_agent.py").write_text(
        "from qitos import AgentModule\n"
        "class Wide(AgentModule):\n"
        "    def __init__(self, llm=None, concurrency=1, profile=''):\n"
        "        super().__init__(llm=llm)\n"
    )
    text = "agent: wide_agent:Wide\nconcurrency: 0\nprocesses: 2"
    settings = configured(text, set=["profile=fast"])
    assert (settings.parameters, settings.assigned) == ({"concurrency": 0}, {"profile": "fast"})
    assert (settings.concurrency, settings.profile, settings.processes) == (None, "default", 2)
    assert configured(text, concurrency=5).concurrency == 5


def test_every_flag_of_a_run_is_an_argument_that_python_takes():
    theirs = {"task", "files", "out", "run_id", "detach", "as_json", "follows", "interactive"}
    assert {one.name for one in main.commands["orchestrate"].params} - ARGUMENTS == theirs
