"""A whole cluster inside the test's process."""

import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from qitos.cluster.local import LocalSetup
from qitos.cluster.queues import RUNS_LANE
from qitos.config.process import ProcessSettings
from qitos.core.host import HostSettings
from qitos.core.model import LLM
from qitos.engine.catalog import Catalog
from qitos.engine.routing import Router
from qitos.hosting.in_process import in_process_cluster
from qitos.recipes.methods import built_in_catalog


class FakeCluster:
    """Real RQ jobs on fakeredis, with worker and orchestrator threads. It starts at once.

    `model` serves agents that have no llm. `apps` are what `--app` takes, or modules, or single
    agents, tools and job kinds. As on a real cluster, workers refuse code that is not among them.
    """

    def __init__(
        self,
        model: LLM | None = None,
        apps: Iterable[Any] = (),
        *,
        workers: int = 2,
        concurrency: int = 32,
        host: HostSettings | None = None,
    ) -> None:
        self.model = model
        catalog = Catalog([apps] if isinstance(apps, str) else apps, built_in_catalog())
        self.local = LocalSetup(
            catalog, host=host or HostSettings(), models=Router().overlaid(model)
        )
        self._stack = ExitStack()
        self.home = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="qitos-")))
        nodes = [ProcessSettings(slots=concurrency)] * workers
        nodes.append(ProcessSettings(lanes=(RUNS_LANE,), home=self.home))
        self.url = self._stack.enter_context(in_process_cluster(nodes, self.local)).full_url

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
