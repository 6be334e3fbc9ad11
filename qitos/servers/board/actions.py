"""What a person can do on the board. Each is a call of the service, as its command is."""

import threading
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt

from qitos.config.arguments import Arguments
from qitos.config.reading import read_settings
from qitos.config.settings import BUDGETS
from qitos.core.errors import UsageError
from qitos.recipes.methods import METHODS
from qitos.servers.board.uploads import decoded
from qitos.service import pools
from qitos.service.background import BackgroundService
from qitos.service.menu import Menu
from qitos.service.runs import Service
from qitos_orchestrator.archive import Found


class Given(BaseModel):
    """A browser can choose nothing else: no endpoint, command, module or path."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Answer(Given):
    key: str
    approved: StrictBool
    text: str | None = None


class Size(Given):
    processes: StrictInt | None


class Changes(Given):
    model: str | None = Field(default=None, pattern=r"^\S+$", max_length=200)
    max_steps: int | None = Field(default=None, gt=0)
    token_budget: int | None = Field(default=None, gt=0)
    cost_budget: float | None = Field(default=None, gt=0)
    time_budget: float | None = Field(default=None, gt=0)
    max_tokens: int | None = Field(default=None, gt=0)
    review_plan: StrictBool = False
    approve_code: StrictBool = False

    def over(self, flags: Arguments) -> dict[str, Any]:
        """It can add approvals, and take none away. Someone is reading, so the run streams."""
        chosen = self.model_dump(include={*Changes.model_fields}, exclude_defaults=True)
        if longest := chosen.pop("max_tokens", None):
            chosen["set"] = [*flags.get("set", ()), f"model.max_tokens={longest}"]
        return {**flags, **chosen, "stream": True}


class Fork(Changes):
    at: int
    instruction: str | None = None


class FollowUp(Changes):
    task: str
    files: dict[str, str] = {}


class Start(FollowUp):
    method: str


class Actions:
    def __init__(
        self, viewer: Service, flags: Arguments, detach: bool = False, read_only: bool = False
    ) -> None:
        """`flags` are those of the runs that it starts. With `detach`, orchestrators drive them."""
        self._viewer, self._flags, self._detach = viewer, flags, detach
        self.read_only = read_only
        self._running: BackgroundService | None = None
        self._opening = threading.Lock()

    @property
    def _runner(self) -> BackgroundService:
        """Not the viewer, since a run must wait through an outage of Redis, and a page must not."""
        cluster, store = self._viewer.cluster, self._viewer.store
        if cluster:
            cluster.pools.names()  # Raises at once in an outage.
        with self._opening:
            if self._running is None:
                address, url = cluster.address if cluster else None, store.url if store else None
                self._running = BackgroundService(address, self._detach, url)
                self._viewer.push(self._running)
            return self._running

    @property
    def driven_here(self) -> list[str]:
        return self._running.driven_here if self._running else []

    def menu(self) -> dict[str, Any]:
        """What the form for a new run offers, and what holds where it is left empty."""
        menu = Menu(self._flags)
        shared, models = menu.shared, menu.shared.models
        return {
            "methods": [
                {"name": name, "description": code.description, "makes_plan": name in menu.planning}
                for name, code in menu.code.items()
            ],
            "method": menu.usual,
            "model": models.default and models.default.model,
            "models": list(models.named),
            "detach": self._detach,
            **shared.model_dump(include={*BUDGETS, "review_plan", "approve_code", "verify"}),
        }

    def start(self, given: Start) -> str:
        offered = Menu(given.over(self._flags)).settings
        if given.method not in offered:
            raise UsageError(f"Choose a method from: {', '.join(offered)}.")
        runner, settings = self._runner, offered[given.method]
        launch = runner.start(given.task, settings, decoded(given.files), detached=self._detach)
        return runner.submit(launch)

    def _changes(self, run: Found, given: Changes) -> dict[str, Any]:
        """A run from elsewhere gains the board's approvals, and the limits that it lacks."""
        own, spec = read_settings(self._flags, theirs=()), run.record.spec
        unlimited = {key for key, field in BUDGETS.items() if getattr(spec.budget, field) is None}
        flags = own.model_dump(include={*unlimited, "approve_code"}, exclude_defaults=True)
        method = METHODS.get(spec.method)
        if own.review_plan and (spec.agent or (method and method.makes_plan)):
            flags["review_plan"] = True
        return given.over(flags)

    def follow_up(self, run_id: str, given: FollowUp) -> str:
        runner, files = self._runner, decoded(given.files)
        run = runner.find(run_id)
        changes = self._changes(run, given)
        launch = runner.follow_up(run, given.task, changes, files, None, self._flags, self._detach)
        return runner.submit(launch)

    def fork(self, run_id: str, given: Fork) -> str:
        runner = self._runner
        run = runner.find(run_id)
        changes = self._changes(run, given)
        launch = runner.fork(run, given.at, given.instruction, None, changes, self._flags)
        return runner.submit(launch)

    def resume(self, run_id: str, given: Changes) -> str:
        runner = self._runner
        run = runner.find(run_id)
        if run.record.spec.bulk:
            raise UsageError("This is a sample. Its `qitos eval` command goes on with it.")
        if not run.record.ended and runner.is_driven(run_id, run):
            raise UsageError("This run is already under way.")
        if run.record.status != "completed":
            runner.revive(runner.resume(run, self._changes(run, given), self._flags))
        return run_id

    def stop(self, run_id: str, given: Given) -> str:
        if not self._viewer.cancel(self._viewer.find(run_id)):
            raise UsageError("This run has already ended.")
        return run_id

    def answer(self, run_id: str, given: Answer) -> str:
        self._viewer.review(self._viewer.find(run_id), **given.model_dump())
        return run_id

    def resize(self, pool: str, given: Size) -> str:
        if self._viewer.cluster is None:
            raise UsageError("An embedded cluster has no pools. Start the board with --redis.")
        pools.scale(self._viewer.cluster, pool, given.processes)
        return pool
