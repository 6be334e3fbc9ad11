"""The main program of a worker or orchestrator process, or of one that drives samples."""

import logging
import math
import os
import signal
import sys
import threading

from qitos.core import telemetry
from qitos.core.tuning import loading_code, tune_interpreter
from qitos_workers.child import await_settings


def main() -> int:
    tune_interpreter()
    receive, start_pulse = await_settings()  # Early, to die with its parent even while importing.

    with loading_code(), telemetry.own_process():
        from qitos.config.process import ProcessSettings
        from qitos.core import clock
        from qitos.core.errors import QitosError
        from qitos.core.terminal import log_to_stderr
        from qitos.hosting import PROCESS_COMMAND
        from qitos.hosting.node import ClusterNode
        from qitos.models import warm_up
        from qitos_workers.json_logs import log_as_json
        from qitos_workers.quarantine import Quarantine, run_alone
        from qitos_workers.supervisor import RETIRE

        warm_up()

    clock.leave_warnings_to_parent()
    given = receive()
    settings = ProcessSettings.model_validate(given)
    if "brief" in given:
        from qitos.hosting.driving import drive_samples

        return drive_samples(settings, given)
    if settings.quiet:  # The command that owns this process reports on the run.
        logging.getLogger("qitos").setLevel(logging.ERROR)
    elif settings.json_logs:
        log_as_json(pool=settings.pool, process=given["name"])
    else:
        log_to_stderr(f"%(asctime)s {given['name']}: %(message)s")
    try:
        with ClusterNode(settings, settings.local(), given["name"]) as node:
            start_pulse()
            if "alone" in given:
                run_alone(node.handler, *given["alone"])
                return 0
            worker = node.worker(
                Quarantine(node.handler, PROCESS_COMMAND, given, node.cluster.pools.bury)
            )
            graces = iter([settings.grace])

            def drain(number: int, _: object) -> None:
                grace = math.inf if number == RETIRE else next(graces, 0)
                threading.Thread(target=node.drain, args=(worker, grace)).start()

            for number in (signal.SIGTERM, signal.SIGINT, RETIRE):
                signal.signal(number, drain)
            return 0 if worker.work() else 1
    except QitosError as error:
        logging.getLogger("qitos").error("%s", error)
        return 2


if __name__ == "__main__":
    status = main()
    sys.stdout.flush()
    telemetry.flush()
    os._exit(status)  # A job that ignores cancellation must not keep the process alive.
