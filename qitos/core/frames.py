"""Whose code a frame runs."""

import sys
from collections.abc import Iterable
from types import FrameType

OWN_PACKAGES = ("qitos", "qitos_workers", "qitos_orchestrator")


def are_ours(innermost_first: Iterable[FrameType]) -> bool:
    """Whether qitos's own code is running, or the standard library on its behalf."""
    for frame in innermost_first:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in sys.stdlib_module_names:
            return package in OWN_PACKAGES
    return True
