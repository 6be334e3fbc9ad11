"""Makes a sandbox of a user's own class."""

import inspect

from qitos.core.errors import UsageError
from qitos.core.host import SandboxSettings
from qitos.engine.catalog import load
from qitos.kit.sandbox.protocol import Environment, Sandbox


def custom_sandbox(settings: SandboxSettings, environment: Environment | None) -> Sandbox:
    name, make = settings.backend, load(settings.backend)
    arguments = (settings, environment) if environment else (settings,)
    try:
        inspect.signature(make).bind(*arguments)
    except (TypeError, ValueError):
        wanted = "(settings, environment), for --setup or --image" if environment else "(settings)"
        raise UsageError(f"The sandbox {name} must be a class that takes {wanted}.") from None
    sandbox = make(*arguments)
    if not isinstance(sandbox, Sandbox):
        raise UsageError(f"{name} is not a Sandbox. Give it `name`, `describe` and `run`.")
    return sandbox
