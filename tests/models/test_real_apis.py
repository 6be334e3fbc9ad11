"""Each API against the Ollama of `make test-model`. No reply here is scripted."""

import json
import os
import re

import pytest
from PIL import Image, ImageDraw, ImageFont
from pydantic import BaseModel

from qitos import AgentModule, Client, Decision, RunOptions, ToolRegistry, runtime, tool
from qitos.core.errors import RequestRejected
from qitos.models import OpenAICompatibleModel

URL = os.environ.get("TEST_MODELS_URL")
CALLS_TOOLS, SEES, TEXT_ONLY = "smollm3-3b", "smolvlm-256m", "smollm2-1.7b"
CAPITAL = "What is the capital of France? Answer in one sentence."
STOCK = "How many lamps are in stock?"

pytestmark = [
    pytest.mark.model,
    pytest.mark.timeout(1800),
    pytest.mark.skipif(not URL, reason="needs the local models, and another endpoint is set"),
]


@pytest.fixture(params=["chat", "responses", "anthropic"])
def settings(request, monkeypatch):
    """`settings(name)` describes that model in each API, with qitos's defaults otherwise."""
    for name in ["QITOS_CONFIG", "QITOS_MODEL", "OPENAI_BASE_URL"]:  # Of the default model.
        monkeypatch.delenv(name, raising=False)
    # `temperature` is not sent in Anthropic's API, which has none. Ollama takes one all the same.
    shared = {"base_url": URL, "api": request.param, "extra_body": {"temperature": 0}}
    return lambda name, **more: {"model": name, "max_tokens": 100} | shared | more


@pytest.fixture
def config(tmp_path):
    def write(model):
        (tmp_path / "model.yaml").write_text(json.dumps({"model": model}))
        return tmp_path / "model.yaml"

    return write


@pytest.fixture
def direct(start, config):
    """Runs `qitos orchestrate --method direct` to its end."""

    def run(model, task, *flags):
        given = ("--config", config(model), "--method", "direct", "--json", *flags)
        return start("orchestrate", "--task", task, *given).wait(1800)

    return run


@pytest.fixture
def picture(tmp_path):
    image = Image.new("RGB", (512, 512), "white")
    font = ImageFont.load_default(140)
    ImageDraw.Draw(image).text((256, 256), "4729", fill="black", anchor="mm", font=font)
    image.save(tmp_path / "sign.png")
    return tmp_path / "sign.png"


class Watched(OpenAICompatibleModel):
    """Keeps the replies."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self.replies = []

    def complete(self, request, control):
        self.replies.append(super().complete(request, control))
        return self.replies[-1]


@tool
def stock_of(item: str) -> int:
    """Look up how many of an item are in stock."""
    return 7351 if "lamp" in item.lower() else 0


class Clerk(AgentModule):
    def __init__(self, llm):
        super().__init__(tool_registry=ToolRegistry([stock_of]), llm=llm)


class Capital(BaseModel):
    city: str


class Geographer(AgentModule):
    def decide(self, state, observation):
        prompt = 'What is the capital of France? Reply with JSON: {"city": ...}'
        return Decision.final(runtime().ask_json("capital", prompt, Capital, attempts=1).city)


def test_a_reply_comes_with_the_servers_usage(settings, direct):
    result = direct(settings(CALLS_TOOLS), CAPITAL).json
    usage = result["usage"]
    assert "Paris" in result["answer"]
    assert (usage["calls"], usage["estimated"]) == (1, False)
    assert usage["input_tokens"] > usage["output_tokens"] > 0


def test_a_reply_streams_in_pieces(settings, config):
    with Client(config=config(settings(CALLS_TOOLS))) as client:
        run = client.submit(CAPITAL, "direct", stream=True)
        pieces = [event.data["text"] for event in run.events() if event.kind == "token"]
        result = run.result()
    assert len(pieces) > 1
    assert "Paris" in result.answer
    assert "".join(pieces).strip() == result.answer
    assert not result.usage.estimated


def test_a_structured_reply_is_valid_at_once(settings):
    assert Geographer(llm=Watched(**settings(CALLS_TOOLS))).run(CAPITAL) == "Paris"


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_that_is_cut_off_is_known_to_be(settings, stream):
    llm = Watched(**settings(CALLS_TOOLS, max_tokens=16, stream=stream))
    llm([{"role": "user", "content": "Count from 1 to 100."}])
    assert llm.replies[0].truncated


@pytest.mark.parametrize("stream", [False, True])
def test_a_native_call_is_run_and_its_result_is_used(settings, stream):
    llm = Watched(**settings(CALLS_TOOLS, stream=stream))
    answer = Clerk(llm).run(STOCK, max_steps=2)
    [call], later_calls = (reply.tool_calls for reply in llm.replies)
    assert (call["name"], later_calls) == ("stock_of", [])
    assert "7351" in answer.replace(",", "")
    assert not any(reply.usage.estimated for reply in llm.replies)
    # Ollama's own id. A call that qitos had found in the text would have a longer one.
    assert re.fullmatch(r"call_\w{8}", call["id"])


def test_a_model_without_tools_is_taught_them_in_text(settings):
    with pytest.raises(RequestRejected, match="does not support tools"):
        Clerk(Watched(**settings(TEXT_ONLY, native_tools=True))).run(STOCK)
    llm = Watched(**settings(TEXT_ONLY))
    answer = Clerk(llm).run(STOCK, max_steps=3, options=RunOptions(profile="small"))
    assert not llm.replies[0].tool_calls
    assert "7351" in answer.replace(",", "")


def test_a_model_reads_a_picture(settings, direct, picture):
    run = direct(settings(SEES), "What number is written here?", "--file", picture)
    assert "4729" in run.json["answer"]
    assert "cannot see" not in run.stderr


def test_a_model_that_cannot_see_is_told_so(settings, direct, picture):
    # Ollama drops the picture without an error, so there is no refusal to learn from.
    blind = settings(CALLS_TOOLS, vision=False)
    run = direct(blind, "What number is written here?", "--file", picture)
    assert f"{CALLS_TOOLS} cannot see images" in run.stderr
    assert re.search(r"cannot|can't|unable|not able", run.json["answer"])
