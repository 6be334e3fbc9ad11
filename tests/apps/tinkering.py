"""Tools and jobs that need a host's disk and descriptors."""

import os
import tempfile

from apps.fanning import Fan
from qitos import job, runtime, tool


@tool
def scribble() -> str:
    """Write a temporary file."""
    with tempfile.TemporaryFile() as file:
        file.write(bytes(100_000))
    return "written"


@tool
def hoard() -> str:
    """Open files until no more can be, and wrap the error as a library would."""
    try:
        while True:
            os.open(os.devnull, os.O_RDONLY)
    except OSError:
        raise RuntimeError("the database is away") from None


@job
def think_and_scribble(name):
    scribble()
    return runtime().ask("think", name) + scribble()


class Scribbler(Fan):
    def _job(self, name):
        return think_and_scribble(name)
