"""An evaluation: which samples are still to do, and doing them."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, takewhile
from typing import IO, Any, NoReturn

from qitos.cluster.local import LocalSetup
from qitos.core.cancel import CancelToken
from qitos.core.errors import QitosError, UsageError
from qitos.core.model import ModelSpec
from qitos.engine.journal import fingerprint
from qitos_orchestrator.evaluation.arms import Arm, is_vote, model_settings
from qitos_orchestrator.evaluation.folder import (
    RESULTS,
    Folder,
    Manifest,
    Row,
    append,
    encoded,
    replacing,
    scorer_failed,
)
from qitos_orchestrator.evaluation.grading import Grader
from qitos_orchestrator.evaluation.samples import Sample, fatal_error, row_for
from qitos_orchestrator.evaluation.scorers import Scorer
from qitos_orchestrator.evaluation.tally import Tally, outcome_of
from qitos_orchestrator.evaluation.tasks import Task, TaskList
from qitos_orchestrator.evaluation.throttle import Purse, work_through


@dataclass(frozen=True)
class Design:
    """What the user asks for."""

    dataset: str
    tasks: TaskList
    arms: list[Arm]
    scorers: Sequence[Scorer]
    judge: ModelSpec | None
    repeats: int
    posed: dict[str, Any]
    """The fields of the manifest that say how the tasks were posed."""
    rescore: bool = False
    retry_errors: bool = False
    share_calls: bool = False
    score_votes: bool = False


def _changes(before: dict[str, Any], now: dict[str, Any]) -> str:
    return "; ".join(
        f"{key} has changed"
        if key.startswith("source")
        else f"{key} was {before.get(key, 'not set')} and is now {now.get(key, 'not set')}"
        for key in before | now
        if before.get(key) != now.get(key)
    )


def _cost(row: Row) -> float:
    """What was paid for it."""
    shared = row.get("shared_usage", {}).get("cost") or 0
    return float((row["usage"]["cost"] or 0) - shared + (row["scoring_usage"]["cost"] or 0))


def _scoring(scorer_print: str, task: Task) -> str:
    hidden = filter(None, [task.test_files_digest])
    return fingerprint([scorer_print, task.target, task.sample, *hidden])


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
        judge = {f"judge.{key}": one for key, one in model_settings(design.judge).items()}
        scorers = [
            {"name": one.name, "source": one.version} | (judge if one.name == "judge" else {})
            for one in design.scorers
        ]
        endpoints = sorted({model.base_url for arm in design.arms for model in arm.models})
        chosen = {"methods": methods, "scorer": scorers[0], "more_scorers": scorers[1:]}
        chosen |= {"dataset": design.dataset, "repeats": design.repeats, "endpoints": endpoints}
        tags = [arm.spec.tags for arm in design.arms]
        chosen["tags"] = {
            k: one for k, one in tags[0].items() if all(t.get(k) == one for t in tags)
        }
        self.manifest = before.model_copy(update=chosen | design.posed)
        self.moved_from = [url for url in before.endpoints if used and url not in endpoints]
        self._arm_prints = {name: fingerprint([name, one]) for name, one in methods.items()}
        self._scorer_prints = list(map(fingerprint, scorers))
        self._writing = threading.Lock()
        self.to_revise = 0
        self.out_of_money = False
        if before.cluster:  # Its runs have no rows yet, and are being paid for.
            for name in before.methods:
                self._check_settings(name)
        self._count(checking=True)

    def _sample(self, arm: str, position: int, repeat: int) -> Sample:
        design, task = self.design, self.design.tasks[position]
        asked = [str(task.id), task.fingerprint, repeat]

        def run_id(of_arm: str) -> str:
            return f"eval-{self.manifest.id}-{fingerprint([self._arm_prints[of_arm], *asked])}"

        scorings = [_scoring(one, task.for_scorer(n)) for n, one in enumerate(self._scorer_prints)]
        votes = design.score_votes and is_vote(self.manifest.methods[arm])
        others = (one for one in self._arm_prints if one != arm)
        siblings = list(map(run_id, others)) if design.share_calls else None
        return Sample(arm, position, task, repeat, run_id(arm), scorings, votes, siblings)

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
            self._refuse(
                f"the text or files of task {row['id']} have changed",
                "Restore the data and any --template",
            )
        if row["scoring"] != self._scoring_for(row, sample) and not self.design.rescore:
            self._refuse(
                self._scoring_change(row), "Add --rescore to score the stored answers again"
            )
        return sample

    def _scoring_for(self, row: Row, sample: Sample) -> str:
        """A row that an older qitos scored stays, if only the scorer's rules have changed."""
        if not row.get("old_rules") or self.manifest.more_scorers:
            return sample.scoring
        return _scoring(fingerprint(self.manifest.scorer | {"source": "1"}), sample.task)

    def _scoring_change(self, row: Row) -> str:
        before, now = self._before.scorers, self.manifest.scorers
        was, given = (", ".join(one["name"] for one in side) for side in (before, now))
        if was != given:
            return f"the scorer was {was} and is now {given}"
        changes = (
            "" if row.get("old_rules") else "; ".join(filter(None, map(_changes, before, now)))
        )
        if changes:
            return f"the scorer's {changes}"
        return f"the target or another column of task {row['id']} has changed"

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
        kept = self._before.model_dump(include={"scorer", "more_scorers"}) if self.to_revise else {}
        self._before = self.manifest.model_copy(update=kept)
        self.folder.save_manifest(self._before)
        self.folder.save_tasks(self.design.tasks)

    def revise(self, grader: Grader, width: int) -> None:
        """Score rows again, and drop those to be retried. All of that happens, or none."""
        with replacing(self.folder.path / RESULTS, "wb") as file:

            def rewrite(row: Row) -> None:
                if not self._reruns(row):
                    if self._rescores(row):
                        row = grader.scored(self._sample_of(row), row)
                    with self._writing:
                        file.write(encoded(row))

            threads = min(width, self.to_revise)
            work_through(self.folder.rows(), rewrite, lambda: threads, grader.sampler.cancel)
        self.to_revise = 0
        self.save_design()
        self._count()

    def _turns(self) -> Iterator[list[Sample]]:
        """The arms take turns at each task, so that whatever has finished is paired.

        The samples of one list are done one after another, so that they can share calls.
        """
        for repeat in range(self.design.repeats):
            for position in range(len(self.design.tasks)):
                arms = [arm for arm in self._specs if not self.tallies[arm].has(position, repeat)]
                samples = [self._sample(arm, position, repeat) for arm in arms]
                if not self.design.share_calls:
                    yield from ([sample] for sample in samples)
                elif samples:
                    yield samples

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

        def admitted(sample: Sample) -> bool:
            if not (may_start := purse.admit(sample.arm)):
                self.out_of_money = True
            return may_start

        def take(sample: Sample) -> None:
            cost = None
            try:
                row = row_of(sample)
                self._keep(file, sample, row)
                cost = _cost(row) if row["usage"]["calls"] else None
            finally:
                purse.settle(sample.arm, cost)

        def take_in_turn(samples: list[Sample]) -> None:
            for sample in chain(samples[:1], takewhile(admitted, samples[1:])):
                take(sample)

        turns = takewhile(lambda samples: admitted(samples[0]), self._turns())
        with self.folder.appending() as file:
            work_through(turns, take_in_turn, lambda: min(width(), most), cancel)

    def detach(self, grader: Grader, width: int) -> None:
        """Score what the orchestrators have finished, and give them what they do not have."""
        stopped: deque[QitosError] = deque(maxlen=1)
        threads, sampler = min(width, self.pending), grader.sampler

        def take(sample: Sample) -> None:
            if record := sampler.hand_over(sample, self._specs[sample.arm]):
                if error := fatal_error(record, sample.task):
                    stopped.append(error)  # Go on, so that the next command can resubmit them all.
                else:
                    self._keep(file, sample, grader.scored(sample, row_for(sample, record)))

        with self.folder.appending() as file:
            work_through(chain.from_iterable(self._turns()), take, lambda: threads, sampler.cancel)
        if stopped:
            raise stopped[0]
