"""The service, for Python programs."""

from qitos.client.asynchronous import AsyncClient, AsyncRunHandle
from qitos.client.client import Client
from qitos.client.handle import Event, RunHandle, RunResult, RunSummary
from qitos.service.attached import run_engine

__all__ = [
    "AsyncClient",
    "AsyncRunHandle",
    "Client",
    "Event",
    "RunHandle",
    "RunResult",
    "RunSummary",
    "run_engine",
]
