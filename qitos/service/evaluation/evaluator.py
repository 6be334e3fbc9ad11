"""Sets an evaluation up on a cluster, for the command and for `qitos.evaluate`."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any

from qitos.cluster import Cluster
from qitos.cluster.local import LocalSetup
from qitos.cluster.queues import RUNS_LANE
from qitos.config.arguments import Arguments
from qitos.config.process import ProcessSettings
from qitos.core.cancel import CancelToken
from qitos.core.cores import usable_cores
from qitos.core.errors import EndpointUnavailable, ModelError, QitosError, UsageError
from qitos.core.release import VERSION
from qitos.core.resources import HostError, fit_slots, is_full, raise_shortage
from qitos.core.text import counted
from qitos.engine.journal import jsonable
from qitos.hosting.driving import Brief
from qitos.models import OpenAICompatibleModel
from qitos.service.drivers import driver_on
from qitos.service.evaluation.arms import Lineup
from qitos.service.evaluation.crew import Crew
from qitos.service.evaluation.request import Request
from qitos.service.specs import require_key, require_sandbox
from qitos_orchestrator.assembly import assemble
from qitos_orchestrator.evaluation.arms import is_vote
from qitos_orchestrator.evaluation.comparison import Side, compare_all
from qitos_orchestrator.evaluation.folder import REPORT, SUMMARY, Folder
from qitos_orchestrator.evaluation.graders import Function, choose_scorers
from qitos_orchestrator.evaluation.grading import Grader
from qitos_orchestrator.evaluation.groups import grouped
from qitos_orchestrator.evaluation.growth import Growth, Role
from qitos_orchestrator.evaluation.report import MOST_LISTED, common_errors, write_report
from qitos_orchestrator.evaluation.runner import Design, Evaluation
from qitos_orchestrator.evaluation.samples import SampleRunner
from qitos_orchestrator.evaluation.spreadsheet import write_spreadsheet
from qitos_orchestrator.evaluation.summary import summarise
from qitos_orchestrator.evaluation.tally import score_names
from qitos_orchestrator.history import HistoryStore, default_home
from qitos_orchestrator.live_run import Watch

log = logging.getLogger("qitos")
_MOST_THREADS = 2048


class Evaluator(ExitStack):
    """One command's work on an evaluation. All is checked before `work` pays for anything."""

    summary: dict[str, Any]
    pairs: list[dict[str, Any]]
    errors: list[tuple[tuple[str, str], int]]

    def __init__(self, arguments: Arguments, cluster: LocalSetup | None = None) -> None:
        super().__init__()
        self._request = request = Request(arguments)
        self._detach = request.detach
        scorers, options = choose_scorers(request.scorers), request.options
        judged = any(scorer.name == "judge" for scorer in scorers)
        self._lineup = lineup = Lineup(request, judged, cluster)
        self._check_arms()
        assert request.out is not None
        folder = Folder(request.out)
        with ExitStack() as stack, _file_errors(folder):
            data = request.data_set()
            tasks, survey = data.read(scorers, lineup.settings.file_limits)
            stack.callback(tasks.close)
            for scorer in scorers:
                stack.callback(scorer.close)
            self._groups = grouped(tasks, request.group_by)
            stack.enter_context(folder.locked())
            posed = {"partial_questions": data.posing.partial, "template": data.posing.template}
            design = Design(
                *(data.name, tasks, lineup.arms, scorers, lineup.judge, options.repeats),
                posed | {"caveats": list(survey.caveats)},
                rescore=request.rescore,
                retry_errors=request.retry_errors,
                share_calls=options.share_calls,
                score_votes=options.score_votes or not scorers[0].may_cost,
            )
            self.evaluation = Evaluation(folder, design, lineup.local)
            self.push(stack.pop_all())
        for line in survey.lines():
            log.log(logging.WARNING if survey.is_notable else logging.INFO, "%s", line)

    def _check_arms(self) -> None:
        lineup, capped = self._lineup, self._request.options.total_cost_budget
        if self._detach and not lineup.settings.address:
            raise UsageError("--detach needs a cluster. Give --redis URL.")
        if self._detach and capped:
            raise UsageError(
                "A detached evaluation has no process that could keep --total-cost-budget. "
                "Give each sample a --cost-budget instead."
            )
        if self._detach and self._request.options.share_calls:
            raise UsageError(
                "With --share-calls the command starts each arm after another, so it must stay. "
                "Leave out --detach or --share-calls."
            )
        for arm in lineup.arms:
            models = assemble(arm.spec, lineup.local).models
            if capped:
                models.require_prices()
        if capped:
            lineup.local.router(lineup.judge, {}).require_prices()

    def _check_endpoints(self) -> None:
        """Samples wait for an absent endpoint, so a mistyped one must be caught here."""
        lineup, evaluation = self._lineup, self.evaluation
        asking = (evaluation.pending or evaluation.design.retry_errors) and not self._detach
        specs = [model for arm in lineup.arms for model in arm.models if asking]
        ours = [one for one in [*specs, lineup.judge] if one and not lineup.local.own_code(one)]
        for spec in {one.base_url: one for one in ours}.values():
            require_key(spec, lineup.local)
            model = lineup.local.keyring.model(spec)
            assert isinstance(model, OpenAICompatibleModel)
            # Any reply will do: many servers, and many keys, cannot list models.
            with suppress(ModelError):
                try:
                    model.list_models()
                except EndpointUnavailable as error:
                    if not error.details.get("status"):
                        raise UsageError(str(error)) from None

    def _capacity(self, slots: int) -> int:
        """How many requests can be open at once, when the workers have that many slots."""
        lineup = self._lineup
        limits = {
            (model.base_url, model.shares_limits or model.model): model.max_in_flight
            for arm in lineup.arms
            for model in arm.models
        }
        return sum(filter(None, limits.values())) if limits and all(limits.values()) else slots

    def _width(self, slots: int) -> int:
        """Spare samples, so that a request is ready whenever another ends."""
        usual = min(math.ceil(1.5 * self._capacity(slots)), _MOST_THREADS)
        return fit_slots(self._request.options.window or usual)

    def _check_cluster(self, cluster: Cluster | None) -> None:
        evaluation, lineup = self.evaluation, self._lineup
        elsewhere = evaluation.manifest.cluster
        if elsewhere and evaluation.pending and not cluster:
            raise UsageError(f"This evaluation has detached runs. Give --redis '{elsewhere}'.")
        if cluster and (elsewhere or self._detach) and not cluster.pools.workers_on(RUNS_LANE):
            log.warning(
                "No orchestrator is running, so detached runs wait. "
                f"Start one: qitos orchestrator --redis '{cluster.address}'"
            )
        for scorer in evaluation.design.scorers:
            if not cluster and scorer.name in ("code", "command"):
                require_sandbox(lineup.process.host, f"The {scorer.name} scorer")

    @contextmanager
    def _grader(self, watch: Watch | None) -> Iterator[tuple[Grader, ProcessSettings, int]]:
        """With it come the settings of further processes, and the slots of all the workers."""
        evaluation, lineup, settings = self.evaluation, self._lineup, self._lineup.settings
        manifest, address = evaluation.manifest, lineup.settings.address
        with (
            Cluster(address) if address else nullcontext() as cluster,
            HistoryStore(default_home()) as history,
        ):
            self._check_cluster(cluster)
            if cluster and manifest.driver:
                cluster.pools.bury(manifest.driver)  # It would hold the folder if it were alive.
            workers = cluster.pools.workers_on("model") if cluster else []
            slots = sum(worker.about.get("slots", 1) for worker in workers)
            slots = slots or settings.processes * lineup.process.slots
            limited = any(model.max_in_flight for arm in lineup.arms for model in arm.models)
            each = math.ceil((self._width(slots) if limited else slots) / settings.processes)
            process = lineup.process.changed(slots=fit_slots(settings.concurrency or each))
            with driver_on(cluster, history, settings, process, lineup.local) as driver:
                self._check_endpoints()
                if not cluster:
                    _wait_for_workers(driver.cluster)
                manifest.driver = driver.name
                if cluster and self._detach:
                    manifest.cluster = str(cluster.address)
                evaluation.save_design()
                self._register()
                sampler = SampleRunner(
                    driver, lineup.local, CancelToken(), watch, evaluation.is_new
                )
                scoring = evaluation.design.scorers, lineup.judge, lineup.scoring_options
                yield Grader(sampler, *scoring), process, slots

    def _drivers(self) -> int | None:
        """None for as many as are needed. Any but the command get the settings as JSON."""
        wanted = self._request.options.drivers
        for arm in self._lineup.arms:
            if repr(jsonable(arm.spec.settings)) != repr(arm.spec.settings):
                if wanted and wanted > 1:
                    log.warning(
                        "warning: one process drives all samples, since JSON would change a "
                        "setting of %s. Use lists, numbers, texts and dicts with texts as keys.",
                        arm.name,
                    )
                return 1
        return wanted

    def _growth(self, sampler: SampleRunner) -> Growth:
        settings, drivers = self._lineup.settings, self._drivers()
        if sampler.driver.cluster.address.in_process:  # No other process can reach fakeredis.
            return Growth(1, {"drivers": 1, "workers": 0}, ())
        free: list[Role] = [] if drivers else ["drivers"]
        if not settings.address and not settings.model_fields_set & {"processes", "concurrency"}:
            free.append("workers")
        workers = 0 if settings.address else settings.processes
        return Growth(usable_cores(), {"drivers": drivers or 1, "workers": workers}, free)

    def _run(self, grader: Grader, process: ProcessSettings, slots: int) -> None:
        evaluation, sampler = self.evaluation, grader.sampler
        growth = self._growth(sampler)
        first = growth.sizes["workers"]
        is_own = any(isinstance(scorer, Function) for scorer in grader.scorers)
        brief = Brief(
            specs={arm.name: arm.spec for arm in evaluation.design.arms},
            settings=evaluation.manifest.methods,
            scorers=[] if is_own else [scorer.name for scorer in grader.scorers],
            judge=grader.judge,
            options=grader.options,
            detached=evaluation.manifest.cluster is not None,
            own_workers=not self._lineup.settings.address,
        )

        def width() -> int:
            return self._width(slots + (growth.sizes["workers"] - first) * process.slots)

        with Crew(grader, process, brief, growth, lambda: evaluation.pending) as crew:
            evaluation.run(crew.row, width, self._request.options.total_cost_budget, sampler.cancel)

    def work(self, watch: Watch | None = None) -> None:
        """However it ends, the folder's summary and report are those of its rows."""
        evaluation = self.evaluation
        with _file_errors(evaluation.folder):
            if not evaluation.pending and not evaluation.to_revise:
                evaluation.save_design()
                with suppress(QitosError, OSError), HistoryStore(default_home()):
                    self._register()  # The folder may have moved.
                self._write_output()
                return
            if evaluation.moved_from:
                log.warning(f"warning: earlier rows came from {evaluation.moved_from[0]}.")
            if evaluation.pending:
                self._note_release()
            began = False
            try:
                with self._grader(watch) as (grader, process, slots):
                    if evaluation.to_revise:
                        evaluation.revise(grader, self._width(slots))
                    began = True
                    if self._detach:
                        evaluation.detach(grader, self._width(slots))
                    else:
                        self._run(grader, process, slots)
                if evaluation.out_of_money:
                    self._register(spent_budget=self._request.options.total_cost_budget)
            except Exception as error:
                if began:
                    self._register(error=str(error) or type(error).__name__)
                raise
            finally:
                if began:
                    self._write_output()

    def _register(self, **ending: Any) -> None:
        evaluation, columns = self.evaluation, self._request.group_by
        with suppress(OSError):  # Only the board needs it.
            given = default_home(), evaluation.manifest
            evaluation.folder.register(*given, group_by=columns, **ending)

    def _note_release(self) -> None:
        manifest = self.evaluation.manifest
        if others := [one for one in manifest.releases if one != VERSION]:
            log.warning(
                f"warning: qitos {others[0]} began this evaluation, and its prompts and limits may "
                "differ. For scores from one version, choose a new --out."
            )
        manifest.releases = [*others, VERSION]

    def _write_output(self) -> None:
        evaluation = self.evaluation
        folder, tasks, manifest = evaluation.folder, evaluation.design.tasks, evaluation.manifest
        if all(tally.n == tally.expected for tally in evaluation.tallies.values()):
            manifest.cluster = None
            folder.save_manifest(manifest)
        tallies = evaluation.tallies
        sides = [Side(name, one, tasks, manifest.methods[name]) for name, one in tallies.items()]
        self.summary = summarise(manifest, sides, self._groups)
        folder.save_json(SUMMARY, self.summary)
        write_spreadsheet(folder, tasks, score_names(self.summary["methods"]))
        for caveat in self.summary["caveats"][len(manifest.caveats) :]:
            log.warning("warning: %s", caveat)
        for side in sides:
            if is_vote(side.settings) and (rows := side.tally.votes.unscored):
                flags = "--rescore" if evaluation.design.score_votes else "--rescore --score-votes"
                log.warning(
                    f"{side.name} gives no curve: the single votes of {counted(rows, 'row')} have "
                    f"no scores. {flags} adds them, if QITOS_HOME has the runs and no budget cut "
                    "them short."
                )
        self.pairs, self.errors = compare_all(sides, MOST_LISTED), common_errors(folder.rows())
        content = {"pairs": self.pairs, "settings": manifest.methods, "errors": self.errors}
        write_report(folder.path / REPORT, self.summary, **content)


def _wait_for_workers(cluster: Cluster) -> None:
    """Their start should count against no sample's latency or time budget."""
    deadline = time.monotonic() + 30
    while not cluster.pools.workers_on("model") and time.monotonic() < deadline:
        time.sleep(0.02)


@contextmanager
def _file_errors(folder: Folder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if is_full(folder.path):
            raise HostError(
                f"Cannot write to {folder.path}: its disk is full. Free some room there, and the "
                "same command goes on."
            ) from None
        raise_shortage(error)
        where = error.filename or "the results"
        raise UsageError(f"Cannot write {where}: {error.strerror}. Check --out.") from None
