"""The runtime that needs no cluster: jobs run on threads and the journal is in memory."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from qitos.core import telemetry
from qitos.core.errors import Cancelled
from qitos.core.host import HostSettings
from qitos.core.model import LLM
from qitos.core.options import RunOptions
from qitos.engine.budget import RuntimeBudget
from qitos.engine.inputs import Files, gather
from qitos.engine.journal import MemoryJournal
from qitos.engine.routing import Router
from qitos.engine.runtime import Runtime, activated
from qitos.engine.session import Session
from qitos.engine.trace import Trace


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"


@contextmanager
def inline_runtime(
    llm: LLM | None = None,
    *,
    files: Files | None = None,
    host: HostSettings | None = None,
    budget: RuntimeBudget | None = None,
    run_id: str | None = None,
    journal: MemoryJournal | None = None,
    options: RunOptions | None = None,
    context: dict[str, Any] | None = None,
) -> Iterator[Runtime]:
    """Make `runtime()` work in a block. Given an earlier `journal`, the block replays it."""
    journal = journal or MemoryJournal()
    options = options or RunOptions()
    inputs = gather(files, most=options.file_limits).copied_to(journal)
    run_id, nonce = run_id or new_run_id(), secrets.token_hex(8)
    session = Session(
        run_id,
        nonce,
        journal,
        host=host or HostSettings(),
        budget=budget or RuntimeBudget(),
        options=options,
        inputs=inputs.digest,
        context=context or {},
        spans=Trace(telemetry.caller()).spans(run_id, nonce, "inline"),
    )
    root = Runtime(session, Router().overlaid(llm), inputs)
    try:
        with activated(root), session.budget.timing(session.cancel):
            yield root
    finally:
        session.cancel.cancel(Cancelled("The run has ended."))
