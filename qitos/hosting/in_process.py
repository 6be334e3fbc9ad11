"""The same RQ code on fakeredis, with threads for processes."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import fakeredis

from qitos.cluster.address import Address
from qitos.cluster.local import LocalSetup
from qitos.cluster.queues import process_name
from qitos.config.process import ProcessSettings
from qitos.hosting.node import ClusterNode


@contextmanager
def threaded_node(settings: ProcessSettings, local: LocalSetup) -> Iterator[None]:
    with ClusterNode(settings, local, process_name()) as node:
        worker = node.worker(node.handler)
        serving = threading.Thread(target=worker.work, daemon=True)
        serving.start()
        try:
            yield
        finally:
            node.drain(worker, 0)
            serving.join()


@contextmanager
def in_process_cluster(nodes: Sequence[ProcessSettings], local: LocalSetup) -> Iterator[Address]:
    server = fakeredis.FakeServer()
    address = Address.of_fake_server(server)
    with ExitStack() as stack:
        for settings in nodes:
            stack.enter_context(threaded_node(settings.changed(redis=address.full_url), local))
        yield address
