"""`qitos worker` and `qitos orchestrator`: one host's part of a supervised pool."""

import logging
import signal
import time
from contextlib import ExitStack

from qitos.cluster.link import Link
from qitos.cluster.queues import RUNS_LANE, process_name
from qitos.commands.config import Config
from qitos.commands.flags import Flags
from qitos.core.errors import QitosError, UsageError
from qitos.core.terminal import log_to_stderr
from qitos.hosting import PROCESS_COMMAND
from qitos.hosting.settings import ProcessSettings
from qitos.kit.sandbox import SandboxUnavailable, open_sandbox
from qitos_orchestrator.history import History, default_home
from qitos_workers.autoscaler import Autoscaler
from qitos_workers.json_logs import log_as_json
from qitos_workers.membership import Membership
from qitos_workers.supervisor import Supervisor

log = logging.getLogger("qitos")


def worker(flags: Flags) -> int:
    return _serve(flags, tuple(flags["kinds"]), "worker")


def orchestrator(flags: Flags) -> int:
    return _serve(flags, (RUNS_LANE,), "orchestrator")


def _serve(flags: Flags, lanes: tuple[str, ...], role: str) -> int:
    name = process_name()
    if flags["log_format"] == "text":
        log_to_stderr("%(asctime)s %(message)s")
        return _supervise(flags, lanes, role, name)
    log_as_json(pool=flags["pool"], process=name)
    try:
        return _supervise(flags, lanes, role, name)
    except QitosError as error:
        log.error("%s", error)
        return 2


def _supervise(flags: Flags, lanes: tuple[str, ...], role: str, name: str) -> int:
    config = Config(flags)
    if config.address is None:
        raise UsageError(f"The {role} needs a cluster. Give --redis URL, or set QITOS_REDIS_URL.")
    autoscaler = _autoscaler(flags)
    settings = _settings(config, lanes)
    with ExitStack() as stack:
        link = stack.enter_context(Link(config.address, float("inf")))
        _check_host(settings)
        given = settings.model_dump(mode="json")
        supervisor = Supervisor(link, PROCESS_COMMAND, given, autoscaler.size)
        member = Membership(link, settings.pool, name, lanes, supervisor, autoscaler)
        if "metrics_port" in flags:
            from qitos_workers.monitor import Monitor, serving

            where = flags["metrics_host"], flags["metrics_port"]
            stack.enter_context(serving(Monitor(member), *where))
        stack.enter_context(member)
        signals: list[int] = []
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda number, frame: signals.append(number))
        size = f"{supervisor.wanted} x {settings.slots} slots"
        log.info("%s pool %s: %s on %s", role, settings.pool, size, link.address)
        while not supervisor.done:
            if signals:
                signals.pop()
                log.info("Draining. Signal again to hand the work back at once.")
                supervisor.drain()
            supervisor.tend()
            time.sleep(0.1)
    return 0


def _autoscaler(flags: Flags) -> Autoscaler:
    fewest: int = flags["processes"]
    most: int = flags.get("max_processes", fewest)
    if most < fewest:
        raise UsageError(f"--max-processes must be at least --processes, which is {fewest}.")
    return Autoscaler(fewest, most, flags["concurrency"], flags["shrink_after"])


def _settings(config: Config, lanes: tuple[str, ...]) -> ProcessSettings:
    flags = config.flags
    settings = config.process(
        lanes=lanes,
        pool=flags["pool"],
        slots=flags["concurrency"],
        grace=flags["grace"],
        home=default_home(),
        json_logs=flags["log_format"] == "json",
        among_hosts=True,
    )
    return settings.changed(host=config.worker_host())


def _check_host(settings: ProcessSettings) -> None:
    """A broken app or history is one clear error here, instead of a crash in each child."""
    settings.local()
    if RUNS_LANE in settings.lanes:
        History(default_home()).close()
    if "code" in settings.lanes:
        try:
            open_sandbox(settings.host.sandbox)
        except SandboxUnavailable as error:
            log.warning("%s", error)
