"""`qitos orchestrate`, `resume` and `fork`."""

import os
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, redirect_stdout, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from qitos.cluster.link import Link
from qitos.cluster.local import LocalSetup
from qitos.cluster.queues import RUNS_LANE, process_name, workers_on
from qitos.cluster.records import Fork, RunRecord, RunSpec
from qitos.cluster.runs import submit_run
from qitos.commands import results
from qitos.commands.config import Config, cluster_address
from qitos.commands.config_file import parse_assignment
from qitos.commands.flags import Flags
from qitos.commands.progress import say, showing_progress
from qitos.commands.review import asking_at_the_terminal
from qitos.commands.specs import new_spec, origin_of, overridden, require_key
from qitos.core.errors import QitosError, UsageError
from qitos.engine.inputs import check_task, gather
from qitos.engine.review import Topic
from qitos.engine.workspace import Workspace
from qitos.hosting.embedded import embedded_cluster
from qitos.hosting.settings import ProcessSettings
from qitos.kit.sandbox import SandboxUnavailable, open_sandbox
from qitos_orchestrator.archive import Archive, Found
from qitos_orchestrator.driver import Assignment, Driver
from qitos_orchestrator.history import History
from qitos_orchestrator.live_run import Watch
from qitos_orchestrator.locks import holding, run_lock
from qitos_orchestrator.output import check_out_folder
from qitos_orchestrator.plan import plan_run
from qitos_orchestrator.steering import answer_question, copy_steps
from qitos_workers.child import dismiss_unused

COMMAND = "command-"
"""Starts the name of a driver that is a command in the foreground."""
_FIXED = {"method", "agent", "critics", "specialists", "tools", "verify"}


def orchestrate(flags: Flags) -> int:
    task = flags["task"]
    check_task(task)
    config = Config(flags)
    if flags["detach"] and (not config.address or "out" in flags):
        raise UsageError(
            "--detach needs a cluster (--redis) and takes no --out. "
            "Fetch the files later with `qitos show RUN --out DIR`."
        )
    inputs = gather(flags.get("files"), say)
    process = config.process()
    with redirect_stdout(sys.stderr):
        local = process.local()
        given = {"files": inputs.digest, "review": _to_review(flags)}
        spec = new_spec(config, process, local, task).model_copy(update=given)
        record = RunRecord.new(spec, flags.get("run_id"))
        # A detached run may leave the model, and always leaves the key, to the orchestrators.
        plan = plan_run(spec, local, needs_model=not flags["detach"])
    origin = origin_of(config, process)
    with Archive(config.address) as archive:
        if earlier := archive.lookup(record.run_id):
            known = earlier.record.spec
            if (known.task, known.method, known.files) != (task, spec.method, spec.files):
                raise UsageError(f"The run {record.run_id} has another task. Use a new --run-id.")
            record = earlier.record.changed(spec=spec)
        if flags["detach"]:
            assert archive.link is not None
            return _detach(archive.link, archive.history, record, inputs, origin, flags)
        assignment = Assignment(record, local, inputs, plan, origin)
        return _drive(archive, earlier, assignment, process, flags)


def _to_review(flags: Flags, already: Sequence[Topic] = ()) -> list[Topic]:
    topics: dict[Topic, str] = {"plan": "review_plan", "code": "approve_code"}
    return [topic for topic, flag in topics.items() if flags[flag] or topic in already]


def resume(run_id: str, flags: Flags) -> int:
    with Archive(cluster_address(flags)) as archive:
        found = archive.find(run_id)
        if found.record.status == "completed":
            return _conclude(found.record, found, flags)
        assignment, process = _set_up_again(
            found, flags, lambda spec: found.record.changed(spec=spec)
        )
        return _drive(archive, found, assignment, process, flags)


def fork(run_id: str, flags: Flags) -> int:
    if "instruction" in flags:
        check_task(flags["instruction"])
    with Archive(cluster_address(flags)) as archive:
        parent = archive.find(run_id)
        if "run_id" in flags and archive.lookup(flags["run_id"]):
            raise UsageError(f"The run {flags['run_id']} exists. Resume it, or use a new --run-id.")

        def branched(spec: RunSpec) -> RunRecord:
            where = {"step": flags["at"], "instruction": flags.get("instruction")}
            own = {
                "fork": Fork(run_id=run_id, parent=parent.record.spec, **where),
                "review": _to_review(flags, spec.review),
                "bulk": False,
                "retention": RunSpec.model_fields["retention"].default,
            }
            return RunRecord.new(spec.model_copy(update=own), flags.get("run_id"))

        assignment, process = _set_up_again(parent, flags, branched)
        record, history = assignment.record, archive.history
        copy_steps(parent.record, parent.entries(), parent.blobs, record, history)
        begun = Found(record, None, parent.link, None, history)
        return _drive(archive, begun, assignment, process, flags)


