"""Runs a command's code, which loads only now, and turns its errors into messages."""

import importlib
import io
import os
import signal
import sys
from typing import Any

from qitos.core.tuning import loading_code, tune_interpreter
from qitos.hosting import PROCESS_COMMAND


def launch(target: str, *arguments: str, **given: Any) -> None:
    """Call `module:function` of `qitos.cli`, and exit with the code that it returns.

    It gets no keyword for an option that was left out, so that the file's value stands.
    """
    tune_interpreter()
    from qitos.core import telemetry
    from qitos.core.errors import ClusterError, QitosError, TooLarge, UsageError
    from qitos.core.resources import shortage
    from qitos.core.terminal import log_to_stderr, one_line, say

    log_to_stderr()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A narrow locale must not cost a paid answer.
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    module, _, function = target.partition(":")
    typed = {key: one for key, one in given.items() if one not in (None, ()) and one is not False}
    try:
        with loading_code(), telemetry.own_process():
            command = getattr(importlib.import_module(f"qitos.cli.{module}"), function)
        sys.exit(command(*arguments, **typed))
    except Exception as raised:
        error = raised if isinstance(raised, QitosError) else shortage(raised) or raised
        if isinstance(error, OSError) and error.filename:  # Such as a path that is too long.
            error = UsageError(f"Cannot use {one_line(str(error.filename))}: {error.strerror}.")
        if not isinstance(error, QitosError):
            raise
        say(f"Error: {error}")
        sys.exit(2 if isinstance(error, UsageError | TooLarge | ClusterError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)


def launch_driver(target: str, *arguments: str, **given: Any) -> None:
    """The same for a command that is likely to need a worker of its own, unless given a cluster."""
    from qitos_workers.child import dismiss_unused, start_ahead

    if not (given["redis"] or os.environ.get("QITOS_REDIS_URL")):
        start_ahead(PROCESS_COMMAND)
    try:
        launch(target, *arguments, **given)
    finally:
        dismiss_unused()
