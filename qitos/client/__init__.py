"""The service, for Python programs."""

from qitos.client.asynchronous import AsyncClient, AsyncRunHandle
from qitos.client.client import Client
from qitos.client.handle import Event, RunHandle, RunResult, RunSummary
from qitos.service.attached import run_engine
from qitos.service.cleanup import Cleanup

__all__ = [
    "AsyncClient",
    "AsyncRunHandle",
    "Cleanup",
    "Client",
    "Event",
    "RunHandle",
    "RunResult",
    "RunSummary",
    "run_engine",
]
