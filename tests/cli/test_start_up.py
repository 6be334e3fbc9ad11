"""What a plain run loads. Start-up is nearly all imports, so this guards it without a clock."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from support.processes import QITOS

SLOW_TO_LOAD = {
    *("anthropic", "openai", "httpx2", "genai_prices", "mcp", "numpy", "scipy", "rich", "PIL"),
    *("bs4", "lxml", "markitdown", "playwright", "trafilatura", "regex", "json_repair"),
    *("cookiecutter", "fakeredis", "prometheus_client", "psutil", "sandlock"),
    *("aiohttp.web", "boto3", "fsspec", "obstore"),
}


@pytest.mark.parametrize(
    "command",
    [["orchestrate", "--task", "Hi"], ["eval", "tasks.jsonl", "--scorer", "exact", "--out", "out"]],
    ids=["orchestrate", "eval"],
)
def test_neither_a_command_nor_its_worker_loads_what_it_does_not_use(
    command, scripted_endpoint, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    Path("tasks.jsonl").write_text(json.dumps({"input": "Hi", "target": "ok"}))
    endpoint = scripted_endpoint({"*": "ok"})
    done = subprocess.run(
        [*QITOS, *command, "--method", "moa", "--model", "scripted", "--base-url", endpoint.url],
        env=os.environ | {"PYTHONVERBOSE": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    loaded = re.findall(r"import '([\w.]+)'", done.stderr)
    assert len(endpoint.log) == 4
    assert loaded.count("qitos.models.transport") == 2  # So the worker's are among them.
    assert SLOW_TO_LOAD.isdisjoint(loaded), SLOW_TO_LOAD.intersection(loaded)
