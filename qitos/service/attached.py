"""`run(cluster=...)`: the loop runs in the caller's thread, and its jobs on the cluster."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from qitos.cluster import Cluster
from qitos.cluster.address import Address
from qitos.cluster.local import LocalSetup
from qitos.cluster.queues import process_name
from qitos.cluster.records import RunSpec
from qitos.core import telemetry
from qitos.core.errors import QitosError
from qitos.core.host import HostSettings
from qitos.core.options import RunOptions
from qitos.core.particulars import Particulars
from qitos.core.terminal import say
from qitos.engine import events
from qitos.engine.blobs import SpooledBlobs
from qitos.engine.engine import Engine, EngineResult
from qitos.engine.inputs import Files, gather
from qitos.engine.journal import Entry
from qitos.engine.workspace import Workspace
from qitos.kit.environment import prepare_environment
from qitos.recipes.methods import built_in_catalog
from qitos.service.drivers import SharedDrivers
from qitos.service.run_ids import record_for
from qitos_orchestrator.assembly import Assembly
from qitos_orchestrator.driver import Driver
from qitos_orchestrator.history import HistoryStore, default_home
from qitos_orchestrator.orders import DriveOrder

StateT = TypeVar("StateT")

_drivers = SharedDrivers()


class RunCancelled(QitosError):
    code = "cancelled"


@contextmanager
def _driver(address: Address, home: Path) -> Iterator[Driver]:
    with (
        HistoryStore(home) as history,
        Cluster(address) as cluster,
        closing(Driver(cluster, history, process_name())) as driver,
    ):
        yield driver


def _say_why_it_waits(entry: Entry) -> None:
    """Nothing else shows the caller this run's events."""
    if isinstance(event := entry.event, events.NoWorker):
        say(event.message)


def run_engine(
    engine: Engine[StateT],
    task: str,
    cluster: Any,
    files: Files | None,
    run_id: str | None,
    host: HostSettings | None,
    state_options: dict[str, Any],
    options: RunOptions | None = None,
    asked: Particulars | None = None,
) -> EngineResult[StateT]:
    """A `run_id` that exists is resumed: the journal answers every call that it holds."""
    options, asked = options or RunOptions(), asked or Particulars()
    if cluster is None:  # The engine cannot prepare an environment: the sandbox is above it.
        given = (files, run_id, host, state_options, options, asked)
        return engine._run_inline(task, *given, prepare_environment)
    address, agent = Address.of(cluster), engine.agent
    inputs = gather(files, most=options.file_limits)
    local: LocalSetup = getattr(cluster, "local", None) or LocalSetup(built_in_catalog())
    models = local.models.overlaid(agent.llm, agent.roles)
    spec = RunSpec(
        task=task,
        method=agent.name,
        in_python=True,
        budget=engine.budget,
        options=options,
        files=inputs.digest,
        caller=telemetry.caller(),
        **vars(asked),
    )
    place = address, getattr(cluster, "home", None) or default_home()
    with _drivers.use(place, partial(_driver, *place)) as driver:
        earlier = driver.cluster.runs.read(run_id) if run_id else None
        if run_id and not earlier and (stored := driver.history.find(run_id)):
            earlier = stored.record
        lenient = bool(earlier and earlier.spec.task == task)
        record = record_for(spec, run_id, earlier, lenient)
        local = replace(local, host=host or local.host)
        assembly = Assembly(engine, models, state_options)
        ending = driver.drive(DriveOrder(record, local, inputs, assembly, watch=_say_why_it_waits))
        if ending.error:
            raise ending.error
        if ending.result is None:
            raise RunCancelled(f"The run {record.run_id} is {ending.record.status}.")
        kept = Workspace(driver.history, ending.record.files).copied_to(SpooledBlobs())
        return replace(ending.result, files=kept)
