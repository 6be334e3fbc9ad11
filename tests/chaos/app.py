"""The pools' `--app`. Each host has a copy, in which a deploy changes `WORDING`."""

import json
import os
import time
from contextlib import contextmanager

from qitos import ToolError, runtime, tool
from qitos.kit.react import ReActAgent
from qitos.kit.tools.code import run_shell

WORDING = "(edition 0)"
_LEDGER = os.environ.get("CHAOS_LEDGER")
"""A file outside Redis. The runs without faults have none."""


@contextmanager
def _on_record(order, deed):
    """`order` is made by the script, and names one call whatever key qitos gives it."""
    about = {
        "order": order,
        "deed": deed,
        "key": runtime().idempotency_key,
        "host": os.environ["CHAOS_HOST"],
        "process": [os.getppid(), os.getpid()],  # Pids come round again, but not in pairs.
        "started": time.monotonic(),
    }
    _write(about)
    try:
        yield
    finally:
        _write(about | {"ended": time.monotonic()})


def _write(line):
    with open(_LEDGER, "ab", buffering=0) as ledger:  # One write, so that lines never mix.
        ledger.write(json.dumps(line).encode() + b"\n")


@tool(timeout=300)  # Far longer than any fault.
def refund(order: str, seconds: float = 0.2) -> str:
    """Pay an order back, and enter that in books.txt."""
    if _LEDGER:
        with _on_record(order, "refund"):
            time.sleep(seconds)
    with runtime().checkout() as folder, (folder / "books.txt").open("a") as books:
        books.write(f"refunded {order}\n")
    return f"Refunded {order}."


def _hang(order, how):
    if not _LEDGER:
        raise ToolError("It passed its time limit.")
    with _on_record(order, "hang"):
        while True:
            if how == "sleep":
                time.sleep(10**6)


@tool(timeout=1)
def hang(order: str, how: str) -> str:
    """Sleep or spin until the time limit."""
    return _hang(order, how)


@tool(timeout=3600)
def hang_on(order: str, how: str) -> str:
    """Sleep or spin until the run is ended."""
    return _hang(order, how)


class Clerk(ReActAgent):
    """It is some runs' own agent, in the driver, and other runs' specialist, on workers."""

    description = f"Refunds orders. {WORDING}"
    role = "clerk"
    max_steps = 50

    def __init__(self, llm=None):
        super().__init__(llm, [refund, hang, hang_on])

    def build_system_prompt(self, state):
        return f"You keep a shop's books. {WORDING}"


class Bookkeeper(Clerk):
    """Its shell commands are jobs, so it is never a specialist."""

    def __init__(self, llm=None):
        ReActAgent.__init__(self, llm, [refund, run_shell])
