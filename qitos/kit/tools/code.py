"""Tools that run code in the sandbox."""

from typing import Annotated, Any, Literal

from pydantic import Field

from qitos.core.errors import ToolError
from qitos.core.tool import tool
from qitos.engine.jobs import job
from qitos.engine.runtime import runtime
from qitos.kit.running import review_code, run_in_sandbox
from qitos.kit.tools.editing import write_file as write_file
from qitos.kit.tools.plots import with_plots

Language = Literal["python", "sh"]
Seconds = Annotated[float, Field(gt=0)]
Program = Annotated[str, Field(examples=["print(6 * 7)"])]
Command = Annotated[str, Field(examples=["ls"])]


def execute_here(language: Language, code: str, timeout: float | None = None) -> dict[str, Any]:
    """Run a model's code, once a person has approved it if the run asks for that."""
    what = "a Python program" if language == "python" else "a shell command"
    verdict = review_code(code, f"This runs as {what}")
    if not verdict.approved:
        return {"returncode": 1, "output": f"The user did not allow this code. {verdict.text}"}
    done = run_in_sandbox(language, verdict.text, timeout)
    if verdict.text != code:
        done["output"] = f"The user changed the code to:\n{verdict.text}\nOutput:\n{done['output']}"
    return done


execute = job(name="code.execute", lane="code")(execute_here)


def _run(language: Language, code: str, timeout: float | None) -> str:
    # Omit an unset timeout: arguments are hashed into the job's key, and older runs had none.
    work = execute(language, code) if timeout is None else execute(language, code, timeout)
    before = runtime().files
    done = runtime().run(work)
    if done["returncode"]:
        raise ToolError(f"Exit code {done['returncode']}.\n{done['output']}")
    return with_plots(done["output"], code, before)


@tool
def run_python(code: Program, timeout: Seconds | None = None) -> str:
    """Run a Python program as run_shell runs a command, and return what it prints. To see a plot,
    save it as a PNG file in the workspace."""
    return _run("python", code, timeout)


@tool
def run_shell(command: Command, timeout: Seconds | None = None) -> str:
    """Run a bash command at the top of the workspace, without network. Only files last between
    calls. timeout is in seconds. Long output loses its middle: filter it, or send it to a file."""
    return _run("sh", command, timeout)
