"""Starting, resuming, forking, cancelling and reviewing runs."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

from qitos.cluster import Cluster
from qitos.cluster.local import LocalSetup
from qitos.cluster.records import Fork, RunRecord, RunSpec
from qitos.cluster.runs import UnknownRun
from qitos.cluster.store import store_for
from qitos.config.arguments import Arguments
from qitos.config.process import ProcessSettings
from qitos.config.reading import chosen_store, cluster_address, read_settings
from qitos.config.settings import Settings
from qitos.core import telemetry
from qitos.core.errors import QitosError, UsageError
from qitos.engine.answering import Turn
from qitos.engine.inputs import Files, check_task, gather
from qitos.engine.journal import Entry
from qitos.engine.review import Question, open_questions
from qitos.engine.workspace import Workspace
from qitos.service.drivers import COMMAND, SharedDrivers, driver_on
from qitos.service.following_up import (
    StartingFiles,
    check_conversation,
    conversation_after,
    require_result,
)
from qitos.service.origin import origin_of, set_up_again
from qitos.service.remote import check_spec, refuse_what_cannot_travel
from qitos.service.run_ids import differences, record_for
from qitos.service.specs import new_spec, overridden, require_key
from qitos_orchestrator.archive import Archive, Found
from qitos_orchestrator.assembly import Assembly, assemble
from qitos_orchestrator.driver import Driver
from qitos_orchestrator.finished import FinishedRuns
from qitos_orchestrator.locks import erasing, holding, is_held, run_lock
from qitos_orchestrator.orders import DriveOrder
from qitos_orchestrator.steering import answer_question, copy_entries, copy_steps, inherited_by


@dataclass(frozen=True)
class Launch:
    """A run that has passed every check, ready to be driven here or detached."""

    order: DriveOrder
    settings: Settings
    process: ProcessSettings
    cluster: Cluster | None
    inputs: Workspace
    earlier: Found | None = None
    """What is stored under its id."""
    inherited: Sequence[Entry] = ()
    """The journal that a fork starts with, if no history holds it."""

    @property
    def record(self) -> RunRecord:
        return self.order.record

    def require_keys(self) -> None:
        """For driving it here. A cluster's workers have their own keys for the other roles."""
        spec = self.record.spec
        for model in [spec.model, *(() if self.cluster else chain(*spec.roles.values()))]:
            require_key(model, self.order.local)


def _placed(spec: RunSpec, earlier: Found | None, local: LocalSetup) -> RunSpec:
    """A run's files stay where they are while Redis has it. Otherwise this host's store decides."""
    if earlier and earlier.redis:
        return spec.model_copy(update={"store": earlier.record.spec.store})
    return spec.model_copy(update={"store": local.store and local.store.prepare()})


def _anew() -> dict[str, Any]:
    """What a run that comes of another does not inherit."""
    retention = RunSpec.model_fields["retention"].default
    return {"bulk": False, "retention": retention, "caller": telemetry.caller()}


