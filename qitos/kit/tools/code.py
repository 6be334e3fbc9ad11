"""Tools that change the workspace: running code in the sandbox, and writing files."""

from typing import Any, Literal

from qitos.core.errors import ToolError
from qitos.core.tool import tool
from qitos.engine.jobs import job
from qitos.engine.runtime import runtime
from qitos.engine.workspace import inside
from qitos.kit.running import run_in_sandbox

Language = Literal["python", "sh"]


def execute_here(language: Language, code: str) -> dict[str, Any]:
    """Run a model's code, once a person has approved it if the run asks for that."""
    verdict = runtime().review("code", code)
    if not verdict.approved:
        return {"returncode": 1, "output": f"The user did not allow this code. {verdict.text}"}
    done = run_in_sandbox(language, verdict.text)
    if verdict.text != code:
        done["output"] = f"The user changed the code to:\n{verdict.text}\nOutput:\n{done['output']}"
    return done


execute = job(name="code.execute", lane="code")(execute_here)


def _run(language: Language, code: str) -> str:
    done = runtime().run(execute(language, code))
    if done["returncode"]:
        raise ToolError(f"Exit code {done['returncode']}.\n{done['output']}")
    return str(done["output"])


@tool
def run_python(code: str) -> str:
    """Run a Python program in the workspace, and return what it prints."""
    return _run("python", code)


@tool
def run_shell(command: str) -> str:
    """Run a shell command in the workspace, and return what it prints."""
    return _run("sh", command)


@tool
def write_file(path: str, text: str) -> str:
    """Create or replace a file in the workspace."""
    current = runtime()
    current.files = current.files.with_files({inside(path): text.encode()})
    return f"Wrote {path}."
