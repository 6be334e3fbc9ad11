"""The function that our RQ jobs name. Only a stock `rq worker` reaches it by that name."""

from contextlib import closing
from typing import Any

from qitos.cluster.journal import RedisJournal
from qitos.cluster.link import Link
from qitos.cluster.payload import check_payload
from qitos.cluster.queues import failure_notice, stock_worker_context
from qitos.cluster.runs import read_run
from qitos.cluster.ticker import Ticker
from qitos.core.cancel import CancelToken
from qitos.core.errors import Cancelled, Halt, QitosError
from qitos_workers.executor import Executor


def perform(payload: dict[str, Any]) -> None:
    """Such a worker takes its apps, keys and rules from QITOS_APPS, QITOS_CONFIG and the like."""
    from qitos.commands.config import Config

    address, name = stock_worker_context()
    cancel = CancelToken()
    with Link(address) as link:

        def watch_run() -> None:
            record = read_run(link, payload["run"])
            if record is None or record.ended:
                cancel.cancel(Cancelled("The job's run has ended."))

        watching = Ticker(watch_run)
        try:
            check_payload(payload)
            config = Config({})
            local = config.process().changed(host=config.worker_host()).local()
            with closing(Executor(link, local, name)) as executor:
                executor.perform(payload, cancel)
        except QitosError as error:
            if isinstance(payload, dict) and payload.keys() >= {"run", "nonce", "key"}:
                journal = RedisJournal(link, payload["run"], payload["nonce"])
                journal.note(failure_notice(payload["key"], error))
            raise
        except Halt:
            pass
        finally:
            watching.stop()
