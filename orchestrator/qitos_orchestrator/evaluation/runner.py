"""An evaluation: which samples are still to do, and doing them."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any, NoReturn

from qitos.cluster.local import LocalSetup
from qitos.core.cancel import CancelToken
from qitos.core.errors import QitosError, UsageError
from qitos.core.model import ModelSpec
from qitos.engine.journal import fingerprint
from qitos_orchestrator.evaluation.arms import Arm, model_settings
from qitos_orchestrator.evaluation.folder import (
    RESULTS,
    Folder,
    Manifest,
    Row,
    append,
    encoded,
    replacing,
)
from qitos_orchestrator.evaluation.samples import (
    Sample,
    SampleRunner,
    fatal_error,
    row_for,
    scorer_failed,
)
from qitos_orchestrator.evaluation.scorers import Scorer
from qitos_orchestrator.evaluation.tally import Tally, outcome_of
from qitos_orchestrator.evaluation.tasks import TaskList
from qitos_orchestrator.evaluation.throttle import Purse, work_through


@dataclass(frozen=True)
class Design:
    """What the user asks for."""

    dataset: str
    tasks: TaskList
    arms: list[Arm]
    scorer: Scorer
    judge: ModelSpec | None
    repeats: int
    rescore: bool = False
    retry_errors: bool = False


def _changes(before: dict[str, Any], now: dict[str, Any]) -> str:
    return "; ".join(
        f"{key} has changed"
        if key.startswith("source")
        else f"{key} was {before.get(key, 'not set')} and is now {now.get(key, 'not set')}"
        for key in before | now
        if before.get(key) != now.get(key)
    )


def _cost(row: Row) -> float:
    return float((row["usage"]["cost"] or 0) + (row["scoring_usage"]["cost"] or 0))


class Evaluation:
    """Making one checks every row of the folder against the design, and writes nothing."""

    def __init__(self, folder: Folder, design: Design, local: LocalSetup) -> None:
        self.folder = folder
        self.design = design
        stored = folder.manifest()
        self.is_new = stored is None
        self._before = before = stored or Manifest()
        self._specs = {arm.name: arm.spec for arm in design.arms}
        used = {row["method"] for row in folder.rows()}
        methods = {
            name: one for name, one in before.methods.items() if name in used or before.cluster
        }
        methods |= {arm.name: arm.settings(local.catalog) for arm in design.arms}
        scorer = {"name": design.scorer.name, "source": design.scorer.version}
        scorer |= {f"judge.{key}": one for key, one in model_settings(design.judge).items()}
        endpoints = sorted({model.base_url for arm in design.arms for model in arm.models})
        chosen = {"methods": methods, "scorer": scorer, "endpoints": endpoints}
        self.manifest = before.model_copy(
            update=chosen | {"dataset": design.dataset, "repeats": design.repeats}
        )
        self.moved_from = [url for url in before.endpoints if used and url not in endpoints]
        self._arm_prints = {name: fingerprint([name, one]) for name, one in methods.items()}
        self._scorer_print = fingerprint(scorer)
        self._writing = threading.Lock()
        self.to_revise = 0
        self.out_of_money = False
        if before.cluster:  # Its runs have no rows yet, and are being paid for.
            for name in before.methods:
                self._check_settings(name)
        self._count(checking=True)

    def _sample(self, arm: str, position: int, repeat: int) -> Sample:
        task = self.design.tasks[position]
        name = fingerprint([self._arm_prints[arm], str(task.id), task.fingerprint, repeat])
        scoring = fingerprint([self._scorer_print, task.target, task.sample])
        return Sample(arm, position, task, repeat, f"eval-{self.manifest.id}-{name}", scoring)

    def _refuse(self, problem: str, remedy: str) -> NoReturn:
        raise UsageError(
            f"{self.folder.path} holds other results: {problem}. {remedy}, or choose a new --out."
        )

    def _check_settings(self, arm: str) -> None:
        if changes := _changes(self._before.methods[arm], self.manifest.methods[arm]):
            self._refuse(f"the settings of {arm} have changed ({changes})", "Put them back")

    def _sample_of(self, row: Row) -> Sample:
        """The sample that a row answers. Refuses a row that this design would not have made."""
        arm, position = row["method"], self.design.tasks.position(row["id"])
        if arm not in self._before.methods:
            self._refuse(f"a row is of the unknown method {arm}", "Delete the row")
        if position is None:
            self._refuse(f"the data no longer has task {row['id']}", "Restore the data and --limit")
        if row["repeat"] >= self.design.repeats:
            self._refuse(f"it has {self._before.repeats} repeats", "Give at least as many")
        sample = self._sample(arm, position, row["repeat"])
        if sample.run_id != row["run_id"]:
            self._check_settings(arm)
            self._refuse(f"the text or files of task {row['id']} have changed", "Restore the data")
        if sample.scoring != row["scoring"] and not self.design.rescore:
            changes = _changes(self._before.scorer, self.manifest.scorer)
            problem = (
                f"the scorer's {changes}"
                if changes
                else f"the target or another column of task {row['id']} has changed"
            )
            self._refuse(problem, "Add --rescore to score the stored answers again")
        return sample

    def _count(self, checking: bool = False) -> None:
        design = self.design
        tallies = {name: Tally(len(design.tasks), design.repeats) for name in self._arm_prints}
        self._spent = 0.0
        for row in self.folder.rows():
            sample = self._sample_of(row)
            if tallies[sample.arm].has(sample.position, sample.repeat):
                self._refuse(f"{RESULTS} has {row['run_id']} twice", "Delete one of the rows")
            tallies[sample.arm].add(sample.position, row)
            self._spent += _cost(row)
            self.to_revise += checking and (self._rescores(row) or self._reruns(row))
        self.tallies = tallies

    def _rescores(self, row: Row) -> bool:
        return self.design.rescore or (self.design.retry_errors and scorer_failed(row))

    def _reruns(self, row: Row) -> bool:
        failed = outcome_of(row) == "errors" and not scorer_failed(row)
        return self.design.retry_errors and failed and row["method"] in self._specs

    @property
    def pending(self) -> int:
        return sum(self.tallies[name].expected - self.tallies[name].n for name in self._specs)

    def save_design(self) -> None:
        # Until the rows are scored again, the folder must go on naming the scorer that they had.
        kept = {"scorer": self._before.scorer} if self.to_revise else {}
        self._before = self.manifest.model_copy(update=kept)
        self.folder.save_manifest(self._before)
        self.folder.save_tasks(self.design.tasks)

    def revise(self, sampler: SampleRunner, width: int) -> None:
        """Score rows again, and drop those to be retried. All of that happens, or none."""
        with replacing(self.folder.path / RESULTS, "wb") as file:

            def rewrite(row: Row) -> None:
                if not self._reruns(row):
                    if self._rescores(row):
                        row = sampler.scored(self._sample_of(row), row)
                    with self._writing:
                        file.write(encoded(row))

            threads = min(width, self.to_revise)
            work_through(self.folder.rows(), rewrite, lambda: threads, sampler.cancel)
        self.to_revise = 0
        self.save_design()
        self._count()

    def _samples(self, admit: Callable[[str], bool] = lambda arm: True) -> Iterator[Sample]:
        """The arms take turns at each task, so that whatever has finished is paired."""
        for repeat in range(self.design.repeats):
            for position in range(len(self.design.tasks)):
                for arm in self._specs:
                    if not self.tallies[arm].has(position, repeat):
                        if not admit(arm):
                            self.out_of_money = True
                            return
                        yield self._sample(arm, position, repeat)

    def _keep(self, file: IO[bytes], sample: Sample, row: Row) -> None:
        with self._writing:
            append(file, row)
            self.tallies[sample.arm].add(sample.position, row)

    def run(
        self,
        row_of: Callable[[Sample], Row],
        width: Callable[[], int],
        total_cost: float | None,
        cancel: CancelToken,
    ) -> None:
        purse, most = Purse(total_cost, self._spent), self.pending

        def take(sample: Sample) -> None:
            cost = None
            try:
                row = row_of(sample)
                self._keep(file, sample, row)
                cost = _cost(row) if row["usage"]["calls"] else None
            finally:
                purse.settle(sample.arm, cost)

        with self.folder.appending() as file:
            work_through(self._samples(purse.admit), take, lambda: min(width(), most), cancel)

    def detach(self, sampler: SampleRunner, width: int) -> None:
        """Score what the orchestrators have finished, and give them what they do not have."""
        stopped: deque[QitosError] = deque(maxlen=1)
        threads = min(width, self.pending)

        def take(sample: Sample) -> None:
            if record := sampler.hand_over(sample, self._specs[sample.arm]):
                if error := fatal_error(record):
                    stopped.append(error)  # Go on, so that the next command can resubmit them all.
                else:
                    self._keep(file, sample, sampler.scored(sample, row_for(sample, record)))

        with self.folder.appending() as file:
            work_through(self._samples(), take, lambda: threads, sampler.cancel)
        if stopped:
            raise stopped[0]