class Service(Archive):
    """A remote one only hands runs to a cluster: it reads no environment and keeps no history."""

    @staticmethod
    def at(arguments: Arguments, patience: float = 300, lazily: bool = False) -> "Service":
        """For the cluster and the store that these name, whatever else they lack."""
        address, store = cluster_address(arguments), chosen_store(arguments)
        return Service(address, patience, store=store, lazily=lazily)

    def settings(self, arguments: Arguments) -> Settings:
        return read_settings(arguments, environment={} if self.remote else os.environ)

    def start(
        self,
        task: str,
        settings: Settings,
        files: Files | None = None,
        run_id: str | None = None,
        detached: bool = False,
        conversation: Sequence[Turn] = (),
        **stored: Any,
    ) -> Launch:
        """`stored` are further fields of its spec."""
        check_task(task)
        check_conversation(conversation, task)
        own = (self.cluster and self.cluster.address, self.store and self.store.url)
        if (settings.address, settings.store or own[1]) != own:
            raise UsageError(
                "A run cannot name another cluster or store. Give that URL or config to Client()."
            )
        inputs = gather(files, logging.getLogger("qitos").info, settings.file_limits)
        process = settings.process()
        local = self._local(settings, process)
        spec = new_spec(settings, process, local, task, self.remote)
        more = {"files": inputs.digest, "conversation": list(conversation)}
        spec = spec.model_copy(update=more | stored)
        record, earlier = self._record(spec, run_id, local, self.remote)
        spec = record.spec
        origin = origin_of(settings, process, self.cluster)
        # A detached run may leave its model to the orchestrators.
        order = DriveOrder(record, local, inputs, self._assemble(spec, local, not detached), origin)
        cluster = earlier.cluster if earlier else self.cluster
        return Launch(order, settings, process, cluster, inputs, earlier)

    def _record(
        self, spec: RunSpec, run_id: str | None, local: LocalSetup, lenient: bool = False
    ) -> tuple[RunRecord, Found | None]:
        """With it comes what is stored under its id."""
        earlier = self.lookup(run_id) if run_id else None
        if earlier and earlier.finished and differences(earlier.record.spec, spec):
            earlier = earlier if earlier.stored else None  # Another cluster may use the id too.
        spec, stored = _placed(spec, earlier, local), earlier.record if earlier else None
        return record_for(spec, run_id, stored, lenient), earlier

    def follow_up(
        self,
        parent: Found,
        task: str,
        arguments: Arguments,
        files: Files | None = None,
        run_id: str | None = None,
        defaults: Arguments | None = None,
        detached: bool = False,
    ) -> Launch:
        """A new run, with the method, settings, conversation and final files of `parent`."""
        check_task(task)
        require_result(parent)
        record, conversation = parent.record, conversation_after(parent)
        check_conversation(conversation, task)
        parent = replace(parent, cluster=self.cluster_of(parent.stored))
        environment = {} if self.remote else os.environ
        settings, process, origin = set_up_again(parent, arguments, defaults or {}, environment)
        local = self._local(settings, process, has_model=record.spec.model is not None)
        spec = overridden(record.spec, arguments, settings, local, has_begun=False)
        most = spec.options.file_limits
        inputs = StartingFiles(parent, gather(files, logging.getLogger("qitos").info, most), most)
        own: dict[str, Any] = {"task": task, "conversation": conversation, "fork": None}
        own |= {"files": inputs.digest, "given": inputs.given.digest}
        own |= {"follows": [*spec.follows, record.run_id]}
        record, earlier = self._record(spec.model_copy(update=own | _anew()), run_id, local)
        assembly = self._assemble(record.spec, local, not detached)
        order = DriveOrder(record, local, inputs, assembly, origin)
        return Launch(order, settings, process, parent.cluster, inputs, earlier)

    def resume(self, run: Found, arguments: Arguments, defaults: Arguments | None = None) -> Launch:
        """`arguments` change the run's stored settings. `defaults` only set this host up."""
        environment = {} if self.remote else os.environ
        settings, process, origin = set_up_again(run, arguments, defaults or {}, environment)
        local = self._local(settings, process, has_model=run.record.spec.model is not None)
        spec = _placed(overridden(run.record.spec, arguments, settings, local), run, local)
        record = run.record.changed(spec=spec)
        order = DriveOrder(record, local, None, self._assemble(spec, local), origin)
        return Launch(order, settings, process, run.cluster, Workspace(run.blobs, spec.files), run)

    def fork(
        self,
        parent: Found,
        at: int,
        instruction: str | None,
        run_id: str | None,
        arguments: Arguments,
        defaults: Arguments | None = None,
    ) -> Launch:
        if isinstance(at, bool) or not isinstance(at, int) or at < 1:
            raise UsageError(f"A fork starts at a step, counting from 1, not at {at!r}.")
        if instruction is not None:
            check_task(instruction)
        if run_id and self.lookup(run_id):
            raise UsageError(f"The run {run_id} exists. Resume it, or use a new --run-id.")
        stored = parent.record
        fork = Fork(run_id=stored.run_id, parent=stored.spec, step=at, instruction=instruction)
        record = RunRecord.new(stored.spec.model_copy(update=_anew() | {"fork": fork}), run_id)
        launch = self.resume(replace(parent, record=record), arguments, defaults)
        spec = _placed(launch.record.spec, None, launch.order.local)
        order = replace(launch.order, record=launch.record.changed(spec=spec))
        launch = replace(launch, order=order, earlier=None)
        if self.remote:
            return replace(
                launch, inherited=[*inherited_by(launch.record, stored, parent.entries())]
            )
        copy_steps(stored, parent.entries(), parent.blobs, launch.record, self.history)
        return launch

    def _local(
        self, settings: Settings, process: ProcessSettings, has_model: bool = False
    ) -> LocalSetup:
        if not self.remote:
            return process.local()
        refuse_what_cannot_travel(settings, has_model)
        return process.changed(model=None, roles={}).local()  # Their keys are elsewhere.

    def _assemble(
        self, spec: RunSpec, local: LocalSetup, needs_model: bool = True
    ) -> Assembly | None:
        if not self.remote:
            return assemble(spec, local, needs_model)
        check_spec(spec, local)
        return None

    def detach(self, launch: Launch) -> RunRecord:
        """Hand a run to the orchestrators. One that has ended stays as it is."""
        record, cluster = launch.record, self.cluster or launch.cluster
        assert cluster is not None
        if record.ended:
            return record
        if not self.remote:  # First, since it can restore the files to a Redis that loses them.
            launch.inputs.copied_to(self.history.files_of(record.nonce))
            self.history.save_run(record, "", launch.order.origin)
        store = self.store or launch.order.local.store
        return cluster.runs.submit(record, launch.inputs, launch.inherited, store)

    @contextmanager
    def driver_for(self, launch: Launch, shared: SharedDrivers | None = None) -> Iterator[Driver]:
        """Take this host's lock on the run, and have a cluster and a driver ready for it."""
        run_id, cluster, process = launch.record.run_id, launch.cluster, launch.process
        store_for(launch.record.spec.store, launch.order.local.store)
        launch.require_keys()
        busy = f"Another command is driving {run_id}. Stop it with `qitos cancel {run_id}`."
        with holding(run_lock(self.history.home, run_id), busy):
            if launch.earlier and launch.earlier.stored:
                with erasing(self.history.home):
                    if self.history.record_of(launch.record.nonce) is None:
                        raise UnknownRun(f"The run {run_id} has just been deleted.")
            if launch.earlier and launch.earlier.finished:
                earlier = launch.earlier
                copy_entries(earlier.entries(), earlier.blobs, launch.record.nonce, self.history)
            stored = launch.earlier and launch.earlier.stored
            if cluster and stored and stored.driver.startswith(COMMAND):
                cluster.pools.bury(stored.driver)  # It would hold this lock if it were alive.
            opener = partial(
                driver_on, cluster, self.history, launch.settings, process, launch.order.local
            )
            workers = process.model_dump_json(exclude={"model", "roles"})
            key = (cluster, launch.settings.processes, workers)
            with shared.use(key, partial(opener, "")) if shared else opener() as driver:
                yield driver

    def is_driven(self, run_id: str, run: Found | None = None) -> bool:
        """A cancelled run still is, until its driver has written its last entry."""
        if not self.remote and is_held(run_lock(self.history.home, run_id)):
            return True
        cluster = self.cluster or (run or self.find(run_id)).cluster
        return bool(cluster and cluster.runs.is_driven(run_id))

    def cancel(self, run: Found) -> bool:
        """False if it had already ended."""
        record, stored = run.record, run.stored
        if record.ended:
            return False
        if run.cluster and run.redis:
            if not run.cluster.runs.cancel(record.run_id):
                return False
        elif stored and stored.cluster_url and not run.cluster:
            raise UsageError("Cancelling this run needs its cluster. Give it with --redis.")
        # Of two endings, the store takes the one with more seconds for the later.
        ending = {"status": "cancelled", "stop_reason": "cancelled"}
        cancelled = record.changed(**ending, seconds=record.seconds + 1e-6)
        if not self.remote:
            if is_held(run_lock(self.history.home, record.run_id)):
                self.history.ask_to_cancel(record.nonce)
            elif stored:
                self.history.save_run(cancelled, stored.driver)
            self.history.flush()
        if (store := self.store_of(stored)) and not self.is_driven(record.run_id):
            try:
                store.confirm()
                FinishedRuns(store).save(cancelled, run.entries(), run.blobs)
            except QitosError as error:
                logging.getLogger("qitos").warning("warning: The store lacks this run. %s", error)
        return True

    def questions(self, run: Found) -> list[Question]:
        """Those that wait for a person, the oldest first."""
        return [] if run.record.ended else open_questions(run.entries())

    def review(self, run: Found, key: str | None, approved: bool, text: str | None = None) -> None:
        """`text` is an edit or a reason. Without a `key`, the oldest question is meant."""
        if key is None:
            key = self.require_questions(run)[0].key
        history = None if self.remote else self.history
        answer_question(history, run.cluster, run.record, key, approved, text)

    def require_questions(self, run: Found) -> list[Question]:
        if questions := self.questions(run):
            return questions
        raise UsageError(f"The run {run.record.run_id} is {run.record.status}: nothing to review.")
