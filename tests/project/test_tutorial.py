"""The tutorial's commands, as printed, against a scripted model that knows the fix."""

import os
import re
import signal
import sys
import threading
from pathlib import Path

import pytest

from project.test_docs import FENCE, ROOT
from support.magentic import one_round
from support.processes import eventually

BLOCKS = [found["code"] for found in FENCE.finditer((ROOT / "docs/tutorial.md").read_text())]
FIX = 'Action: edit_file("qitos/core/parser.py", old="(word, word)", new="(word.lower(), word)")'
FIXED = "_CONSTANTS.get(word.lower(), word)"


def block(holding):
    [code] = [code for code in BLOCKS if holding in code]
    return code


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_tutorial_fixes_its_bug(scripted_endpoint, start, tmp_path):
    may_reply = threading.Event()

    def coder(request):
        may_reply.wait(60)
        return "Final Answer: Fixed." if "Edited qitos/core/parser.py" in request.text else FIX

    endpoint = scripted_endpoint(one_round(("coder", "Fix it."), coder=coder))
    folder = tmp_path / "qitos-tutorial"
    environment = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "QITOS_MODEL": "scripted",
        "OPENAI_BASE_URL": endpoint.url,
    }

    def shell(code, cwd=folder):
        return start(code, program=["sh", "-ec"], cwd=cwd, env=environment)

    def output(code, cwd=folder):
        done = shell(code, cwd).wait(150)
        assert done.code == 0, done.stdout + done.stderr
        return done.stdout

    output(f"git clone --quiet '{ROOT}' checkout", tmp_path)
    output(block("git clone"), tmp_path / "checkout")
    output(block("qitos doctor"))
    environment["QITOS_CONFIG"] = "qitos.yaml"

    may_reply.set()
    output(block("--run-id first"))
    assert "failed with exit code 1" in endpoint.script.requests[0].text
    assert FIXED in output(block("cat fix/changes.patch"))
    assert re.search(r"first completed: .* cost \$0\.0", output(block("qitos show first")))

    may_reply.clear()
    endpoint.log.clear()
    second = shell(block("--run-id second").replace("qitos orchestrate", "exec qitos orchestrate"))
    eventually(lambda: endpoint.requests_for("specialist.coder"), 150)
    second.process.send_signal(signal.SIGINT)
    assert second.wait().code == 130
    may_reply.set()
    output(block("qitos resume"))
    assert len(endpoint.requests_for("magentic.plan")) == 1
    assert FIXED in (folder / "second-fix/changes.patch").read_text()

    (folder / "fix.py").write_text(block("client.submit("))
    assert output("python fix.py").startswith("completed 0.0")
    assert FIXED in (folder / "python-fix/qitos/core/parser.py").read_text()
    assert FIXED not in (folder / "project/qitos/core/parser.py").read_text()
