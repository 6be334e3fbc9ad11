"""What a worker or orchestrator process needs to know. It goes to children over a pipe."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from qitos.cluster.keyring import EndpointKey, Keyring
from qitos.cluster.local import LocalSetup
from qitos.cluster.queues import JOB_LANES
from qitos.cluster.store import store_at
from qitos.cluster.ticker import UNSUPERVISED_LEASE
from qitos.core.host import HostSettings
from qitos.core.model import ModelSpec
from qitos.engine.catalog import Catalog
from qitos.kit.mcp.specialist import mcp_specialists
from qitos.recipes.methods import built_in_catalog


class ProcessSettings(BaseModel):
    redis: str = Field(default="", repr=False)
    store: str | None = None
    store_id: str | None = None
    """Their parent asks for it, so that processes can start and serve during an outage."""
    lanes: tuple[str, ...] = JOB_LANES
    pool: str = "default"
    slots: int = 64
    grace: float = 600
    """Seconds that a draining process gives its jobs."""
    lease: float = UNSUPERVISED_LEASE
    quiet: bool = False
    json_logs: bool = False
    among_hosts: bool = False
    """Other hosts may serve the same queues, so code that cannot start here is left to them."""
    home: Path | None = None
    embedded_in: Path | None = None
    """The home of the command whose embedded cluster this is. Its history holds the files."""
    folder: str = Field(default_factory=os.getcwd)
    """Where `apps` are looked for."""
    apps: list[str] = []
    host: HostSettings = HostSettings()
    endpoint_keys: list[EndpointKey] = []
    model: ModelSpec | None = None
    roles: dict[str, list[ModelSpec]] = {}

    def changed(self, **fields: Any) -> "ProcessSettings":
        return self.model_copy(update=fields)

    def local(self) -> LocalSetup:
        """Imports the apps."""
        if self.apps and self.folder not in sys.path:
            sys.path.insert(0, self.folder)
        keyring = Keyring(self.endpoint_keys)
        catalog = Catalog([*self.apps, *mcp_specialists(self.host)], built_in_catalog())
        local = LocalSetup(catalog, keyring, self.host, store=store_at(self.store, self.store_id))
        return replace(local, models=local.router(self.model, self.roles))
