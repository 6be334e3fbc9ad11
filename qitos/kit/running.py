"""Running code on this host, in the run's environment and on its files."""

from typing import Any

from qitos.engine.runtime import runtime
from qitos.kit.sandbox import Language, open_sandbox


def run_in_sandbox(language: Language, code: str, timeout: float | None = None) -> dict[str, Any]:
    """Returns `returncode` and `output`. What the code leaves becomes the workspace."""
    current = runtime()
    sandbox = open_sandbox(current.host.sandbox)
    with current.checkout() as folder:
        done = sandbox.run(language, code, folder, current.cancel, timeout)
    return {"returncode": done.returncode, "output": done.output}


def describe_sandbox() -> str:
    """What a model should know of where its code runs."""
    return open_sandbox(runtime().host.sandbox).describe()
