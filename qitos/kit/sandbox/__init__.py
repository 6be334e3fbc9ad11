"""Runs model-written code confined. `docs/sandbox.md` says what that covers."""

from qitos.kit.sandbox.protocol import Environment, Execution, Language, Sandbox, SandboxUnavailable
from qitos.kit.sandbox.selection import open_sandbox

__all__ = ["Environment", "Execution", "Language", "Sandbox", "SandboxUnavailable", "open_sandbox"]