def _set_up_again(
    found: Found, flags: Flags, record_for: Callable[[RunSpec], RunRecord]
) -> tuple[Assignment, ProcessSettings]:
    """This host as the run's first command had it, and the run's settings, both under `flags`."""
    if fixed := _FIXED & {key for key, _ in map(parse_assignment, flags.get("set", []))}:
        raise UsageError(f"A run keeps its {min(fixed)}. To change that, start a new run.")
    origin = (found.stored and found.stored.origin) or {"flags": {}, "folder": os.getcwd()}
    earlier = dict(origin["flags"])
    if not os.path.exists(earlier.get("config", ".")):
        say(f"The run's config {earlier.pop('config')} is gone, and any keys in it with it.")
    added = {name: earlier.get(name, []) + flags.get(name, []) for name in ("apps", "set")}
    config = Config(earlier | flags | {name: both for name, both in added.items() if both})
    process = config.process(folder=origin["folder"])
    with redirect_stdout(sys.stderr):
        local = process.local()
        record = record_for(overridden(found.record.spec, flags, config, local))
        plan = plan_run(record.spec, local)
    cluster = {"cluster": found.link and str(found.link.address)}
    return Assignment(record, local, None, plan, origin_of(config, process) | cluster), process


def _detach(
    link: Link,
    history: History,
    record: RunRecord,
    inputs: Workspace,
    origin: dict[str, object],
    flags: Flags,
) -> int:
    if not record.ended:
        # History first: it can restore the run's files to a Redis that has lost them.
        inputs.copied_to(history)
        history.save_run(record, "", origin)
        record = submit_run(link, record, inputs)
    if not record.ended and not workers_on(link, RUNS_LANE):
        say(
            f"No orchestrator is running, so it waits. "
            f"Start one: qitos orchestrator --redis '{link.address}'"
        )
    if flags["as_json"]:
        results.print_result(record, as_json=True)
    else:
        print(record.run_id)
    return 0


@contextmanager
def driver_on(
    link: Link | None, history: History, process: ProcessSettings, local: LocalSetup, flags: Flags
) -> Iterator[Driver]:
    """A driver on `link`'s cluster, or on an embedded one that ends with the block."""
    own_workers = link is None
    with ExitStack() as stack:
        if link is None:
            if process.host.sandbox.python:  # Refuse a wrong one before any call is paid for.
                with suppress(SandboxUnavailable):
                    open_sandbox(process.host.sandbox)
            workers = process.changed(slots=flags.get("concurrency", process.slots))
            address = stack.enter_context(
                embedded_cluster(workers, local, flags.get("processes", 1))
            )
            link = stack.enter_context(Link(address, patience=5))
        elif ignored := flags.keys() & {
            "sandbox",
            "python",
            "allow_host",
            "processes",
            "concurrency",
        }:
            name = min(ignored).replace("_", "-")
            say(f"warning: on a cluster, --{name} is for `qitos worker` to decide.")
        dismiss_unused()
        yield stack.enter_context(
            closing(Driver(link, history, COMMAND + process_name(), own_workers))
        )


@contextmanager
def _following(driver: Driver, record: RunRecord) -> Iterator[Watch]:
    asks = bool(record.spec.review) and sys.stdin.isatty()
    with ExitStack() as stack:
        watch = stack.enter_context(showing_progress(live=not asks))  # It would overwrite a prompt.
        answer = partial(answer_question, driver.history, driver.link, record)
        yield stack.enter_context(asking_at_the_terminal(watch, answer)) if asks else watch


def _drive(
    archive: Archive,
    earlier: Found | None,
    assignment: Assignment,
    process: ProcessSettings,
    flags: Flags,
) -> int:
    record, history = assignment.record, archive.history
    if earlier and earlier.record.status == "completed":
        return _conclude(earlier.record, earlier, flags)
    require_key(record.spec, assignment.local)
    if "out" in flags:
        inputs = assignment.files or Workspace(
            earlier.blobs if earlier else None, record.spec.files
        )
        check_out_folder(Path(flags["out"]), inputs)
    link = earlier.link if earlier else archive.link
    again = f"qitos resume {record.run_id}"
    if link and "redis" in flags and not link.address.has_password:
        again += f" --redis {shlex.quote(str(link.address))}"
    if "out" in flags:
        again += f" --out {shlex.quote(flags['out'])}"
    busy = (
        f"Another command is driving {record.run_id}. Stop it with `qitos cancel {record.run_id}`."
    )
    with holding(run_lock(history.home, record.run_id), busy):
        if link and earlier and earlier.stored and earlier.stored.driver.startswith(COMMAND):
            link.run("bury", earlier.stored.driver)  # It would hold this lock if it were alive.
        try:
            with (
                driver_on(link, history, process, assignment.local, flags) as driver,
                _following(driver, record) as watch,
                redirect_stdout(sys.stderr),
            ):
                say(f"run {record.run_id}")
                ending = driver.drive(replace(assignment, watch=watch))
        except KeyboardInterrupt:
            say(f"Interrupted. No finished call is lost. Go on with: {again}")
            return 130
    record = ending.record
    if record.error and not isinstance(ending.error, QitosError | None):
        say(record.error["details"]["traceback"])  # A fault in the user's own agent, or in ours.
    code = _conclude(record, Found(record, None, None, None, history), flags)
    if record.status == "failed":
        say(f"Once that is mended, go on with: {again}")
    return code


def _conclude(record: RunRecord, found: Found, flags: Flags) -> int:
    say(results.headline(record))
    if record.error:
        say(f"Error: {record.error['message']}")
    results.print_result(record, flags["as_json"])
    if "out" in flags and record.status in ("completed", "incomplete"):
        results.save_files(record, found.blobs, flags["out"])
    return results.exit_code(record)
