"""Starting and listing runs from Python."""

import os
from collections.abc import Callable, Mapping
from typing import Any, Self

from pydantic import BaseModel

from qitos.client.handle import KEYWORDS, RunHandle, RunSummary, checked
from qitos.cluster import Cluster
from qitos.cluster.address import Address
from qitos.config.arguments import over, plain
from qitos.config.file import refuse_unknown
from qitos.config.reading import chosen_store, cluster_address
from qitos.config.settings import BUDGETS
from qitos.core.errors import UsageError
from qitos.core.model import Model
from qitos.core.options import RunOptions
from qitos.engine.budget import RuntimeBudget
from qitos.engine.inputs import Files
from qitos.service import cleanup, pools
from qitos.service.background import BackgroundService
from qitos.service.cleanup import Cleanup
from qitos.service.moments import Past
from qitos.service.spending import spending
from qitos_orchestrator.census import newest


class Client:
    """Does what the commands do. Safe to share between threads."""

    def __init__(self, url: Any = None, **flags: Any) -> None:
        """With `url`, a Redis URL or a `FakeCluster`, that cluster's orchestrators drive the runs.

        Without, this process drives them as `qitos orchestrate` would, on an embedded cluster.
        `flags`, such as `model=` or `config=`, are the defaults of every run.
        """
        refuse_unknown(flags, KEYWORDS, "Client()")
        self._defaults = plain(flags)
        if url is None:
            address = cluster_address(self._defaults)
        else:
            address = Address.of(url, flags.get("prefix"))
            self._defaults["redis"] = address.full_url
        store = chosen_store(self._defaults, os.environ if url is None else {})
        self._service = BackgroundService(address, url is not None, store)

    def submit(
        self,
        task: str,
        method: str | None = None,
        files: Files | None = None,
        run_id: str | None = None,
        *,
        agent: str | type | None = None,
        settings: Mapping[str, Any] | None = None,
        model: Model | str | None = None,
        budget: RuntimeBudget | None = None,
        options: RunOptions | None = None,
        verify: str | Callable[..., Any] | None = None,
        output: type[BaseModel] | dict[str, Any] | str | None = None,
        context: Mapping[str, Any] | None = None,
        tags: Mapping[str, Any] | None = None,
        **flags: Any,
    ) -> RunHandle:
        """Start a run. An id that was used before returns that run.

        `agent` is a class, or the name of one in the apps, and takes the place of `method`.
        `settings` stands for `--set`, and `flags` are the other flags of `qitos orchestrate`.
        """
        flags = checked(flags, settings, "submit()")
        if not isinstance(budget, RuntimeBudget | None) or not isinstance(
            options, RunOptions | None
        ):
            raise UsageError("budget= takes a RuntimeBudget, and options= a RunOptions.")
        given = options.model_dump(exclude_unset=True) if options else {}
        given |= {key: getattr(budget, field) for key, field in BUDGETS.items() if budget}
        given |= {"method": method, "agent": agent, "model": model, "verify": verify}
        service = self._service
        if isinstance(agent, str) and (service.remote or ":" not in agent):
            # Only its host knows which keys it takes.
            flags |= {"agent": f"agent {agent}", "parameters": flags.pop("set")}
        elif not _is_list_of_names(flags["set"].get("specialists", [])):
            raise UsageError('specialists must be a list of names, such as ["coder"].')
        defaults = dict(self._defaults)
        if method:
            defaults.pop("agent", None)
        arguments = over(
            defaults, plain(given | flags | {"output": output, "context": context, "tags": tags})
        )
        with service.naming(run_id):
            launch = service.start(task, service.settings(arguments), files, run_id)
            return RunHandle(service, service.submit(launch), arguments)

    def get(self, run_id: str) -> RunHandle:
        """The handle of an earlier run."""
        self._service.find(run_id)
        return RunHandle(self._service, run_id, self._defaults)

    def runs(self, limit: int = 50, tags: Mapping[str, Any] | None = None) -> list[RunSummary]:
        """List runs, the newest first. With `tags`, those that have them all."""
        if limit < 1:
            raise UsageError(f"limit must be 1 or more, not {limit}.")
        return list(map(RunSummary._of, newest(self._open(), limit, tags)))

    def usage(
        self,
        by: str | None = None,
        since: Past | None = None,
        tags: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Calls, tokens and cost, as `qitos usage --json` has them."""
        return spending(self._open(), by, since, tags)

    def delete(self, *run_ids: str) -> Cleanup:
        """Remove ended runs, and the files that only they hold. If one must stay, it raises."""
        return cleanup.delete(self._open(), run_ids)

    def prune(
        self, older_than: Past, dry_run: bool = False, tags: Mapping[str, Any] | None = None
    ) -> Cleanup:
        """Remove the runs that ended before then, such as `"30d"`, and say which had to stay."""
        return cleanup.prune(self._open(), older_than, tags, dry_run)

    def _open(self) -> BackgroundService:
        self._service.require_open()
        return self._service

    def status(self) -> dict[str, Any]:
        """The cluster's pools, queues and latest failures, as `qitos status --json` has them."""
        return self._cluster().pools.status()

    def scale(self, pool: str, processes: int | None) -> None:
        """Resize a live pool. With None, each of its hosts follows its own flags again."""
        pools.scale(self._cluster(), pool, processes)

    def _cluster(self) -> Cluster:
        if self._service.cluster is None:
            raise UsageError("The embedded cluster has no pools. Give Client a Redis URL.")
        return self._service.cluster

    def close(self) -> None:
        """Runs that this process drives stop where they are, and can be resumed."""
        self._service.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _is_list_of_names(team: Any) -> bool:
    return isinstance(team, list | tuple) and all(isinstance(one, str) for one in team)
