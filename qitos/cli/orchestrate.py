"""`qitos orchestrate`, `resume` and `fork`."""

import os
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from qitos.cli import results
from qitos.cli.progress import showing_progress
from qitos.cli.review import asking_at_the_terminal
from qitos.cli.streaming import showing_replies
from qitos.cli.talking import talk
from qitos.cluster.queues import RUNS_LANE
from qitos.config.reading import read_settings
from qitos.core import telemetry
from qitos.core.errors import QitosError, UsageError
from qitos.core.terminal import say
from qitos.core.watchdog import breathing
from qitos.service.drivers import SharedDrivers
from qitos.service.following_up import require_result
from qitos.service.results import write_result
from qitos.service.runs import Launch, Service
from qitos_orchestrator.archive import Found
from qitos_orchestrator.driver import Driver
from qitos_orchestrator.live_run import Watch
from qitos_orchestrator.orders import Ending
from qitos_orchestrator.output import check_out_folder
from qitos_orchestrator.steering import answer_question

# Users' code runs under `redirect_stdout`, because only the result belongs on stdout.


def orchestrate(
    task: str | None = None,
    follows: str | None = None,
    interactive: bool = False,
    files: Sequence[str] | None = None,
    out: str | None = None,
    run_id: str | None = None,
    detach: bool = False,
    as_json: bool = False,
    **flags: Any,
) -> int:
    with redirect_stdout(sys.stderr):
        settings = read_settings(flags) if follows is None else None
    interactive = interactive or task is None
    if detach and (interactive or out is not None or (settings and not settings.redis)):
        raise UsageError(
            "--detach needs a cluster (--redis) and a --task, and takes no --out or --interactive. "
            "Fetch the files later with `qitos show RUN --out DIR`."
        )
    with (
        Service(settings.address, store=settings.store) if settings else Service.at(flags)
    ) as service:
        parent = None if follows is None else service.find(follows)
        names = iter([run_id])  # For the first run alone.

        def begin(task: str, after: Found | None) -> Launch:
            name = next(names, None)
            with redirect_stdout(sys.stderr):
                if after is None:
                    assert settings is not None
                    return service.start(task, settings, files, name, detach)
                if after is parent:
                    return service.follow_up(after, task, flags, files, name, detached=detach)
                # That run has all the flags, but for this host's, which its origin has.
                return service.follow_up(after, task, {}, defaults=flags)

        if interactive:
            return _converse(service, begin, task, parent, out, as_json)
        assert task is not None
        launch = begin(task, parent)
        if detach:
            return _detach(service, launch, as_json)
        return _drive(service, launch, out, as_json)


def _converse(
    service: Service,
    begin: Callable[[str, Found | None], Launch],
    task: str | None,
    parent: Found | None,
    out: str | None,
    as_json: bool,
) -> int:
    """One embedded cluster serves all turns, and `out` receives the sum of them."""
    drivers = SharedDrivers(keep_last=True)

    def turn(task: str, after: Found | None) -> tuple[int, Found | None]:
        launch = begin(task, after)
        if out is not None:
            check_out_folder(Path(out), launch.inputs)
        code = _drive(service, launch, None, as_json, drivers)
        return code, service.lookup(launch.record.run_id)

    if parent:
        require_result(parent)
    try:
        code, answered = talk(task, parent, turn)
    finally:
        drivers.close_idle()
    if answered:
        if out is not None:
            write_result(answered[-1], out, answered[0])
        say(f"Go on later with: qitos orchestrate --continue {answered[-1].record.run_id}")
    return code


def resume(run: str, out: str | None = None, as_json: bool = False, **flags: Any) -> int:
    with Service.at(flags) as service:
        found = service.find(run)
        if found.record.status == "completed":
            return _conclude(found, out, as_json)
        with redirect_stdout(sys.stderr):
            launch = service.resume(found, flags)
        return _drive(service, launch, out, as_json)


