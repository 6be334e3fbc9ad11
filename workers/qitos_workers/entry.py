"""The function that our RQ jobs name. Only a stock `rq worker` reaches it by that name."""

from contextlib import closing
from typing import Any

from qitos.cluster import Cluster
from qitos.cluster.jobs import failure_notice
from qitos.cluster.payload import check_payload
from qitos.cluster.queues import stock_worker_context
from qitos.cluster.ticker import Ticker
from qitos.config.reading import read_settings
from qitos.core import telemetry
from qitos.core.cancel import CancelToken
from qitos.core.errors import Cancelled, Halt, JobRefused, QitosError
from qitos.engine.versions import conflicts
from qitos_workers.executor import Executor


def perform(payload: dict[str, Any]) -> None:
    """Such a worker takes its apps, keys and rules from QITOS_APPS, QITOS_CONFIG and the like."""
    address, name = stock_worker_context()
    cancel = CancelToken()
    with Cluster(address) as cluster:

        def watch_run() -> None:
            record = cluster.runs.read(payload["run"])
            if record is None or record.ended:
                cancel.cancel(Cancelled("The job's run has ended."))

        watching = Ticker(watch_run)
        try:
            needed = check_payload(payload)["code"]
            settings = read_settings({})
            local = settings.process().changed(host=settings.worker_host()).local()
            if other := conflicts(needed, local.catalog.versions):  # RQ gives it any job.
                raise JobRefused(f"Worker {name} has another version of {other[0]} than the run.")
            with closing(Executor(cluster, local, name)) as executor:
                executor.perform(payload, cancel)
        except QitosError as error:
            if isinstance(payload, dict) and payload.keys() >= {"run", "nonce", "key"}:
                journal = cluster.runs.journal(payload["run"], payload["nonce"])
                journal.note(failure_notice(payload["key"], error))
            raise
        except Halt:
            pass
        finally:
            watching.stop()
            telemetry.flush()  # RQ ends this process without running its exit handlers.
