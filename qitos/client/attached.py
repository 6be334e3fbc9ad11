"""`run(cluster=...)`: the loop runs in the caller's thread, and its jobs on the cluster."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from qitos.cluster.address import Address
from qitos.cluster.link import Link
from qitos.cluster.local import LocalSetup
from qitos.cluster.payload import portable_spec
from qitos.cluster.queues import process_name
from qitos.cluster.records import RunRecord, RunSpec
from qitos.cluster.runs import read_run
from qitos.core.errors import QitosError, UsageError
from qitos.core.host import HostSettings
from qitos.core.options import RunOptions
from qitos.engine.engine import Engine, EngineResult
from qitos.engine.inline import inline_runtime
from qitos.engine.inputs import Files, gather
from qitos.engine.journal import MemoryBlobs
from qitos.engine.workspace import Workspace
from qitos.kit.environment import prepare_environment
from qitos.recipes.methods import built_in_catalog
from qitos_orchestrator.driver import Assignment, Driver
from qitos_orchestrator.history import History, default_home
from qitos_orchestrator.plan import Plan

StateT = TypeVar("StateT")

_lock = threading.Lock()
_drivers: dict[tuple[Address, Path], Driver] = {}
_users: Counter[tuple[Address, Path]] = Counter()


class RunCancelled(QitosError):
    code = "cancelled"


@contextmanager
def _shared_driver(address: Address, home: Path) -> Iterator[Driver]:
    """Runs that overlap share one driver, and so one listener."""
    key = (address, home)
    with _lock:
        if key not in _drivers:
            _drivers[key] = Driver(Link(address), History(home), process_name())
        _users[key] += 1
        driver = _drivers[key]
    try:
        yield driver
    finally:
        with _lock:
            _users[key] -= 1
            if not _users[key]:
                del _drivers[key], _users[key]
                driver.close()
                driver.link.close()
                driver.history.close()


def run_engine(
    engine: Engine[StateT],
    task: str,
    cluster: Any,
    files: Files | None,
    run_id: str | None,
    host: HostSettings | None,
    state_options: dict[str, Any],
    options: RunOptions | None = None,
) -> EngineResult[StateT]:
    """A `run_id` that exists is resumed: the journal answers every call that it holds."""
    options = options or RunOptions()
    if cluster is None:  # The engine cannot prepare an environment: the sandbox is above it.
        with inline_runtime(
            files=files, host=host, budget=engine.budget, run_id=run_id, options=options
        ) as root:
            prepare_environment(root)
            return engine.run_in(root, task, **state_options)
    address, agent, inputs = Address.of(cluster), engine.agent, gather(files)
    local: LocalSetup = getattr(cluster, "local", None) or LocalSetup(built_in_catalog())
    models = local.models.overlaid(agent.llm, agent.roles)
    if not address.in_process and agent.needs():
        for model in models.all():
            portable_spec(model)
    spec = RunSpec(
        task=task,
        method=agent.name,
        in_python=True,
        budget=engine.budget,
        options=options,
        files=inputs.digest,
    )
    record = RunRecord.new(spec, run_id)
    with _shared_driver(address, getattr(cluster, "home", None) or default_home()) as driver:
        stored = driver.history.find(record.run_id)
        if earlier := read_run(driver.link, record.run_id) or (stored and stored.record):
            if earlier.spec.task != task:
                raise UsageError(f"The run {run_id} has another task. Use a new run_id.")
            record = earlier.changed(spec=spec)
        local = replace(local, host=host or local.host)
        plan = Plan(engine, models, state_options)
        ending = driver.drive(Assignment(record, local, inputs, plan))
        if ending.error:
            raise ending.error
        if ending.result is None:
            raise RunCancelled(f"The run {record.run_id} is {ending.record.status}.")
        kept = Workspace(driver.history, ending.record.files).copied_to(MemoryBlobs())
        return replace(ending.result, files=kept)
