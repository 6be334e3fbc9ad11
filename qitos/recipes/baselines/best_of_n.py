"""The best of n answers, by the user's check or else by a model's score."""

from collections.abc import Callable, Sequence
from typing import Any

from pydantic import SkipValidation

from qitos.core.checked import NonNegative, PositiveCount, Share, checked
from qitos.core.messages import images_in
from qitos.core.text import as_text
from qitos.engine.jobs import job
from qitos.engine.pictures import given_pictures, with_latest
from qitos.engine.routing import Roles
from qitos.kit.acting import trajectory_text
from qitos.kit.judging import Verifier, judge, run_check, usable, verify_all, with_check
from qitos.kit.patterns.sampling import Row, fill
from qitos.kit.showing import with_file_contents
from qitos.recipes.baselines.sampler import Sampler, SamplingState, files_of


@job(name="judge_sample")
def judge_sample(index: int, task: str, answer: str, evidence: str, pictures: Any = ()) -> Row:
    found = judge("best_of_n.judge", task, answer, evidence, images_in(pictures))
    return {"index": index} | found.model_dump()


class BestOfNAgent(Sampler):
    name = "best_of_n"
    role = "best_of_n.sample"
    description = "Answers several times, checks each answer, and keeps the best."
    role_names = ("best_of_n.sample", "best_of_n.judge")

    @checked
    def __init__(
        self,
        llm: Any = None,
        roles: SkipValidation[Roles | None] = None,
        tools: Sequence[Callable[..., Any]] = (),
        verify: Verifier | None = None,
        n: PositiveCount = 5,
        temperature: NonNegative | None = None,
        success_threshold: Share = 0.6,
    ) -> None:
        super().__init__(llm, roles, tools, n, temperature)
        self.verify, self.success_threshold = usable(verify), success_threshold

    def needs(self) -> Sequence[Any]:
        return [*super().needs(), run_check if isinstance(self.verify, str) else judge_sample]

    def posed(self, state: SamplingState) -> str:
        return with_check(state.task, self.verify)

    def assess(self, state: SamplingState) -> None:
        """Samples with the same answer and files are scored once."""
        alike: dict[tuple[str, str | None], list[Row]] = {}
        for row in state.samples:
            # A trial that ran out of steps may still have left files that pass the check.
            if row.get("content") is not None or (self.verify and "files" in row):
                alike.setdefault((as_text(row["content"]), row.get("files")), []).append(row)
        distinct = [rows[0] for rows in alike.values()]
        if self.verify:
            self._verify(self.verify, state.task, distinct)
        elif len(distinct) > 1:
            self._judge(state.task, distinct)
        for first, *others in alike.values():
            for row in others:
                row.update({key: value for key, value in first.items() if key not in row})

    def choose(self, state: SamplingState) -> int | None:
        """The highest score. Of equal ones, the first that has an answer."""
        ranks = {
            index: (row.get("score", -1), row["content"] is not None)
            for index, row in enumerate(state.samples)
            if row.get("content") is not None or row.get("score")
        }
        return max(ranks, key=ranks.__getitem__, default=None)

    def _verify(self, verifier: Verifier, task: str, rows: list[Row]) -> None:
        judged = verify_all(verifier, task, [(row["content"], files_of(row)) for row in rows])
        for row, found in zip(rows, judged, strict=True):
            row.update(found.model_dump(), passed=found.score >= self.success_threshold)

    def _judge(self, task: str, rows: list[Row]) -> None:
        task, given = (task, given_pictures()) if self.toolset.tools else with_file_contents(task)
        jobs = []
        for index, row in enumerate(rows):
            answer, steps = as_text(row["content"]), row.get("steps", [])
            evidence = trajectory_text(steps), with_latest(given, steps)
            jobs.append(
                judge_sample(index, task, answer, *evidence).using(label=f"judge {index + 1}")
            )
        fill(rows, jobs)
