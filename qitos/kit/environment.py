"""Has a run's set-up or image tried, before the run pays for any call."""

from qitos.core.errors import UsageError
from qitos.engine.jobs import job
from qitos.engine.runtime import Runtime
from qitos.kit.running import describe_sandbox
from qitos.kit.sandbox import SandboxUnavailable


@job(name="setup", lane="code")
def set_up() -> str:
    try:
        return describe_sandbox()
    except SandboxUnavailable as error:
        raise UsageError(f"The environment cannot be prepared. {error}") from None


def prepare_environment(root: Runtime) -> None:
    if root.options.has_environment:
        root.aside.run(set_up())