def fork(
    run: str,
    at: int,
    instruction: str | None = None,
    run_id: str | None = None,
    out: str | None = None,
    as_json: bool = False,
    **flags: Any,
) -> int:
    with Service.at(flags) as service:
        with redirect_stdout(sys.stderr):
            launch = service.fork(service.find(run), at, instruction, run_id, flags)
        return _drive(service, launch, out, as_json)


def _detach(service: Service, launch: Launch, as_json: bool) -> int:
    if (cluster := service.cluster or launch.cluster) is None:
        raise UsageError("--detach needs a cluster. Give --redis URL.")
    record = service.detach(launch)
    if not record.ended and not cluster.pools.workers_on(RUNS_LANE):
        say(
            f"No orchestrator is running, so it waits. "
            f"Start one: qitos orchestrator --redis '{cluster.address}'"
        )
    if as_json:
        results.print_result(record, as_json=True)
    else:
        print(record.run_id)
    return 0


@contextmanager
def _following(driver: Driver, launch: Launch) -> Iterator[Watch]:
    record = launch.record
    asks, streams = bool(record.spec.review) and sys.stdin.isatty(), record.spec.options.stream
    with ExitStack() as stack:
        # A live footer would overwrite an unfinished line.
        watch = stack.enter_context(showing_progress(live=not (asks or streams)))
        if streams:
            pieces = driver.cluster.runs.pieces(record.run_id, record.nonce)
            watch = stack.enter_context(showing_replies(watch, pieces))
        # On an embedded cluster through history, as the board does, so that one answer is first.
        given = driver.history, launch.cluster, record.reopened("running")
        answer = partial(answer_question, *given)
        yield stack.enter_context(asking_at_the_terminal(watch, answer)) if asks else watch


def _drive(
    service: Service,
    launch: Launch,
    out: str | None,
    as_json: bool,
    shared: SharedDrivers | None = None,
) -> int:
    if launch.earlier and launch.earlier.record.status == "completed":
        return _conclude(launch.earlier, out, as_json)
    run_id, cluster = launch.record.run_id, launch.cluster
    again = f"qitos resume {run_id}"
    if cluster and "redis" in launch.settings.arguments and not cluster.address.has_password:
        again += f" --redis {shlex.quote(str(cluster.address))}"
    if out is not None:
        check_out_folder(Path(out), launch.inputs)
        again += f" --out {shlex.quote(out)}"
    stack, following = ExitStack(), ExitStack()

    def report(ending: Ending) -> int:
        record = ending.record
        if record.error and not isinstance(ending.error, QitosError | None):
            say(record.error["details"]["traceback"])  # A fault in the user's agent, or in ours.
        code = _conclude(Found(record, None, None, None, service), out, as_json)
        if record.status == "failed":
            say(f"Once that is fixed, go on with: {again}")
        return code

    def exit_with(finish: Callable[[], Ending]) -> None:
        """The main thread is stuck in the user's code, so another ends the run and the command."""
        code = 1
        try:
            with stack:
                with following:
                    ending = finish()
                code = report(ending)
        except QitosError as error:
            say(f"Error: {error}")
        finally:
            sys.stdout.flush()
            telemetry.flush()
            os._exit(code)

    with stack:  # The result comes before the driver's end, which awaits the store.
        try:
            driver = stack.enter_context(service.driver_for(launch, shared))
            with following, breathing():
                watch = following.enter_context(_following(driver, launch))
                following.enter_context(redirect_stdout(sys.stderr))
                say(f"run {run_id}")
                ending = driver.drive(replace(launch.order, watch=watch, if_stuck=exit_with))
        except KeyboardInterrupt:
            if launch.earlier or service.history.find(run_id):
                say(f"Interrupted. No finished call is lost. Go on with: {again}")
            else:
                say("Interrupted before the run began. Give the same command again.")
            return 130
        return report(ending)


def _conclude(run: Found, out: str | None, as_json: bool) -> int:
    record = run.record
    say(results.headline(record))
    if record.error:
        say(f"Error: {record.error['message']}")
    results.print_result(record, as_json)
    if out is not None and record.has_result:
        write_result(run, out)
    return results.exit_code(record)
